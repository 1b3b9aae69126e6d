"""Compile every kernel ahead of its first use."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastkmeans.engine import planner
from fastkmeans.engine.assigner import make_screen
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.nearest import rank_centers
from fastkmeans.engine.seeder import MIN_INT8_COLUMNS
from fastkmeans.engine.source import NATIVE, Source, native_dtypes
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.minibatch import MiniBatchKMeans
from fastkmeans.estimators.one_dimension import KMeans1D
from fastkmeans.kernels.rows import Array
from fastkmeans.metrics import silhouette_score

ROWS = 5000  # enough for seeding to use its screens


def warm_up(dtypes: Iterable[DTypeLike] = NATIVE, metrics: Iterable[str] = ("euclidean", "cosine")) -> None:
    """Fill the on-disk cache of kernels, so that no later process on this kind of CPU has to compile.

    Parameters
    ----------
    dtypes : iterable of dtypes, default=(float64, float32, float16, uint8)
        Data of any other dtype runs on the kernels of one of these. Integers may need several, by their range.
    metrics : iterable of str, default=("euclidean", "cosine")
        Each has its own kernels.
    """
    random, metrics = np.random.default_rng(0), list(metrics)
    _use_estimator(random.random((50, 2)), "euclidean")  # centres are rows too, and always float64
    _use_rankings(Source(random.random((50, 2)), 1, reused=False))
    MiniBatchKMeans(2, random_state=0).partial_fit(random.random((99, 9))).partial_fit(9 + random.random((99, 9)))
    KMeans(2, max_iter=1, n_jobs=2).fit(random.random((100 * ROWS, 2)))  # for the helper threads
    for dtype in sorted({native for asked in dtypes for native in native_dtypes(np.dtype(asked))}):
        _warm_up_dtype(dtype, metrics)


def _warm_up_dtype(dtype: np.dtype[Any], metrics: list[str]) -> None:
    random = np.random.default_rng(0)
    narrow, wide = (random.integers(1, 200, size=(ROWS, d)).astype(dtype) for d in (2, MIN_INT8_COLUMNS))
    for metric in metrics:
        _use_estimator(narrow, metric)
        _use_estimator(wide, metric)
        _use_screens(Source(wide, 1, reused=True, factors=np.ones(ROWS) if metric == "cosine" else None))
    KMeans(1).fit(np.asfortranarray(narrow))
    MiniBatchKMeans(1, max_iter=1, batch_size=99).fit(np.tile(wide[:99], 3))  # wide enough to be gathered by a kernel
    silhouette_score(narrow[:50], np.arange(50) % 2)
    KMeans1D(3).fit(narrow[:, 0])
    if dtype in NATIVE[:2]:
        for index_dtype in (np.int32, np.int64):
            matrix = sparse.csr_array(narrow)
            matrix.indices, matrix.indptr = matrix.indices.astype(index_dtype), matrix.indptr.astype(index_dtype)
            _use_estimator(matrix, "euclidean")


def _use_estimator(X: Array, metric: str) -> None:
    model = KMeans(3, max_iter=2, random_state=0, metric=metric, effort="best").fit(X)
    model.predict(X[:1])
    model.transform(X)
    model.nearest(X, 2)
    KMeans.from_centers(np.arange(1, 1 + 300 * X.shape[1]).reshape(300, -1), metric=metric).nearest(X[:9], 300)
    # Equal centres leave a cluster empty, and far ones make its sums be rebuilt.
    far = np.full((3, X.shape[1]), 1e9)
    KMeans(3, max_iter=9, metric=metric, init=far).fit(X)
    KMeans.from_centers(far, metric=metric).transform(X)


def _use_screens(source: Source) -> None:
    """The planner picks only some screens for any one shape."""
    centers, labels = source.take(np.arange(3)), np.zeros(source.n, np.int32)
    kinds: list[planner.Kind] = ["direct", "plain", "narrow", "wide", "wide int8"]
    for kind in kinds[: 4 + planner.int8_usable(source.d)]:
        screen = make_screen(source, centers, planner.Plan(kind, 1), reused=True, bounded=True)
        screen.aim(centers, np.ones(3))
        screen.is_due(slice(0, 1), labels)
        screen.assign(next(source.blocks()), labels, labelled=True)
    _use_rankings(source)


def _use_rankings(source: Source) -> None:
    for int8 in {False, planner.int8_usable(source.d)}:
        rank_centers(Coder(source, int8=int8, cached=False), source.take(np.arange(3)), 2)
