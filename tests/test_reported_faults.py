"""Faults that people report in other k-means libraries."""

import naive
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastkmeans import KMeans


def test_cancellation_under_an_offset(screen):
    X = naive.gps(2000)
    model = KMeans(8, random_state=0).fit(X)
    squares = naive.squared_distances(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, squares.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.transform(X), np.sqrt(squares), rtol=1e-6)
    assert model.score(X) == pytest.approx(-squares.min(axis=1).sum(), rel=1e-12)


def test_cancellation_between_close_pairs(screen):
    points = np.array([[-10001], [-9999], [9999], [10001]], np.float32)
    assert KMeans(4, init=points).fit(np.repeat(points, 50, axis=0)).inertia_ == 0


def test_batch_size_changes_no_label():
    X = naive.gps(100_000)
    model = KMeans(8, random_state=0).fit(X)
    for size in (1, 2000, len(X)):
        np.testing.assert_array_equal(model.predict(X[:size]), model.labels_[:size])


def test_values_whose_squares_overflow_float32(screen):
    X = naive.blobs(1000, 3, dtype=np.float32)
    plain, huge = (KMeans(10, random_state=0).fit(rows) for rows in (X, X * np.float32(1e19)))
    np.testing.assert_array_equal(huge.labels_, plain.labels_)
    assert huge.inertia_ == pytest.approx(plain.inertia_ * 1e38, rel=1e-5)


def test_long_sums():
    X = np.tile(np.array([3, 1], np.float32), 9_500_000).reshape(-1, 1)
    assert KMeans(1).fit(X).cluster_centers_.item() == 2


def test_sums_survive_a_huge_row_that_leaves():
    X = np.vstack([naive.blobs(500, 2, n_blobs=1), [[1e30, 1e30]]])
    model = KMeans(2, init=[[0, 0], [3e30, 3e30]]).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, [X[:-1].mean(axis=0), X[-1]], rtol=1e-14)


def test_empty_clusters(screen):
    X = np.array([[2.0], [2], [2], [0], [3], [3]])
    model = KMeans(3, init=[[4], [6], [1]]).fit(X)
    assert (model.inertia_, len(set(model.labels_))) == (0, 3)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_points_than_clusters(screen, init):
    X = np.repeat([[0.1, 0.7], [5.3, 1.1], [9.9, 3.3]], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(5, init=init, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert model.n_iter_ <= (1 if init == "k-means++" else 4)
    assert np.isfinite(model.cluster_centers_).all()


def test_a_row_of_weight_zero_has_no_effect(screen):
    X = np.random.default_rng(0).random((500, 2))
    without = KMeans(8, init=X[:8]).fit(X)
    model = KMeans(8, init=X[:8]).fit(np.vstack([X, [1e4, 1e4]]), sample_weight=[1] * 500 + [0])
    assert model.n_iter_ == without.n_iter_ > 5
    np.testing.assert_array_equal(model.cluster_centers_, without.cluster_centers_)


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [0, 0, 0], [1, 1], [[1, 1, 1]]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        KMeans(2).fit(np.eye(3), sample_weight=weights)


@pytest.mark.parametrize(("fitted", "asked"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_mixed_dtypes(fitted, asked):
    model, X = KMeans(5, random_state=0).fit(naive.blobs(500, 3, dtype=fitted)), naive.blobs(500, 3, dtype=asked)
    naive.assert_exact(model.predict(X), X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(X) ** 2, naive.squared_distances(X, model.cluster_centers_))


def test_a_read_only_memmap(tmp_path):
    X = naive.blobs(5000, 4)
    np.save(tmp_path / "X.npy", X)
    model = KMeans(5, random_state=0, copy_x=False).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    np.testing.assert_array_equal(model.cluster_centers_, KMeans(5, random_state=0).fit(X).cluster_centers_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_generators(init):
    X = naive.blobs(500, 3)
    first, again, other = (KMeans(20, init=init, random_state=np.random.default_rng(s)).fit(X) for s in (0, 0, 1))
    assert first.inertia_ == again.inertia_ != other.inertia_
