"""This screen's memory, its grouping of the centres, and its state between passes."""

from functools import partial

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Plan, Screen, Usage
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.assign import YinyangScratch, assign_by_groups
from fastkmeans.dense.yinyang.bounds import GROUP_BITS, GroupBounds, Groups, add_travel, any_stale
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.settle import Batch
from fastkmeans.simd.arrays import aligned, round_up, squared_norms
from fastkmeans.simd.target import LANES, PANEL, TILE_ROWS
from fastkmeans.threads.task import Task

BATCH_BYTES = 2**18  # of codes, which stay in the L2 cache beside the panels
MAX_SAVED_BOUNDS = 2**21  # in the batch of each thread
MIN_GROUPED_ROWS = 2000  # an estimate of where finding neighbouring centres begins to pay
MIN_GROUP_WORK = 24  # multiply-adds for each lane; a smaller group would cost more to keep than to meet


def order_by_neighbourhood(points: Doubles, size: int) -> Ints:
    """An order of the points in which each run of `size` lies close together, by repeated balanced bisection."""
    if len(points) <= size:
        return np.arange(len(points), dtype=np.int32)
    offsets = points - points.mean(axis=0)
    cut = round_up(len(points) // 2, size)
    along = np.einsum("cj,j->c", offsets, offsets[squared_norms(offsets).argmax()])
    for _ in range(3):
        along = np.einsum(
            "cj,j->c", offsets, np.einsum("c,cj->j", np.sign(along - np.partition(along, cut - 1)[cut - 1]), offsets)
        )
    order = np.argsort(along).astype(np.int32)
    return np.concatenate([half[order_by_neighbourhood(points[half], size)] for half in (order[:cut], order[cut:])])


def _new_scratch(coder: Coder, slots: int, positions: int, size: int) -> YinyangScratch:
    n_groups = -(-positions // size)
    bit_sets = -(-n_groups // GROUP_BITS)
    batch = Batch(
        row_ids=np.empty(slots, np.int64),
        code_rows=np.empty(slots, np.int64),
        upper_sq=np.empty((slots, 1), np.float32),
        lowest_sq=np.empty(slots, np.float32),
        leaders=np.empty(slots, np.int32),
        close=np.empty(slots, np.int32),
        pending=np.empty((bit_sets, slots), np.int32),
        saved=np.empty((bit_sets, slots), np.int32),
        lower_sq=aligned((slots, positions | PANEL), np.float32),  # an odd stride spreads over the cache
    )
    return YinyangScratch(
        batch,
        codes=coder.new_codes(0 if coder.cache.kept else slots),
        buffer=coder.new_buffer(),
        stale=np.empty(slots, np.int32),
        ends=np.empty(n_groups + 1, np.int32),
        slots=np.empty(slots + PANEL, np.int32),
        code_rows=np.empty(slots + PANEL, np.int64),
        tiles=aligned((size * TILE_ROWS,), np.float32),
        upcoming=aligned((8,), np.int64, 0)[:2],
        n_settled=aligned((8,), np.int64, 0)[:1],  # a cache line of its own
    )


class YinyangScreen(Screen):
    def __init__(self, source: Source, centers: Doubles, plan: Plan, usage: Usage) -> None:
        n, k, bounded = source.n, len(centers), usage.iterated
        self._coder, self._cost = Coder(source, int8=plan.kind.quantized, cached=usage.passes > 1), plan.cost
        panels = self._coder.new_panels(k)
        count, depth = panels.entries.shape[:2]
        affordable = max(1, source.spare_bytes // (4 * n))  # lower bounds for each row
        size = PANEL * (max(-(-count // affordable), -(-MIN_GROUP_WORK // depth)) if bounded else min(count, 8))
        center_ids = np.zeros(count * PANEL, np.int32)
        center_ids[:k] = np.arange(k)
        if bounded and k > size and n >= MIN_GROUPED_ROWS:
            frame = source.frame
            points = np.clip((centers - frame.origin[: source.d]) * frame.scale, -1e9, 1e9)
            center_ids[:k] = order_by_neighbourhood(points.astype(np.float32), size)
        group_ids, by_center = np.argsort(center_ids[:k]).astype(np.int32) // size, bool(k <= min(PANEL, affordable))
        self._groups = Groups(centers, panels, center_ids, group_ids, size, -(-k // size))
        n_lower = k if by_center else self._groups.n_groups
        self._bounds = GroupBounds(
            bounded,
            by_center,
            n_lower,
            upper=source.filled(n * bounded, np.float32(np.inf)),
            lower=source.filled(n * bounded * n_lower + GROUP_BITS, np.float32(0)),
            own_travel=np.zeros(round_up(k, LANES), np.float32),
            group_travel=np.zeros(round_up(n_lower, GROUP_BITS), np.float32),
        )
        # A large batch fills the tiles of groups that few rows need. Without bounds, all tiles are full anyway.
        roomy = max(min(BATCH_BYTES // (4 * depth), MAX_SAVED_BOUNDS // k), 64)
        slots = round_up(min(roomy, 512, n // 8 + 1) if bounded else 48, PANEL)
        self._grain = source.even_grain(min(4 * slots, n // 8 + 1), plan.cost, PANEL)
        self._previous = np.array(centers[: k * bounded], order="C")
        task = partial(source.task, repeatable=bounded)
        self._add_travel, self._travel_cost = task(add_travel), size * 3 * source.exact_cost
        self._assign = task(assign_by_groups, partial(_new_scratch, self._coder, slots, count * PANEL, size))

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        self._groups = Groups(centers, *self._groups[1:])
        self._coder.fill_panels(self._groups.panels, centers, self._groups.center_ids)
        if self._bounds.kept:
            args = (self._previous, self._groups, self._coder.source.frame.scale, self._bounds)
            self._add_travel.run(args, range(self._groups.n_groups), self._travel_cost)

    def counters(self) -> list[Longs]:
        return [scratch.n_settled for scratch in self._assign.scratches]

    def tasks(self) -> list[Task]:
        return [self._coder.encode_panels, self._add_travel, self._assign]

    def is_stale(self, rows: slice, labels: Ints) -> bool:
        return any_stale(rows.start, rows.stop, self._bounds, labels, np.empty(LANES, np.int32))

    def assign(self, rows: Rows, labels: Ints) -> None:
        source = self._coder.source
        args = (source.frame, self._coder.cache, self._groups, self._bounds, labels)
        source.run(self._assign, args, self._grain, self._cost, rows, checked=True)
