"""The silhouette."""

import naive
import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import make_blobs

from fastkmeans import silhouette_samples, silhouette_score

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
