"""All distances from rows to centres, summed as squared differences so that no offset can cancel digits."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import consecutive, get, load, put, spread, store, store_where
from fastkmeans.kernels.rows import Array, Doubles, Longs, Rows, read
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    any_lane,
    bits,
    convert,
    fma,
    lane_numbers,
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
def stage_row(rows: Rows, i: int, staged: Array, slot: int) -> None:
    """Convert row i into a slot of `staged`, whose width is d rounded up to LANES."""
    d = rows.values.shape[1]
    for j in range(0, d, LANES):
        store(staged, slot * staged.shape[1] + j, read(rows, i, j, lane_numbers(LANES) < d - j, staged))


@inlined
def stage(rows: Rows, first: int, stop: int, staged: Array) -> None:
    for i in range(first, stop):
        stage_row(rows, i, staged, i - first)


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
