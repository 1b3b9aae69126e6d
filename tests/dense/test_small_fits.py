"""A fit in one compiled call gives the bits of the general engine."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import problems
from screens import avoid_small_fits

from fastkmeans import KMeans
from fastkmeans.algorithms import lloyd
from fastkmeans.dense.small import batch

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def both_ways(X, weights=None, **options):
    small = KMeans(**options).fit(X, sample_weight=weights)
    with pytest.MonkeyPatch.context() as patch:
        avoid_small_fits(patch)
        general = KMeans(**options).fit(X, sample_weight=weights)
    for name in ("cluster_centers_", "labels_", "inertia_", "n_iter_", "cluster_sizes_"):
        np.testing.assert_array_equal(getattr(small, name), getattr(general, name), strict=True)
    np.testing.assert_allclose(small.inertia_history_, general.inertia_history_, rtol=1e-13)
    return small


@given(st.integers(0, 2**32 - 1))
def test_the_same_bits_as_the_general_engine(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([9, 16, 17, 100, 257, 700, 4200]), rng.choice([1, 2, 7, 8, 9, 24, 128, 129, 150])
    n, k = min(n, 30_000 // d), rng.choice([1, 2, 5, 9])
    X = naive.blobs(n, d, seed=rng, dtype=naive.DTYPES[seed % 4], spread=rng.choice([0, 5]))
    if seed % 5 == 0 and X.dtype.itemsize > 2:
        X[rng.integers(n)] = 1e30
    weights = rng.choice([0.0, 0.5, 1.0, 30.0], n) + (np.arange(n) < k) if seed % 3 == 0 else None
    options = {"init": rng.choice(["k-means++", "random"]), "max_iter": rng.choice([1, 3, 300]), "n_init": 1 + seed % 2}
    model = both_ways(X, weights, n_clusters=k, tol=rng.choice([0, 1e-4, 0.1]), random_state=seed, **options)
    np.testing.assert_array_equal(model.labels_, naive.labels(X, model.cluster_centers_))


@given(st.integers(0, 2**32 - 1))
def test_the_same_bits_under_cosine(seed):
    rng = np.random.default_rng(seed)
    n, d, k = rng.choice([20, 100, 700]), rng.choice([2, 7, 33, 150]), rng.choice([1, 2, 9])
    X = naive.blobs(n, d, seed=rng, dtype=naive.DTYPES[seed % 4], spread=rng.choice([0, 5]))
    X[rng.integers(k, n, size=seed % 3)] = 0
    X[:k, 0] = 1
    options = {"init": [X[:k], "k-means++"][seed % 2], "max_iter": rng.choice([1, 300]), "random_state": seed}
    model = both_ways(X, rng.random(n) if seed % 5 == 0 else None, n_clusters=k, metric="cosine", **options)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_a_mean_that_cancels_leaves_its_centre():
    model = both_ways(np.array([[1.0, 0], [-1, 0]]), n_clusters=1, init=[[0, 2]], metric="cosine")
    assert model.cluster_centers_.tolist() == [[0, 1]]


@given(problems())
def test_labels_are_exact_on_data_that_defeats_screens(problem):
    X, k, rng = problem
    first, second = (X := X.astype(np.float64))[rng.integers(len(X), size=(2, k))]
    centers = first + (second - first) * rng.choice([0, 1e-7, 0.5], (k, 1))
    naive.assert_exact(batch.label(batch.one_problem(X, None), len(X), centers, 1).labels, X, centers)


@given(problems())
def test_such_data_gets_the_same_bits_too(problem):
    both_ways(problem[0], n_clusters=min(problem[1], 40), max_iter=4, random_state=0)


@pytest.mark.parametrize("d", [1, 2, 5, 40, 300])
def test_rows_just_off_a_border(d):
    """Their distances to two centres differ by less than float32 can tell."""
    rng = np.random.default_rng(d)
    centers, X = rng.normal(size=(2, d)), rng.normal(size=(3000, d)) * 10 ** rng.uniform(-2, 2, (3000, 1))
    line = centers[1] - centers[0]
    X -= np.outer((X - centers.mean(axis=0)) @ line / (line @ line) + rng.normal(0, 1e-7, 3000), line)
    naive.assert_exact(batch.label(batch.one_problem(X, None), len(X), centers, 1).labels, X, centers)


@pytest.mark.parametrize("d", [3, 8, 13, 128, 140])
def test_ties_fall_as_in_the_exact_distance(d):
    """Each row is as far from two centres, up to the order of the sum."""
    rng = np.random.default_rng(d)
    center = rng.random(d)
    X, centers = rng.random((200, 1)).repeat(d, axis=1), np.array([center, rng.permutation(center)])
    results = batch.label(batch.one_problem(X, None), len(X), centers, 1)
    np.testing.assert_array_equal(results.labels, KMeans.from_centers(centers).predict(X))


def test_the_usual_fit_makes_no_pass_from_python(monkeypatch):
    monkeypatch.setattr(lloyd, "Descent", None)
    assert KMeans(5, random_state=0, metric="cosine").fit(naive.blobs(300, 3)).n_iter_ > 1
    X = np.vstack([naive.blobs(300, 3), [1e6] * 3])  # a cluster of one row has its sums made afresh
    assert KMeans(5, random_state=0).fit(X).cluster_sizes_.min() == 1


def test_what_it_gives_up_is_finished_by_the_general_engine(monkeypatch):
    X = naive.blobs(300, 2, spread=0)
    assert both_ways(X, n_clusters=3, init=[[0, 0], [0, 0], [1e3, 0]]).cluster_sizes_.all()
    assert both_ways(X[:2].repeat(9, axis=0), n_clusters=4, random_state=0).inertia_ == 0
    line = np.arange(6000.0)[:, None]
    monkeypatch.setattr(batch, "MAX_PASS_COST", np.inf)
    assert both_ways(line, n_clusters=60, init=line[:60], tol=0, max_iter=1100).n_iter_ > batch.MAX_ITER
