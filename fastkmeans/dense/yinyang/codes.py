"""Rows and centres as codes, whose dot products bound their squared distances (Lemma 6).

A vector in the frame is stored as unit * code. The length of what that leaves out, its residual, is measured for int8
codes and is zero for float32 ones.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.rows import Frame, Rows, by_storage, read_in_frame
from fastkmeans.rounding import (
    CODE_LIMIT,
    INT16_ENTRIES,
    INT16_LENGTH,
    MAX_CODED_SQ,
    MAX_INTEGER_COLUMNS,
    UNCODED_SQ,
    UNDERFLOW_SQ,
    product_slack,
)
from fastkmeans.simd.memory import get, load, prefetch_row, put, rows_ahead, store
from fastkmeans.simd.ops import (
    absolute,
    add_parts,
    convert,
    fma,
    greatest,
    lane_numbers,
    maximum,
    minimum,
    reinterpret,
    rint,
    splat,
    sqrt,
    total,
    total_of_each,
)
from fastkmeans.simd.products import add_int8_products
from fastkmeans.simd.target import INT8_DOT, PANEL
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

# The stats of a code. LENGTH is at least the norm of both the vector and its code, and BASE_SQ at most the vector's
# squared norm.
CODE_UNIT, LENGTH, RESIDUAL, BASE_SQ = range(4)
STATS = 4
HALF_PANEL = PANEL // 2
ROW_ZERO, INT16_SUMS = INT8_DOT.row_zero, INT8_DOT.sum_bits == 16
Sum = np.int16 if INT16_SUMS else np.int32
STRETCH = INT16_ENTRIES if INT16_SUMS else MAX_INTEGER_COLUMNS // 4  # entries whose products are summed in that dtype


class Codes(NamedTuple):
    int8: bool
    entries: Ints  # (count, depth): the bits of a float32, or four int8; d is padded to PANEL
    stats: Floats  # (count, STATS)


class CodeCache(NamedTuple):
    kept: bool  # otherwise rows are encoded as they are needed
    codes: Codes  # of all rows


class Panels(NamedTuple):
    """The codes of centres, PANEL side by side. The padding has an infinite BASE_SQ."""

    codes: Codes  # the same centres one after another
    entries: Ints  # (count / PANEL, depth, PANEL), without the padding of d
    stats: Floats  # (count / PANEL, STATS, PANEL)
    bias: Ints  # (count / PANEL, stretches, PANEL): the bits of the sums that cancel ROW_ZERO
    has_points: bool  # close calls are measured in float32 first
    points: Floats  # (count, padded d): the centres in the frame, for that


@by_storage
def to_frame(rows: Rows, i: int, frame: Frame, buffer: Floats) -> tuple[Vec, Vec]:
    """Write row i to `buffer`, which holds one padded row. Returns each lane's peak and sum of squares."""
    d = rows.d
    peak = squares = splat(np.float32(0), PANEL)
    for j in range(0, d, PANEL):
        value = read_in_frame(rows, i, j, lane_numbers(PANEL) < d - j, frame)
        peak, squares = maximum(absolute(value), peak), fma(value, value, squares)
        store(buffer, j, value)
    return peak, squares


@inlined
def _unit_for_int16_sums(vector: Floats, d: int, is_center: bool) -> float:
    """The least unit at which no sum overflows (Lemma 17)."""
    halves_sq, pairs = splat(np.float32(0), 2), splat(np.float32(0), HALF_PANEL)
    for start in range(0, d, 4 * STRETCH):
        squares = splat(np.float32(0), PANEL)
        for j in range(start, minimum(start + 4 * STRETCH, d), PANEL):
            value = load(vector, j, PANEL)
            squares = fma(value, value, squares)
            if is_center:
                pairs = maximum(total_of_each(absolute(value), HALF_PANEL), pairs)
        halves_sq = maximum(total_of_each(add_parts(squares, 4), 2), halves_sq)
    return maximum(sqrt(greatest(halves_sq)) * (1 / INT16_LENGTH), greatest(pairs) * (1 / CODE_LIMIT))


@inlined
def encode(rows: Rows, i: int, frame: Frame, is_center: bool, codes: Codes, code_row: int, buffer: Floats) -> None:
    """Write the code of row i, and leave the row in `buffer`. A centre's code is without ROW_ZERO."""
    d, at = rows.d, code_row * codes.entries.shape[1]
    peak, squares = to_frame(rows, i, frame, buffer)
    norm_sq, unit, errors = total(squares), np.float32(1), splat(np.float32(0), PANEL)
    coded = norm_sq < MAX_CODED_SQ
    for j in range(0, 0 if coded else d, PANEL):
        store(buffer, j, splat(np.float32(0), PANEL))
    if codes.int8:
        if coded:
            unit = np.float32(maximum(greatest(peak), 2.0**-50) / CODE_LIMIT)
            unit = maximum(np.float32(_unit_for_int16_sums(buffer, d, is_center)), unit) if INT16_SUMS else unit
        inverse, zero = np.float32(1) / unit, 0 if is_center else ROW_ZERO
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
            encode(rows, i, frame, False, codes, i, buffer)


@threaded
def encode_panels(job: Longs, centers: Rows, center_ids: Ints, frame: Frame, panels: Panels, buffer: Floats) -> None:
    """Fill the claimed panels with the centres in the order of `center_ids`."""
    codes, stride, depth = panels.codes, panels.codes.entries.shape[1], panels.entries.shape[1]
    zeros = reinterpret(splat(np.uint32(ROW_ZERO * 0x01010101), PANEL), panels.entries)
    for panel, _ in claim_ranges(job):
        for column in range(PANEL):
            c = panel * PANEL + column
            if c < centers.values.shape[0]:
                encode(centers, get(center_ids, c), frame, True, codes, c, buffer)
                for j in range(0, buffer.size if panels.has_points else 0, PANEL):
                    store(panels.points, c * buffer.size + j, load(buffer, j, PANEL))
            for j in range(depth):
                put(panels.entries, (panel * depth + j) * PANEL + column, get(codes.entries, c * stride + j))
            for stat in range(STATS):
                put(panels.stats, (panel * STATS + stat) * PANEL + column, get(codes.stats, c * STATS + stat))
        for stretch in range(panels.bias.shape[1]):
            sums = reinterpret(splat(np.int32(0), PANEL), Sum)
            for j in range(stretch * STRETCH, minimum((stretch + 1) * STRETCH, depth)):
                sums = add_int8_products(sums, zeros, load(panels.entries, (panel * depth + j) * PANEL, PANEL))
            store(panels.bias, (panel * panels.bias.shape[1] + stretch) * PANEL, reinterpret(0 - sums, np.int32))
