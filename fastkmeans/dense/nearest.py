"""The few nearest centres of each row, in order: directly, through Yinyang's tile, or by a sort of all distances."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.capacity import new_ranking
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense import planner
from fastkmeans.dense.assigner import Assigner
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.places import PLACES, Places, clear, insert, new_places
from fastkmeans.dense.ranking import (
    Ranking,
    RankingScratch,
    Table,
    as_table,
    bound_section,
    new_ranking_scratch,
    rank_row,
)
from fastkmeans.dense.rows import Frame, Rows
from fastkmeans.dense.screen import DIRECT, Plan
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.codes import Panels, encode
from fastkmeans.errors import NotFiniteError
from fastkmeans.simd.arrays import round_up
from fastkmeans.simd.memory import get, load, put, store_where
from fastkmeans.simd.ops import lane_numbers, minimum, sqrt
from fastkmeans.simd.target import TILE_ROWS
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded

RANKED_ROWS = 32  # that go through the tile together
SORTED_VALUES = 2**18  # squared distances that are held at a time


@inlined
def _publish(own: Places, ranking: Ranking, i: int) -> bool:
    """Returns whether the row's distances are finite."""
    count = ranking.indices.shape[1]
    for at in range(0, count, PLACES):
        inside = lane_numbers(PLACES) < count - at
        store_where(ranking.distances, i * count + at, sqrt(load(own.squares, at, PLACES)), inside)
        store_where(ranking.indices, i * count + at, load(own.indices, at, PLACES), inside)
    return get(own.squares, count - 1) < np.inf


@threaded
def rank_directly(job: Longs, rows: Rows, centers: Doubles, ranking: Ranking, own: Places) -> int:
    """Fill the ranking by measuring every centre. Returns how many rows have too few finite distances."""
    count, invalid = ranking.indices.shape[1], 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            clear(own, count)
            for c in range(centers.shape[0]):
                insert(own, count, squared_distance(rows, i, centers, c), c)
            invalid += not _publish(own, ranking, i)
    return invalid


@threaded
def measure_all(job: Longs, rows: Rows, centers: Doubles, first: int, out: Doubles) -> int:
    """Write the squared distances out[row - first, centre], for a sort. Returns how many are not finite."""
    k, invalid = centers.shape[0], 0
    for lo, hi in claim_ranges(job):
        for c in range(k):
            for i in range(lo, hi):
                square = squared_distance(rows, i, centers, c)
                put(out, (i - first) * k + c, square)
                invalid += not square < np.inf
    return invalid


@threaded
def rank_by_screen(
    job: Longs,
    rows: Rows,
    frame: Frame,
    table: Table,
    panels: Panels,
    ranking: Ranking,
    scratch: tuple[RankingScratch, Places],
) -> int:
    """Fill the ranking by measuring only the centres that the tile cannot rule out."""
    (work, own), count, invalid = scratch, ranking.indices.shape[1], 0
    batch, sections, _ = work.bounds.lows.shape
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, batch):
            size = minimum(batch, hi - first)
            for slot in range(size):
                encode(rows, first + slot, frame, False, work.codes, slot, work.buffer[0])
            for section in range(sections):
                bound_section(work.codes, size, panels, section, work.bounds)
            for slot in range(size):
                rank_row(rows, first + slot, frame.scale, table, count, slot, work, own)
                invalid += not _publish(own, ranking, first + slot)
    return invalid


def rank_by_sorting(blocks: Iterable[tuple[slice, Doubles]], n: int, count: int) -> tuple[Doubles, Longs]:
    """The nearest centres of n rows, from blocks of their squared distances to all centres."""
    distances, indices = new_ranking(n, count)
    for rows, squares in blocks:
        order = squares.argmin(axis=1, keepdims=True) if count == 1 else squares.argsort(axis=1)[:, : count + 1]
        ranked = np.take_along_axis(squares, order, axis=1)
        tied = (ranked[:, 1:] == ranked[:, :-1]).any(axis=1)  # a stable sort is several times slower
        order[tied] = squares[tied].argsort(axis=1, kind="stable")[:, : order.shape[1]]
        distances[rows], indices[rows] = np.sqrt(ranked[:, :count]), order[:, :count]
    return distances, indices


def _all_squares(source: Source, centers: Doubles) -> Iterator[tuple[slice, Doubles]]:
    out = np.empty((min(source.n, SORTED_VALUES // len(centers) + 1), len(centers)))
    task, cost = source.task(measure_all), len(centers) * source.exact_cost
    for rows in source.blocks():
        for start in range(rows.first, end := rows.first + len(rows.values), len(out)):
            stop = min(start + len(out), end)
            if task.run((rows, centers, start, out), range(start, stop, interruptible(4, cost)), cost):
                raise NotFiniteError
            yield slice(start, stop), out[: stop - start]


def nearest_centers(source: Source, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
    if planner.sorting_is_cheaper(source, len(centers), count):
        return rank_by_sorting(_all_squares(source, centers), source.n, count)
    plan = planner.plan_ranking(source, centers, count)
    if count == 1 and plan.kind.method != "yinyang":
        labels, squares = Assigner(source).measure(centers)
        return np.sqrt(squares, out=squares)[:, None], labels.astype(np.int64)[:, None]
    return rank_centers(source, centers, count, plan)


def rank_centers(source: Source, centers: Doubles, count: int, plan: Plan) -> Ranking:
    ranking, k = Ranking(*new_ranking(source.n, count)), len(centers)
    batch = round_up(min(source.n, RANKED_ROWS), TILE_ROWS)
    args: tuple[Any, ...]
    if plan.kind == DIRECT:
        task, args = source.task(rank_directly, partial(new_places, count)), (centers, ranking)
    else:
        coder = Coder(source, int8=(int8 := plan.kind.quantized), cached=False)
        coder.fill_panels(panels := coder.new_panels(k, points=False), centers, np.arange(k, dtype=np.int32))
        task = source.task(
            rank_by_screen, lambda: (new_ranking_scratch(batch, k, source.d, int8=int8), new_places(count))
        )
        args = (source.frame, as_table(centers), panels, ranking)
    source.run(task, args, interruptible(4 * batch, plan.cost), plan.cost, checked=True)
    return ranking
