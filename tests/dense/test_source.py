"""Any dtype and layout gives the same bits, within the budget."""

import tracemalloc

import naive
import numpy as np
import pytest

from fastkmeans import KMeans
from fastkmeans.dense import source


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


def test_integer_maps_are_not_scanned_for_their_range(tmp_path):
    np.save(tmp_path / "X.npy", np.arange(60, dtype=np.int32).reshape(20, 3))
    mapped = np.asarray(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert [source.Source(X, 1, reused=False).dtype for X in (mapped, mapped.copy())] == [np.float64, np.uint8]
