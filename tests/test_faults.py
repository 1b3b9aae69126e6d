"""Faults that people report in k-means libraries, for every estimator on every kind of data, screen and device."""

import itertools
import pickle
import tracemalloc
from functools import partial

import dask.array as da
import h5py
import naive
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from screens import SCREENS, force_screen
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastkmeans import BisectingKMeans, KMeans, KMeans1D, MiniBatchKMeans, SpectralKMeans, faiss
from fastkmeans.dense import source

ESTIMATORS = {
    "standard": KMeans,
    "best": partial(KMeans, effort="best"),
    "fast": partial(KMeans, effort="fast"),
    "mini-batch": MiniBatchKMeans,
    "bisecting": BisectingKMeans,
    "1d": KMeans1D,
    "spectral": SpectralKMeans,
}
IN_MEMORY, ELSEWHERE = ["array", "frame", "read-only map", "csr", "csr int64"], ["zarr", "hdf5", "dask", "gpu"]
TAKE_ANY_DATA, TAKE_A_START = ["standard", "best", "fast"], ["standard", "best", "fast", "mini-batch"]
WITH_CENTERS = [name for name in ESTIMATORS if name != "spectral"]


class Way:
    """One estimator on one kind of data. `KMeans1D` gets the first column."""

    def __init__(self, estimator, storage, folder):
        self.estimator, self.storage, self.paths = estimator, storage, (folder / str(i) for i in itertools.count())

    @property
    def in_array(self):
        return self.storage in ("array", *SCREENS)

    def columns(self, X):
        return np.ascontiguousarray(X[:, :1]) if self.estimator == "1d" else X

    def store(self, X):
        X, path, chunks = self.columns(X), next(self.paths), len(X) // 3 + 1
        match self.storage:
            case "frame":
                return pd.DataFrame(np.asfortranarray(X))
            case "read-only map":
                X.tofile(path)
                return np.memmap(path, X.dtype, "r", shape=X.shape)
            case "csr" | "csr int64":
                X = sparse.csr_array(X)
                if self.storage == "csr int64":
                    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
            case "zarr":
                return zarr.create_array(path, data=X, chunks=(chunks, X.shape[1]))
            case "hdf5":
                return h5py.File(path, "w").create_dataset("X", data=X)
            case "dask":
                return da.from_array(X, chunks=(chunks, -1))
        return X

    def fit(self, k, X, weights=None, **options):
        model = ESTIMATORS[self.estimator](k)
        wanted = {"random_state": 0, "device": "cuda" if self.storage == "gpu" else "cpu", **options}
        model.set_params(**{name: value for name, value in wanted.items() if name in model.get_params()})
        return model.fit(self.store(X), sample_weight=weights)

    def predict(self, model, X):
        return np.asarray(model.predict(self.store(X)))


@pytest.fixture
def way(request, tmp_path, monkeypatch):
    estimator, storage = request.param
    if storage in SCREENS:
        force_screen(monkeypatch, storage)
    if storage == "gpu" and not pytest.importorskip("torch", reason="needs an NVIDIA GPU").cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return Way(estimator, storage, tmp_path)


def ways(estimators=tuple(ESTIMATORS), storages=(*IN_MEMORY, *ELSEWHERE), screens=SCREENS):
    """A screen's name stands for an array on that screen."""
    pairs = [(e, s) for e in estimators for s in storages if s in IN_MEMORY or e in TAKE_ANY_DATA]
    pairs += [("standard", screen) for screen in screens]
    return pytest.mark.parametrize("way", pairs, ids=[f"{e} on {s}" for e, s in pairs], indirect=True)


@ways(WITH_CENTERS)
def test_cancellation_under_an_offset(way):
    X = way.columns(naive.gps(2000))
    model = way.fit(8, X)
    squares = naive.squared_distances(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, squares.argmin(axis=1))
    np.testing.assert_array_equal(way.predict(model, X), squares.argmin(axis=1))
    np.testing.assert_allclose(model.transform(way.store(X)), np.sqrt(squares), rtol=1e-6)
    assert (model.inertia_, -model.score(way.store(X))) == pytest.approx([squares.min(axis=1).sum()] * 2, rel=1e-12)


@ways(WITH_CENTERS)
def test_cancellation_between_close_pairs(way):
    points = np.array([[-10001], [-9999], [9999], [10001]], np.float32)
    start = {"init": points} if way.estimator in TAKE_A_START else {}
    assert way.fit(4, np.repeat(points, 50, axis=0), **start).inertia_ == 0


@ways()
def test_neither_batch_size_nor_dtype_nor_a_pickle_changes_a_label(way):
    X = naive.gps(100_000 if way.storage == "array" else 20_000)
    model = way.fit(8, X[:600])
    labels = way.predict(model, X)
    np.testing.assert_array_equal(labels[:600], model.labels_)
    for rows in (X[:1], X[:2000].astype(np.float64)):
        np.testing.assert_array_equal(way.predict(pickle.loads(pickle.dumps(model)), rows), labels[: len(rows)])


@ways()
def test_values_whose_squares_overflow_float32(way):
    X = naive.blobs(600, 3, n_blobs=4, dtype=np.float32, spread=30)
    plain, huge = (way.fit(4, rows) for rows in (X, X * np.float32(2.0**63)))
    assert adjusted_rand_score(np.asarray(huge.labels_), np.asarray(plain.labels_)) == 1
    if way.estimator == "standard":
        np.testing.assert_array_equal(huge.labels_, plain.labels_)
    if way.estimator in WITH_CENTERS:
        assert huge.inertia_ == pytest.approx(plain.inertia_ * 2.0**126, rel=1e-5)


@ways(["standard", "mini-batch", "bisecting", "1d"], ["array", "csr", "hdf5", "dask", "gpu"], screens=())
def test_long_sums(way):
    X = np.tile(np.array([3, 1], np.float32), 9_500_000).reshape(-1, 1)
    assert way.fit(1, X, batch_size=2**20).cluster_centers_.item() == 2


@ways(TAKE_A_START)
def test_empty_clusters(way):
    X = np.array([[2.0], [2], [2], [0], [3], [3]])
    model = way.fit(3, X, init=[[4], [6], [1]])
    assert (model.inertia_, len(set(np.asarray(model.labels_)))) == (0, 3)
    np.testing.assert_array_equal(way.predict(model, X), model.labels_)


@ways()
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_points_than_clusters(way, init):
    X = np.repeat([[0.1, 0.7], [5.3, 1.1], [9.9, 3.3]], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = way.fit(5, X, init=init)
    assert adjusted_rand_score(np.arange(60) // 20, np.asarray(model.labels_)) == 1
    if way.estimator in WITH_CENTERS:
        assert model.inertia_ == 0
        assert np.isfinite(model.cluster_centers_).all()
    if way.estimator == "standard":
        assert model.n_iter_ <= (1 if init == "k-means++" else 4)


@ways()
def test_a_row_of_weight_zero_has_no_effect(way):
    X, weights = np.random.default_rng(0).random((501, 2)), np.r_[np.ones(500), 0]
    far = np.vstack([X[:500], [1e4, 1e4]])
    start = {"init": X[:8]} if way.estimator in TAKE_A_START else {}
    near, far = (way.fit(8, rows, weights, **start) for rows in (X, far))
    np.testing.assert_array_equal(np.asarray(far.labels_)[:500], np.asarray(near.labels_)[:500])
    assert getattr(far, "n_iter_", None) == getattr(near, "n_iter_", None)
    if way.estimator == "standard":
        without = way.fit(8, X[:500], **start)
        assert far.n_iter_ == without.n_iter_ > 5
        np.testing.assert_allclose(far.cluster_centers_, without.cluster_centers_, rtol=0 if way.in_array else 1e-15)


@ways(screens=())
def test_bad_weights(way):
    for weights in ([1, -1, 1], [1, np.nan, 1], [1, np.inf, 1], [0, 0, 0], [1, 1], [[1, 1, 1]]):
        with pytest.raises(ValueError, match="sample_weight"):
            way.fit(2, np.arange(6.0).reshape(3, 2), weights)


@ways()
def test_a_generator_gives_the_same_bits_on_any_threads(always_threaded, way):
    X = naive.blobs(900, 3)
    one, two = (way.fit(6, X, n_jobs=jobs, random_state=np.random.default_rng(0)) for jobs in (1, 2))
    np.testing.assert_array_equal(one.labels_, two.labels_)
    np.testing.assert_array_equal(*(getattr(m, "landmarks_", getattr(m, "cluster_centers_", None)) for m in (one, two)))


@ways(["standard", "best", "fast", "mini-batch", "bisecting", "spectral"], ["array"], screens=())
@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_narrow_rows_are_not_widened(way, dtype, monkeypatch):
    monkeypatch.setattr(source, "MIN_BUDGET", 0)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**18)
    X = naive.blobs(120_000, 200, n_blobs=3, dtype=dtype)
    way.fit(3, X, n_landmarks=30)  # compiles
    tracemalloc.start()
    way.fit(3, X, n_landmarks=30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes + 100 * len(X)


@pytest.mark.parametrize("storage", IN_MEMORY)
def test_the_faiss_adapter(storage, tmp_path):
    X, way, model = naive.gps(5000), Way("faiss", storage, tmp_path), faiss.Kmeans(2, 8)
    model.train(way.store(X))
    distances, labels = pickle.loads(pickle.dumps(model)).assign(way.store(X))
    naive.assert_exact(labels, X, model.centroids)
    np.testing.assert_allclose(distances, naive.squared_distances(X, model.centroids).min(axis=1), rtol=1e-6)
    with pytest.raises(ValueError, match="sample_weight"):
        model.train(way.store(X), weights=-np.ones(len(X)))


@ways(["standard"])
def test_sums_survive_a_huge_row_that_leaves(way):
    X = np.vstack([naive.blobs(500, 2, n_blobs=1), [[1e30, 1e30]]])
    model = way.fit(2, X, init=[[0, 0], [3e30, 3e30]])
    np.testing.assert_allclose(model.cluster_centers_, [X[:-1].mean(axis=0), X[-1]], rtol=1e-14)


@pytest.mark.parametrize(("fitted", "asked"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_mixed_dtypes(fitted, asked):
    model, X = KMeans(5, random_state=0).fit(naive.blobs(500, 3, dtype=fitted)), naive.blobs(500, 3, dtype=asked)
    naive.assert_exact(model.predict(X), X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(X) ** 2, naive.squared_distances(X, model.cluster_centers_))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_generators(init):
    X = naive.blobs(500, 3)
    first, again, other = (KMeans(20, init=init, random_state=np.random.default_rng(s)).fit(X) for s in (0, 0, 1))
    assert first.inertia_ == again.inertia_ != other.inertia_


def test_a_read_only_memory_map_gives_the_in_memory_bits(tmp_path):
    X = naive.blobs(5000, 4)
    mapped, plain = (
        Way("standard", storage, tmp_path).fit(5, X, copy_x=False) for storage in ("read-only map", "array")
    )
    np.testing.assert_array_equal(mapped.cluster_centers_, plain.cluster_centers_)
