import subprocess
import sys

import h5py
import naive
import numpy as np
import pytest
import zarr

from fastkmeans import KMeans, MiniBatchKMeans, choose_k
from fastkmeans.dense import source

X = naive.blobs(20_000, 6, n_blobs=5, dtype=np.float32, spread=9)


@pytest.fixture(params=["memmap", "zarr", "zarr by column", "hdf5", "hdf5 compressed"])
def stored(request, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 10_000)
    if request.param == "memmap":
        monkeypatch.setattr(source, "usable_memory", lambda: X.nbytes)
        np.save(tmp_path / "X.npy", X)
        yield np.load(tmp_path / "X.npy", mmap_mode="r")
    elif request.param.startswith("zarr"):
        yield zarr.create_array(tmp_path / "X", data=X, chunks=(777, 6) if request.param == "zarr" else (20_000, 1))
    else:
        with h5py.File(tmp_path / "X.h5", "w") as file:
            yield file.create_dataset(
                "X", data=X, **({} if request.param == "hdf5" else {"chunks": (999, 4), "compression": "lzf"})
            )


@pytest.mark.parametrize("options", [{}, {"memory_limit": 0}, {"metric": "cosine"}])
def test_a_given_start_gives_the_in_memory_bits(stored, options):
    start, weights = np.vstack([X[:11], [[1e3] * 6]]), np.arange(len(X)) % 4
    expected, model = (
        KMeans(12, init=start, max_iter=8, **options).fit(rows, sample_weight=weights) for rows in (X, stored)
    )
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.predict(stored), expected.labels_)
    np.testing.assert_array_equal(model.transform(stored), expected.transform(X))


def test_choose_k(stored):
    assert choose_k(stored, range(3, 8), random_state=0).k == 5


class Counted(zarr.Array):
    """Counts the rows that are read, and fails once there have been too many."""

    __module__ = "zarr"
    rows_read, limit = 0, np.inf

    def __getitem__(self, rows):
        Counted.rows_read += rows.stop - rows.start
        if Counted.rows_read > Counted.limit:
            raise OSError("the disk is gone")
        return super().__getitem__(rows)


@pytest.fixture
def counted(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(Counted, "rows_read", 0)
    return lambda rows: Counted(zarr.create_array({}, data=rows, chunks=(500, 6))._async_array)


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_seeding_does_not_make_a_pass_for_each_seed(counted, effort):
    model = KMeans(100, random_state=0, max_iter=2, effort=effort).fit(counted(X))
    assert Counted.rows_read <= 6 * len(X)
    naive.assert_exact(model.labels_, X, model.cluster_centers_)


def test_bounds_spare_reads(counted):
    rows = np.vstack([X[:2000] / 20, np.repeat(np.eye(6, dtype=np.float32) * 500, 3000, axis=0)])
    model = KMeans(14, init=np.vstack([rows[:8], rows[2000::3000]]), tol=0).fit(counted(rows))
    assert model.n_iter_ > 10
    assert Counted.rows_read < 0.5 * model.n_iter_ * len(rows)


def test_a_read_error_surfaces_and_leaves_no_model(counted, monkeypatch):
    monkeypatch.setattr(Counted, "limit", 3.5 * len(X))
    model = KMeans(12, init=X[:12])
    with pytest.raises(OSError, match="the disk is gone"):
        model.fit(counted(X))
    assert not [name for name in vars(model) if name.endswith("_")]


def test_estimators_that_need_memory_say_so(counted):
    with pytest.raises(TypeError, match="main memory"):
        MiniBatchKMeans().fit(counted(X))


CAPPED_FIT = """
import resource, sys, numpy as np, fastkmeans
X = np.load(sys.argv[1], mmap_mode="r")
resource.setrlimit(resource.RLIMIT_DATA, (X.nbytes // 4,) * 2)
model = fastkmeans.KMeans(4, random_state=0, max_iter=3, n_jobs=1).fit(X)
print(np.bincount(model.labels_).max(), len(set(model.labels_[[5, 200_000, -1]])), model.inertia_)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts all private memory against RLIMIT_DATA.")
def test_a_file_four_times_a_hard_cap_on_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each of its threads reserves private memory
    rows = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (1_000_000, 768))  # 3 GB, nearly all holes
    rows[:1000], rows[200_000:201_000], rows[-1000:] = 1, 2, 3
    rows.flush()
    run = subprocess.run([sys.executable, "-c", CAPPED_FIT, tmp_path / "X.npy"], capture_output=True, text=True)
    assert run.stdout.split() == ["997000", "3", "0.0"], run.stderr
