"""A row's nearest centres in order, from lower bounds on its distances to all of them."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Floats, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.cosine import center_length
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.yinyang.coder import new_codes
from fastkmeans.dense.yinyang.codes import Codes, Panels, row_lower_sq, tile_lower_sq
from fastkmeans.rounding import UNDERFLOW_SQ, UP
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.memory import consecutive, get, load, load_where, put, store, store_where
from fastkmeans.simd.ops import (
    any_lane,
    bits,
    convert,
    greatest,
    lane,
    lane_numbers,
    least,
    lowest_bit,
    minimum,
    repeat,
    shift_up,
    splat,
    split,
    where,
)
from fastkmeans.simd.target import PANEL, TILE_ROWS
from fastkmeans.simd.vector import Vec

PLACES = 8  # of a ranking, in one vector
SORTED = 2 * PLACES  # the first centres of a longer ranking, which are sorted in one go
SECTION = 8 * PANEL  # consecutive centres, which a ranking passes over together if all their bounds are high
LONE_ROWS = TILE_ROWS // 4  # up to this many are quicker one by one than in a tile
LARGEST = np.finfo(np.float32).max
NO_SINGLES, NO_DOUBLES = (read_only(np.empty((0, 0), dtype)) for dtype in (np.float32, np.float64))


class Ranking(NamedTuple):
    """Ascending. A row's own, while it is being made, is flat, holds squares and is padded to PLACES."""

    distances: Doubles  # (n, count)
    indices: Longs  # (n, count)


class Table(NamedTuple):
    """The centres, in one of two dtypes, so that one compiled variant serves both. The other array is empty."""

    singles: Floats
    doubles: Doubles
    unscaled: bool  # each stands for its direction, and must be divided by its length


class Bounds(NamedTuple):
    """Lower bounds on the squared distances of a batch of rows. Those of the padding are infinite."""

    lower_sq: Floats  # (batch, at least the centres rounded up to SECTION)
    lows: Floats  # (batch, sections, PANEL): the lowest in each lane of a section


class RankingScratch(NamedTuple):
    codes: Codes  # of a batch of rows, which is a multiple of TILE_ROWS
    buffer: Floats  # one row in the frame
    bounds: Bounds
    direction: Doubles  # (1, d)


@inlined
def clear(own: Ranking) -> None:
    for at in range(0, own.indices.size, PLACES):
        store(own.distances, at, splat(np.inf, PLACES))
        store(own.indices, at, splat(0, PLACES))


@inlined
def insert(own: Ranking, square: float, c: int) -> None:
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
def insert_if_nearer(own: Ranking, square: float, c: int) -> None:
    """`insert` for a ranking of which only the first place matters."""
    nearest, leader = get(own.distances, 0), get(own.indices, 0)
    nearer = (square < nearest) | ((square == nearest) & (c < leader))
    put(own.distances, 0, square if nearer else nearest)
    put(own.indices, 0, c if nearer else leader)


@inlined
def sort_first(own: Ranking, size: int) -> None:
    """Sort the first `size` places, which are at most SORTED and in the order of their centres. The rest are clear.

    Each counts those that come before it. Unlike insertions, these counts do not wait for each other.
    """
    squares, ids = load(own.distances, 0, SORTED), load(own.indices, 0, SORTED)
    places, lanes = splat(0, SORTED), lane_numbers(SORTED)
    for other in range(size):
        square = get(own.distances, other)
        places = where((squares > square) | ((squares == square) & (lanes > other)), places + 1, places)
    for at in range(SORTED):
        place = lane(places, at) if at < size else at
        put(own.distances, place, lane(squares, at))
        put(own.indices, place, lane(ids, at))


@inlined
def _offer(own: Ranking, square: float, c: int, count: int, unsorted: int) -> int:
    """Let centre c into the ranking, of which so many places wait for `sort_first`, or -1. Returns that number."""
    if count == 1:
        insert_if_nearer(own, square, c)
    elif unsorted < 0:
        insert(own, square, c)
    else:
        put(own.distances, unsorted, square)
        put(own.indices, unsorted, c)
        if unsorted + 1 < SORTED:
            return unsorted + 1
        sort_first(own, SORTED)
    return -1


@inlined
def bound_section(codes: Codes, size: int, panels: Panels, section: int, bounds: Bounds) -> None:
    """Write the bounds of the first `size` codes on one section. A last tile also writes the rows after them."""
    width, lows_width = bounds.lower_sq.shape[1], bounds.lows.shape[1] * PANEL
    first, stop = section * SECTION // PANEL, minimum((section + 1) * SECTION // PANEL, panels.entries.shape[0])
    tiled = (size + TILE_ROWS - 1 - LONE_ROWS) // TILE_ROWS * TILE_ROWS
    for slot in range(0, tiled, TILE_ROWS):
        all_lows = repeat(splat(np.float32(np.inf), PANEL), TILE_ROWS)
        for panel in range(first, stop):
            block = tile_lower_sq(codes, consecutive(slot, TILE_ROWS), panels, panel)
            all_lows = minimum(block, all_lows)
            _store_rows(bounds.lower_sq, slot * width + panel * PANEL, width, block)
        _store_rows(bounds.lows, slot * lows_width + section * PANEL, lows_width, all_lows)
    for slot in range(tiled, size):
        lows = splat(np.float32(np.inf), PANEL)
        for panel in range(first, stop):
            lower_sq = row_lower_sq(codes, slot, panels, panel)
            lows = minimum(lower_sq, lows)
            store(bounds.lower_sq, slot * width + panel * PANEL, lower_sq)
        store(bounds.lows, slot * lows_width + section * PANEL, lows)


@inlined
def _store_rows(table: Floats, at: int, width: int, block: Vec) -> None:
    for part in split(block, PANEL):
        store(table, at, part)
        at += width


@inlined
def _write_direction(centers: Array, c: int, direction: Doubles) -> None:
    d, length = centers.shape[1], center_length(centers, c)
    for j in range(0, d, PLACES):
        inside = lane_numbers(PLACES) < d - j
        store_where(direction, j, convert(load_where(centers, c * d + j, inside), np.float64) / length, inside)


@inlined
def _measure(rows: Rows, i: int, table: Table, c: int, direction: Doubles) -> float:
    if table.unscaled:
        if table.singles.size:
            _write_direction(table.singles, c, direction)
        else:
            _write_direction(table.doubles, c, direction)
        return squared_distance(rows, i, direction, 0)
    if table.singles.size:
        return squared_distance(rows, i, table.singles, c)
    return squared_distance(rows, i, table.doubles, c)


@inlined
def _guess_limit(lows: Floats, slot: int, count: int) -> np.float32:
    """A value that about `count` of the row's lower bounds do not exceed: the count-th lowest of the lanes' minima."""
    at = slot * lows.shape[1] * PANEL
    lanes = load(lows, at, PANEL)
    for section in range(1, lows.shape[1]):
        lanes = minimum(load(lows, at + section * PANEL, PANEL), lanes)
    if count == 1:
        return least(lanes)
    below = splat(np.int32(0), PANEL)
    for other in range(PANEL):
        below = where(lanes > lane(lanes, other), below + 1, below)
    return greatest(where(below < count, lanes, -np.inf))


@inlined
def _select(lower_sq: Floats, at: int, above: np.float32, up_to: np.float32) -> int:
    """Which of 64 bounds are finite and in this range, as bits."""
    values = load(lower_sq, at, 64)
    return bits((values > above) & (values <= minimum(up_to, LARGEST)))


@inlined
def rank_row(
    rows: Rows, i: int, scale: float, table: Table, count: int, slot: int, scratch: RankingScratch, own: Ranking
) -> None:
    """Measure the centres of the lowest bounds, then any other whose bound does not exceed the last ranked distance."""
    (lower_sq, lows), k = scratch.bounds, table.singles.shape[0] + table.doubles.shape[0]
    clear(own)
    unsorted = 0 if own.indices.size >= SORTED else -1
    above, limit = np.float32(-np.inf), _guess_limit(lows, slot, count)
    for sweep in range(2):
        for section in range(lows.shape[1]):
            if not any_lane(load(lows, (slot * lows.shape[1] + section) * PANEL, PANEL) <= limit):
                continue
            for first in range(section * SECTION, minimum((section + 1) * SECTION, k), 64):
                chosen = _select(lower_sq, slot * lower_sq.shape[1] + first, above, limit)
                while chosen:
                    c = first + lowest_bit(chosen)
                    chosen &= chosen - 1
                    unsorted = _offer(own, _measure(rows, i, table, c, scratch.direction), c, count, unsorted)
                if sweep:
                    limit = _in_frame(get(own.distances, count - 1), scale)
        if unsorted > 0:
            sort_first(own, unsorted)
        unsorted, above, limit = -1, limit, _in_frame(get(own.distances, count - 1), scale)


@inlined
def _in_frame(square: float, scale: float) -> np.float32:
    """An upper bound on it."""
    return np.float32((square * scale * scale + UNDERFLOW_SQ) * UP)


def as_table(centers: Array, *, unscaled: bool = False) -> Table:
    """The centres must be float32 or float64."""
    view = read_only(centers)
    return Table(view, NO_DOUBLES, unscaled) if view.itemsize == 4 else Table(NO_SINGLES, view, unscaled)


def new_own(count: int) -> Ranking:
    shape = (round_up(count, PLACES),)
    return Ranking(aligned(shape, np.float64), aligned(shape, np.int64))


def new_ranking_scratch(batch: int, k: int, d: int, *, int8: bool) -> RankingScratch:
    codes, sections = new_codes(batch, d, int8=int8), -(-k // SECTION)
    codes.entries.fill(0)  # a last tile reads past its rows, and stray subnormals are slow
    codes.stats.fill(0)
    lower_sq = aligned((batch, sections * SECTION + PANEL), np.float32)  # an odd stride spreads over the cache
    lower_sq[:, k:] = np.inf
    bounds = Bounds(lower_sq, aligned((batch, sections, PANEL), np.float32))
    return RankingScratch(codes, aligned((round_up(d, PANEL),), np.float32), bounds, aligned((1, d), np.float64))
