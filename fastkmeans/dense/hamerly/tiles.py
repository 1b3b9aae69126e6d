"""Strips of rows, their squared distances to a few centres in float32 or int16, and the bounds that those give.

In float32, squared differences are summed (Lemma 4). In int16, rows and centres are rounded to one grid, on which
distances are exact and a lane does two columns at once (Lemma 5).
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.rows import Frame, Rows, by_any_storage, read_in_frame
from fastkmeans.rounding import (
    FRAME_SLACK,
    GRID_COLUMN_ERROR,
    GRID_FILL,
    GRID_NORM_ERROR,
    GRID_RADIUS,
    OVERFLOW,
    UNDERFLOW,
    difference_slack,
)
from fastkmeans.simd.memory import get, load, load_rows, load_where, pick_rows, put, spread, store, store_where
from fastkmeans.simd.ops import (
    convert,
    fma,
    lane_numbers,
    maximum,
    minimum,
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
from fastkmeans.simd.products import pair_products
from fastkmeans.simd.target import LANES
from fastkmeans.simd.vector import Vec

STRIP = 2 * LANES  # rows that lie side by side
STRIP_CENTERS = 4  # that a strip meets in one tile
PACKED = 4  # 32-bit entries of each row that are moved into a strip at once
GRID_COLUMNS = 2 * PACKED  # the int16 columns in that many entries
CONVERTED = 16  # columns of a row that are converted at once
GRID_HEADROOM = 1.1  # on a new unit, so that centres can move a little without changing it
UNIT, ERROR = range(2)


class Grid(NamedTuple):
    """Centres in int16."""

    used: bool  # otherwise the screen works in float32
    entries: Ints  # (k + 1, d / 2 rounded up): negated, two columns to an entry; the last row is zero
    half_norms: Ints  # (k + 1, 1): half their squared norms, rounded up; the last is 2^31
    lengths: Floats  # the grid's UNIT and the ERROR of a distance on it, in the frame


@inlined
def _store_columns(block: Vec, strip: Floats, at: int) -> None:
    for column in split(transpose(block), LANES):
        store(strip, at, column)
        at += STRIP


@by_any_storage
def pack(rows: Rows, frame: Frame, row_ids: Longs, strip: Floats, at_end: bool) -> None:
    """Write STRIP rows to the strip, in the frame.

    Reads run on into the next row, and the columns that this writes are never used. Rows `at_end` may have no next
    one, so they go a value at a time.
    """
    for p in range(STRIP if at_end else 0):
        for j in range(rows.d):
            store(strip, j * STRIP + p, read_in_frame(rows, get(row_ids, p), j, 1, frame))
    for half in range(0, 0 if at_end else STRIP, LANES):
        picked = pick_rows(row_ids, half, LANES)
        for j in range(0, rows.d, PACKED):
            _store_columns(read_in_frame(rows, picked, j, PACKED, frame), strip, j * STRIP + half)


@by_any_storage
def convert_row(rows: Rows, i: int, frame: Frame, grid: Grid, codes: Floats, code_row: int) -> None:
    """Write row i to `codes`, in float32 or on the grid. A value beyond the grid, or NaN, goes just outside it."""
    d, limit, at = rows.d, np.float32(GRID_RADIUS + 9), code_row * codes.shape[1]
    if grid.used:
        frame = Frame(frame.origin, frame.narrow_origin, frame.scale / get(grid.lengths, UNIT))
    for j in range(0, d, CONVERTED):
        shifted = read_in_frame(rows, i, j, lane_numbers(CONVERTED) < d - j, frame)
        if grid.used:
            rounded = convert(convert(rint(maximum(minimum(shifted, limit), -limit)), np.int32), np.int16)
            store(codes, at + j // 2, reinterpret(rounded, np.float32))
        else:
            store(codes, at + j, shifted)


@inlined
def pack_codes(codes: Floats, depth: int, code_rows: Longs, strip: Floats) -> None:
    """Write the first `depth` entries of STRIP converted rows to the strip."""
    for half in range(0, STRIP, LANES):
        picked, j = pick_rows(code_rows, half, LANES), 0
        while depth - j > LANES // 2:
            _store_columns(load_rows(codes, picked, j, LANES), strip, j * STRIP + half)
            j += LANES
        while j < depth:
            _store_columns(load_rows(codes, picked, j, PACKED), strip, j * STRIP + half)
            j += PACKED


@inlined
def strip_squares(strips: Floats, at: int, points: Floats, picked: tuple[int, ...]) -> Vec:
    """Squared distances from the strip at `at` to the picked points, with STRIP lanes for each point."""
    gaps = repeat(load(strips, at, STRIP), STRIP_CENTERS) - spread(points, picked, 0, STRIP)
    sums = gaps * gaps
    for j in range(1, points.shape[1]):
        gaps = repeat(load(strips, at + j * STRIP, STRIP), STRIP_CENTERS) - spread(points, picked, j, STRIP)
        sums = fma(gaps, gaps, sums)
    return sums


@inlined
def strip_scores(strip: Floats, half_norms: Vec, points: Floats, grid: Grid, picked: tuple[int, ...]) -> Vec:
    """The same as uint32 scores, which sort as the distances do, with NaN last. They leave the float units free."""
    if not grid.used:
        return reinterpret(strip_squares(strip, 0, points, picked), np.uint32)
    sums = repeat(half_norms, STRIP_CENTERS) + spread(grid.half_norms, picked, 0, STRIP)
    for j in range(grid.entries.shape[1]):
        pairs = repeat(reinterpret(load(strip, j * STRIP, STRIP), np.int32), STRIP_CENTERS)
        sums = sums + pair_products(pairs, spread(grid.entries, picked, j, STRIP))
    return reinterpret(sums, np.uint32)


@inlined
def squares_of(scores: Vec, grid: Grid) -> Vec:
    if grid.used:
        return convert(scores, np.float32) * (2 * get(grid.lengths, UNIT) * get(grid.lengths, UNIT))
    return reinterpret(scores, np.float32)


@inlined
def strip_errors(strip: Floats, d: int, grid: Grid) -> tuple[Vec, Vec]:
    """Each row's absolute error, which is infinite off the grid, and half its squared norm on the grid."""
    norms, exact = splat(np.float32(0), STRIP), splat(np.int32(1), STRIP)
    if not grid.used:
        for j in range(d):
            column = load(strip, j * STRIP, STRIP)
            norms = fma(column, column, norms)
        return fma(sqrt(norms), FRAME_SLACK, UNDERFLOW), exact
    for j in range(grid.entries.shape[1]):
        pairs = reinterpret(load(strip, j * STRIP, STRIP), np.int32)
        squares = pair_products(pairs, pairs)
        norms, exact = norms + convert(squares, np.float32), exact + squares
    return where(norms < GRID_RADIUS * GRID_RADIUS, splat(get(grid.lengths, ERROR), STRIP), np.inf), exact >> 1


@inlined
def strip_lower(scores: Vec, errors: Vec, d: int, grid: Grid) -> Vec:
    return minimum(sqrt(squares_of(scores, grid)), OVERFLOW) * (1 - difference_slack(d)) - errors


@inlined
def strip_upper(scores: Vec, errors: Vec, d: int, grid: Grid) -> Vec:
    return fma(sqrt(squares_of(scores, grid)), 1 + difference_slack(d), errors)


@inlined
def _columns(points: Floats, c: int, j: int) -> Vec:
    d = points.shape[1]
    return convert(load_where(points, c * d + j, lane_numbers(GRID_COLUMNS) < d - j), np.float64)


@inlined
def point_norm(points: Floats, c: int) -> float:
    squares = splat(0.0, GRID_COLUMNS)
    for j in range(0, points.shape[1], GRID_COLUMNS):
        values = _columns(points, c, j)
        squares = fma(values, values, squares)
    return sqrt(total(squares))


@inlined
def place_on_grid(points: Floats, radius: float, grid: Grid) -> bool:
    """Round the k points to a fine grid that holds them and rows within `radius`. Returns whether its unit changed."""
    k, d, depth = points.shape[0] - 1, points.shape[1], grid.entries.shape[1]
    for c in range(k):
        radius = maximum(radius, point_norm(points, c))
    usable = radius < 2.0**20  # otherwise scales may overflow, so every row is settled
    needed = minimum(maximum(radius, 2.0**-4), 2.0**20) / (GRID_FILL * GRID_RADIUS)
    old, residual_sq = get(grid.lengths, UNIT), 0.0
    unit = old if needed <= old < 2 * needed else np.float32(needed * GRID_HEADROOM)
    for c in range(k if usable else 0):
        squares = moved = splat(0.0, GRID_COLUMNS)
        for j in range(0, d, GRID_COLUMNS):
            values = _columns(points, c, j) * (1 / np.float64(unit))
            rounded = rint(values)
            squares, moved = fma(rounded, rounded, squares), fma(values - rounded, values - rounded, moved)
            pairs = reinterpret(convert(convert(0.0 - rounded, np.int32), np.int16), np.int32)
            store_where(grid.entries, c * depth + j // 2, pairs, lane_numbers(PACKED) < depth - j // 2)
        put(grid.half_norms, c, np.int64(total(squares)) + 1 >> 1)
        residual_sq = maximum(residual_sq, total(moved))
    error = GRID_COLUMN_ERROR * sqrt(np.float64(d)) + sqrt(residual_sq) + GRID_NORM_ERROR
    put(grid.lengths, UNIT, unit)
    put(grid.lengths, ERROR, unit * error if usable else np.inf)
    return unit != old
