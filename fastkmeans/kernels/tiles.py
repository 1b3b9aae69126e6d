"""Tiles whose rows lie across the lanes, and their squared distances to a few centres, in float32 or int16.

In float32, squared differences are summed, so a distance D in the frame is off by at most
slack(d) * D + OFFSET_SLACK * |x| + TINY. The first term covers the d + 3 roundings of the sum, and the second those of
x and of the centre, whose length is at most |x| + D. Each is at least doubled, to pay for the bounds' own roundings.

In int16, rows and centres are rounded to one grid, where distances are exact and a lane does two columns at once. A
distance is then off by at most how far the two points were moved: about half a unit in each column.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import (
    get,
    load,
    load_rows,
    load_where,
    pick_rows,
    put,
    spread,
    store,
    store_where,
)
from fastkmeans.kernels.rows import Floats, Frame, Ints, Longs, Rows, read
from fastkmeans.kernels.simd import (
    convert,
    fma,
    lane_numbers,
    maximum,
    minimum,
    pair_products,
    reinterpret,
    repeat,
    rint,
    splat,
    split,
    sqrt,
    total,
    transpose,
    where,
)
from fastkmeans.kernels.target import LANES
from fastkmeans.kernels.vector import Vec

TILE = 2 * LANES  # rows
STEP = 4  # centres that a tile meets at once, and words of a row that are packed at once
PAIRS = 2 * STEP  # the columns in that many words of int16
RUN = 16  # columns of a row that are written at once
OFFSET_SLACK = 2.0**-22
TINY = 2.0**-55  # covers squares that underflow
GRID_RADIUS = 32_000  # units; half the squared distance of two such points fits 31 bits
UNIT, ERROR, FRESH = range(3)
HEADROOM = 1.1  # on a new unit, so that centres can move a little without changing it
GRID_FILL = 0.99  # of the radius; leaves room to round 65,536 columns


class Grid(NamedTuple):
    """Centres in int16. With no `words`, the screen works in float32."""

    words: Ints  # (k + 1, d / 2 rounded up): negated, two columns to a word; the last row is zero
    halves: Ints  # (k + 1, 1): half their squared norms, rounded up; the last is 2^31
    units: Floats  # the UNIT and a distance's ERROR in the frame; then 1 in a FRESH pass, as with a new unit
    cache: Floats  # (n + 1, words for d rounded up to RUN), or empty: the rows, written in a pass that is FRESH


@inlined
def slack(d: int) -> float:
    return (d + 16) * 2.0**-24


@inlined
def _store_columns(block: Vec, tile: Floats, at: int) -> None:
    for column in split(transpose(block), LANES):
        store(tile, at, column)
        at += TILE


@inlined
def pack(rows: Rows, frame: Frame, numbers: Longs, tile: Floats, at_end: bool) -> None:
    """Write the TILE numbered rows in the frame, as columns.

    Unless `at_end`, reads run on into the next row; the columns that this writes are never used.
    """
    d = rows.values.shape[1]
    for half in range(0, TILE, LANES):
        picked = pick_rows(numbers, half, LANES)
        for j in range(0, d, STEP):
            if at_end:
                block = read(rows, picked, j, lane_numbers(STEP) < d - j, frame.origin)
            else:
                block = read(rows, picked, j, STEP, frame.origin)
            shifted = (block - repeat(load(frame.origin, j, STEP), LANES)) * frame.scale
            _store_columns(convert(shifted, np.float32), tile, j * TILE + half)


@inlined
def write_words(rows: Rows, i: int, frame: Frame, grid: Grid, words: Floats, home: int) -> None:
    """Write row i to words[home]: in float32, or on the grid with two columns to a word.

    A value beyond the grid, or NaN, goes just outside it.
    """
    d, limit, at = rows.values.shape[1], np.float32(GRID_RADIUS + 9), home * words.shape[1]
    scale = frame.scale / get(grid.units, UNIT) if grid.words.size else frame.scale
    for j in range(0, d, RUN):
        values = read(rows, i, j, lane_numbers(RUN) < d - j, frame.origin)
        shifted = convert((values - load(frame.origin, j, RUN)) * scale, np.float32)
        if grid.words.size:
            codes = convert(convert(rint(maximum(minimum(shifted, limit), -limit)), np.int32), np.int16)
            store(words, at + j // 2, reinterpret(codes, np.float32))
        else:
            store(words, at + j, shifted)


@inlined
def is_cached(grid: Grid) -> bool:
    return grid.cache.size > 0 and get(grid.units, FRESH) == 0


@inlined
def pack_words(words: Floats, depth: int, homes: Longs, tile: Floats) -> None:
    """Write TILE rows of words as columns."""
    for half in range(0, TILE, LANES):
        picked, j = pick_rows(homes, half, LANES), 0
        while depth - j > LANES // 2:
            _store_columns(load_rows(words, picked, j, LANES), tile, j * TILE + half)
            j += LANES
        while j < depth:
            _store_columns(load_rows(words, picked, j, STEP), tile, j * TILE + half)
            j += STEP


@inlined
def score(tile: Floats, at: int, points: Floats, picked: tuple[int, ...]) -> Vec:
    """Squared distances from the rows of the tile at `at` to STEP points: one run of TILE lanes for each point."""
    gaps = repeat(load(tile, at, TILE), STEP) - spread(points, picked, 0, TILE)
    sums = gaps * gaps
    for j in range(1, points.shape[1]):
        gaps = repeat(load(tile, at + j * TILE, TILE), STEP) - spread(points, picked, j, TILE)
        sums = fma(gaps, gaps, sums)
    return sums


@inlined
def score_int16(tile: Floats, halves: Vec, grid: Grid, picked: tuple[int, ...]) -> Vec:
    """The same on the grid, halved and rounded up by at most 1. `halves` are the rows'."""
    sums = repeat(halves, STEP) + spread(grid.halves, picked, 0, TILE)
    for j in range(grid.words.shape[1]):
        words = repeat(reinterpret(load(tile, j * TILE, TILE), np.int32), STEP)
        sums = sums + pair_products(words, spread(grid.words, picked, j, TILE))
    return sums


@inlined
def errors_and_halves(tile: Floats, d: int, grid: Grid) -> tuple[Vec, Vec]:
    """Each row's absolute error, infinite off the grid, and half its squared norm on the grid."""
    norms, exact = splat(np.float32(0), TILE), splat(np.int32(1), TILE)
    if grid.words.size == 0:
        for j in range(d):
            column = load(tile, j * TILE, TILE)
            norms = fma(column, column, norms)
        return fma(sqrt(norms), OFFSET_SLACK, TINY), exact
    for j in range(grid.words.shape[1]):
        words = reinterpret(load(tile, j * TILE, TILE), np.int32)
        squares = pair_products(words, words)
        norms, exact = norms + convert(squares, np.float32), exact + squares
    return where(norms < GRID_RADIUS * GRID_RADIUS, splat(get(grid.units, ERROR), TILE), np.inf), exact >> 1


@inlined
def _values(points: Floats, c: int, j: int) -> Vec:
    d = points.shape[1]
    return convert(load_where(points, c * d + j, lane_numbers(PAIRS) < d - j), np.float64)


@inlined
def length(points: Floats, c: int) -> float:
    squares = splat(0.0, PAIRS)
    for j in range(0, points.shape[1], PAIRS):
        values = _values(points, c, j)
        squares = fma(values, values, squares)
    return sqrt(total(squares))


@inlined
def place_on_grid(points: Floats, reach: float, grid: Grid) -> None:
    """Round the k points to a fine grid that holds them and rows as long as `reach`."""
    k, d, depth = points.shape[0] - 1, points.shape[1], grid.words.shape[1]
    for c in range(k):
        reach = maximum(reach, length(points, c))
    usable = reach < 2.0**20  # else scales may overflow, so every row is settled
    needed, unit, worst = (
        minimum(maximum(reach, 2.0**-4), 2.0**20) / (GRID_FILL * GRID_RADIUS),
        get(grid.units, UNIT),
        0.0,
    )
    unit = unit if needed <= unit < 2 * needed else np.float32(needed * HEADROOM)
    for c in range(k if usable else 0):
        squares = moved = splat(0.0, PAIRS)
        for j in range(0, d, PAIRS):
            values = _values(points, c, j) * (1 / np.float64(unit))
            codes = rint(values)
            squares, moved = fma(codes, codes, squares), fma(values - codes, values - codes, moved)
            words = reinterpret(convert(convert(0.0 - codes, np.int32), np.int16), np.int32)
            store_where(grid.words, c * depth + j // 2, words, lane_numbers(STEP) < depth - j // 2)
        put(grid.halves, c, np.int64(total(squares)) + 1 >> 1)
        worst = maximum(worst, total(moved))
    put(grid.units, FRESH, unit != get(grid.units, UNIT))
    put(grid.units, UNIT, unit)
    # 0.52 allows for float32 rounding before the grid's, and 2 for the halves.
    put(grid.units, ERROR, unit * (0.52 * sqrt(np.float64(d)) + sqrt(worst) + 2) if usable else np.inf)
