"""The wide screen's groups of centres, and the bounds by which it skips rows and groups while they move."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.codes import (
    Panels,
)
from fastkmeans.kernels.exact import advance, drift
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import (
    append_where,
    get,
    load,
    load_where,
    lookup,
    prefetch,
    store,
)
from fastkmeans.kernels.rows import Doubles, Floats, Ints, Rows
from fastkmeans.kernels.simd import (
    bits,
    lane,
    lane_numbers,
    mask_of,
    maximum,
    minimum,
    reinterpret,
    sqrt,
)
from fastkmeans.kernels.target import LANES
from fastkmeans.kernels.vector import Vec

FAR = 1e36  # a squared distance that overflows is at least this
WORD = 16  # groups whose bounds are checked at once
ROUNDING = 2.0**-21  # covers the float32 arithmetic on a bound
UP, DOWN = np.float32(1 + ROUNDING), np.float32(1 - ROUNDING)


class Centers(NamedTuple):
    """Centres sit at positions, where neighbours share a group."""

    exact: Doubles  # (k, d)
    panels: Panels  # by position
    names: Ints  # (positions,): the centre at each position
    groups: Ints  # (k,): the group of each centre
    span: int  # positions in a group, a multiple of PANEL
    n_groups: int
    n_bounds: int  # one for each group, but a lone panel has one for each centre


class Bounds(NamedTuple):
    """Distances in the frame, stored net of the centres' travel so that a skipped row is not written to.

    With no `upper`, every row meets every group.
    """

    upper: Floats  # (n,): plus own_travel[label], at least the distance to the row's centre
    lower: Floats  # (n * n_bounds + WORD,): minus group_travel, at most the distance to the group's other centres
    own_travel: Floats  # (k rounded up to LANES,)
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
def upper_bounds(stored: Vec, travel: Vec) -> Vec:
    return (stored + travel) * UP + travel * ROUNDING


@inlined
def lower_bounds(floors: Vec, travel: Vec | np.float32) -> Vec:
    """What to store for these floors on squared distances."""
    return (sqrt(minimum(maximum(floors, 0.0), FAR)) + travel) * DOWN


@inlined
def due_groups(bounds: Bounds, i: int, first: int, n_bounds: int, upper: np.float32) -> int:
    clear = load(bounds.lower, i * n_bounds + first, WORD) > load(bounds.group_travel, first, WORD) + upper
    return bits(~clear & (lane_numbers(WORD) < n_bounds - first))


@inlined
def collect_due(
    lo: int, start: int, hi: int, n_bounds: int, bounds: Bounds, labels: Ints, due: Ints
) -> tuple[int, int]:
    """List rows from `start` that may have changed cluster, as offsets from lo, while `due` has room.

    Returns the next row to look at, and their count.
    """
    count = 0
    while start < hi and count + LANES <= due.size:
        chosen = lane_numbers(LANES) < hi - start
        if bounds.upper.size:
            travel, found = lookup(bounds.own_travel, load_where(labels, start, chosen)), 0
            store(due, count, reinterpret(upper_bounds(load_where(bounds.upper, start, chosen), travel), due))
            for p in range(minimum(LANES, hi - start)):
                upper, groups = lane(reinterpret(load(due, count + p, 1), np.float32), 0), 0
                for first in range(0, n_bounds, WORD):
                    prefetch(bounds.lower, (start + p + 32) * n_bounds + first)
                    groups |= due_groups(bounds, start + p, first, n_bounds, upper)
                found |= (groups != 0) << p
            chosen = mask_of(found, LANES)
        count = append_where(due, count, lane_numbers(LANES) + (start - lo), chosen)
        start += LANES
    return start, count


@kernel
def is_due(lo: int, hi: int, n_bounds: int, bounds: Bounds, labels: Ints, due: Ints) -> bool:
    return collect_due(lo, lo, hi, n_bounds, bounds, labels, due)[1] > 0
