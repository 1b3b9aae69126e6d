"""State of the wide screen: groups of neighbouring centres, and a bound for each row and group."""

from functools import partial

import numpy as np

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.source import Source, as_rows
from fastkmeans.kernels import wide as kernels
from fastkmeans.kernels.groups import WORD, Bounds, Centers, add_travel, is_due
from fastkmeans.kernels.jit import Pinned
from fastkmeans.kernels.rows import Doubles, Ints, Rows
from fastkmeans.kernels.settling import Batch
from fastkmeans.kernels.target import LANES, PANEL, TILE_ROWS

BATCH_BYTES = 2**18  # of codes, which stay in the L2 cache beside the panels
MIN_GROUPED_ROWS = 2000  # an estimate of where finding neighbouring centres begins to pay
MAX_FLOORS = 2**21  # for each thread
MIN_GROUP_WORK = 24  # multiply-adds per lane that a group should cost, lest its bookkeeping outweigh it


def tile_cost(d: int, k: float, *, int8: bool) -> float:
    """The cost of comparing one encoded row with k centres."""
    return 110 + -(-k // PANEL) * (d / (4 if int8 else 1) + 16) * 9.5 / LANES


def settling_cost(source: Source) -> float:
    """The cost of one rival in a close call that only float64 decides."""
    return 40 + 2 * source.exact_cost


def order_by_neighbourhood(points: Doubles, span: int) -> Ints:
    """An order of the points in which each run of `span` lies close together, by repeated balanced bisection."""
    if len(points) <= span:
        return np.arange(len(points), dtype=np.int32)
    offsets = points - points.mean(axis=0)
    cut = round_up(len(points) // 2, span)
    along = np.einsum("cj,j->c", offsets, offsets[np.einsum("cj,cj->c", offsets, offsets).argmax()])
    for _ in range(3):
        along = np.einsum(
            "cj,j->c", offsets, np.einsum("c,cj->j", np.sign(along - np.partition(along, cut - 1)[cut - 1]), offsets)
        )
    order = np.argsort(along).astype(np.int32)
    return np.concatenate([half[order_by_neighbourhood(points[half], span)] for half in (order[:cut], order[cut:])])


def _new_scratch(coder: Coder, size: int, span: int, positions: int, groups: int) -> kernels.Scratch:
    words = -(-groups // WORD)
    batch = Batch(
        numbers=np.empty(size, np.int64),
        homes=np.empty(size, np.int64),
        limits=np.empty((size, 1), np.float32),
        lows=np.empty(size, np.float32),
        leaders=np.empty(size, np.int32),
        doubts=np.empty(size, np.int32),
        marks=np.empty((words, size), np.int32),
        kept=np.empty((words, size), np.int32),
        floors=aligned((size, positions | PANEL), np.float32),  # an odd stride spreads over the cache
    )
    return kernels.Scratch(
        batch,
        codes=coder.new_codes(0 if len(coder.cache.stats) else size),
        buffer=coder.new_buffer(),
        due=np.empty(size, np.int32),
        ends=np.empty(groups + 1, np.int32),
        slots=np.empty(size + PANEL, np.int32),
        sources=np.empty(size + PANEL, np.int64),
        tiles=aligned((span * TILE_ROWS,), np.float32),
        settled=aligned((8,), np.int64, 0)[:1],  # a cache line of its own
    )


class WideScreen:
    def __init__(self, coder: Coder, centers: Doubles, cost: float, *, bounded: bool) -> None:
        source, k = coder.source, len(centers)
        self._coder, self._cost = coder, cost
        panels = coder.new_panels(k)
        count, depth = panels.words.shape[:2]
        affordable = max(1, source.spare_bytes // (4 * source.n))
        span = PANEL * max(-(-count // affordable), -(-MIN_GROUP_WORK // depth)) if bounded else PANEL * min(count, 8)
        n_groups = -(-k // span)
        n_bounds = k if k <= min(PANEL, affordable) else n_groups
        names = np.zeros(count * PANEL, np.int32)
        names[:k] = np.arange(k)
        if bounded and k > span and source.n >= MIN_GROUPED_ROWS:
            frame = source.center_frame
            points = np.clip((centers - frame.origin[: source.d]) * frame.scale, -1e9, 1e9)
            names[:k] = order_by_neighbourhood(points.astype(np.float32), span)
        positions = np.argsort(names[:k]).astype(np.int32)
        self._centers = Centers(centers, panels, names, positions // span, span, n_groups, n_bounds)
        self._bounds = Bounds(
            upper=np.full(source.n * bounded, np.inf, np.float32),
            lower=aligned((source.n * bounded * n_bounds + WORD,), np.float32, 0),
            own_travel=np.zeros(round_up(k, LANES), np.float32),
            group_travel=np.zeros(round_up(n_groups, WORD), np.float32),
        )
        # A large batch fills the tiles of groups that few rows need. Without bounds, all tiles are full anyway.
        batch = round_up(
            min(max(min(BATCH_BYTES // (4 * depth), MAX_FLOORS // k), 64), 512, source.n // 8 + 1) if bounded else 48,
            PANEL,
        )
        self._grain = min(4 * batch, round_up(source.n // 8 + 1, batch))
        new_scratch = partial(_new_scratch, coder, batch, span, len(names), n_groups)
        self._assign, self._add_travel = source.task(kernels.assign, new_scratch), Pinned(add_travel)

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        previous, self._centers = self._centers.exact, Centers(centers, *self._centers[1:])
        self._coder.fill_panels(self._centers.panels, centers, self._centers.names)
        if len(self._bounds.upper):
            self._add_travel(as_rows(previous), self._centers, self._coder.source.frame.scale, self._bounds)

    @property
    def settled(self) -> int:
        return sum(scratch.settled.item() for scratch in self._assign.scratches)

    def is_due(self, rows: slice, labels: Ints) -> bool:
        return is_due(rows.start, rows.stop, self._centers.n_bounds, self._bounds, labels, np.empty(LANES, np.int32))

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        source = self._coder.source
        args = (source.frame, self._coder.cache, self._centers, self._bounds, labels)
        return source.run(self._assign, args, self._grain, self._cost, rows)
