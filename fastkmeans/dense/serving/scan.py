"""Single passes over centres that may have been edited since the last call, and so have no codes."""

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.ranking import PLACES, SECTION, Bounds, Table
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.serving.coded import Scratch
from fastkmeans.dense.serving.desk import Call, Desk, stage
from fastkmeans.rounding import DOWN, FLOAT64_SLACK, MIN_LENGTH, OVERFLOW_SQ, UNDERFLOW_SQ
from fastkmeans.simd.memory import load, load_where, put, store
from fastkmeans.simd.ops import any_lane, convert, fma, lane_numbers, minimum, splat, split, sqrt, total, where
from fastkmeans.simd.target import PANEL
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

STEP = 4 * PLACES  # values that are read at once, for sums that do not wait for each other


@inlined
def _products(staged: Doubles, slot: int, centers: Array, c: int) -> tuple[float, float]:
    """Of centre c with a staged row, and with itself."""
    d, at = centers.shape[1], slot * staged.shape[1]
    long_dots = long_squares = splat(0.0, STEP)
    for j in range(0, d - STEP + 1, STEP):
        values = convert(load(centers, c * d + j, STEP), np.float64)
        long_dots, long_squares = fma(values, load(staged, at + j, STEP), long_dots), fma(values, values, long_squares)
    dots, squares = _fold(long_dots), _fold(long_squares)
    for j in range(d & -STEP, d, PLACES):
        last = convert(load_where(centers, c * d + j, lane_numbers(PLACES) < d - j), np.float64)
        dots, squares = fma(last, load(staged, at + j, PLACES), dots), fma(last, last, squares)
    return total(dots), total(squares)


@inlined
def _fold(sums: Vec) -> Vec:
    parts = split(sums, PLACES)
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


@inlined
def _panel_squares(desk: Desk, slot: int, centers: Array, first: int, size: int) -> Vec:
    """Squared distances to `size` centres, or under cosine just less (Lemma 15). NaN if a length is out of range."""
    found = desk.own.distances  # no ranking is under way
    if not desk.cosine:
        for place in range(size):
            put(found, place, squared_distance(Rows(desk.staged, 0, None), slot, centers, first + place))
        return load(found, 0, PANEL)
    for place in range(size):
        dot, square = _products(desk.staged, slot, centers, first + place)
        put(found, place, dot)
        put(found, PANEL + place, square)
    lengths = sqrt(load(found, PANEL, PANEL))
    squares = 2 - FLOAT64_SLACK - 2 * load(found, 0, PANEL) / lengths
    return where((lengths > MIN_LENGTH) & (lengths < 1 / MIN_LENGTH), squares, np.nan)


@inlined
def _scan_section(desk: Desk, slot: int, centers: Array, section: int, bounds: Bounds) -> bool:
    """Returns whether every square is finite."""
    k, finite, lows = centers.shape[0], True, splat(np.float32(np.inf), PANEL)
    for first in range(section * SECTION, minimum((section + 1) * SECTION, k), PANEL):
        inside = lane_numbers(PANEL) < k - first
        squares = _panel_squares(desk, slot, centers, first, minimum(k - first, PANEL))
        finite &= not any_lane(inside & ~(squares < np.inf))
        lower_sq = convert(where(inside, minimum(squares, OVERFLOW_SQ) * DOWN - UNDERFLOW_SQ, np.inf), np.float32)
        store(bounds.lower_sq, slot * bounds.lower_sq.shape[1] + first, lower_sq)
        lows = minimum(lower_sq, lows)
    store(bounds.lows, (slot * bounds.lows.shape[1] + section) * PANEL, lows)
    return finite


@threaded
def scan_together(job: Longs, call: Call, table: Table, bounds: Bounds, scratch: Scratch) -> int:
    """Write the bounds of one batch of rows on the claimed sections. Returns 0 if all are sound."""
    desk, size, invalid = scratch[0], call.singles.shape[0] + call.doubles.shape[0], 0
    for slot in range(size):
        stage(call, slot, desk, slot)
    for lo, hi in claim_ranges(job):
        for section in range(lo, hi):
            for slot in range(size):
                if table.singles.size:
                    invalid += not _scan_section(desk, slot, table.singles, section, bounds)
                else:
                    invalid += not _scan_section(desk, slot, table.doubles, section, bounds)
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
