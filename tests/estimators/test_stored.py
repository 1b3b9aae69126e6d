"""Embeddings as they are stored give what one NumPy array gives."""

import pickle
import tracemalloc

import ml_dtypes
import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastkmeans import (
    BisectingKMeans,
    KMeans,
    KMeans1D,
    MiniBatchKMeans,
    SpectralKMeans,
    choose_k,
    faiss,
    kmeans_plusplus,
    silhouette_score,
)
from fastkmeans.dense import shards, source
from fastkmeans.estimators import stored
from fastkmeans.estimators.inputs import check_rows

CUTS = [0, 7, 7, 1500, 1600, 2049, 4000]
X = naive.blobs(CUTS[-1], 40, n_blobs=60).astype(ml_dtypes.bfloat16).astype(np.float32)


def split(rows):
    return np.split(rows, CUTS[1:-1])


def lists(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def mapped(rows, folder):
    for number, part in enumerate(split(rows)):
        np.save(folder / f"{number}.npy", part)
    return [np.load(path, mmap_mode="r") for path in sorted(folder.glob("*.npy"))]


FORMS = {
    "shards": lambda rows, _: split(rows),
    "maps": mapped,
    "mixed shards": lambda rows, _: (np.asfortranarray(rows[:900]), lists(rows[900:999]), rows[999:].astype(">f4")),
    "arrow": lambda rows, _: lists(rows),
    "arrow, sliced": lambda rows, _: lists(np.vstack([rows[:9], rows, rows[:9]]))[9:-9],
    "arrow, chunked": lambda rows, _: pa.chunked_array(map(lists, split(np.vstack([rows[:3], rows]))))[3:],
    "arrow, any length": lambda rows, _: pa.chunked_array(map(lists, split(rows))).cast(pa.list_(pa.float32())),
    "arrow tensor": lambda rows, _: pa.FixedShapeTensorArray.from_numpy_ndarray(rows),
    "pandas": lambda rows, _: pd.Series(list(rows), index=np.arange(len(rows))[::-1]),
    "pandas, arrow": lambda rows, _: pd.Series(pd.arrays.ArrowExtensionArray(lists(rows))),
    "polars": lambda rows, _: pl.Series(rows),
    "polars lists": lambda rows, _: pl.Series(rows).arr.to_list(),
    "bfloat16": lambda rows, _: rows.astype(ml_dtypes.bfloat16),
    "bfloat16 shards": lambda rows, _: split(np.asfortranarray(rows.astype(ml_dtypes.bfloat16))),
}


@pytest.fixture(params=FORMS)
def store(request, monkeypatch, tmp_path):
    """These few rows count as many."""
    monkeypatch.setattr(stored, "JOINED_VALUES", 0)
    monkeypatch.setattr(shards, "MIN_VIEWED_BYTES", 2**14)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**16)
    return lambda rows: FORMS[request.param](rows, tmp_path)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"effort": "fast", "memory_limit": 0}], ids=str)
def test_the_same_fit(always_threaded, store, options):
    rows, weights = X.copy(), np.arange(len(X)) % 3
    rows[5], rows[6], rows[2000:2100] = 0, 2**20, rows[1]
    given = store(rows)
    found, expected = (KMeans(33, random_state=0, **options).fit(A, sample_weight=weights) for A in (given, rows))
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    found = pickle.loads(pickle.dumps(found))
    for call in (found.predict, found.to_index().predict, found.transform, found.score, lambda A: found.nearest(A, 2)):
        np.testing.assert_array_equal(call(given), call(rows))


def test_the_other_calls(always_threaded, store):
    given = store(X)
    for kind in (MiniBatchKMeans, BisectingKMeans, SpectralKMeans):
        found, expected = (kind(4, random_state=0).fit(A) for A in (given, X))
        np.testing.assert_array_equal(found.labels_, expected.labels_)
    assert silhouette_score(given, found.labels_) == silhouette_score(X, found.labels_)
    np.testing.assert_array_equal(*(choose_k(A, [2, 3, 4], random_state=0).inertias for A in (given, X)))
    np.testing.assert_array_equal(*(kmeans_plusplus(A, 5, random_state=0)[0] for A in (given, X)), strict=True)
    (adapter := faiss.Kmeans(40, 5)).train(given)
    assert faiss.Kmeans(40, 5).train(X) == adapter.obj[-1]
    naive.assert_exact(adapter.assign(given)[1], X, adapter.centroids)


def test_one_column(store):
    np.testing.assert_array_equal(KMeans1D(3).fit_predict(store(X[:, :1].copy())), KMeans1D(3).fit_predict(X[:, 0]))


def test_a_bad_value_is_located(store):
    rows = X.copy()
    rows[3000, 7] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 3000, column 7"):
        KMeans(3).fit(store(rows))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int64, bool])
def test_shards_of_other_dtypes(monkeypatch, always_threaded, dtype):
    monkeypatch.setattr(stored, "JOINED_VALUES", 0)
    rows = np.clip(X * 12, -128, 127).round().astype(dtype)
    expected = KMeans(9, random_state=0).fit(rows.astype(np.float64))
    for given in (rows, split(rows), pd.Series(rows.tolist())):
        np.testing.assert_array_equal(KMeans(9, random_state=0).fit(given).cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([X, X[:, :3]], "differ in width: 40 and 3"),
        ([X, X[0]], "Shard 1 of X should have 2 dimensions"),
        ([X, "a.npy"], "Shard 1 of X is a str"),
        ([X, X.astype(complex)], "Shard 1 of X must hold real numbers"),
        ([X, np.ma.masked_equal(X, X[0, 0])], "Shard 1 of X contains a masked value, first at row 0"),
        ([X[:0]], "X is empty"),
        (pa.chunked_array([[[1.0, 2]], [[1, 2], None]]), "no vector at row 2"),
        (pa.chunked_array([[[1.0, 2]], [[1, 2], [3, None]]]), "NaN, first at row 2, column 1"),
        (pa.array([[1, 2], [3, 4], [5]]), "1 values at row 2, but 2 at row 0"),
        (pa.array([["a"], ["b"]]), "not a number"),
        (pd.Series([X[0], X[1], None]), "no vector at row 2"),
        (pd.Series([None, X[0], X[1]]), "no vector at row 0"),
        (pd.Series([[1, 2], [3, "b"]]), "Row 1 of X holds 'b'"),
    ],
)
def test_errors_name_the_cause(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KMeans(1).fit(given)


@pytest.mark.parametrize("form", ["shards", "arrow, chunked", "pandas", "bfloat16", "int8"])
def test_the_rows_are_not_copied(monkeypatch, form):
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**20)
    rows = np.tile(naive.blobs(4000, 512, dtype=np.float32), (8, 1))
    given = rows.astype(np.int8) if form == "int8" else FORMS[form](rows, None)
    model = KMeans(20, init=rows[:20], max_iter=3, memory_limit=0)
    model.fit(given).predict(given)  # loads the kernels
    tracemalloc.start()
    model.fit(given).predict(given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.size / 2
    if form == "arrow, chunked":
        assert np.shares_memory(check_rows(given)[5000:5010], given.chunks[-1].flatten().to_numpy())
