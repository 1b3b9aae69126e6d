"""Rows and centres as codes, and the tile that bounds their squared distances by dot products (Lemma 6).

A vector in the frame is stored as unit * code. The length of what that leaves out, its residual, is measured for int8
codes and is zero for float32 ones.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.rows import Frame, Rows, read
from fastkmeans.rounding import MAX_CODED_SQ, PRODUCT_WIDTH, UNCODED_SQ, UNDERFLOW_SQ, product_slack
from fastkmeans.simd.memory import get, load, prefetch_row, put, rows_ahead, spread, store
from fastkmeans.simd.ops import (
    absolute,
    add_products,
    convert,
    fma,
    greatest,
    lane_numbers,
    maximum,
    reinterpret,
    repeat,
    rint,
    splat,
    split,
    sqrt,
    total,
    where,
)
from fastkmeans.simd.target import PANEL, TILE_ROWS
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

# The stats of a code. LENGTH is at least the norm of both the vector and its code, and BASE_SQ at most the vector's
# squared norm.
CODE_UNIT, LENGTH, RESIDUAL, BASE_SQ = range(4)
STATS = 4
FOUR_PANELS = 4 * PANEL
ROW_ZERO = 128  # added to the codes of rows, because the int8 instruction wants one unsigned operand


class Codes(NamedTuple):
    int8: bool
    entries: Array  # (count, depth): float32, or four int8 to an int32; d is padded to PANEL
    stats: Floats  # (count, STATS)


class CodeCache(NamedTuple):
    kept: bool  # otherwise rows are encoded as they are needed
    codes: Codes  # of all rows


class Panels(NamedTuple):
    """The codes of centres, PANEL side by side. The padding has an infinite BASE_SQ."""

    codes: Codes  # the same centres one after another
    entries: Array  # (count / PANEL, depth, PANEL), without the padding of d
    stats: Floats  # (count / PANEL, STATS, PANEL)
    bias: Array  # (count,): cancels ROW_ZERO
    has_points: bool  # close calls are measured in float32 first
    points: Floats  # (count, padded d): the centres in the frame, for that


@inlined
def to_frame(rows: Rows, i: int, frame: Frame, buffer: Floats) -> tuple[Vec, Vec]:
    """Write row i to `buffer`, which holds one padded row. Returns each lane's peak and sum of squares."""
    d = rows.values.shape[1]
    peak = squares = splat(np.float32(0), PANEL)
    for j in range(0, d, PANEL):
        raw = read(rows, i, j, lane_numbers(PANEL) < d - j, frame.origin)
        value = convert((raw - load(frame.origin, j, PANEL)) * frame.scale, np.float32)
        peak, squares = maximum(absolute(value), peak), fma(value, value, squares)
        store(buffer, j, value)
    return peak, squares


@inlined
def encode(rows: Rows, i: int, frame: Frame, zero: int, codes: Codes, code_row: int, buffer: Floats) -> None:
    """Write the code of row i, with `zero` added to each int8, and leave the row in `buffer`."""
    d, at = rows.values.shape[1], code_row * codes.entries.shape[1]
    peak, squares = to_frame(rows, i, frame, buffer)
    norm_sq, unit, errors = total(squares), np.float32(1), splat(np.float32(0), PANEL)
    coded = norm_sq < MAX_CODED_SQ
    for j in range(0, 0 if coded else d, PANEL):
        store(buffer, j, splat(np.float32(0), PANEL))
    if codes.int8:
        unit = np.float32(maximum(greatest(peak), 2.0**-50) / 127) if coded else unit
        inverse = np.float32(1) / unit
        for j in range(0, d, PANEL):
            value = load(buffer, j, PANEL)
            code = rint(value * inverse)
            error = fma(code, -unit, value)
            errors = fma(error, error, errors)
            packed = convert(convert(code, np.int32) + zero, np.uint8)
            store(codes.entries, at + j // 4, reinterpret(packed, codes.entries))
    else:
        for j in range(0, d, PANEL):
            store(codes.entries, at + j, reinterpret(load(buffer, j, PANEL), codes.entries))
    up, residual, at = np.float32(1 + product_slack(d)), sqrt(total(errors)), code_row * STATS
    put(codes.stats, at + CODE_UNIT, unit)
    put(codes.stats, at + LENGTH, (sqrt(norm_sq) + residual) * up if coded else 0)
    put(codes.stats, at + RESIDUAL, residual * up)
    put(codes.stats, at + BASE_SQ, norm_sq * (1 - product_slack(d)) - UNDERFLOW_SQ if coded else UNCODED_SQ)


@threaded
def encode_rows(job: Longs, rows: Rows, frame: Frame, codes: Codes, buffer: Floats) -> None:
    ahead = rows_ahead(rows.values)
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            prefetch_row(rows.values, i + ahead - rows.first)
            encode(rows, i, frame, ROW_ZERO, codes, i, buffer)


@threaded
def encode_panels(job: Longs, centers: Rows, center_ids: Ints, frame: Frame, panels: Panels, buffer: Floats) -> None:
    """Fill the claimed panels with the centres in the order of `center_ids`."""
    codes, stride, depth = panels.codes, panels.codes.entries.shape[1], panels.entries.shape[1]
    zeros = reinterpret(splat(np.uint32(ROW_ZERO * 0x01010101 * codes.int8), PANEL), panels.entries)
    for panel, _ in claim_ranges(job):
        for column in range(PANEL):
            c = panel * PANEL + column
            if c < centers.values.shape[0]:
                encode(centers, get(center_ids, c), frame, 0, codes, c, buffer)
                for j in range(0, buffer.size if panels.has_points else 0, PANEL):
                    store(panels.points, c * buffer.size + j, load(buffer, j, PANEL))
            for j in range(depth):
                put(panels.entries, (panel * depth + j) * PANEL + column, get(codes.entries, c * stride + j))
            for stat in range(STATS):
                put(panels.stats, (panel * STATS + stat) * PANEL + column, get(codes.stats, c * STATS + stat))
        sums = convert(splat(np.int32(0), PANEL), panels.bias)
        for j in range(depth):
            sums = add_products(sums, zeros, load(panels.entries, (panel * depth + j) * PANEL, PANEL))
        store(panels.bias, panel * PANEL, 0 - sums)


@inlined
def _lower_sq(dots: Vec, codes: Codes, picked: tuple[int, ...], panels: Panels, panel: int) -> Vec:
    at = panel * STATS * PANEL
    unit = repeat(load(panels.stats, at + CODE_UNIT * PANEL, PANEL) * -2.0, picked)
    length = repeat(load(panels.stats, at + LENGTH * PANEL, PANEL) * -2.0, picked)
    residual = repeat(load(panels.stats, at + RESIDUAL * PANEL, PANEL) * -2.0, picked)
    base_sq = repeat(load(panels.stats, at + BASE_SQ * PANEL, PANEL), picked)
    lower_sq = base_sq + spread(codes.stats, picked, BASE_SQ, PANEL)
    lower_sq = fma(convert(dots, np.float32) * spread(codes.stats, picked, CODE_UNIT, PANEL), unit, lower_sq)
    lower_sq = fma(spread(codes.stats, picked, RESIDUAL, PANEL), length, lower_sq)
    return fma(spread(codes.stats, picked, LENGTH, PANEL), residual, lower_sq)


@inlined
def tile_lower_sq(codes: Codes, picked: tuple[int, ...], panels: Panels, panel: int) -> Vec:
    """Lower bounds on the squared distances from TILE_ROWS picked codes to a panel, with PANEL lanes for each row."""
    depth = panels.entries.shape[1]
    dots = repeat(load(panels.bias, panel * PANEL, PANEL), TILE_ROWS)
    for j in range(depth):
        centers = repeat(load(panels.entries, (panel * depth + j) * PANEL, PANEL), TILE_ROWS)
        dots = add_products(dots, spread(codes.entries, picked, j, PANEL), centers)
    return _lower_sq(dots, codes, picked, panels, panel)


@inlined
def row_lower_sq(codes: Codes, code_row: int, panels: Panels, panel: int) -> Vec:
    """The same for one code. Four sums take turns, so that no product waits for the last."""
    depth, picked = panels.entries.shape[1], (code_row,)
    first = load(panels.bias, panel * PANEL, PANEL)
    second = third = fourth = convert(splat(np.int32(0), PANEL), panels.bias)
    for j in range(0, depth - 3, 4):
        centers = split(load(panels.entries, (panel * depth + j) * PANEL, FOUR_PANELS), PANEL)
        first = add_products(first, spread(codes.entries, picked, j, PANEL), centers[0])
        second = add_products(second, spread(codes.entries, picked, j + 1, PANEL), centers[1])
        third = add_products(third, spread(codes.entries, picked, j + 2, PANEL), centers[2])
        fourth = add_products(fourth, spread(codes.entries, picked, j + 3, PANEL), centers[3])
    for j in range(depth & ~3, depth):
        last = load(panels.entries, (panel * depth + j) * PANEL, PANEL)
        first = add_products(first, spread(codes.entries, picked, j, PANEL), last)
    return _lower_sq((first + second) + (third + fourth), codes, picked, panels, panel)


@inlined
def tile_upper_sq(lower_sq: Vec, codes: Codes, code_row: int, length: Vec, residual: Vec, d: int) -> Vec:
    """The strict upper bounds that go with one row's lower bounds, given the LENGTH and RESIDUAL of their centres."""
    at = code_row * STATS
    own_length, own_residual = get(codes.stats, at + LENGTH), get(codes.stats, at + RESIDUAL)
    coding = fma(length, own_residual, residual * own_length)
    rounding = fma(length, length, own_length * own_length)
    width = fma(coding, 4.0, fma(rounding, PRODUCT_WIDTH * product_slack(d), 8 * UNDERFLOW_SQ))
    return where(lower_sq > UNCODED_SQ / 2, lower_sq + width, np.inf)
