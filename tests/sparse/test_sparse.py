import tracemalloc

import naive
import numpy as np
import pytest
from scipy import sparse

from fastkmeans import BisectingKMeans, KMeans, MiniBatchKMeans, kmeans_plusplus
from fastkmeans.data.protocol import Access
from fastkmeans.sparse.data import SparseData


def thinned(n=1500, d=40, dtype=np.float64):
    return naive.blobs(n, d, dtype=dtype) * (np.random.default_rng(1).random((n, d)) < 0.3)


def wide_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def split_entries(X):
    """Every value as two halves, in unsorted columns."""
    X = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.shape[1] - 1 - X.indices, 2), 2 * X.indptr), X.shape)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, wide_indices, split_entries])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("metric", "weighted"), [("euclidean", False), ("euclidean", True), ("cosine", True)])
def test_sparse_equals_dense(form, dtype, metric, weighted):
    X = thinned(dtype=dtype)
    weights = np.arange(len(X)) % 3 if weighted else None
    dense, other = (KMeans(11, metric=metric, random_state=0).fit(rows, sample_weight=weights) for rows in (X, form(X)))
    assert (other.n_iter_, other.cluster_centers_.dtype) == (dense.n_iter_, dtype)
    assert other.inertia_ == pytest.approx(dense.inertia_)
    np.testing.assert_array_equal(other.labels_, dense.labels_)
    np.testing.assert_array_equal(other.predict(form(X)), dense.labels_)
    np.testing.assert_allclose(other.transform(form(X)), dense.transform(X), rtol=1e-5)
    np.testing.assert_array_equal(other.nearest(form(X), 3)[1], dense.nearest(X, 3)[1])


def test_sparse_rows_under_an_offset_and_on_any_threads(always_threaded):
    X = thinned(3000, 3000)[:, :2500]
    X[:, 0] += 1e9
    one, two = (KMeans(9, random_state=0, n_jobs=jobs, max_iter=4).fit(sparse.csr_array(X)) for jobs in (1, 2))
    np.testing.assert_array_equal(one.cluster_centers_, two.cluster_centers_)
    naive.assert_exact(one.labels_, X, one.cluster_centers_)
    assert one.inertia_ == pytest.approx(naive.inertia(X, one.cluster_centers_), rel=1e-12)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("k", [2, 8, 19])
def test_sparse_bounds_and_sums_hold_while_centres_creep_and_jump(offset, k):
    rng, X = np.random.default_rng(k), thinned(3000, 6)
    X[:, 0] += offset
    X[0, 1] = 1e12  # it leaves a cluster, and takes the digits of the tallies with it
    run, centers = SparseData(sparse.csr_array(X), None, Access()).start(), X[1 : k + 1].copy()
    for step, share in enumerate((0.3, 0.05, 0.01, 0.01, 1e-4, 0.03, 0.01, 0.01, 0.2, 0.01)):
        totals = run.assign(centers)
        naive.assert_exact(run.labels[1:], X[1:], centers)
        for c in np.unique(run.labels):
            members = X[run.labels == c]
            np.testing.assert_allclose(totals.means[c], members.mean(axis=0), rtol=1e-11, atol=1e-11)
            assert totals.inertias[c] == pytest.approx(((members - centers[c]) ** 2).sum(), rel=1e-9)
        centers = centers + share * (X[rng.integers(1, len(X), k)] - centers)
        centers[step % 2, 1] += 0.1 + np.ptp(centers[:, 1]) * (step in (3, 6))


def test_sparse_duplicates_and_empty_clusters():
    with pytest.warns(UserWarning, match="distinct clusters"):
        assert KMeans(5).fit(sparse.csr_array(np.repeat([[0.1, 0], [0, 0.7], [0.3, 3.3]], 20, axis=0))).inertia_ == 0
    assert KMeans(3, init=[[4], [6], [1]]).fit(sparse.csr_array([[2], [2], [2], [0], [3], [3]])).inertia_ == 0


def test_more_than_2_to_the_31_cells_are_never_densified():
    X = sparse.random_array((60_000, 60_000), density=5e-5, rng=0, format="csr")
    kmeans_plusplus(X, 2)  # compiles
    tracemalloc.start()
    model = KMeans(8, random_state=0, max_iter=3).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    naive.assert_exact(model.labels_[-50:], X[-50:].toarray(), model.cluster_centers_)


def test_bad_sparse_input():
    X = sparse.csr_array(thinned())
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 1499"):
        KMeans().fit(X)
    X.indices[5] = 10**6
    with pytest.raises(ValueError, match="indices"):
        KMeans().fit(X)


@pytest.mark.parametrize(
    ("part", "at", "value"),
    [("indices", 0, -1), ("indices", -1, 40), ("indices", 77, 2**30), ("indptr", 9, 0), ("indptr", 9, 2**30)],
)
def test_a_corrupt_matrix_never_reaches_a_kernel(part, at, value):
    X = sparse.csr_array(thinned())
    model = KMeans(3, max_iter=1).fit(X)
    getattr(X, part)[at] = value
    with pytest.raises(ValueError, match="ind"):
        model.predict(X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_few_sparse_rows_of_many_columns(dtype):
    X = sparse.random_array((300, 5000), density=0.002, rng=0, format="csr", dtype=dtype)
    model = KMeans.from_centers(np.random.default_rng(0).normal(0, 0.01, (11, 5000)).astype(dtype))
    for rows in (X[:1], X, sparse.csr_array((2, 5000))):
        naive.assert_exact(model.predict(rows), rows.toarray(), model.cluster_centers_)
        np.testing.assert_allclose(model.transform(rows), model.transform(rows.toarray()), rtol=1e-5)


@pytest.mark.parametrize("huge", [(1e15, 1e15, 1e15), (1e100, 1e50, 1e20), (1e30, 1e-30, 1e8)])
@pytest.mark.parametrize("k", [3, 11])
def test_huge_columns_beside_unit_ones(huge, k):
    X = thinned(3000, 20)
    X[:, :3] = huge
    X[::2, 3] = -huge[0]
    model = KMeans(k, init=X[:k], max_iter=5).fit(rows := sparse.csr_array(X))
    squares = naive.squared_distances(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, squares.argmin(axis=1))
    np.testing.assert_array_equal(model.labels_, KMeans(k, init=X[:k], max_iter=5).fit(X).labels_)
    np.testing.assert_allclose(model.transform(rows), np.sqrt(squares), rtol=1e-13)
    assert [model.inertia_, -model.score(rows)] == pytest.approx([squares.min(axis=1).sum()] * 2, rel=1e-12)


@pytest.mark.parametrize("values", [(1.1, 2.3), (1.1, 0), (0, 2.3), (1e15, 2.3)])
@pytest.mark.parametrize("weights", [(1e-9, 1e9), (1e9, 1e-9), (1e-100, 1)])
def test_weights_of_very_different_sizes(values, weights):
    model = KMeans(1).fit(sparse.csr_array(np.array(values)[:, None]), sample_weight=weights)
    assert model.cluster_centers_.item() == pytest.approx(np.average(values, weights=weights), rel=1e-14, abs=0)
    expected = naive.inertia(np.array(values)[:, None], model.cluster_centers_, np.array(weights))
    assert model.inertia_ == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(5))
def test_many_uneven_weights_give_the_dense_run(seed):
    X, weights = thinned(300, 6), 10 ** np.random.default_rng(seed).uniform(-20, 20, 300)
    dense, other = (KMeans(7, init=X[:7]).fit(rows, sample_weight=weights) for rows in (X, sparse.csr_array(X)))
    np.testing.assert_array_equal(other.labels_, dense.labels_)
    assert other.inertia_ == pytest.approx(dense.inertia_, rel=1e-9, abs=0)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
def test_empty_columns_change_nothing(kind):
    X, columns = sparse.csr_array(thinned()), np.arange(40) * 6000 + 7
    spread = sparse.csr_array((X.data, columns[X.indices], X.indptr), (X.shape[0], 2**18))
    tol = 0.01 if kind is BisectingKMeans else 0.01 * 2**18 / 40  # the others take it of a mean over all columns
    narrow, wide = kind(6, random_state=0, tol=0.01).fit(X), kind(6, random_state=0, tol=tol).fit(spread)
    np.testing.assert_array_equal(wide.cluster_centers_[:, columns], narrow.cluster_centers_)
    assert np.count_nonzero(wide.cluster_centers_) == np.count_nonzero(narrow.cluster_centers_)
    np.testing.assert_array_equal(wide.predict(spread), narrow.labels_)
