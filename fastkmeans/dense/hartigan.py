"""Hartigan's method (1975): move one row at a time wherever that lowers the inertia, counting the shift of both means.

This is a search, not a proof. A row is revisited only when its own mean or its runner-up's has travelled far enough to
matter, and Lloyd's algorithm then labels and scores whatever comes out.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.weights import Multipliers, multiplier
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows, read
from fastkmeans.simd.memory import add_to, consecutive, get, load, put, spread, store
from fastkmeans.simd.ops import (
    bits,
    fma,
    lane,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    splat,
    split,
    sqrt,
    total,
    where,
)

MEAN_LANES = 8  # means compared at once
FOUR_COLUMNS = 4 * MEAN_LANES  # are summed at once, so that no sum waits for the last


class Partition(NamedTuple):
    """Means lie side by side, and their count is padded to MEAN_LANES with infinite ones."""

    means: Doubles  # (padded k / MEAN_LANES, d, MEAN_LANES)
    sizes: Doubles  # (padded k,): total weights
    travel: Doubles  # (padded k,): how far each mean has moved
    labels: Ints  # (n,)
    rivals: Ints  # (n,): each row's runner-up
    expiry: Doubles  # (n,): its margin over the runner-up, plus the travel of the two at that time
    squares: Doubles  # (n,): its squared distance when last visited


class HartiganScratch(NamedTuple):
    row: Doubles  # (d rounded up to MEAN_LANES, 1)
    squares: Doubles  # (padded k,)
    offsets: Doubles  # like the means


@inlined
def _stage(rows: Rows, i: int, scratch: HartiganScratch) -> None:
    d = rows.values.shape[1]
    for j in range(0, d, MEAN_LANES):
        store(scratch.row, j, read(rows, i, j, lane_numbers(MEAN_LANES) < d - j, scratch.row))


@inlined
def _measure(means: Doubles, scratch: HartiganScratch) -> None:
    """Write the staged row's squared distances to all means."""
    panels, d, _ = means.shape
    for panel in range(panels):
        sums = splat(0.0, MEAN_LANES)
        if d >= 4:
            block = splat(0.0, FOUR_COLUMNS)
            for j in range(0, d - 3, 4):
                spans = load(means, (panel * d + j) * MEAN_LANES, FOUR_COLUMNS) - spread(
                    scratch.row, consecutive(j, 4), 0, MEAN_LANES
                )
                block = fma(spans, spans, block)
            parts = split(block, MEAN_LANES)
            sums = (parts[0] + parts[1]) + (parts[2] + parts[3])
        for j in range(d & -4, d):
            gaps = load(means, (panel * d + j) * MEAN_LANES, MEAN_LANES) - get(scratch.row, j)
            sums = fma(gaps, gaps, sums)
        store(scratch.squares, panel * MEAN_LANES, sums)


@inlined
def _pull(table: Doubles, means: Doubles, c: int, fraction: float, scratch: HartiganScratch) -> None:
    """Add fraction * (staged row - mean c) to that mean's place in the table."""
    d, chosen = means.shape[1], lane_numbers(MEAN_LANES) == c % MEAN_LANES
    first = c // MEAN_LANES * d * MEAN_LANES
    for j in range(d):
        at = first + j * MEAN_LANES
        old = load(table, at, MEAN_LANES)
        store(table, at, where(chosen, fma(get(scratch.row, j) - load(means, at, MEAN_LANES), fraction, old), old))


@inlined
def _cheapest(squares: Doubles, sizes: Doubles, weight: float, excluded: int) -> tuple[int, float]:
    """The cluster that a row joins at the least cost per unit of weight. With weight 0 that is the nearest."""
    lows, mean_ids = splat(np.inf, MEAN_LANES), lane_numbers(MEAN_LANES)
    for c in range(0, squares.size, MEAN_LANES):
        costs = load(squares, c, MEAN_LANES)
        if weight > 0:
            costs = costs * (load(sizes, c, MEAN_LANES) / (load(sizes, c, MEAN_LANES) + weight))
        better = (costs < lows) & (lane_numbers(MEAN_LANES) != excluded - c)
        lows, mean_ids = where(better, costs, lows), where(better, lane_numbers(MEAN_LANES) + c, mean_ids)
    lowest = least(lows)
    return lane(mean_ids, lowest_bit(bits(lows == lowest))) if lowest < np.inf else maximum(excluded, 0), lowest


@inlined
def _shift(partition: Partition, c: int, weight: float, scratch: HartiganScratch) -> None:
    """Add the measured row to cluster c, or take it out if the weight is negative."""
    size = get(partition.sizes, c) + weight
    _pull(partition.means, partition.means, c, weight / size, scratch)
    put(partition.sizes, c, size)
    put(partition.travel, c, get(partition.travel, c) + sqrt(get(scratch.squares, c)) * maximum(weight, -weight) / size)


@kernel
def sweep(
    rows: Rows, weights: Multipliers, partition: Partition, scratch: HartiganScratch, gain: float, allowed: int
) -> tuple[float, int]:
    """Visit up to `allowed` stale rows of a block. Returns `gain` plus the fall in inertia, and the visits left."""
    travel = partition.travel
    for i in range(rows.first, rows.first + rows.values.shape[0]):
        own, weight = get(partition.labels, i), multiplier(weights, i)
        if get(partition.expiry, i) > get(travel, own) + get(travel, get(partition.rivals, i)):
            continue
        if allowed == 0:
            break
        allowed -= 1
        _stage(rows, i, scratch)
        _measure(partition.means, scratch)
        rival, joining = _cheapest(scratch.squares, partition.sizes, weight, own)
        size = get(partition.sizes, own)
        can_leave = weight > 0 and size - weight > 1e-9 * size
        staying = get(scratch.squares, own) * size / (size - weight) if can_leave else 0.0
        if joining < staying * (1 - 1e-9):
            gain += weight * (staying - joining)
            _shift(partition, own, -weight, scratch)
            _shift(partition, rival, weight, scratch)
            own, rival, staying, joining = rival, own, joining, staying
        put(partition.labels, i, own)
        put(partition.rivals, i, rival)
        put(partition.squares, i, get(scratch.squares, own))
        put(partition.expiry, i, sqrt(joining) - sqrt(staying) + get(travel, own) + get(travel, rival))
    return gain, allowed


@kernel
def swap(
    rows: Rows,
    weights: Multipliers,
    partition: Partition,
    scratch: HartiganScratch,
    inertia: float,
    c: int,
    target: Doubles,
) -> float:
    """Put mean c on the target, (1, d), and hand over the rows that this concerns. Returns `inertia` plus theirs.

    Before the first block, `partition.squares` must be up to date, and the sizes and offsets zero. After the last, the
    means move. A cluster's rows balance about its mean, so only those that change cluster are summed.
    """
    means, (panels, d, _), stop = partition.means, partition.means.shape, rows.first + rows.values.shape[0]
    for j in range(d):
        put(means, (c // MEAN_LANES * d + j) * MEAN_LANES + c % MEAN_LANES, get(target, j))
    for i in range(rows.first, stop):
        old, square, weight = get(partition.labels, i), get(partition.squares, i), multiplier(weights, i)
        own, to_new = old, squared_distance(rows, i, target, 0)
        if old == c or to_new < square:
            _stage(rows, i, scratch)
            own, square = c, to_new
            if old == c:
                _measure(means, scratch)
                own, square = _cheapest(scratch.squares, partition.sizes, 0.0, -1)
            else:
                _pull(scratch.offsets, means, old, -weight, scratch)
            _pull(scratch.offsets, means, own, weight, scratch)
            put(partition.labels, i, own)
        if own != old or own == c or get(partition.rivals, i) == c or to_new < 2 * square:
            put(partition.expiry, i, -np.inf)
        put(partition.sizes, own, get(partition.sizes, own) + weight)
        inertia += weight * square
    for panel in range(panels if stop == partition.labels.size else 0):
        sizes, shifts = load(partition.sizes, panel * MEAN_LANES, MEAN_LANES), splat(0.0, MEAN_LANES)
        for at in range(panel * d * MEAN_LANES, (panel + 1) * d * MEAN_LANES, MEAN_LANES):
            step = where(sizes > 0.0, load(scratch.offsets, at, MEAN_LANES) / sizes, 0.0)
            add_to(means, at, step)
            shifts = fma(step, step, shifts)
        add_to(partition.travel, panel * MEAN_LANES, sqrt(shifts))
        inertia -= total(shifts * sizes)
    return inertia
