"""All distances from rows to centres, summed as squared differences so that no offset can cancel digits."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import slack
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import consecutive, get, load, put, spread, store, store_where
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs, Rows, read
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    any_lane,
    bits,
    convert,
    count_bits,
    fma,
    lane_numbers,
    least_of_each,
    lowest_bit,
    mask_of,
    minimum,
    repeat,
    splat,
    split,
    sqrt,
    total,
)
from fastkmeans.kernels.target import LANES, TILE_ROWS
from fastkmeans.kernels.vector import Vec


class Columns(NamedTuple):
    """Centres in the dtype in which squares are summed."""

    exact: Doubles  # (k, d)
    panels: Array  # (k / LANES rounded up, d, LANES), padded with infinity
    smallest: float  # a sum of squares below this may have lost digits to underflow


class Scratch(NamedTuple):
    staged: Array  # (TILE_ROWS, d rounded up to LANES)
    squares: Array  # a tile for each panel, then a limit for each of its rows


@kernel
def fill_panels(centers: Doubles, panels: Array) -> float:
    """Lay the centres side by side. Returns the farthest that rounding has moved one."""
    (k, d), worst = centers.shape, 0.0
    for c in range(panels.shape[0] * LANES):
        moved = 0.0
        for j in range(d):
            at, value = (c // LANES * d + j) * LANES + c % LANES, get(centers, c * d + j) if c < k else np.inf
            put(panels, at, value)
            moved += (get(panels, at) - value) * (get(panels, at) - value)
        worst = moved if c < k and moved > worst else worst
    return sqrt(worst)


@inlined
def stage(rows: Rows, first: int, stop: int, staged: Array) -> None:
    """Convert rows first..stop into `staged`, whose width is d rounded up to LANES."""
    d = rows.values.shape[1]
    for i in range(first, stop):
        for j in range(0, d, LANES):
            store(staged, (i - first) * staged.shape[1] + j, read(rows, i, j, lane_numbers(LANES) < d - j, staged))


@inlined
def tile_squares(staged: Array, slot: int, panels: Array, panel: int) -> Vec:
    """Squared distances from TILE_ROWS staged rows to a panel: one run of LANES lanes for each row."""
    d, picked = panels.shape[1], consecutive(slot, TILE_ROWS)
    sums = repeat(convert(splat(np.int32(0), LANES), staged), TILE_ROWS)
    for j in range(d):
        gaps = spread(staged, picked, j, LANES) - repeat(load(panels, (panel * d + j) * LANES, LANES), TILE_ROWS)
        sums = fma(gaps, gaps, sums)
    return sums


@shared
def fill_distances(share: Longs, rows: Rows, columns: Columns, out: Array, staged: Array) -> int:
    """Write out[row, centre]. Returns how many distances are not finite."""
    k, invalid = columns.exact.shape[0], 0
    for lo, hi in claims(share):
        for first in range(lo, hi, staged.shape[0]):
            stop = minimum(first + staged.shape[0], hi)
            stage(rows, first, stop, staged)
            for c in range(0, k, LANES):
                inside = lane_numbers(LANES) < k - c
                for start in range(first, stop, TILE_ROWS):
                    block, i = tile_squares(staged, start - first, columns.panels, c // LANES), start
                    for distances in split(sqrt(block), LANES):
                        store_where(out, i * k + c, distances, inside & mask_of(-1 if i < stop else 0, LANES))
                        i += 1
                    unsafe = ~((block > columns.smallest) & (block < np.inf)) & repeat(inside, TILE_ROWS)
                    if any_lane(unsafe):
                        i = start
                        for lanes in split(unsafe, LANES):
                            redo = bits(lanes) if i < stop else 0
                            while redo:
                                rival = c + lowest_bit(redo)
                                redo &= redo - 1
                                square = squared_distance(rows, i, columns.exact, rival)
                                put(out, i * k + rival, sqrt(square))
                                invalid += not square < np.inf
                            i += 1
    return invalid


@shared
def assign(share: Longs, rows: Rows, columns: Columns, error: float, labels: Ints, scratch: Scratch) -> int:
    """Label rows by their tiles of squares. Returns how many close calls have no finite distance.

    The panels' dtype holds the rows exactly, and the centres to within a distance of `error`. A sum of d squared
    differences is then off by (d + 3) roundings, so each distance by at most slack(d) / 2 of itself, plus `error`.
    """
    (k, d), (staged, squares), invalid = columns.exact.shape, scratch, 0
    for lo, hi in claims(share):
        for first in range(lo, hi, TILE_ROWS):
            stage(rows, first, minimum(first + TILE_ROWS, hi), staged)
            lows = repeat(convert(splat(np.inf, LANES), staged), TILE_ROWS)
            for panel in range(columns.panels.shape[0]):
                block = tile_squares(staged, 0, columns.panels, panel)
                store(squares, panel * TILE_ROWS * LANES, block)
                lows = minimum(block, lows)
            reach = fma(sqrt(least_of_each(lows, TILE_ROWS) + columns.smallest), 1 + 2 * slack(d), 3 * error)
            store(squares, squares.size - TILE_ROWS, reach * reach)
            for p in range(minimum(TILE_ROWS, hi - first)):
                limit, count, winner, nearest = get(squares, squares.size - TILE_ROWS + p), 0, 0, np.inf
                for c in range(0, k, LANES):
                    found = bits(~(load(squares, c * TILE_ROWS + p * LANES, LANES) > limit))
                    count, winner = count + count_bits(found), c + lowest_bit(found) if found else winner
                if count > 1 or not limit < np.inf:
                    winner = 0
                    for c in range(k):
                        if not get(squares, (c - c % LANES) * TILE_ROWS + p * LANES + c % LANES) > limit:
                            square = squared_distance(rows, first + p, columns.exact, c)
                            nearest, winner = (square, c) if square < nearest else (nearest, winner)
                    invalid += nearest == np.inf
                put(labels, first + p, winner)
    return invalid


class Segments(NamedTuple):
    """Points in runs, each padded to whole panels."""

    panels: Array  # (count, d, LANES)
    real: Array  # (count * LANES,): 1, or 0 in the padding
    ends: Longs  # the panel at which each run ends


@shared
def sum_distances(share: Longs, rows: Rows, segments: Segments, out: Doubles, staged: Array) -> int:
    """Write out[run, row]: the sum of the row's distances to the points of each run. `staged` holds one tile."""
    for lo, hi in claims(share):
        for first in range(lo, hi, TILE_ROWS):
            stage(rows, first, minimum(first + TILE_ROWS, hi), staged)
            start = 0
            for run in range(segments.ends.size):
                sums = repeat(convert(splat(np.int32(0), LANES), staged), TILE_ROWS)
                for panel in range(start, get(segments.ends, run)):
                    real = repeat(load(segments.real, panel * LANES, LANES), TILE_ROWS)
                    sums = fma(sqrt(tile_squares(staged, 0, segments.panels, panel)), real, sums)
                start, i = get(segments.ends, run), first
                for lanes in split(sums, LANES):
                    if i < hi:
                        put(out, run * out.shape[1] + i, total(convert(lanes, out)))
                    i += 1
    return 0
