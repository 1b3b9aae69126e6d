"""Hartigan's method: move one row at a time wherever that lowers the inertia, counting the shift of both means.

This is a search, not a proof. A row is revisited only when its own mean or its runner-up's has travelled far enough to
matter, and the engine labels and scores whatever comes out.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import add_to, consecutive, get, load, put, spread, store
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
    split,
    sqrt,
    total,
    where,
)

WIDTH = 8  # means compared at once
BLOCK = 4 * WIDTH  # four columns at once, so that no sum waits for the last


class Partition(NamedTuple):
    """Means lie side by side, and their count is padded to WIDTH with infinite ones."""

    means: Doubles  # (padded k / WIDTH, d, WIDTH)
    sizes: Doubles  # (padded k,): total weights
    travel: Doubles  # (padded k,): how far each mean has moved
    labels: Ints  # (n,)
    rivals: Ints  # (n,): each row's runner-up
    expiry: Doubles  # (n,): its lead over the runner-up, plus the travel of the two at that time
    squares: Doubles  # (n,): its squared distance when last visited


class Scratch(NamedTuple):
    row: Doubles  # (d rounded up to WIDTH, 1)
    squares: Doubles  # (padded k,)
    offsets: Doubles  # like the means


@inlined
def _stage(rows: Rows, i: int, scratch: Scratch) -> None:
    d = rows.values.shape[1]
    for j in range(0, d, WIDTH):
        store(scratch.row, j, read(rows, i, j, lane_numbers(WIDTH) < d - j, scratch.row))


@inlined
def _measure(means: Doubles, scratch: Scratch) -> None:
    """Write the staged row's squared distances to all means."""
    panels, d, _ = means.shape
    for panel in range(panels):
        sums = splat(0.0, WIDTH)
        if d >= 4:
            block = splat(0.0, BLOCK)
            for j in range(0, d - 3, 4):
                spans = load(means, (panel * d + j) * WIDTH, BLOCK) - spread(scratch.row, consecutive(j, 4), 0, WIDTH)
                block = fma(spans, spans, block)
            parts = split(block, WIDTH)
            sums = (parts[0] + parts[1]) + (parts[2] + parts[3])
        for j in range(d & -4, d):
            gaps = load(means, (panel * d + j) * WIDTH, WIDTH) - get(scratch.row, j)
            sums = fma(gaps, gaps, sums)
        store(scratch.squares, panel * WIDTH, sums)


@inlined
def _pull(table: Doubles, means: Doubles, c: int, share: float, scratch: Scratch) -> None:
    """Add share * (staged row - mean c) to that mean's place in the table."""
    d, chosen = means.shape[1], lane_numbers(WIDTH) == c % WIDTH
    first = c // WIDTH * d * WIDTH
    for j in range(d):
        at = first + j * WIDTH
        old = load(table, at, WIDTH)
        store(table, at, where(chosen, fma(get(scratch.row, j) - load(means, at, WIDTH), share, old), old))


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
    size = get(partition.sizes, c) + weight
    _pull(partition.means, partition.means, c, weight / size, scratch)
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
    return gain, visits


@kernel
def swap(rows: Rows, weights: Doubles, partition: Partition, scratch: Scratch, c: int, target: Doubles) -> float:
    """Put mean c on the target, (1, d), hand over the rows that this concerns, and average. Returns the inertia.

    `partition.squares` must be up to date, and the sizes and offsets zero. A cluster's rows balance about its mean, so
    only those that move are summed.
    """
    means, (panels, d, _), inertia = partition.means, partition.means.shape, 0.0
    for j in range(d):
        put(means, (c // WIDTH * d + j) * WIDTH + c % WIDTH, get(target, j))
    for i in range(partition.labels.size):
        old, square, weight = get(partition.labels, i), get(partition.squares, i), weight_of(weights, i)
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
    for panel in range(panels):
        sizes, shifts = load(partition.sizes, panel * WIDTH, WIDTH), splat(0.0, WIDTH)
        for at in range(panel * d * WIDTH, (panel + 1) * d * WIDTH, WIDTH):
            step = where(sizes > 0.0, load(scratch.offsets, at, WIDTH) / sizes, 0.0)
            add_to(means, at, step)
            shifts = fma(step, step, shifts)
        add_to(partition.travel, panel * WIDTH, sqrt(shifts))
        inertia -= total(shifts * sizes)
    return inertia
