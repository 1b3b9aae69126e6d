"""The groups of centres, and the bounds by which this screen skips rows and groups while they move (Lemma 11)."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.exact import advance, drift
from fastkmeans.dense.yinyang.codes import Panels
from fastkmeans.rounding import DOWN, OUTWARD, OVERFLOW_SQ, UP
from fastkmeans.simd.memory import append_where, get, load, load_where, lookup, prefetch, store
from fastkmeans.simd.ops import bits, lane, lane_numbers, mask_of, maximum, minimum, reinterpret, sqrt
from fastkmeans.simd.target import LANES
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

GROUP_BITS = 16  # groups whose bounds are checked at once, and which share a bit set


class Groups(NamedTuple):
    """The centres lie at positions, in an order in which neighbours share a group."""

    exact: Doubles  # (k, d)
    panels: Panels  # by position
    center_ids: Ints  # (positions,): the centre at each position
    group_ids: Ints  # (k,): the group of each centre
    size: int  # the positions in a group, a multiple of PANEL
    n_groups: int


class GroupBounds(NamedTuple):
    """Distances in the frame. They are stored net of the centres' travel, so that a skipped row is not written to."""

    kept: bool  # otherwise every row meets every group
    by_center: bool  # the one group is a single panel, and each of its centres has a lower bound of its own
    n_lower: int  # for each row
    upper: Floats  # (n,): plus own_travel[label], at least the distance to the row's centre
    lower: Floats  # (n * n_lower + GROUP_BITS,): minus group_travel, at most the distance to the group's other centres
    own_travel: Floats  # (k rounded up to LANES,)
    group_travel: Floats  # (n_lower rounded up to GROUP_BITS,)


@inlined
def group_end(group: int, groups: Groups) -> int:
    return minimum((group + 1) * groups.size, groups.exact.shape[0])


@threaded
def add_travel(job: Longs, previous: Doubles, groups: Groups, scale: float, bounds: GroupBounds) -> None:
    """Add each centre's drift to its own travel, and the largest in each group to that of the group."""
    for group, _ in claim_ranges(job):
        largest = 0.0
        for position in range(group * groups.size, group_end(group, groups)):
            c = get(groups.center_ids, position)
            moved = drift(previous, groups.exact, c, scale)
            advance(bounds.own_travel, c, moved)
            largest = maximum(largest, moved)
            if bounds.by_center:
                advance(bounds.group_travel, position, moved)
        if not bounds.by_center:
            advance(bounds.group_travel, group, largest)


@inlined
def current_upper(stored: Vec, travel: Vec) -> Vec:
    return (stored + travel) * UP + travel * OUTWARD


@inlined
def stored_lower(lower_sq: Vec, travel: Vec | np.float32) -> Vec:
    return (sqrt(minimum(maximum(lower_sq, 0.0), OVERFLOW_SQ)) + travel) * DOWN


@inlined
def stale_groups(bounds: GroupBounds, i: int, first: int, upper: np.float32) -> int:
    """The bit set of the groups from `first` on that may hold a centre within `upper` of row i."""
    lower = load(bounds.lower, i * bounds.n_lower + first, GROUP_BITS)
    clear = lower > load(bounds.group_travel, first, GROUP_BITS) + upper
    return bits(~clear & (lane_numbers(GROUP_BITS) < bounds.n_lower - first))


@inlined
def list_stale(lo: int, start: int, hi: int, bounds: GroupBounds, labels: Ints, stale: Ints) -> tuple[int, int]:
    """List the rows from `start` that may have changed cluster, as offsets from lo, while `stale` has room.

    Returns the next row to look at, and their count.
    """
    count = 0
    while start < hi and count + LANES <= stale.size:
        chosen = lane_numbers(LANES) < hi - start
        if bounds.kept:
            travel, found = lookup(bounds.own_travel, load_where(labels, start, chosen)), 0
            # The free end of the list holds the upper bounds for a moment.
            store(stale, count, reinterpret(current_upper(load_where(bounds.upper, start, chosen), travel), stale))
            for p in range(minimum(LANES, hi - start)):
                upper, open_groups = lane(reinterpret(load(stale, count + p, 1), np.float32), 0), 0
                for first in range(0, bounds.n_lower, GROUP_BITS):
                    prefetch(bounds.lower, (start + p + 32) * bounds.n_lower + first)
                    open_groups |= stale_groups(bounds, start + p, first, upper)
                found |= (open_groups != 0) << p
            chosen = mask_of(found, LANES)
        count = append_where(stale, count, lane_numbers(LANES) + (start - lo), chosen)
        start += LANES
    return start, count


@kernel
def any_stale(lo: int, hi: int, bounds: GroupBounds, labels: Ints, stale: Ints) -> bool:
    return list_stale(lo, lo, hi, bounds, labels, stale)[1] > 0
