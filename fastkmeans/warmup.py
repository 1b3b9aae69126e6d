"""Compile every kernel ahead of its first use."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import joblib
import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastkmeans._typing import Array
from fastkmeans.compiler.cache import LOGGER
from fastkmeans.dense.assigner import make_screen
from fastkmeans.dense.dtypes import NATIVE, native_dtypes
from fastkmeans.dense.nearest import rank_centers
from fastkmeans.dense.screen import DIRECT, EXPECTED_PASSES, HAMERLY, PLAIN, YINYANG, Kind, Plan, Usage
from fastkmeans.dense.seeding.seeder import MIN_INT8_COLUMNS
from fastkmeans.dense.small.batch import MAX_VALUES
from fastkmeans.dense.source import FILLED_ALONE, Source
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.minibatch import MiniBatchKMeans
from fastkmeans.estimators.one_dimension import KMeans1D
from fastkmeans.estimators.parameters import check_parameters
from fastkmeans.metrics import silhouette_score
from fastkmeans.progress import progress_bar
from fastkmeans.selection.choose import choose_k
from fastkmeans.threads.pool import open_pool
from fastkmeans.threads.task import count_threads

FLOATS = NATIVE[:2]


def warm_up(
    dtypes: Iterable[DTypeLike] = NATIVE,
    metrics: Iterable[str] = ("euclidean", "cosine"),
    *,
    n_jobs: int | None = None,
    progress: bool = False,
) -> None:
    """Compile the library's kernels now, so that no later process on this class of CPU has to wait for them.

    Without this, each kernel is compiled the first time that it is needed, which can hold a call up for some seconds.
    Either way the result is kept on disk. Call this while you build a container image, for example.

    Parameters
    ----------
    dtypes : iterable of dtypes, default=(float64, float32, float16, uint8, int8)
        The dtypes of the data that will be clustered. Most kernels serve them all, so leaving some out saves little.
    metrics : iterable of str, default=("euclidean", "cosine")
        The metrics that will be used. The same holds for these.
    n_jobs : int, default=None
        The number of processes that compile, each of which takes about 400 MB. None and -1 mean one for each core.
    progress : bool, default=False
        Whether to show a progress bar, which needs tqdm.

    See Also
    --------
    KMeans : Compiles what it needs on first use.

    Examples
    --------
    >>> from fastkmeans import warm_up
    >>> warm_up(["float32"], ["euclidean"])
    """
    natives = sorted({native for asked in dtypes for native in native_dtypes(np.dtype(asked))})
    check_parameters("warm_up", {"n_jobs": n_jobs, "progress": progress})
    for metric in (metrics := list(metrics)):
        check_parameters("warm_up", {"metric": metric})
    steps = _list_steps(natives, metrics)
    processes = min(count_threads(n_jobs), len(steps))
    LOGGER.info("Compiling the kernels that are not on disk yet, in %d processes.", processes)
    # Numba compiles one function at a time in a process. The others leave their kernels on disk for this one.
    with progress_bar(progress, "warm_up", len(steps) + 1) as tick:
        tick = tick or (lambda: None)
        with joblib.parallel_config("loky", idle_worker_timeout=1):
            parallel = joblib.Parallel(processes, batch_size=1, return_as="generator_unordered")
            for _ in parallel(joblib.delayed(step)() for step in steps):
                tick()
        for step in steps if processes > 1 else ():
            step()
        tick()


def _list_steps(dtypes: list[np.dtype[Any]], metrics: list[str]) -> list[Callable[[], object]]:
    """The long ones that share few kernels come first, and those that use the kernels of others last."""
    floats = [dtype for dtype in FLOATS if dtype in dtypes or dtype == np.float64]
    return [
        _use_small_fits,
        partial(_use_screens, [YINYANG]),
        partial(_use_serving, [(300, 32), (20_000, 128)]),
        partial(_use_one_dimension, dtypes),
        partial(_use_screens, [DIRECT, PLAIN, HAMERLY]),
        partial(_use_serving, [(20, 2), (5000, 2)]),
        partial(_use_sparse, floats),
        *(partial(_use_dense, dtypes, metrics, d) for d in (2, MIN_INT8_COLUMNS)),
        _use_shortlists,
        _use_others,
    ]


def _rows(n: int, d: int, dtype: DTypeLike = np.float64) -> Array:
    return np.random.default_rng(0).uniform(1, 120, size=(n, d)).astype(dtype)


def _use_small_fits() -> None:
    KMeans(2, random_state=0).fit(_rows(50, 2))


def _use_screens(kinds: list[Kind]) -> None:
    """The planner picks only some screens for any one shape. The plain one works in the rows' own precision."""
    for source in (Source(_rows(50, 2, dtype), 1, reused=True) for dtype in FLOATS):
        centers, labels = source.take(np.arange(3)), np.zeros(source.n, np.int32)
        for kind in kinds:
            screen = make_screen(source, centers, Plan(kind, 1), Usage(EXPECTED_PASSES, iterated=True))
            screen.set_centers(centers, np.ones(3))
            screen.is_stale(slice(0, 1), labels)
            screen.assign(next(source.blocks()), labels)
            if kind in (DIRECT, YINYANG):
                rank_centers(source, centers, 2, Plan(kind, 1))


def _use_serving(shapes: list[tuple[int, int]]) -> None:
    """Small and large calls use different kernels, and a model encodes its centres only after a few."""
    for k, d in shapes:
        model, rows = KMeans.from_centers(_rows(k, d)), _rows(1000, d)
        for n in (1, 100, 100, 100, 1000, 8):
            model.nearest(rows[:n], 2)


def _use_one_dimension(dtypes: list[np.dtype[Any]]) -> None:
    for dtype in (FLOATS[0], *dtypes):
        KMeans1D(3).fit(_rows(5000, 1, dtype), sample_weight=_rows(5000, 1)[:, 0])
        KMeans1D(3).fit(_rows(MAX_VALUES, 1, dtype))


def _use_sparse(dtypes: list[np.dtype[Any]]) -> None:
    silhouette_score(sparse.csr_array(_rows(50, 2)), np.arange(50) % 2)
    for dtype in dtypes:
        for index_dtype in (np.int32, np.int64):
            matrix = sparse.csr_array(_rows(500, 2, dtype))
            matrix.indices, matrix.indptr = matrix.indices.astype(index_dtype), matrix.indptr.astype(index_dtype)
            _use_estimator(matrix, "euclidean")


def _use_dense(dtypes: list[np.dtype[Any]], metrics: list[str], d: int) -> None:
    """There are too many rows for a small fit, and enough for seeding to use its screens."""
    for dtype in dtypes:
        rows = _rows(MAX_VALUES // d + 1, d, dtype)
        KMeans(3, max_iter=9, tol=0, random_state=0).fit(np.asfortranarray(rows))
        for metric in metrics if dtype in FLOATS or dtype == dtypes[0] else ():
            _use_estimator(rows, metric)
            silhouette_score(rows[:50], np.arange(50) % 2, metric=metric)


def _use_estimator(X: Array, metric: str) -> None:
    model = KMeans(3, max_iter=2, random_state=0, metric=metric).fit(X)
    model.predict(X[:1])
    model.transform(X)
    model.nearest(X, 2)
    KMeans.from_centers(np.arange(1, 1 + 300 * X.shape[1]).reshape(300, -1), metric=metric).nearest(X[:9], 300)
    # Equal centres leave a cluster empty, and far ones make its sums be rebuilt.
    far = np.full((3, X.shape[1]), 1e9)
    KMeans(3, max_iter=9, metric=metric, init=far).fit(X)
    KMeans.from_centers(far, metric=metric).transform(X)


def _use_shortlists() -> None:
    KMeans(32, effort="fast", max_iter=2, random_state=0).fit(_rows(MAX_VALUES // 32 + 1, 32))


def _use_others() -> None:
    open_pool.compile(())  # type: ignore[attr-defined]
    Source(_rows(1, 1), 1, reused=False).filled(FILLED_ALONE, np.int32(0))
    KMeans(3, max_iter=2, random_state=0, effort="best").fit(_rows(50, 2))
    choose_k(_rows(50, 2), random_state=0)
    MiniBatchKMeans(2, random_state=0).partial_fit(_rows(99, 9)).partial_fit(_rows(99, 9) + 999)
    MiniBatchKMeans(1, max_iter=1, batch_size=99, random_state=0).fit(_rows(99, 9))
