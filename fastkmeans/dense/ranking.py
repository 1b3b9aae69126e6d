"""A row's nearest centres in order, from lower bounds on its distances to all of them."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Floats, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.cosine import center_length
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.places import PLACES, Places, clear, insert_if_nearer, rank_pool
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.yinyang.coder import new_codes
from fastkmeans.dense.yinyang.codes import Codes, Panels
from fastkmeans.dense.yinyang.tiles import row_lower_sq, tile_lower_sq
from fastkmeans.rounding import UNDERFLOW_SQ, UP
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.memory import consecutive, get, load, load_where, put, store, store_where
from fastkmeans.simd.ops import (
    any_lane,
    bits,
    convert,
    count_bits,
    lane,
    lane_numbers,
    least,
    lowest_bit,
    minimum,
    repeat,
    sort_lanes,
    splat,
    split,
)
from fastkmeans.simd.target import PANEL, TILE_ROWS
from fastkmeans.simd.vector import Vec

WORD = 64  # centres that are chosen among at once, as the bits of an integer
POOLED = 32  # candidates after which a row measures them, which may rule out others; a SECTION more must fit the pool
SECTION = 8 * PANEL  # consecutive centres, which a ranking passes over together if all their bounds are high
LONE_ROWS = TILE_ROWS // 4  # up to this many are quicker one by one than in a tile
LARGEST = np.finfo(np.float32).max
NO_SINGLES, NO_DOUBLES = (read_only(np.empty((0, 0), dtype)) for dtype in (np.float32, np.float64))


class Ranking(NamedTuple):
    """Ascending."""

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
    buffer: Floats  # (batch, padded d): rows in the frame, of which only a scan needs more than one
    bounds: Bounds
    direction: Doubles  # (1, d)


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
    doubles = table.doubles
    if table.unscaled:
        if table.singles.size:
            _write_direction(table.singles, c, direction)
        else:
            _write_direction(doubles, c, direction)
        doubles, c = direction, 0
    return squared_distance(rows, i, doubles, c) if doubles.size else squared_distance(rows, i, table.singles, c)


@inlined
def _guess_limit(lows: Floats, slot: int, count: int) -> np.float32:
    """A value that about `count` of the row's lower bounds do not exceed: the count-th lowest of the lanes' minima."""
    at = slot * lows.shape[1] * PANEL
    lanes = load(lows, at, PANEL)
    for section in range(1, lows.shape[1]):
        lanes = minimum(load(lows, at + section * PANEL, PANEL), lanes)
    return least(lanes) if count == 1 else lane(sort_lanes(lanes), minimum(count, PANEL) - 1)


@inlined
def _add_to_pool(own: Places, size: int, first: int, chosen: int) -> int:
    """List `first` plus the number of each set bit. Returns the new size.

    They go four at a time, wanted or not, so that the loop's length is easier to predict.
    """
    end = size + count_bits(chosen)
    for at in range(size, end, 4):
        for step in range(4):
            put(own.pool, at + step, first + lowest_bit(chosen))
            chosen &= chosen - 1
    return end


@inlined
def _fill_pool(
    bounds: Bounds, k: int, slot: int, section: int, above: np.float32, limit: np.float32, own: Places
) -> tuple[int, int]:
    """List the centres whose bounds are finite and in this range. Returns how many, and the section to go on from."""
    (lower_sq, lows), size, limit = bounds, 0, minimum(limit, LARGEST)
    while section < lows.shape[1] and size < POOLED:
        if any_lane(load(lows, (slot * lows.shape[1] + section) * PANEL, PANEL) <= limit):
            for first in range(section * SECTION, minimum((section + 1) * SECTION, k), WORD):
                values = load(lower_sq, slot * lower_sq.shape[1] + first, WORD)
                size = _add_to_pool(own, size, first, bits((values > above) & (values <= limit)))
        section += 1
    return size, section


@inlined
def rank_row(
    rows: Rows, i: int, scale: float, table: Table, count: int, slot: int, scratch: RankingScratch, own: Places
) -> None:
    """Measure the centres of the lowest bounds, then any other whose bound does not exceed the last ranked distance."""
    lows, k, section = scratch.bounds.lows, table.singles.shape[0] + table.doubles.shape[0], 0
    above, limit = np.float32(-np.inf), _guess_limit(lows, slot, count)
    clear(own, count)
    while True:
        size, section = _fill_pool(scratch.bounds, k, slot, section, above, limit, own)
        for at in range(size):
            square = _measure(rows, i, table, get(own.pool, at), scratch.direction)
            if count == 1:
                insert_if_nearer(own, square, get(own.pool, at))
            else:
                put(own.pool_squares, at, minimum(square, np.inf))
        if count > 1:
            rank_pool(own, count, size)
        needed = _in_frame(get(own.squares, count - 1), scale)
        if section < lows.shape[1]:
            limit = minimum(needed, limit)
        elif needed > limit:
            section, above, limit = 0, limit, needed
        else:
            return


@inlined
def _in_frame(square: float, scale: float) -> np.float32:
    """An upper bound on it."""
    return np.float32((square * scale * scale + UNDERFLOW_SQ) * UP)


def as_table(centers: Array, *, unscaled: bool = False) -> Table:
    """The centres must be float32 or float64."""
    view = read_only(centers)
    return Table(view, NO_DOUBLES, unscaled) if view.itemsize == 4 else Table(NO_SINGLES, view, unscaled)


def new_ranking_scratch(batch: int, k: int, d: int, *, int8: bool) -> RankingScratch:
    codes, sections = new_codes(batch, d, int8=int8), -(-k // SECTION)
    codes.entries.fill(0)  # a last tile reads past its rows, and stray subnormals are slow
    codes.stats.fill(0)
    lower_sq = aligned((batch, sections * SECTION + PANEL), np.float32)  # an odd stride spreads over the cache
    lower_sq[:, k:] = np.inf
    bounds = Bounds(lower_sq, aligned((batch, sections, PANEL), np.float32))
    return RankingScratch(codes, aligned((batch, round_up(d, PANEL)), np.float32), bounds, aligned((1, d), np.float64))
