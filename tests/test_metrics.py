"""The silhouette."""

import tracemalloc

import naive
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import make_blobs

from fastkmeans import plot_silhouette, silhouette_samples, silhouette_score

FOUR = make_blobs(400, centers=[[0, 0], [9, 1], [2, 11], [14, 12]], random_state=0)[0]


@pytest.mark.parametrize("dtype", naive.DTYPES)
@pytest.mark.parametrize(("n", "d", "k"), [(9, 1, 7), (700, 3, 300), (9000, 2, 2), (1200, 300, 5)])
def test_silhouettes_are_scikit_learns(dtype, n, d, k):
    X, labels = naive.blobs(n, d, dtype=dtype), np.random.default_rng(0).integers(k, size=n).astype(str)
    expected = metrics.silhouette_samples(X.astype(np.float64), labels)
    np.testing.assert_allclose(
        silhouette_samples(X, labels), expected, atol=1e-5 if X.dtype.kind == "f" and X.itemsize < 8 else 1e-7
    )
    assert silhouette_score(X, labels) == pytest.approx(expected.mean(), abs=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_silhouettes_under_an_offset_and_at_any_scale(scale):
    X = naive.gps(500) * np.float32(scale)
    labels, centred = X[:, 0] > np.median(X[:, 0]), X.astype(np.float64) - X[0]
    np.testing.assert_allclose(silhouette_samples(X, labels), metrics.silhouette_samples(centred, labels), atol=1e-5)


def test_sampling_keeps_a_small_cluster():
    X, labels = naive.blobs(5000, 2, n_blobs=1), np.arange(5000) < 3
    X[labels] += 30
    assert silhouette_score(X, labels, sample_size=100, random_state=0) == pytest.approx(
        silhouette_score(X, labels), abs=0.02
    )


@pytest.mark.parametrize(
    ("X", "labels", "cause"),
    [(FOUR, [0] * 400, "Number of labels is 1"), (FOUR, [0, 1], "2 labels"), ([[0], [np.nan], [1]], [0, 0, 1], "NaN")],
)
def test_bad_silhouette_input(X, labels, cause):
    with pytest.raises(ValueError, match=cause):
        silhouette_score(X, labels)


MODES = [("cosine", np.asarray), ("cosine", sparse.csr_array), ("euclidean", sparse.csr_array)]
each_mode = pytest.mark.parametrize(("metric", "store"), MODES)


def naive_silhouettes(X, labels, metric):
    """From differences, which do not cancel as scikit-learn's dot products do."""
    if metric == "cosine":
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
    squares = naive.squared_distances(X, X)
    return metrics.silhouette_samples(squares if metric == "cosine" else np.sqrt(squares), labels, metric="precomputed")


@each_mode
@pytest.mark.parametrize("seed", range(12))
def test_cosine_and_sparse_silhouettes_are_scikit_learns(metric, store, seed):
    random = np.random.default_rng(seed)
    n, d = random.choice([9, 70, 501]), random.choice([2, 30, 900])
    X = naive.blobs(n, d, seed=seed, dtype=[np.float64, np.float32, np.uint8][seed % 3])
    X *= (random.random((n, d)) < random.choice([0.01, 0.3, 1])) & (random.random((n, 1)) < 0.9)
    labels = random.permutation(n) % random.choice([2, 7, n // 2, n - 1])
    expected = metrics.silhouette_samples(X.astype(np.float64), labels, metric=metric)
    np.testing.assert_allclose(silhouette_samples(store(X), labels, metric=metric), expected, atol=1e-6)


@each_mode
@pytest.mark.parametrize("share", [0.3, 0.9, 1])
def test_offsets_and_duplicates_cost_no_digits(metric, store, share):
    random = np.random.default_rng(0)
    X = naive.blobs(150, 12) * (random.random((150, 12)) < 0.5)
    X[:, 3] += 1e9 * (offset := random.random(150) < share)
    labels = random.integers(3, size=150) + 3 * offset
    X, labels = np.tile(X, (2, 1)), np.tile(labels, 2)
    found = silhouette_samples(store(X), labels, metric=metric)
    np.testing.assert_allclose(found, naive_silhouettes(X, labels, metric), atol=1e-6 if metric == "cosine" else 1e-9)


@each_mode
@pytest.mark.parametrize("row", [[0.1, 0.7, 0.3], [0, 0, 0]])
def test_equal_rows_have_silhouettes_of_zero(metric, store, row):
    assert not silhouette_samples(store(np.tile(row, (3001, 1))), np.arange(3001) % 7 % 3, metric=metric).any()


@each_mode
def test_threads_and_blocks_change_no_bit(metric, store, always_threaded, monkeypatch):
    X, labels = store(np.maximum(naive.blobs(999, 20), 0)), np.arange(999) % 40
    alone = silhouette_samples(X, labels, metric=metric, n_jobs=1)
    monkeypatch.setattr("fastkmeans.metrics.distances.BLOCK_BYTES", 40_000)
    np.testing.assert_array_equal(silhouette_samples(X, labels, metric=metric, n_jobs=3), alone)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_and_their_means_stay_sparse(metric):
    X, labels = sparse.random_array((3000, 10**5), density=1e-4, format="csr", rng=0), np.arange(3000) % 1500
    before, expected = X.copy(), silhouette_score(X, labels, metric=metric)
    tracemalloc.start()
    found, peak = silhouette_score(X, labels, metric=metric, n_jobs=1), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, (before != X).nnz) == (expected, 0)
    assert peak < 10e6


@each_mode
@pytest.mark.parametrize("sample_size", [None, 50])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN, first at row 77, column 1"), (1e200, "too large")])
def test_a_bad_value_is_named_in_every_mode(metric, store, sample_size, value, cause):
    X = FOUR.copy()
    X[77, 1] = value
    with pytest.raises(ValueError, match=cause):
        silhouette_score(store(X), np.arange(400) % 2, metric=metric, sample_size=sample_size)


@each_mode
def test_a_sample_estimates_the_score_in_every_mode(metric, store):
    X, labels = make_blobs(2000, 9, centers=4, random_state=0)
    estimate = silhouette_score(store(X), labels, metric=metric, sample_size=400, random_state=0)
    assert estimate == pytest.approx(silhouette_score(X, labels, metric=metric), abs=0.02)


def test_the_plot_has_a_band_for_each_cluster():
    X, labels = make_blobs([200, 100, 2], random_state=0)
    ax = plot_silhouette(X, np.array([r"$\frac$", "_b", "c\n"])[labels], metric="cosine", ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    values, bands = silhouette_samples(X, labels, metric="cosine"), ax.collections[0].get_paths()
    for c, band in enumerate(bands):
        np.testing.assert_allclose(band.vertices[1:-2:2, 0], np.sort(values[labels == c])[::-1])
    heights = [np.ptp(band.vertices[:, 1]) for band in bands]
    assert heights[0] == pytest.approx(2 * heights[1]) and heights[2] > 0.01 * sum(heights)
    assert [text.get_text() for text in ax.get_yticklabels()] == [r"$\frac$ (200)", "_b (100)", r"c\n (2)"]


def test_the_plot_of_many_rows_and_clusters_is_sampled_and_its_names_do_not_overlap():
    X, labels = make_blobs(30_000, 3, centers=200, random_state=0)
    ax = plot_silhouette(sparse.csr_array(X), labels, random_state=0, ax=Figure().subplots())
    score = silhouette_score(X, labels, sample_size=10_000, random_state=0)
    assert ax.get_title() == f"Mean silhouette {score:.3f} in 200 clusters\nEstimated from 10,000 of 30,000 rows"
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert len(boxes) > 10 and all(box.count_overlaps(boxes) == 1 for box in boxes)
