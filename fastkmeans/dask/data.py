"""A Dask array behind the interface that the algorithms use. Each chunk is a shard that is fitted where it lives."""

import contextlib
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from fastkmeans._typing import Array, Doubles, Ints, Longs, Result
from fastkmeans.capacity import usable_memory
from fastkmeans.dask.chunks import align_weights, first_rows, map_rows, open_chunk, with_sizes
from fastkmeans.data.cosine import CosineRun, directions, open_rows
from fastkmeans.data.protocol import Access, Data, Run, Seeder, pick_farthest
from fastkmeans.data.sampling import (
    Guide,
    Offer,
    Sample,
    accept_offer,
    draw_sample,
    draw_seed,
    make_offer,
    merge_offers,
)
from fastkmeans.data.totals import Totals, merge_totals
from fastkmeans.data.weights import ALL_ZERO, check_weights
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.run import DenseRun
from fastkmeans.lazy import lazy

INLINE_BYTES = 2**22
FAN_IN = 8  # totals that one task, or the client, merges
ROW_BYTES = 24  # that a run holds beyond the caches: labels, sums' labels and bounds
NO_ROWS = np.empty(0, np.int64)
Report = tuple[Totals, tuple[int, ...]]  # with checksums of the labels


class Shard:
    """One chunk, and the run's state as a cache.

    Every method's result depends on its arguments alone: the state only makes it quicker. So a task may be retried,
    or its shard rebuilt on another worker, and no move is ever applied twice.
    """

    def __init__(self, X: Array, d: int, first_row: int, weights: Array | None, access: Access) -> None:
        self._arguments = (X, d, first_row, weights, access)
        opened: Any = open_chunk(X, d, check_weights(weights, len(X), first_row), access)
        # Under cosine a run is over the unit rows, since only the merged means can be projected.
        self._data: DenseData = opened.rows if access.cosine else opened
        self._opened, self._zero_rows = opened, opened.zero_rows if access.cosine else NO_ROWS
        self._runs: dict[str, DenseRun] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, self._arguments

    def __sizeof__(self) -> int:
        """Dask asks once, as the shard is made, so this counts the caches and the run that are yet to come."""
        X, _, _, weights, access = self._arguments
        return int(X.nbytes + (access.memory or 0) + len(X) * (ROW_BYTES + 16 * (weights is not None)))

    @contextlib.contextmanager
    def _run_at(self, token: str, centers: Doubles) -> Iterator[tuple[DenseRun, Totals]]:
        """The run is taken out while in use, so that one that fails or is wanted twice at once is not reused."""
        run = self._runs.pop(token, None) or self._data.start()
        yield run, run.assign(np.array(centers))
        self._runs = {token: run}

    def assign(self, token: str, centers: Doubles) -> Report:
        """The totals, and two checksums of the labels in place of `labels_changed`, which depends on the past."""
        with self._run_at(token, centers) as (run, totals):
            labels = run.labels if self._data.weights is None else run.labels[self._data.weights > 0]
            return totals, (zlib.crc32(labels.data), zlib.adler32(labels.data))

    def labels(self, token: str, centers: Doubles) -> Ints:
        with self._run_at(token, centers) as (run, _):
            labels = run.labels.copy()
        labels[self._zero_rows] = 0
        return labels

    def zero_rows(self) -> Longs:
        return self._zero_rows + self._arguments[2]

    def farthest(self, token: str, centers: Doubles, count: int) -> Doubles:
        """The largest squared distances of weighted rows from their centres."""
        with self._run_at(token, centers) as (run, _):
            squares = run.own_squares(np.array(centers))
            return squares[pick_farthest(squares, self._data.weights, count)]

    def refill(self, token: str, centers: Doubles, empty: Longs) -> Totals:
        with self._run_at(token, centers) as (run, totals):
            return (run.refill(np.array(centers), empty) if len(empty) else None) or totals

    def pool(self, center: Doubles) -> Totals:
        return self._data.pool(np.array(center))

    def offer(self, size: int, seed: int, guide: Guide | None) -> Offer:
        data = self._opened
        weights = np.ones(data.shape[0]) if data.weights is None else data.weights
        return make_offer(weights, None if guide is None else data.boosts(guide), self._arguments[2], size, seed)

    def pick(self, indices: Longs) -> Array:
        return np.asarray(self._arguments[0])[indices - self._arguments[2]]


def _call(method: Callable[..., Any], *args: Any) -> Any:
    return dask.delayed(method, pure=False)(*args)


def _merge_in_tree(merge: Callable[..., Result], tasks: list[Any], argument: Any) -> Result:
    """Each call is `merge(results, argument)`."""
    while len(tasks) > FAN_IN:
        shared = dask.delayed(argument, traverse=False)
        tasks = [_call(merge, tasks[at : at + FAN_IN], shared) for at in range(0, len(tasks), FAN_IN)]
    return merge(dask.compute(*tasks, optimize_graph=False), argument)


def _merge_reports(reports: Sequence[Report], centers: Doubles) -> Report:
    parts, checksums = zip(*reports, strict=True)
    return merge_totals(parts, centers), sum(checksums, ())


class DaskRun:
    def __init__(self, data: "DaskData") -> None:
        self._data, self._token = data, uuid.uuid4().hex
        self._checksums: tuple[Any, ...] = ()

    @property
    def labels(self) -> Any:
        """They are lazy, since most descents of a fit never need theirs."""
        parts = iter(self._data.tasks(Shard.labels, self._token, self._centers))
        empty = np.empty(0, np.int32)
        chunks = [da.from_delayed(next(parts), (n,), meta=empty) if n else empty for n in self._data.sizes]
        return da.concatenate(chunks)

    def assign(self, centers: Doubles) -> Totals:
        tasks = self._data.tasks(Shard.assign, self._token, centers)
        totals, checksums = _merge_in_tree(_merge_reports, tasks, centers)
        if not totals.weights.any():
            raise ValueError(ALL_ZERO)
        changed, self._checksums, self._centers = checksums != self._checksums, checksums, centers
        return totals._replace(labels_changed=changed)

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        found = self._data.each(Shard.farthest, self._token, centers, len(empty))
        owners, distances = np.repeat(range(len(found)), [len(offer) for offer in found]), np.concatenate(found)
        order = np.argsort(-distances, kind="stable")[: min(len(empty), np.count_nonzero(distances))]
        if not len(order):
            return None
        ids = [empty[: len(order)][owners[order] == s] for s in range(len(found))]
        tasks = [_call(Shard.refill, shard, self._token, centers, ids[s]) for s, shard in enumerate(self._data.shards)]
        return merge_totals(dask.compute(*tasks), centers)


class DaskData(Data):
    """`X` has whole rows in each chunk. Only lazy results can do without the chunks' sizes."""

    streamed = True
    weights = None  # they stay with the rows

    def __init__(self, X: da.Array, weights: Any, access: Access) -> None:
        self._X, self.shape, self._given_weights = X, X.shape, weights
        self._access = access._replace(n_jobs=access.n_jobs or 1)  # Dask brings the threads

    @lazy
    def _sized(self) -> da.Array:
        return with_sizes(self._X)

    @lazy
    def _weights(self) -> da.Array | None:
        return None if self._given_weights is None else align_weights(self._given_weights, self._sized)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._sized.chunks[0]

    @lazy
    def shards(self) -> list[Any]:
        """One task for each chunk that has rows. They are kept, unless that would overfill this one machine."""
        X, access = self._sized, self._access
        budget = X.nbytes if access.memory is None else access.memory  # which the chunks share by their sizes
        weights = [None] * len(self.sizes) if self._weights is None else self._weights.to_delayed()
        chunks = zip(X.to_delayed().ravel(), first_rows(X).tolist(), weights, self.sizes, strict=True)
        shards = [
            _call(Shard, block, X.shape[1], first, part, access._replace(memory=int(budget * size // X.shape[0])))
            for block, first, part, size in chunks
            if size
        ]
        on_workers = hasattr(dask.base.get_scheduler(), "__self__")  # a Client's method
        keep = access.reused and (on_workers or X.nbytes + budget + ROW_BYTES * len(X) < usable_memory() / 2)
        return list(dask.persist(*shards)) if keep else shards

    @lazy
    def zero_rows(self) -> Longs:
        return np.concatenate(self.each(Shard.zero_rows)) if self._access.cosine else NO_ROWS

    def tasks(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        # An argument that is a task of its own reaches each worker once, but costs a round of scheduling.
        large = [isinstance(arg, np.ndarray) and arg.nbytes * len(self.shards) > INLINE_BYTES for arg in args]
        passed = [dask.delayed(arg, traverse=False) if apart else arg for arg, apart in zip(args, large, strict=True)]
        return [_call(method, shard, *passed) for shard in self.shards]

    def each(self, method: Callable[..., Result], *args: Any) -> tuple[Result, ...]:
        return dask.compute(*self.tasks(method, *args), optimize_graph=False)

    def sample(self, size: int, random: np.random.Generator, guide: Guide | None = None) -> Sample:
        least, most = (1, 1) if self._weights is None else dask.compute(self._weights.min(), self._weights.max())
        if guide is None and 0 < least == most < np.inf and not len(self.zero_rows):
            return draw_sample(self.shape[0], None, size, random)
        tasks = self.tasks(Shard.offer, size, draw_seed(random), guide)
        offer = _merge_in_tree(merge_offers, tasks, size)
        if not offer.n_weighted:
            raise ValueError(ALL_ZERO)
        return accept_offer(offer, size)

    def on_subset(self, sample: Sample, function: Callable[[Data], Result]) -> Result:
        """The rows are gathered on one worker."""
        parts = np.split(sample.indices, sample.indices.searchsorted(np.unique(np.cumsum([0, *self.sizes]))[1:-1]))
        picks = [_call(Shard.pick, shard, part) for shard, part in zip(self.shards, parts, strict=True) if len(part)]
        return _call(_apply, function, picks, sample.weights, self._access._replace(n_jobs=None)).compute()

    def take(self, indices: Longs) -> Doubles:
        rows = np.asarray(self._sized[indices].compute(), np.float64)
        return directions(rows) if self._access.cosine else rows

    def subset(self, sample: Sample) -> Data:
        raise TypeError("The rows of a Dask collection stay on the workers, and this needs them in memory.")

    def seeder(self, n_trials: int) -> Seeder:
        raise TypeError("Dask collections are seeded on a sample.")

    def start(self, labels: Any = None) -> Run:
        return CosineRun(DaskRun(self), NO_ROWS) if self._access.cosine else DaskRun(self)

    @property
    def is_weighted(self) -> bool:
        return self._given_weights is not None or self._access.cosine  # rows of zeros have no weight

    def pool(self, center: Doubles) -> Totals:
        return merge_totals(self.each(Shard.pool, center), center)

    def predict(self, centers: Doubles) -> da.Array:
        return self._map(lambda data: data.predict(centers), np.int32, ())

    def distances(self, centers: Doubles, dtype: DTypeLike) -> da.Array:
        return self._map(lambda data: data.distances(centers, dtype), dtype, (len(centers),))

    def nearest(self, centers: Doubles, count: int) -> tuple[da.Array, da.Array]:
        both = self._map(lambda data: np.hstack(data.nearest(centers, count)), np.float64, (2 * count,))
        return both[:, :count], both[:, count:].astype(np.int64)

    def _map(self, function: Callable[[Data], Array], dtype: DTypeLike, width: tuple[int, ...]) -> da.Array:
        return map_rows(function, self._X, self._access._replace(reused=False), np.empty((0, *width), dtype))


def _apply(function: Callable[[Data], Result], picks: list[Array], weights: Doubles | None, access: Access) -> Result:
    return function(open_rows(DenseData, np.concatenate(picks), weights, access))
