"""All distances from rows to centres, summed as squared differences so that no offset can cancel digits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.capacity import new_distances
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.exact import own_distances, squared_distance
from fastkmeans.dense.rows import Rows, read
from fastkmeans.dense.source import Source
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.memory import consecutive, get, load, put, spread, store, store_where
from fastkmeans.simd.ops import (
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
)
from fastkmeans.simd.target import LANES, TILE_ROWS
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded

# By the size of the dtype: a sum of squares below this may have lost digits to underflow.
SMALLEST_SQ = {size: float(np.finfo(f"f{size}").tiny) * 2.0**40 for size in (4, 8)}


class CenterPanels(NamedTuple):
    """Centres in the dtype in which squares are summed."""

    exact: Doubles  # (k, d)
    panels: Array  # (k / LANES rounded up, d, LANES), padded with infinity
    smallest_sq: float
    residual: float  # the farthest that rounding to that dtype has moved a centre


@kernel
def transpose_centers(centers: Doubles, panels: Array) -> float:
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
    d = rows.d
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


@threaded
def fill_distances(job: Longs, rows: Rows, laid_out: CenterPanels, out: Array, staged: Array) -> int:
    """Write out[row, centre], in float64 where the panels' dtype is out of its range.

    Returns how many distances are not finite.
    """
    k, invalid = laid_out.exact.shape[0], 0
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, staged.shape[0]):
            stop = minimum(first + staged.shape[0], hi)
            stage(rows, first, stop, staged)
            for c in range(0, k, LANES):
                inside = lane_numbers(LANES) < k - c
                for start in range(first, stop, TILE_ROWS):
                    block, i = tile_squares(staged, start - first, laid_out.panels, c // LANES), start
                    for distances in split(sqrt(block), LANES):
                        store_where(out, i * k + c, distances, inside & mask_of(-1 if i < stop else 0, LANES))
                        i += 1
                    unsafe = ~((block > laid_out.smallest_sq) & (block < np.inf)) & repeat(inside, TILE_ROWS)
                    if any_lane(unsafe):
                        i = start
                        for lanes in split(unsafe, LANES):
                            redo = bits(lanes) if i < stop else 0
                            while redo:
                                rival = c + lowest_bit(redo)
                                redo &= redo - 1
                                square = squared_distance(rows, i, laid_out.exact, rival)
                                put(out, i * k + rival, sqrt(square))
                                invalid += not square < np.inf
                            i += 1
    return invalid


def lay_out(centers: Doubles, dtype: DTypeLike) -> CenterPanels:
    panels, centers = aligned((-(-len(centers) // LANES), centers.shape[1], LANES), dtype), read_only(centers)
    return CenterPanels(centers, panels, SMALLEST_SQ[panels.itemsize], transpose_centers(centers, panels))


def all_distances(source: Source, centers: Doubles, dtype: DTypeLike) -> Array:
    out = new_distances(source.n, len(centers), dtype)
    if len(centers) == 1 and out.itemsize == 8:  # one centre would leave a tile empty; these are the rows' lengths too
        args = (np.array(centers, np.float64), np.zeros(source.n, np.int32), out.ravel())
        source.run(source.task(own_distances), args, 1024, source.exact_cost + source.read_cost, checked=True)
        return np.sqrt(out, out=out)
    laid_out = lay_out(centers, dtype)
    batch = round_up(min(source.n, 64), TILE_ROWS)
    task = source.task(fill_distances, lambda: aligned((batch, round_up(source.d, LANES)), dtype, 0))
    cost = len(laid_out.panels) * (source.d + 20) * out.itemsize / 6 + source.read_cost
    source.run(task, (laid_out, out), interruptible(8 * batch, cost), cost, checked=True)
    return out
