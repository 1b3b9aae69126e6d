"""partial_fit: running means, outliers, and clusters that come late."""

import itertools
import pickle

import naive
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

from fastkmeans import KMeans, MiniBatchKMeans

CORNERS = np.array([[0.0, 0], [0, 10], [10, 0], [10, 10]])


def square(seed, n=11_200):
    rng = np.random.default_rng(seed)
    return CORNERS[rng.integers(4, size=n)] + rng.normal(size=(n, 2))


def feed(model, X, size, weights=None, form=np.asarray):
    for start in range(0, len(X), size):
        part = slice(start, start + size)
        model.partial_fit(form(X[part]), sample_weight=None if weights is None else weights[part])
    return model


def assert_on_corners(model, corners=CORNERS):
    assert np.abs(model.cluster_centers_[model.predict(corners)] - corners).max() < 0.25


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("size", "outliers"),
    [
        (200, {1003: 100}),
        (200, {1003: 1e9}),
        (200, dict.fromkeys(range(1003, 1011), 100)),
        (200, {row: (-1) ** row * row for row in range(1003, 11_000, 1001)}),
        (200, dict(zip(range(1003, 11_000, 797), 1e4 * np.cos(np.arange(13)) ** 3 + 50, strict=True))),
        (10, {1003: 100}),
        (1, {1003: 1e4}),
    ],
)
def test_outliers_leave_the_clusters_their_centres_and_numbers(seed, size, outliers):
    X = square(seed, 11_200 if size > 10 else 1600)
    model = feed(MiniBatchKMeans(4, random_state=seed), X[:1000], 200)
    numbers = model.predict(CORNERS)
    X[list(outliers)] = np.array(list(outliers.values()))[:, None]
    for start in range(1000, len(X), 200):
        assert_on_corners(feed(model, X[start : start + 200], size))
        np.testing.assert_array_equal(model.predict(CORNERS), numbers)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("init", ["k-means++", CORNERS + 1])
def test_an_outlier_in_the_first_batch(seed, init):
    X = square(seed, 2000)
    X[7] = 1e4
    assert_on_corners(feed(MiniBatchKMeans(4, init=init, random_state=seed), X, 200))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_weight_earns_a_centre_at_any_scale(scale, form):
    X, weights = square(0, 2000), np.full(2000, scale)
    X[1003] = 100
    assert_on_corners(feed(MiniBatchKMeans(4, random_state=0), X, 200, weights, form))
    weights[1003] *= 500
    centers = feed(MiniBatchKMeans(4, random_state=0), X, 200, weights, form).cluster_centers_
    assert [100, 100] in centers.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_far_cluster_earns_a_centre_over_many_batches(seed):
    X = square(seed)
    X[1000::150] += 1000 - X[1000::150].round(-1)
    model = feed(MiniBatchKMeans(5, random_state=seed), X, 200)
    assert -model.score(X) < 1.1 * KMeans(5, n_init=5, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_merge_no_clusters(seed):
    rng = np.random.default_rng(seed)
    X = 2 * CORNERS[rng.integers(4, size=40_000)] + rng.standard_t(2, size=(40_000, 2))
    model = feed(MiniBatchKMeans(4, init=2 * CORNERS), X, 200)
    np.testing.assert_allclose(model.cluster_centers_, 2 * CORNERS, atol=0.5)


@pytest.mark.parametrize(("size", "d"), list(itertools.product([1, 7, 100, 1000], [2, 20])))
def test_a_sorted_stream_ends_near_a_full_fit(size, d):
    X = make_blobs(3000 if size < 10 else 10_000, d, centers=10, center_box=(-30, 30), shuffle=False, random_state=0)[0]
    model = MiniBatchKMeans(10, random_state=0).partial_fit(X[:100])
    for start in range(100, len(X), 1000):
        model = feed(pickle.loads(pickle.dumps(model)), X[start : start + 1000], size)
    assert -model.score(X) < 1.15 * KMeans(10, n_init=5, random_state=0).fit(X).inertia_


def test_a_small_cluster_of_a_sorted_stream_keeps_its_centre():
    X = make_blobs([20_000, 60, 20_000], centers=[[0, 0], [200, 0], [0, 30]], shuffle=False, random_state=0)[0]
    assert -feed(MiniBatchKMeans(3, random_state=0), X, 200).score(X) < 1.05 * 2 * len(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32_streams_keep_float64_means(form):
    model = MiniBatchKMeans(1).partial_fit(form(np.full((200_000, 1), 1000, np.float32)))
    for _ in range(2):
        model = feed(pickle.loads(pickle.dumps(model)), np.full((4000, 1), 1001, np.float32), 4, form=form)
    assert model.cluster_centers_.dtype == np.float32
    assert model.cluster_centers_.item() == np.float32(1000 + 8 / 208)


@pytest.mark.parametrize("seed", range(12))
def test_ordinary_batches_give_the_naive_running_means(screen, seed):
    rng = np.random.default_rng(seed)
    d, dtype = rng.choice([1, 3, 20, 70]), naive.DTYPES[seed % 4]
    X, weights = naive.blobs(1500, d, seed=seed, dtype=dtype), rng.uniform(0.5, 2, 1500) * (rng.random(1500) < 0.9)
    form = sparse.csr_array if seed % 4 < 2 and seed > 5 else np.asarray
    means, masses = KMeans(6, random_state=0).fit(X).cluster_centers_.astype(np.float64), np.zeros(6)
    model = MiniBatchKMeans(6, init=means.copy(), reassignment_ratio=0)
    for rows, part in zip(np.split(X, 5), np.split(weights, 5), strict=True):
        shares = (naive.labels(rows, means) == np.arange(6)[:, None]) * part
        means = (masses[:, None] * means + shares @ rows.astype(np.float64)) / (masses := masses + shares.sum(1))[
            :, None
        ]
        model.partial_fit(form(rows), sample_weight=part)
        np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-7 if dtype == np.float32 else 1e-11)
        naive.assert_exact(model.labels_, rows, model.cluster_centers_)
        assert model.inertia_ == pytest.approx(naive.inertia(rows, model.cluster_centers_, part), rel=1e-12)
    np.testing.assert_allclose(model.cluster_weights_, masses)


def test_a_bad_batch_changes_nothing():
    model = MiniBatchKMeans(2, init=[[0], [10]]).partial_fit([[0], [2], [9]])
    model.partial_fit([[1], [10]], sample_weight=[2, 3])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit([[np.nan]])
    assert (model.cluster_centers_.ravel().tolist(), model.n_steps_) == ([1, 9.75], 2)


@pytest.mark.parametrize("given", [[[0], [20]], np.array([[0], [20]]), np.array([[0], [20]], np.float32)])
def test_assigned_centres_have_the_last_word(given):
    model = MiniBatchKMeans(2, init=[[1], [10]]).partial_fit(np.array([[0.7], [10.1]], np.float32))
    model.cluster_centers_ = given
    assert model.partial_fit([[2], [22]]).cluster_centers_.ravel().tolist() == [1, 21]


def test_a_stream_goes_on_from_a_weighted_fit():
    model = MiniBatchKMeans(1, random_state=0).fit(np.zeros((100, 1)), sample_weight=np.full(100, 1e6))
    rows = model.n_samples_seen_
    assert model.partial_fit([[1]], sample_weight=[1e6]).cluster_centers_.item() == pytest.approx(1 / (rows + 1))


@pytest.mark.parametrize("batches", [10, 100])
@pytest.mark.parametrize("d", [2, 20])
def test_whole_clusters_at_a_time_end_near_a_full_fit(batches, d):
    X = make_blobs(10_000, d, centers=10, center_box=(-30, 30), shuffle=False, random_state=0)[0]
    model = feed(MiniBatchKMeans(10, random_state=0), X, len(X) // batches)
    assert -model.score(X) < 1.15 * KMeans(10, n_init=5, random_state=0).fit(X).inertia_


def test_a_stream_that_begins_without_any_noise_still_learns():
    model = MiniBatchKMeans(2, init=[[0], [100]]).partial_fit(np.repeat([[0], [100]], 200, axis=0))
    feed(model, np.random.default_rng(0).normal([[1], [101]] * 1000), 1)
    np.testing.assert_allclose(model.cluster_centers_.ravel(), [1000 / 1200, 100 + 1000 / 1200], atol=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_with_many_scattered_outliers(seed):
    X = square(seed, 3000)
    X[1000:1015] = np.random.default_rng(seed).normal(0, 1e4, (15, 2))
    assert_on_corners(feed(MiniBatchKMeans(4, random_state=seed), X, 200))


@pytest.mark.parametrize("seed", range(5))
def test_an_outlier_while_many_clusters_are_still_small(seed):
    grid = np.array(list(itertools.product(range(0, 120, 20), repeat=2)), float)
    X = np.tile(grid, (60, 1)) + np.random.default_rng(seed).normal(size=(60 * 36, 2))
    X[300] = 1e4
    model = feed(MiniBatchKMeans(36, init=grid), X, 216)
    np.testing.assert_allclose(model.cluster_centers_, grid, atol=0.7)
