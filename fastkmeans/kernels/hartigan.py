"""Hartigan's method: move one row at a time wherever that lowers the inertia, counting the shift of both means.

This is a search, not a proof. A row is revisited only when its own mean or its runner-up's has travelled far enough to
matter, and the engine labels and scores whatever comes out.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import get, load, put, store
from fastkmeans.kernels.rows import Doubles, Ints, Rows, read, weight_of
from fastkmeans.kernels.simd import (
    bits,
    fma,
    lane,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    splat,
    sqrt,
    total,
    where,
)

WIDTH = 8  # means compared at once


class Partition(NamedTuple):
    """Means lie side by side, and their count is padded to WIDTH with infinite ones."""

    means: Doubles  # (d, padded k)
    sizes: Doubles  # (padded k,): total weights
    travel: Doubles  # (padded k,): how far each mean has moved
    labels: Ints  # (n,)
    rivals: Ints  # (n,): each row's runner-up
    expiry: Doubles  # (n,): its lead over the runner-up, plus the travel of the two at that time
    squares: Doubles  # (n,): its squared distance when last visited


class Scratch(NamedTuple):
    row: Doubles  # (d,)
    squares: Doubles  # (padded k,)
    offsets: Doubles  # (d, padded k)


@inlined
def _measure(rows: Rows, i: int, means: Doubles, scratch: Scratch) -> None:
    d, padded = means.shape
    for j in range(d):
        put(scratch.row, j, lane(read(rows, i, j, 1, means), 0))
    for c in range(0, padded, WIDTH):
        sums = splat(0.0, WIDTH)
        for j in range(d):
            gaps = load(means, j * padded + c, WIDTH) - get(scratch.row, j)
            sums = fma(gaps, gaps, sums)
        store(scratch.squares, c, sums)


@inlined
def _cheapest(squares: Doubles, sizes: Doubles, weight: float, excluded: int) -> tuple[int, float]:
    """The cluster that a row joins at the least cost per unit of weight. With weight 0 that is the nearest."""
    lows, names = splat(np.inf, WIDTH), lane_numbers(WIDTH)
    for c in range(0, squares.size, WIDTH):
        costs = load(squares, c, WIDTH)
        if weight > 0:
            costs = costs * (load(sizes, c, WIDTH) / (load(sizes, c, WIDTH) + weight))
        better = (costs < lows) & (lane_numbers(WIDTH) != excluded - c)
        lows, names = where(better, costs, lows), where(better, lane_numbers(WIDTH) + c, names)
    lowest = least(lows)
    return lane(names, lowest_bit(bits(lows == lowest))) if lowest < np.inf else maximum(excluded, 0), lowest


@inlined
def _shift(partition: Partition, c: int, weight: float, scratch: Scratch) -> None:
    """Add the measured row to cluster c, or take it out if the weight is negative."""
    (d, padded), size = partition.means.shape, get(partition.sizes, c) + weight
    for j in range(d):
        mean = get(partition.means, j * padded + c)
        put(partition.means, j * padded + c, mean + (get(scratch.row, j) - mean) * (weight / size))
    put(partition.sizes, c, size)
    put(partition.travel, c, get(partition.travel, c) + sqrt(get(scratch.squares, c)) * maximum(weight, -weight) / size)


@kernel
def sweep(rows: Rows, weights: Doubles, partition: Partition, scratch: Scratch, allowed: int) -> tuple[float, int]:
    """Visit the rows that are due, at most `allowed`. Returns the fall in inertia and the number of visits."""
    gain, visits, travel = 0.0, 0, partition.travel
    for i in range(partition.labels.size):
        own, weight = get(partition.labels, i), weight_of(weights, i)
        if get(partition.expiry, i) > get(travel, own) + get(travel, get(partition.rivals, i)):
            continue
        if visits == allowed:
            break
        visits += 1
        _measure(rows, i, partition.means, scratch)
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
    return gain, visits


@kernel
def swap(rows: Rows, weights: Doubles, partition: Partition, scratch: Scratch, c: int, target: int) -> float:
    """Put mean c on the target row, hand over the rows that this concerns, and average. Returns the inertia.

    `partition.squares` must be up to date.
    """
    (d, padded), inertia = partition.means.shape, 0.0
    for j in range(d):
        put(partition.means, j * padded + c, lane(read(rows, target, j, 1, partition.means), 0))
    for at in range(0, d * padded, WIDTH):
        store(scratch.offsets, at, splat(0.0, WIDTH))
    for at in range(0, padded, WIDTH):
        store(partition.sizes, at, splat(0.0, WIDTH))
    for i in range(partition.labels.size):
        own, square, weight, to_new = get(partition.labels, i), get(partition.squares, i), weight_of(weights, i), 0.0
        for j in range(d):
            gap = lane(read(rows, i, j, 1, partition.means), 0) - get(partition.means, j * padded + c)
            to_new += gap * gap
        if own == c:
            _measure(rows, i, partition.means, scratch)
            own, square = _cheapest(scratch.squares, partition.sizes, 0.0, -1)
        elif to_new < square:
            own, square = c, to_new
        if own != get(partition.labels, i) or own == c or get(partition.rivals, i) == c or to_new < 2 * square:
            put(partition.expiry, i, -np.inf)
        put(partition.labels, i, own)
        put(partition.sizes, own, get(partition.sizes, own) + weight)
        inertia += weight * square
        for j in range(d):
            gap = lane(read(rows, i, j, 1, partition.means), 0) - get(partition.means, j * padded + own)
            put(scratch.offsets, j * padded + own, get(scratch.offsets, j * padded + own) + weight * gap)
    for at in range(0, padded, WIDTH):
        sizes, shifts = load(partition.sizes, at, WIDTH), splat(0.0, WIDTH)
        for j in range(d):
            step = where(sizes > 0.0, load(scratch.offsets, j * padded + at, WIDTH) / sizes, 0.0)
            store(partition.means, j * padded + at, load(partition.means, j * padded + at, WIDTH) + step)
            shifts = fma(step, step, shifts)
        store(partition.travel, at, load(partition.travel, at, WIDTH) + sqrt(shifts))
        inertia -= total(shifts * sizes)
    return inertia
