"""Single passes over centres that may have been edited since the last call, and so have no codes."""

import numpy as np

from fastkmeans._typing import Array, Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.ranking import SECTION, Bounds, Table
from fastkmeans.dense.rows import read, typed_rows
from fastkmeans.dense.serving.coded import Scratch, answer_rows
from fastkmeans.dense.serving.desk import Call, Desk, count_rows, stage
from fastkmeans.dense.yinyang.codes import RESIDUAL, STATS
from fastkmeans.rounding import COSINE_SLACKS, DOWN, FRAME_SLACK, OVERFLOW_SQ, UNDERFLOW, UNDERFLOW_SQ, difference_slack
from fastkmeans.simd.arrays import CACHE_LINE
from fastkmeans.simd.memory import get, item_size, load, load_where, pick_rows, prefetch, put, store
from fastkmeans.simd.ops import (
    any_lane,
    bits,
    convert,
    fma,
    lane_numbers,
    maximum,
    minimum,
    repeat,
    splat,
    sqrt,
    total,
    total_of_each,
    where,
)
from fastkmeans.simd.pinned import fetch
from fastkmeans.simd.target import LANES, PANEL, TILE_ROWS
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

AHEAD = 1024  # values, at least, by which centres are prefetched
STEP = 32  # words that are compared at once


@inlined
def _add_columns(row: Vec, block: Vec, cosine: bool, squares: Vec, dots: Vec) -> tuple[Vec, Vec]:
    if cosine:
        return fma(block, block, squares), fma(block, row, dots)
    return fma(block - row, block - row, squares), dots


@inlined
def tile_lower(row: Floats, error: float, centers: Array, picked: tuple[int, ...], cosine: bool) -> Vec:
    """Lower bounds on the squared distances to TILE_ROWS centres (Lemma 15), or NaN where float32 is out of range.

    `row` is in float32, and `error` is what Lemma 4 allows for its length.
    """
    d, stored = centers.shape[1], typed_rows(centers)
    squares = dots = repeat(splat(np.float32(0), LANES), TILE_ROWS)
    ahead = picked[0] * d + maximum(TILE_ROWS * d, AHEAD)  # the CPU foresees one stream, but not a tile's short ones
    for j in range(0, d - LANES + 1, LANES):
        for line in range(0, TILE_ROWS * LANES, CACHE_LINE // item_size(centers)):
            prefetch(centers, ahead + j * TILE_ROWS + line)
        values = repeat(load(row, j, LANES), TILE_ROWS)
        squares, dots = _add_columns(values, read(stored, picked, j, LANES, row), cosine, squares, dots)
    j = d & -LANES
    if j < d:
        block = read(stored, picked, j, lane_numbers(LANES) < d - j, row)
        squares, dots = _add_columns(repeat(load(row, j, LANES), TILE_ROWS), block, cosine, squares, dots)
    sums = total_of_each(squares, TILE_ROWS)
    if cosine:
        lower_sq = 2 - COSINE_SLACKS * difference_slack(d) - 2 * total_of_each(dots, TILE_ROWS) / sqrt(sums)
        return where((sums > UNDERFLOW_SQ) & (sums < OVERFLOW_SQ), lower_sq, np.nan)
    lower = maximum(sqrt(sums) * (1 - difference_slack(d)) - error, 0.0)
    return where(sums < OVERFLOW_SQ, lower * lower * DOWN - UNDERFLOW_SQ, np.nan)


@inlined
def narrow(desk: Desk, slot: int, row: Floats) -> float:
    """Write a staged row in float32, padded with zeros. Returns the error for `tile_lower`."""
    width, squares = desk.staged.shape[1], splat(0.0, PANEL)
    for j in range(0, width, PANEL):
        values = load_where(desk.staged, slot * width + j, lane_numbers(PANEL) < width - j)
        squares = fma(values, values, squares)
        store(row, j, convert(values, np.float32))
    return FRAME_SLACK * sqrt(total(squares)) + UNDERFLOW


@inlined
def _scan_section(size: int, centers: Array, section: int, bounds: Bounds, scratch: Scratch) -> int:
    """The rows take turns at each tile of centres, so that only the first waits for memory. Returns 0 if sound."""
    (desk, work), k, width = scratch, centers.shape[0], bounds.lower_sq.shape[1]
    unsound, lanes = 0, lane_numbers(TILE_ROWS)
    for first in range(section * SECTION, minimum((section + 1) * SECTION, k), TILE_ROWS):
        store(desk.own.indices, 0, convert(minimum(lanes + first, k - 1), np.int64))  # no ranking is under way
        picked = pick_rows(desk.own.indices, 0, TILE_ROWS)
        for slot in range(size):
            error = get(work.codes.stats, slot * STATS + RESIDUAL)
            lower_sq = tile_lower(work.buffer[slot], error, centers, picked, desk.cosine)
            unsound |= bits(~(lower_sq < np.inf))
            store(bounds.lower_sq, slot * width + first, where(lanes < k - first, lower_sq, np.inf))
    return unsound


@inlined
def _scan(size: int, table: Table, lo: int, hi: int, bounds: Bounds, scratch: Scratch) -> int:
    """Write the bounds of the staged rows on these sections. Returns 0 if all are sound."""
    invalid = 0
    for section in range(lo, hi):
        if table.singles.size:
            invalid += _scan_section(size, table.singles, section, bounds, scratch)
        else:
            invalid += _scan_section(size, table.doubles, section, bounds, scratch)
        for slot in range(size):
            lows, at = splat(np.float32(np.inf), PANEL), slot * bounds.lower_sq.shape[1] + section * SECTION
            for first in range(at, at + SECTION, PANEL):
                lows = minimum(load(bounds.lower_sq, first, PANEL), lows)
            store(bounds.lows, (slot * bounds.lows.shape[1] + section) * PANEL, lows)
    return invalid


@inlined
def _stage_all(call: Call, scratch: Scratch) -> int:
    """The rows get no codes, so the place of each one's residual is free for its error."""
    desk, work = scratch
    for slot in range(count_rows(call)):
        stage(call, slot, desk, slot)
        put(work.codes.stats, slot * STATS + RESIDUAL, narrow(desk, slot, work.buffer[slot]))
    return count_rows(call)


@kernel
def scan_here(
    address: int, arrays: tuple[Floats, Doubles, Ints, Doubles, Longs], singles: Floats, doubles: Doubles
) -> int:
    """Answer one batch of rows from centres in one of two dtypes. Returns 0 if that succeeds."""
    desk, work = scratch = fetch(address)
    call, table = Call(*arrays), Table(singles, doubles, desk.cosine)
    size = _stage_all(call, scratch)
    if _scan(size, table, 0, work.bounds.lows.shape[1], work.bounds, scratch):
        return 1
    return answer_rows(call, 0, size, 1.0, table, scratch)


@threaded
def scan_together(job: Longs, call: Call, table: Table, bounds: Bounds, scratch: Scratch) -> int:
    """Write the bounds of one batch of rows on the claimed sections. Returns 0 if all are sound."""
    size, invalid = _stage_all(call, scratch), 0
    for lo, hi in claim_ranges(job):
        invalid += _scan(size, table, lo, hi, bounds, scratch)
    return invalid


@threaded
def count_changes(job: Longs, old: Array, new: Array) -> int:
    """Returns 0 if two flat arrays of int32 are equal in the claimed ranges."""
    changes = 0
    for lo, hi in claim_ranges(job):
        for at in range(lo, hi - STEP + 1, STEP):
            changes += any_lane(load(old, at, STEP) != load(new, at, STEP))
        at = hi - (hi - lo) % STEP
        inside = lane_numbers(STEP) < hi - at
        changes += any_lane(load_where(old, at, inside) != load_where(new, at, inside))
    return changes
