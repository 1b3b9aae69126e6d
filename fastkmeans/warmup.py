"""Compile every kernel ahead of its first use."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastkmeans._typing import Array
from fastkmeans.dense.assigner import make_screen
from fastkmeans.dense.dtypes import NATIVE, native_dtypes
from fastkmeans.dense.nearest import rank_centers
from fastkmeans.dense.screen import DIRECT, EXPECTED_PASSES, HAMERLY, PLAIN, YINYANG, YINYANG_INT8, Plan, Usage
from fastkmeans.dense.seeding.seeder import MIN_INT8_COLUMNS
from fastkmeans.dense.serving.finder import CodeFinder
from fastkmeans.dense.serving.tree import MAX_TREE_COLUMNS
from fastkmeans.dense.small.batch import MAX_VALUES
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import int8_usable
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.minibatch import MiniBatchKMeans
from fastkmeans.estimators.one_dimension import KMeans1D
from fastkmeans.metrics import silhouette_score
from fastkmeans.selection.choose import choose_k


def warm_up(dtypes: Iterable[DTypeLike] = NATIVE, metrics: Iterable[str] = ("euclidean", "cosine")) -> None:
    """Compile the library's kernels now, so that no later process on this kind of CPU has to wait for them.

    Without this, each kernel is compiled the first time that it is needed, which can hold a call up for some seconds.
    Either way the result is kept on disk. Call this while you build a container image, for example.

    Parameters
    ----------
    dtypes : iterable of dtypes, default=(float64, float32, float16, uint8)
        The dtypes of the data that will be clustered. Any other dtype runs on the kernels of one of these four, and
        integers may need several of them, depending on their range.
    metrics : iterable of str, default=("euclidean", "cosine")
        The metrics that will be used. Each has kernels of its own.

    See Also
    --------
    KMeans : Compiles what it needs on first use.

    Examples
    --------
    >>> from fastkmeans import warm_up
    >>> warm_up(["float32"], ["euclidean"])
    """
    random, metrics = np.random.default_rng(0), list(metrics)
    KMeans(2).fit(random.random((50, 2)))  # one kernel serves small fits of every dtype
    _use_estimator(random.random((_count_rows(2), 2)), "euclidean")  # centres are rows too, and always float64
    _use_screens(Source(random.random((50, 2)), 1, reused=False))
    silhouette_score(sparse.csr_array(random.random((50, 2))), np.arange(50) % 2)  # one kernel serves every dtype
    KMeans1D(3).fit(random.random(50), sample_weight=random.random(50))
    _use_serving()
    choose_k(random.random((50, 2)), random_state=0)
    MiniBatchKMeans(2, random_state=0).partial_fit(random.random((99, 9))).partial_fit(9 + random.random((99, 9)))
    KMeans(2, max_iter=1, n_jobs=2).fit(random.random((500_000, 2)))  # for the helper threads
    for dtype in sorted({native for asked in dtypes for native in native_dtypes(np.dtype(asked))}):
        _warm_up_dtype(dtype, metrics)


def _count_rows(d: int) -> int:
    """Too many for a small fit, and enough for seeding to use its screens."""
    return MAX_VALUES // d + 1


def _warm_up_dtype(dtype: np.dtype[Any], metrics: list[str]) -> None:
    random = np.random.default_rng(0)
    slim, broad = (random.integers(1, 200, size=(_count_rows(d), d)).astype(dtype) for d in (2, MIN_INT8_COLUMNS))
    for metric in metrics:
        _use_estimator(slim, metric)
        _use_estimator(broad, metric)
        silhouette_score(slim[:50], np.arange(50) % 2, metric=metric)
        _use_screens(Source(broad, 1, reused=True, factors=np.ones(len(broad)) if metric == "cosine" else None))
    KMeans(1).fit(np.asfortranarray(slim))
    MiniBatchKMeans(1, max_iter=1, batch_size=99).fit(np.tile(broad[:99], 3))  # wide enough to be gathered by a kernel
    KMeans1D(3).fit(slim[:, 0])
    if dtype in NATIVE[:2]:
        for index_dtype in (np.int32, np.int64):
            matrix = sparse.csr_array(slim)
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


def _use_serving() -> None:
    """Its kernels serve every dtype and metric. Small and large calls use different ones, and so do small centres."""
    random = np.random.default_rng(0)
    for k, d in [(20, 2), (5000, 2), (300, 32), (20_000, 128)]:
        centers, rows = random.random((k, d)), random.random((1000, d))
        model = KMeans.from_centers(centers)
        for n in (1, 1000, 1000, 1000, 1000):
            model.nearest(rows[:n], 2)
        for int8 in {False, int8_usable(d)} if d > MAX_TREE_COLUMNS else ():
            finder = CodeFinder(centers, centers, cosine=False, n_jobs=None, int8=int8)
            for n in (1, 1000):
                finder.find(rows[:n], 2)


def _use_screens(source: Source) -> None:
    """The planner picks only some screens for any one shape."""
    centers, labels = source.take(np.arange(3)), np.zeros(source.n, np.int32)
    for kind in [DIRECT, PLAIN, HAMERLY, YINYANG] + [YINYANG_INT8] * int8_usable(source.d):
        screen = make_screen(source, centers, Plan(kind, 1), Usage(EXPECTED_PASSES, iterated=True))
        screen.set_centers(centers, np.ones(3))
        screen.is_stale(slice(0, 1), labels)
        screen.assign(next(source.blocks()), labels)
        if kind.method in ("direct", "yinyang"):
            rank_centers(source, centers, 2, Plan(kind, 1))
