"""Same clusters as scikit-learn, the same bits on any threads, and no copy of X. Exactness is in test_exact."""

import tracemalloc

import naive
import numpy as np
import pytest
from sklearn import cluster

from fastkmeans import KMeans, kmeans_plusplus
from fastkmeans.engine import source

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


@pytest.mark.parametrize("n_jobs", [2, 3, 7])
def test_threads_change_no_bit(screen, always_threaded, n_jobs):
    X, weights = naive.blobs(20_000, 9), np.random.default_rng(0).random(20_000)
    one, many = (
        KMeans(30, random_state=0, max_iter=8, n_jobs=jobs).fit(X, sample_weight=weights) for jobs in (1, n_jobs)
    )
    np.testing.assert_array_equal(one.cluster_centers_, many.cluster_centers_)
    np.testing.assert_array_equal(one.labels_, many.labels_)
    assert (one.inertia_, one.n_iter_) == (many.inertia_, many.n_iter_)


def unaligned(X):
    copy = np.ndarray(X.shape, X.dtype, np.empty(X.nbytes + 1, np.uint8), 1)
    copy[:] = X
    return copy


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    **{name: lambda X, name=name: X.astype(name) for name in ("int16", "int32", "int64", "longdouble", "object")},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scale", [10, 500])
def test_any_dtype_and_layout_gives_the_same_bits(screen, monkeypatch, form, scale):
    monkeypatch.setattr(source, "BLOCK_BYTES", 20_000)
    X = np.round(naive.blobs(5000, 5) * scale)
    clean, other = (KMeans(20, random_state=0, max_iter=5).fit(rows) for rows in (X, FORMS[form](X)))
    np.testing.assert_array_equal(clean.cluster_centers_, other.cluster_centers_)
    np.testing.assert_array_equal(clean.labels_, other.predict(FORMS[form](X)))
    np.testing.assert_array_equal(clean.transform(X), other.transform(FORMS[form](X)))


@pytest.mark.parametrize("dtype", [*naive.DTYPES, np.int16])
def test_memory_stays_within_the_budget(monkeypatch, dtype):
    monkeypatch.setattr(source, "MIN_BUDGET", 0)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**18)
    n, d, k = 60_000, 256, 100
    X = naive.blobs(n, d, dtype=np.uint8).astype(dtype) * dtype(100 if dtype == np.int16 else 1)
    model = KMeans(k, random_state=0, max_iter=3, n_jobs=1).fit(X)  # compiles
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + 64 * n + 200 * k * d
