"""Rows and centres as the wide screen holds them, and the register tile that bounds their distances.

A vector v in the frame is stored as step * code + e. With int8 codes |e| is measured; with float32 codes it is zero.
As |x.c - x'.c'| <= |e_x| |c| + |x'| |e_c| for the stored x' and c', every pair has a floor and a ceiling on its
squared distance. Rounding adds at most slack(d) * (|x|^2 + |c|^2): d roundings in a float32 product, d / 16 + 5 in
each norm, and fewer than 24 in the frame and the formula.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import get, load, prefetch_row, put, rows_ahead, spread, store
from fastkmeans.kernels.rows import Array, Floats, Frame, Ints, Longs, Rows, read
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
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
    sqrt,
    total,
    where,
)
from fastkmeans.kernels.target import PANEL, TILE_ROWS
from fastkmeans.kernels.vector import Vec

STEP, LENGTH, RESIDUAL, BASE = range(4)  # BASE is the squared norm, rounded down
STATS = 4
ROW_ZERO = 128  # the int8 instruction wants one unsigned operand
TINY = 2.0**-80  # covers squares that underflow
WILD = 1e30  # a vector whose squared norm is not below this gets no code, and all its pairs are settled
UNKNOWN = -1e37  # its BASE


class Codes(NamedTuple):
    words: Array  # (count, depth): float32, or four int8 to an int32; d is padded to PANEL
    stats: Floats  # (count, STATS)


class Panels(NamedTuple):
    """Centres, PANEL side by side. Padding has an infinite BASE."""

    codes: Codes  # the same centres one after another
    words: Array  # (count / PANEL, depth, PANEL), without the padding of d
    stats: Floats  # (count / PANEL, STATS, PANEL)
    bias: Array  # (count,): cancels ROW_ZERO
    points: Floats  # (count, padded d): the centres in float32, where int8 leaves long close calls; else empty


@inlined
def slack(d: int) -> float:
    return (1.25 * d + 48) * 2.0**-24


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
def encode(rows: Rows, i: int, frame: Frame, zero: int, codes: Codes, slot: int, buffer: Floats) -> None:
    """Write row i to `slot` of `codes`, and leave it in `buffer`."""
    d, depth = rows.values.shape[1], codes.words.shape[1]
    peak, squares = to_frame(rows, i, frame, buffer)
    norm, step, errors = total(squares), np.float32(1), splat(np.float32(0), PANEL)
    if not norm < WILD:
        for j in range(0, d, PANEL):
            store(buffer, j, splat(np.float32(0), PANEL))
    if depth == buffer.size:
        for j in range(0, d, PANEL):
            store(codes.words, slot * depth + j, reinterpret(load(buffer, j, PANEL), codes.words))
    else:
        step = np.float32(maximum(greatest(peak), 2.0**-50) / 127) if norm < WILD else step
        inverse = np.float32(1) / step
        for j in range(0, d, PANEL):
            value = load(buffer, j, PANEL)
            code = rint(value * inverse)
            error = fma(code, -step, value)
            errors = fma(error, error, errors)
            packed = convert(convert(code, np.int32) + zero, np.uint8)
            store(codes.words, slot * depth + j // 4, reinterpret(packed, codes.words))
    up, residual = np.float32(1 + slack(d)), sqrt(total(errors))
    put(codes.stats, slot * STATS + STEP, step)
    put(codes.stats, slot * STATS + LENGTH, (sqrt(norm) + residual) * up if norm < WILD else 0)
    put(codes.stats, slot * STATS + RESIDUAL, residual * up)
    put(codes.stats, slot * STATS + BASE, norm * (1 - slack(d)) - TINY if norm < WILD else UNKNOWN)


@shared
def encode_rows(share: Longs, rows: Rows, frame: Frame, codes: Codes, buffer: Floats) -> int:
    ahead = rows_ahead(rows.values)
    for lo, hi in claims(share):
        for i in range(lo, hi):
            prefetch_row(rows.values, i + ahead - rows.first)
            encode(rows, i, frame, ROW_ZERO, codes, i, buffer)
    return 0


@shared
def fill_panels(share: Longs, centers: Rows, names: Ints, frame: Frame, panels: Panels, buffer: Floats) -> int:
    """Encode the named centres of the claimed panels, in that order."""
    stride, depth = panels.codes.words.shape[1], panels.words.shape[1]
    zeros = reinterpret(splat(np.uint32(0 if stride == buffer.size else ROW_ZERO * 0x01010101), PANEL), panels.words)
    for panel, _ in claims(share):
        for column in range(PANEL):
            c = panel * PANEL + column
            if c < centers.values.shape[0]:
                encode(centers, get(names, c), frame, 0, panels.codes, c, buffer)
                for j in range(0, buffer.size if panels.points.size else 0, PANEL):
                    store(panels.points, c * buffer.size + j, load(buffer, j, PANEL))
            for j in range(depth):
                put(panels.words, (panel * depth + j) * PANEL + column, get(panels.codes.words, c * stride + j))
            for stat in range(STATS):
                put(panels.stats, (panel * STATS + stat) * PANEL + column, get(panels.codes.stats, c * STATS + stat))
        sums = convert(splat(np.int32(0), PANEL), panels.bias)
        for j in range(depth):
            sums = add_products(sums, zeros, load(panels.words, (panel * depth + j) * PANEL, PANEL))
        store(panels.bias, panel * PANEL, 0 - sums)
    return 0


@inlined
def tile_floors(codes: Codes, picked: tuple[int, ...], panels: Panels, panel: int) -> Vec:
    """Floors on the squared distances from TILE_ROWS picked rows to a panel: one run of PANEL lanes for each row."""
    depth = panels.words.shape[1]
    dots = repeat(load(panels.bias, panel * PANEL, PANEL), TILE_ROWS)
    for j in range(depth):
        centers = repeat(load(panels.words, (panel * depth + j) * PANEL, PANEL), TILE_ROWS)
        dots = add_products(dots, spread(codes.words, picked, j, PANEL), centers)
    at = panel * STATS * PANEL
    step = repeat(load(panels.stats, at + STEP * PANEL, PANEL) * -2.0, TILE_ROWS)
    length = repeat(load(panels.stats, at + LENGTH * PANEL, PANEL) * -2.0, TILE_ROWS)
    residual = repeat(load(panels.stats, at + RESIDUAL * PANEL, PANEL) * -2.0, TILE_ROWS)
    floors = repeat(load(panels.stats, at + BASE * PANEL, PANEL), TILE_ROWS) + spread(codes.stats, picked, BASE, PANEL)
    floors = fma(convert(dots, np.float32) * spread(codes.stats, picked, STEP, PANEL), step, floors)
    floors = fma(spread(codes.stats, picked, RESIDUAL, PANEL), length, floors)
    return fma(spread(codes.stats, picked, LENGTH, PANEL), residual, floors)


@inlined
def ceilings(floors: Vec, codes: Codes, slot: int, length: Vec, residual: Vec, d: int) -> Vec:
    """Strict ceilings for one row's floors, given the LENGTH and RESIDUAL of their centres."""
    own_length, own_residual = get(codes.stats, slot * STATS + LENGTH), get(codes.stats, slot * STATS + RESIDUAL)
    coding = fma(length, own_residual, residual * own_length)
    rounding = fma(length, length, own_length * own_length)
    width = fma(coding, 4.0, fma(rounding, 2.25 * slack(d), 8 * TINY))
    return where(floors > UNKNOWN / 2, floors + width, np.inf)
