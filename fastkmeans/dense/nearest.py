"""The few nearest centres of each row, in order: directly, through Yinyang's tile, or by a sort of all distances."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Longs
from fastkmeans.capacity import new_ranking
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense import planner
from fastkmeans.dense.assigner import Assigner
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Frame, Rows
from fastkmeans.dense.screen import DIRECT, Plan
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.codes import ROW_ZERO, Codes, Panels, encode, tile_lower_sq
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import UNDERFLOW_SQ, UP
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import consecutive, get, load, put, store, store_where
from fastkmeans.simd.ops import bits, lane_numbers, least, lowest_bit, minimum, shift_up, splat, split, sqrt, where
from fastkmeans.simd.target import PANEL, TILE_ROWS
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded

PLACES = 8  # of a ranking, in one vector
RANKED_ROWS = 32  # that go through the tile together
SORTED_VALUES = 2**18  # squared distances that are held at a time


class Ranking(NamedTuple):
    """Ascending. A row's own, while it is being made, holds squares and is padded to PLACES."""

    distances: Doubles  # (n, count)
    indices: Longs  # (n, count)


class RankingScratch(NamedTuple):
    codes: Codes  # of a batch of rows, which is a multiple of TILE_ROWS
    buffer: Floats
    lower_sq: Floats  # (batch, centres rounded up to PANEL)
    own: Ranking


@inlined
def _clear(own: Ranking) -> None:
    for at in range(0, own.indices.size, PLACES):
        store(own.distances, at, splat(np.inf, PLACES))
        store(own.indices, at, splat(0, PLACES))


@inlined
def _insert(own: Ranking, square: float, c: int) -> None:
    """Give centre c its place, without a branch that the CPU could mispredict."""
    below, below_ids = splat(-np.inf, PLACES), splat(0, PLACES)
    for at in range(0, own.indices.size, PLACES):
        squares, ids = load(own.distances, at, PLACES), load(own.indices, at, PLACES)
        shifted, shifted_ids = shift_up(below, squares), shift_up(below_ids, ids)
        displaced = (squares > square) | ((squares == square) & (ids > c))
        pushed = (shifted > square) | ((shifted == square) & (shifted_ids > c))
        store(own.distances, at, where(pushed, shifted, where(displaced, square, squares)))
        store(own.indices, at, where(pushed, shifted_ids, where(displaced, c, ids)))
        below, below_ids = squares, ids


@inlined
def _publish(own: Ranking, ranking: Ranking, i: int) -> bool:
    """Returns whether the row's distances are finite."""
    count = ranking.indices.shape[1]
    for at in range(0, count, PLACES):
        inside = lane_numbers(PLACES) < count - at
        store_where(ranking.distances, i * count + at, sqrt(load(own.distances, at, PLACES)), inside)
        store_where(ranking.indices, i * count + at, load(own.indices, at, PLACES), inside)
    return get(own.distances, count - 1) < np.inf


@threaded
def rank_directly(job: Longs, rows: Rows, centers: Doubles, ranking: Ranking, own: Ranking) -> int:
    """Fill the ranking by measuring every centre. Returns how many rows have too few finite distances."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            _clear(own)
            for c in range(centers.shape[0]):
                _insert(own, squared_distance(rows, i, centers, c), c)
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


@inlined
def _guess_limit(lower_sq: Floats, at: int, count: int) -> np.float32:
    """A value that about `count` of the row's lower bounds do not exceed: the count-th lowest of the lanes' minima."""
    lows = load(lower_sq, at, PANEL)
    for offset in range(PANEL, lower_sq.shape[1], PANEL):
        lows = minimum(load(lower_sq, at + offset, PANEL), lows)
    for _ in range(minimum(count, PANEL) - 1):
        lows = where(lows == least(lows), np.inf, lows)
    return least(lows)


@inlined
def _rank_row(rows: Rows, i: int, scale: float, centers: Doubles, count: int, at: int, scratch: RankingScratch) -> None:
    """Measure the centres of the lowest bounds, then any other whose bound lies below the last ranked distance."""
    lower_sq, own = scratch.lower_sq, scratch.own
    _clear(own)
    guess, limit = _guess_limit(lower_sq, at, count), np.float32(np.inf)
    for sweep in range(2):
        for offset in range(0, lower_sq.shape[1], PANEL):
            values = load(lower_sq, at + offset, PANEL)
            chosen = bits(((values <= guess) if sweep == 0 else (values > guess)) & (values < limit))
            renew = chosen if sweep else offset + PANEL == lower_sq.shape[1]
            while chosen:
                c = offset + lowest_bit(chosen)
                chosen &= chosen - 1
                _insert(own, squared_distance(rows, i, centers, c), c)
            if renew:
                limit = np.float32((get(own.distances, count - 1) * scale * scale + UNDERFLOW_SQ) * UP)


@threaded
def rank_by_screen(
    job: Longs, rows: Rows, frame: Frame, centers: Doubles, panels: Panels, ranking: Ranking, scratch: RankingScratch
) -> int:
    """Fill the ranking by measuring only the centres that the tile cannot rule out."""
    (batch, width), invalid = scratch.lower_sq.shape, 0
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, batch):
            size = minimum(batch, hi - first)
            for slot in range(size):
                encode(rows, first + slot, frame, ROW_ZERO, scratch.codes, slot, scratch.buffer)
            for panel in range(width // PANEL):
                for slot in range(0, size, TILE_ROWS):
                    at = slot * width + panel * PANEL
                    for lower_sq in split(
                        tile_lower_sq(scratch.codes, consecutive(slot, TILE_ROWS), panels, panel), PANEL
                    ):
                        store(scratch.lower_sq, at, lower_sq)
                        at += width
            for slot in range(size):
                _rank_row(rows, first + slot, frame.scale, centers, ranking.indices.shape[1], slot * width, scratch)
                invalid += not _publish(scratch.own, ranking, first + slot)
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


def _new_own(count: int) -> Ranking:
    shape = (1, round_up(count, PLACES))
    return Ranking(aligned(shape, np.float64), aligned(shape, np.int64))


def _new_scratch(coder: Coder, batch: int, k: int, count: int) -> RankingScratch:
    codes = coder.new_codes(batch)
    codes.entries.fill(0)  # a last tile reads past its rows, and stray subnormals are slow
    return RankingScratch(codes, coder.new_buffer(), aligned((batch, round_up(k, PANEL)), np.float32), _new_own(count))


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
        task, args = source.task(rank_directly, partial(_new_own, count)), (centers, ranking)
    else:
        coder = Coder(source, int8=plan.kind.quantized, cached=False)
        coder.fill_panels(panels := coder.new_panels(k), centers, np.arange(k, dtype=np.int32))
        task = source.task(rank_by_screen, partial(_new_scratch, coder, batch, k, count))
        args = (source.frame, centers, panels, ranking)
    source.run(task, args, interruptible(4 * batch, plan.cost), plan.cost, checked=True)
    return ranking
