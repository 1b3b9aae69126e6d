"""Rough labels are nearly the nearest, and what `effort="fast"` publishes is exact."""

import naive
import numpy as np
import pytest
from screens import avoid_small_fits

from fastkmeans import KMeans
from fastkmeans.algorithms import momentum
from fastkmeans.algorithms.lloyd import Settings
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.protocol import Access
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.shortlists import Shortlists
from fastkmeans.dense.source import Source
from fastkmeans.simd.target import HAS_INT8_DOT

needs_int8 = pytest.mark.skipif(not HAS_INT8_DOT, reason="needs an int8 dot product")


def embeddings(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, 20)) @ rng.normal(size=(20, d)) + rng.normal(size=(n, d))).astype(np.float32)


@needs_int8
@pytest.mark.parametrize(("k", "d"), [(32, 24), (33, 70), (300, 130), (1100, 33)])
def test_the_lists_hold_the_nearest_centres(k, d):
    X = embeddings(1001, d)
    source, centers, labels = Source(X, 1, reused=True), embeddings(k, d).astype(float) / 2, np.empty(len(X), np.int32)
    lists = Shortlists(source, k)
    for moved in (centers, centers + np.random.default_rng(0).normal(size=(k, d)) / 9):
        lists.set_centers(moved)
        lists.assign(next(source.blocks()), labels)
        squares = naive.squared_distances(X, moved)
        listed = np.take_along_axis(squares, lists._lists, axis=1)
        assert (squares[np.arange(len(X)), labels] < 1.03 * listed.min(axis=1)).all()
        assert (lists._lists == labels[:, None]).any(axis=1).all()
    ranks = naive.squared_distances(X, centers).argsort(axis=1)
    assert (lists._lists == ranks[:, :1]).any(axis=1).all()
    assert (lists._lists[:, None] == ranks[:, :5, None]).any(axis=2).mean() > 0.98


@pytest.mark.parametrize("seed", range(10))
def test_momentum_is_that_of_a_naive_twin(monkeypatch, seed):
    avoid_small_fits(monkeypatch)
    rng = np.random.default_rng(seed)
    X, weights, k = rng.random((600, 3)), rng.uniform(1, 9, 600), 5
    centers, means, cost = X[:k], None, np.inf
    for _ in range(6):
        labels = naive.squared_distances(X, centers).argmin(axis=1)
        new = np.array([np.average(X[labels == c], 0, weights[labels == c]) for c in range(k)])
        before, cost = cost, weights @ ((X - new[labels]) ** 2).sum(axis=1)
        centers, means = new if means is None or cost >= before else new + momentum.MOMENTUM * (new - means), new
    found = momentum.hurry(DenseData(X, weights, Access()), Seeds(X[:k]), Settings(6, 0, X.dtype), exact=True)
    np.testing.assert_allclose(found.centers, means)
    naive.assert_exact(found.labels, X, found.centers)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [40, 300])
def test_no_threads_dtype_or_budget_change_a_bit(always_threaded, k, metric):
    X, weights = embeddings(9000, 48).astype(np.float16), np.arange(9000) % 5
    ways = [(X, {"n_jobs": 1}), (X.astype(float), {"n_jobs": 7}), (np.asfortranarray(X), {"memory_limit": 0})]
    first, *others = (
        KMeans(k, effort="fast", metric=metric, random_state=0, **options).fit(rows, sample_weight=weights)
        for rows, options in ways
    )
    for other in others:
        np.testing.assert_array_equal(other.cluster_centers_, first.cluster_centers_)
    np.testing.assert_array_equal(first.labels_, first.predict(X))
    assert first.inertia_ == pytest.approx(-first.score(X, sample_weight=weights))


SPOILED = {
    "as it is": lambda X, rng: X,
    "offset": lambda X, rng: X.astype(float) + 1e9,
    "two far halves": lambda X, rng: X + 3e3 * (np.arange(len(X)) % 2)[:, None],
    "a wild row": lambda X, rng: np.vstack([X, X[:1] * 1e6]),
    "a row beyond the codes": lambda X, rng: np.vstack([X, X[:1] * 1e17]),
    "a few far rows": lambda X, rng: np.vstack([X, 300 * X[:3]]),
    "skewed columns": lambda X, rng: X * 2.0 ** np.arange(-24, 24),
    "duplicates": lambda X, rng: X[rng.zipf(1.3, len(X)) % len(X)],
    "separate clusters": lambda X, rng: X + 9 * rng.normal(size=(60, 48))[rng.integers(60, size=len(X))] * 5,
}


@pytest.mark.parametrize("name", SPOILED)
def test_hard_rows_end_about_as_well_as_by_the_standard_fit(name):
    X = SPOILED[name](embeddings(12_000, 48), np.random.default_rng(1))
    fast, standard = (KMeans(64, effort=effort, random_state=0).fit(X) for effort in ("fast", "standard"))
    naive.assert_exact(fast.labels_, X, fast.cluster_centers_)
    assert fast.cluster_sizes_.all()
    assert fast.inertia_ < 1.05 * standard.inertia_


@pytest.mark.parametrize("max_iter", [1, 3, 300])
def test_empty_clusters_are_refilled(monkeypatch, max_iter):
    avoid_small_fits(monkeypatch)
    X = embeddings(3000, 40)
    model = KMeans(90, init=np.repeat(X[:45], 2, axis=0), effort="fast", max_iter=max_iter).fit(X)
    naive.assert_exact(model.labels_, X, model.cluster_centers_)
    assert np.bincount(model.labels_, minlength=90).all()
