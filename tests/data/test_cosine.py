"""metric="cosine"."""

import pickle

import dask.array as da
import naive
import numpy as np
import pytest
from scipy import sparse

from fastkmeans import KMeans, MiniBatchKMeans


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cosine_is_lloyd_on_the_sphere(screen, dtype):
    X = naive.blobs(2000, 7, dtype=dtype) * 10 ** np.random.default_rng(0).uniform(-15, 15, (2000, 1)).astype(dtype)
    unit = X / np.linalg.norm(X.astype(np.float64), axis=1, keepdims=True)
    centers = unit[:12]
    for _ in range(5):
        sums = np.array([unit[(unit @ centers.T).argmax(axis=1) == c].sum(axis=0) for c in range(12)])
        centers = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    model = KMeans(12, metric="cosine", init=X[:12], max_iter=5, tol=0).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-7)
    np.testing.assert_array_equal(model.labels_, (unit @ centers.T).argmax(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.transform(X), 1 - unit @ centers.T, atol=1e-6)
    assert model.inertia_ == pytest.approx((1 - unit @ centers.T).min(axis=1).sum()) == -model.score(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_of_zeros_have_no_effect_on_cosine(form):
    X = naive.blobs(300, 4)
    padded = form(np.vstack([X, np.zeros((50, 4))]))
    without, model = (KMeans(5, metric="cosine", random_state=0).fit(rows) for rows in (X, padded))
    np.testing.assert_allclose(model.cluster_centers_, without.cluster_centers_)
    assert model.inertia_ == pytest.approx(without.inertia_)
    assert not model.labels_[300:].any()
    assert not model.predict(padded)[300:].any()
    assert np.all(model.transform(padded)[300:] == 1)
    with pytest.raises(ValueError, match="direction"):
        KMeans(2, metric="cosine").fit(padded[300:])


def bearings(n, seed=0):
    """Rows of very different lengths, with some of zeros."""
    rng = np.random.default_rng(seed)
    rows = naive.blobs(n, 6, n_blobs=5, seed=seed) * rng.lognormal(0, 3, (n, 1))
    rows[[3, n - 1]] = 0
    return rows


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{"tol": 1e-3}, {"effort": "fast"}], ids=str)
def test_dask_gives_the_run_in_memory(weighted, options):
    rows, weights = bearings(900), np.arange(900) % 4 if weighted else None
    lazy = da.from_array(rows, chunks=((4, 0, 396, 499, 1), 6))
    found, expected = (
        KMeans(7, init=rows[10:17], metric="cosine", **options).fit(A, sample_weight=weights) for A in (lazy, rows)
    )
    assert found.zero_rows_.tolist() == [3, 899]
    np.testing.assert_array_equal(found.labels_, found.predict(rows))
    np.testing.assert_array_equal(found.predict(lazy), found.predict(rows))
    np.testing.assert_array_equal(found.transform(lazy), found.transform(rows))
    np.testing.assert_array_equal(found.nearest(lazy, 2), found.nearest(rows, 2))
    assert found.score(lazy, sample_weight=weights) == pytest.approx(-found.inertia_)
    if "tol" in options:
        assert found.n_iter_ == expected.n_iter_
        np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    seeded = KMeans(5, metric="cosine", random_state=0, n_init=3, **options).fit(lazy, sample_weight=weights)
    assert seeded.inertia_ < 1.1 * KMeans(5, metric="cosine", effort="best").fit(rows, sample_weight=weights).inertia_


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stream_by_cosine_keeps_the_directions_of_running_means(seed, dtype):
    rng = np.random.default_rng(seed)
    rows, weights = (rng.normal(size=(600, 4)) * rng.lognormal(0, 3, (600, 1))).astype(dtype), rng.uniform(1, 5, 600)
    units = rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)
    model = MiniBatchKMeans(3, init=rows[:3], metric="cosine", reassignment_ratio=0)
    centers, sums = units[:3], np.zeros((3, 4))
    for batch in np.split(np.arange(600), 6):
        model = pickle.loads(pickle.dumps(model.partial_fit(rows[batch], sample_weight=weights[batch])))
        np.add.at(sums, (units[batch] @ centers.T).argmax(axis=1), units[batch] * weights[batch, None])
        centers = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-6)
    assert model.inertia_ == pytest.approx(weights[batch] @ (1 - (units[batch] @ centers.T).max(axis=1)), rel=1e-5)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("compute_labels", [False, True])
def test_mini_batches_by_cosine(kind, compute_labels):
    rows = bearings(5000)
    model = MiniBatchKMeans(5, metric="cosine", random_state=0, compute_labels=compute_labels).fit(kind(rows))
    best = KMeans(5, metric="cosine", effort="best", random_state=0).fit(rows).inertia_
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert model.zero_rows_.tolist() == [3, 4999]
    assert model.inertia_ == pytest.approx(-model.score(rows), rel=1e-9 if compute_labels else 0.1)
    assert -model.score(rows) < 1.05 * best
    labels = model.partial_fit(kind(rows[:500])).predict(rows)
    np.testing.assert_array_equal(labels, (rows @ model.cluster_centers_.T).argmax(axis=1))
    assert -model.score(rows) < 1.05 * best


def test_opposite_rows_in_a_stream_leave_a_centre_with_a_direction():
    model = MiniBatchKMeans(1, metric="cosine").partial_fit([[0, 2], [0, -1]])
    assert np.linalg.norm(model.cluster_centers_) == 1
    np.testing.assert_allclose(model.partial_fit([[3, 4]]).cluster_centers_, [[0.6, 0.8]])
