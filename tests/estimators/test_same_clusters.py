"""KMeans makes scikit-learn's run."""

import naive
import numpy as np
import pytest
from sklearn import cluster

from fastkmeans import KMeans, kmeans_plusplus

pytestmark = pytest.mark.usefixtures("engine")
SHAPES = [(300, 2, 5), (4000, 3, 60), (3000, 12, 8), (3000, 70, 40)]
# Integer rows tie exactly between seeds that are rows, and scikit-learn breaks such ties by its rounding.
STARTS = [
    (np.uint8, "array"),
    *((dtype, init) for dtype in naive.DTYPES[:3] for init in ("k-means++", "random", "array")),
]


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
@pytest.mark.parametrize(("dtype", "init"), STARTS)
@pytest.mark.parametrize(("seed", "weighted", "n_init"), [(0, False, 1), (1, True, 1), (2, False, 3)])
def test_the_run_is_scikit_learns(n, d, k, dtype, init, seed, weighted, n_init):
    rng, X = np.random.default_rng(seed), naive.blobs(n, d, seed=seed, dtype=dtype)
    weights = rng.exponential(size=n) if weighted else None
    if init == "array":
        init, n_init = X[:k] + rng.normal(0, 0.01, (k, d)), 1
    parameters = {"n_clusters": k, "init": init, "n_init": n_init, "random_state": seed}
    ours = KMeans(**parameters).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(**parameters).fit(X.astype(np.float64), sample_weight=weights)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-7, atol=1e-10)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_empty_clusters_are_refilled_as_in_scikit_learn(seed):
    X = naive.blobs(2000, 4, seed=seed)
    init = np.vstack([X[:5], X[:3] + 1000])
    ours, theirs = KMeans(8, init=init).fit(X), cluster.KMeans(8, init=init).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


def test_the_random_stream_is_left_where_scikit_learn_leaves_it():
    X, ours, theirs = naive.blobs(500, 3), np.random.RandomState(5), np.random.RandomState(5)
    _, indices = kmeans_plusplus(X, 12, random_state=ours)
    np.testing.assert_array_equal(indices, cluster.kmeans_plusplus(X, 12, random_state=theirs)[1])
    assert ours.random() == theirs.random()
