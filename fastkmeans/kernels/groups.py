"""The wide screen's groups of centres, and the bounds by which it skips rows and groups while they move."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.codes import (
    Panels,
)
from fastkmeans.kernels.exact import advance, drift
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import (
    get,
    load,
    prefetch,
    put,
)
from fastkmeans.kernels.rows import Doubles, Floats, Ints, Longs, Rows
from fastkmeans.kernels.simd import (
    bits,
    lane_numbers,
    maximum,
    minimum,
)

WORD = 16  # groups whose bounds are checked at once
ROUNDING = 2.0**-21  # covers the float32 arithmetic on a bound
UP, DOWN = np.float32(1 + ROUNDING), np.float32(1 - ROUNDING)


class Centers(NamedTuple):
    """Centres sit at positions, where neighbours share a group."""

    exact: Doubles  # (k, d)
    panels: Panels  # by position
    names: Ints  # (positions,): the centre at each position
    groups: Ints  # (k,): the group of each centre
    positions: Ints  # (k,)
    span: int  # positions in a group, a multiple of PANEL
    n_groups: int
    n_bounds: int  # one for each group, but a lone panel has one for each centre


class Bounds(NamedTuple):
    """Distances in the frame, stored net of the centres' travel so that a skipped row is not written to.

    With no `upper`, every row meets every group.
    """

    upper: Floats  # (n,): plus own_travel[label], at least the distance to the row's centre
    lower: Floats  # (n * n_bounds + WORD,): minus group_travel, at most the distance to the group's other centres
    own_travel: Floats  # (k,)
    group_travel: Floats  # (groups rounded up to WORD,)


@inlined
def group_end(group: int, centers: Centers) -> int:
    return minimum((group + 1) * centers.span, centers.exact.shape[0])


@kernel
def add_travel(previous: Rows, centers: Centers, scale: float, bounds: Bounds) -> None:
    """Add each centre's drift to its own travel, and the largest in each group to the group's."""
    for group in range(centers.n_groups):
        largest = 0.0
        for position in range(group * centers.span, group_end(group, centers)):
            c = get(centers.names, position)
            moved = drift(previous, centers.exact, c, scale)
            advance(bounds.own_travel, c, moved)
            largest = maximum(largest, moved)
            if centers.n_bounds > centers.n_groups:
                advance(bounds.group_travel, position, moved)
        if centers.n_bounds == centers.n_groups:
            advance(bounds.group_travel, group, largest)


@inlined
def upper_bound(bounds: Bounds, i: int, label: int) -> np.float32:
    travel = get(bounds.own_travel, label)
    return (get(bounds.upper, i) + travel) * UP + travel * np.float32(ROUNDING)


@inlined
def due_groups(bounds: Bounds, i: int, first: int, n_bounds: int, upper: np.float32) -> int:
    clear = load(bounds.lower, i * n_bounds + first, WORD) > load(bounds.group_travel, first, WORD) + upper
    return bits(~clear & (lane_numbers(WORD) < n_bounds - first))


@inlined
def collect_due(lo: int, hi: int, n_bounds: int, bounds: Bounds, labels: Ints, numbers: Longs) -> tuple[int, int]:
    """Fill the batch with rows that may have changed cluster. Returns the next row to look at, and their count."""
    count = 0
    while lo < hi and count < numbers.size:
        due = 1
        if bounds.upper.size:
            due, upper = 0, upper_bound(bounds, lo, get(labels, lo))
            for first in range(0, n_bounds, WORD):
                prefetch(bounds.lower, (lo + 16) * n_bounds + first)
                due |= due_groups(bounds, lo, first, n_bounds, upper)
        put(numbers, count, lo)
        count += due != 0
        lo += 1
    return lo, count


@kernel
def is_due(lo: int, hi: int, n_bounds: int, bounds: Bounds, labels: Ints, numbers: Longs) -> bool:
    return collect_due(lo, hi, n_bounds, bounds, labels, numbers)[1] > 0
