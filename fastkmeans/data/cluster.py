"""Rows in a Dask array. Each chunk is a shard that runs the in-memory engine where it lives."""

import contextlib
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.data.base import Access, Data, Result, Seeder, pick_farthest
from fastkmeans.data.dense import Dense, DenseRun
from fastkmeans.data.local import check_weights
from fastkmeans.engine.capacity import usable_memory
from fastkmeans.kernels.rows import Array, Doubles, Longs
from fastkmeans.totals import Totals

INLINE_BYTES = 2**22
FAN_IN = 8  # totals that one task, or the client, merges
Report = tuple[Totals, tuple[int, ...]]  # with checksums of the labels


class Shard:
    """One chunk, and the engine's state as a cache.

    Every method's result depends on its arguments alone: the state only makes it quicker. So a task may be retried,
    or its shard rebuilt on another worker, and no move is ever applied twice.
    """

    def __init__(self, X: Array, d: int, weights: Array | None, access: Access) -> None:
        self._arguments = (X, d, weights, access)
        self._data = _open_chunk(X, d, weights, access)
        self._runs: dict[str, DenseRun] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, self._arguments

    def __sizeof__(self) -> int:
        return int(self._arguments[0].nbytes)

    @contextlib.contextmanager
    def _run_at(self, token: str, centers: Doubles) -> Iterator[tuple[DenseRun, Totals]]:
        """The run is taken out while in use, so that one that fails or is wanted twice at once is not reused."""
        run = self._runs.pop(token, None) or self._data.start()
        yield run, run.assign(np.array(centers))
        self._runs = {token: run}

    def assign(self, token: str, centers: Doubles) -> Report:
        """The totals, and two checksums of the labels in place of a count of moves, which would depend on the past."""
        with self._run_at(token, centers) as (run, totals):
            labels = run.labels if self._data.weights is None else run.labels[self._data.weights > 0]
            return totals, (zlib.crc32(labels.data), zlib.adler32(labels.data))

    def farthest(self, token: str, centers: Doubles, count: int) -> Doubles:
        """The largest squared distances of weighted rows from their centres."""
        with self._run_at(token, centers) as (run, _):
            squares = run.own_squares(np.array(centers))
            return squares[pick_farthest(squares, self._data.weights, count)]

    def refill(self, token: str, centers: Doubles, empty: Longs) -> Totals:
        with self._run_at(token, centers) as (run, totals):
            return (run.refill(np.array(centers), empty) if len(empty) else None) or totals

    def spread(self, center: Doubles) -> Totals:
        """The totals of all rows as one cluster, each of positive weight counting once."""
        X, d, weights, access = self._arguments
        return _open_chunk(X, d, None if weights is None else weights > 0, access).start().assign(np.array(center))

    def pick(self, indices: Longs) -> tuple[Array, Array | None]:
        X, _, weights, _ = self._arguments
        return X[indices], None if weights is None else weights[indices]


def _open_chunk(X: Any, d: int, weights: Array | None, access: Access) -> Dense:
    """Dask does not check that a chunk is what its collection says."""
    if type(X) not in (np.ndarray, np.memmap) or X.shape[1:] != (d,) or X.dtype.kind not in "fiub":
        raise TypeError(f"A chunk of X is not a NumPy array of {d} numeric columns: {X!r}")
    return Dense(X, check_weights(weights, len(X), whole=False), access)


def _call(method: Callable[..., Any], *args: Any) -> Any:
    return dask.delayed(method, pure=False)(*args)


def _merge_reports(reports: Sequence[Report]) -> Report:
    parts, checksums = zip(*reports, strict=True)
    return reduce(Totals.merge, parts), sum(checksums, ())


def _complete(totals: Totals, centers: Doubles) -> Totals:
    """Check and fill in what only the totals of all shards can tell."""
    if not totals.weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number: sample_weight is all zero.")
    steps = totals.means - centers
    return totals._replace(shifts=np.einsum("cj,cj->c", steps, steps))


class ClusterRun:
    def __init__(self, data: "Cluster") -> None:
        self._data, self._token = data, uuid.uuid4().hex
        self._checksums: tuple[Any, ...] = ()

    @property
    def labels(self) -> Any:
        return self._data.predict(self._centers)

    def assign(self, centers: Doubles) -> Totals:
        tasks = self._data.tasks(Shard.assign, self._token, centers)
        while len(tasks) > FAN_IN:
            tasks = [_call(_merge_reports, tasks[at : at + FAN_IN]) for at in range(0, len(tasks), FAN_IN)]
        totals, checksums = _merge_reports(dask.compute(*tasks, optimize_graph=False))
        changed, self._checksums, self._centers = checksums != self._checksums, checksums, centers
        return _complete(totals, centers)._replace(n_moved=int(changed))

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        offers = self._data.each(Shard.farthest, self._token, centers, len(empty))
        owners, distances = np.repeat(range(len(offers)), [len(offer) for offer in offers]), np.concatenate(offers)
        order = np.argsort(-distances, kind="stable")[: min(len(empty), np.count_nonzero(distances))]
        if not len(order):
            return None
        shares = [empty[: len(order)][owners[order] == s] for s in range(len(offers))]
        tasks = [
            _call(Shard.refill, shard, self._token, centers, share)
            for shard, share in zip(self._data.shards, shares, strict=True)
        ]
        return _complete(reduce(Totals.merge, dask.compute(*tasks)), centers)


class Cluster(Data):
    """`X` has known chunk sizes and whole rows in each chunk."""

    streamed = True
    weights = None  # they stay with the rows

    def __init__(self, X: da.Array, weights: Any, access: Access) -> None:
        if access.cosine:
            raise ValueError("metric='cosine' does not take Dask collections: scale the rows to unit length instead.")
        self._X, self.shape = X, X.shape
        self._access = access._replace(n_jobs=access.n_jobs or 1)  # Dask brings the threads
        self._weights = None if weights is None else _align_weights(weights, X)
        self._shards: list[Any] = []

    @property
    def shards(self) -> list[Any]:
        """One task for each chunk that has rows. They are kept, unless that would overfill this one machine."""
        if not self._shards:
            blocks, sizes = self._X.to_delayed().ravel(), self._X.chunks[0]
            weights = [None] * len(blocks) if self._weights is None else self._weights.to_delayed()
            shards = [
                _call(Shard, block, self.shape[1], part, self._access)
                for block, part, size in zip(blocks, weights, sizes, strict=True)
                if size
            ]
            on_workers = hasattr(dask.base.get_scheduler(), "__self__")  # a Client's method
            keep = self._access.reused and (on_workers or self._X.nbytes < usable_memory() / 4)
            self._shards = list(dask.persist(*shards)) if keep else shards
        return self._shards

    def tasks(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        # An argument that is a task of its own reaches each worker once, but costs a round of scheduling.
        large = [isinstance(arg, np.ndarray) and arg.nbytes * len(self.shards) > INLINE_BYTES for arg in args]
        shared = [dask.delayed(arg, traverse=False) if apart else arg for arg, apart in zip(args, large, strict=True)]
        return [_call(method, shard, *shared) for shard in self.shards]

    def each(self, method: Callable[..., Result], *args: Any) -> tuple[Result, ...]:
        return dask.compute(*self.tasks(method, *args), optimize_graph=False)

    def on_subset(self, indices: Longs, function: Callable[[Data], Result]) -> Result:
        """The rows are gathered on one worker. `indices` ascend."""
        edges = np.unique(np.cumsum([0, *self._X.chunks[0]]))
        parts = zip(self.shards, np.split(indices, np.searchsorted(indices, edges[1:-1])), edges, strict=False)
        picks = [_call(Shard.pick, shard, part - start) for shard, part, start in parts]
        return _call(_apply, function, picks, self._access._replace(n_jobs=None)).compute()

    def take(self, indices: Longs) -> Doubles:
        return np.asarray(self._X[indices].compute(), np.float64)

    def subset(self, indices: Longs, *, weighted: bool = True) -> Data:
        raise TypeError("The rows of a Dask collection stay on the workers, and this needs them in memory.")

    def seeder(self, n_trials: int) -> Seeder:
        raise TypeError("Dask collections are seeded on a sample.")

    def start(self, labels: Any = None) -> ClusterRun:
        return ClusterRun(self)

    def variance(self, totals: Totals) -> float:
        if self._weights is not None:
            totals = reduce(Totals.merge, self.each(Shard.spread, totals.means[[totals.weights.argmax()]]))
        return totals.variance

    def predict(self, centers: Doubles) -> da.Array:
        return self._map(lambda data: data.predict(centers), np.int32, ())

    def distances(self, centers: Doubles, dtype: DTypeLike) -> da.Array:
        return self._map(lambda data: data.distances(centers, dtype), dtype, (len(centers),))

    def nearest(self, centers: Doubles, count: int) -> tuple[da.Array, da.Array]:
        both = self._map(lambda data: np.hstack(data.nearest(centers, count)), np.float64, (2 * count,))
        return both[:, :count], both[:, count:].astype(np.int64)

    def _map(self, function: Callable[[Data], Array], dtype: DTypeLike, width: tuple[int, ...]) -> da.Array:
        access, empty = self._access._replace(reused=False), np.empty((0, *width), dtype)

        d = self.shape[1]

        def apply(block: Array) -> Array:
            return function(_open_chunk(block, d, None, access)) if len(block) else empty

        layout = {"chunks": (self._X.chunks[0], width)} if width else {"drop_axis": 1}
        return self._X.map_blocks(apply, meta=empty, name=f"kmeans-{uuid.uuid4().hex}", **layout)


def _apply(function: Callable[[Data], Result], picks: list[tuple[Array, Array | None]], access: Access) -> Result:
    rows, weights = zip(*picks, strict=True)
    joined = None if weights[0] is None else np.concatenate(weights)
    return function(_open_chunk(np.concatenate(rows), rows[0].shape[1], joined, access))


def _align_weights(weights: Any, X: da.Array) -> da.Array:
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array(lengths=True)
    elif not isinstance(weights, da.Array):
        weights = da.from_array(check_weights(weights, X.shape[0]), chunks=(X.chunks[0],))
    elif np.isnan(weights.shape).any():
        weights = weights.copy().compute_chunk_sizes()
    if weights.shape != X.shape[:1]:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {X.shape[:1]}!")
    return weights.rechunk((X.chunks[0],))


def as_row_chunks(X: Any) -> da.Array:
    """A Dask array or data frame as an array with known sizes and whole rows in each chunk."""
    if hasattr(X, "to_dask_array") and X.ndim == 2:
        text = [name for name, dtype in X.dtypes.items() if dtype.kind not in "fiub"]
        if text:
            raise TypeError(f"Column {text[0]!r} of X is not numeric.")
        return X.astype(
            np.result_type(*(dtype if isinstance(dtype, np.dtype) else np.float64 for dtype in X.dtypes))
        ).to_dask_array(lengths=True)
    if X.ndim != 2:
        return X
    return (X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X).rechunk({1: -1})
