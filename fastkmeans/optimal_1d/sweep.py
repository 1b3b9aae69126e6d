"""The best cuts of sorted values when every cluster pays a penalty.

A stop is the position after a value, and its cost is that of the cheapest clustering of the values before it. Costs
only rise, so once they are known up to an anchor, a later cut cannot give less than the anchor's cost plus the
penalty. Every stop that an earlier cut serves for no more than that is therefore final, as in Dinitz's (1978) buckets
for shortest paths. That settles about two thirds of a cluster at once, and the last of those stops is the next anchor.

The inertia obeys the quadrangle inequality, so the best cut never moves back as the stop moves on (Yao, 1980).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.optimal_1d.runs import FIRST, WIDTH, Line, empty_runs, extend, extend_up, reverse
from fastkmeans.simd.memory import get, load, put, store
from fastkmeans.simd.ops import (
    bits,
    convert,
    highest_bit,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    minimum,
    splat,
    where,
)

# After this many whole vectors of stops, a part of one is left to the next anchor: it has to meet all remaining cuts.
ENOUGH_VECTORS = 2


class Tables(NamedTuple):
    """An entry for each position of a line. The last three describe the run between it and the anchor."""

    costs: Doubles
    links: Longs  # the last cut before a stop
    bases: Doubles  # the inertia, plus the position's cost if it is a cut
    offsets: Doubles  # from the mean to the anchor's value
    inverses: Doubles  # of the weight


@inlined
def _joined(base: Any, offset: Any, inverse: Any, tables: Tables, at: int) -> Any:
    """The base of one run or a vector of runs, plus what joining the run at `at` adds (Chan, Golub and LeVeque)."""
    gap = offset + get(tables.offsets, at)
    return base + gap * gap / (inverse + get(tables.inverses, at))


@inlined
def _through(tables: Tables, cut: int, stop: int) -> float:
    """The cost of the stop if this is its last cut, without the last penalty."""
    base = get(tables.bases, cut) + get(tables.bases, stop)
    return _joined(base, get(tables.offsets, cut), get(tables.inverses, cut), tables, stop)


@inlined
def _through_each(tables: Tables, first: int, other: int) -> Any:
    """The same for a vector of cuts and one stop, or for a vector of stops and one cut."""
    bases = load(tables.bases, first, WIDTH) + get(tables.bases, other)
    return _joined(bases, load(tables.offsets, first, WIDTH), load(tables.inverses, first, WIDTH), tables, other)


@inlined
def _best_cut(tables: Tables, low: int, high: int, stop: int) -> int:
    """The first of the best from `low` to `high`, inclusive."""
    best, chosen = splat(math.inf, WIDTH), splat(low, WIDTH)
    cuts = convert(lane_numbers(WIDTH), np.int64) + low
    for first in range(low, high + 1, WIDTH):
        costs = where(cuts <= high, _through_each(tables, first, stop), math.inf)
        best, chosen, cuts = minimum(costs, best), where(costs < best, cuts, chosen), cuts + WIDTH
    return least(where(best == least(best), chosen, high))


@inlined
def _settle(tables: Tables, low: int, high: int, first: int, penalty: float) -> Any:
    """Write the costs and links of a vector of stops, and return the costs without the last penalty."""
    best, chosen = splat(math.inf, WIDTH), splat(low, WIDTH)
    for cut in range(low, high + 1):
        costs = _through_each(tables, first, cut)
        best, chosen = minimum(costs, best), where(costs < best, cut, chosen)
    store(tables.costs, first, best + penalty)
    store(tables.links, first, chosen)
    return best


@inlined
def _tabulate_cuts(line: Line, tables: Tables, anchor: int) -> None:
    """Write the runs back to the anchor's own last cut."""
    origin = get(line.values, anchor)
    runs = empty_runs(origin)
    for at in range(anchor - WIDTH, get(tables.links, anchor) - WIDTH, -WIDTH):
        values, weights = reverse(load(line.values, at, WIDTH)), reverse(load(line.weights, at, WIDTH))
        runs = extend(runs, origin, values, weights, -line.scale)
        store(tables.bases, at, reverse(runs.inertia) + load(tables.costs, at, WIDTH))
        store(tables.offsets, at, reverse(runs.lever * runs.inverse))
        store(tables.inverses, at, reverse(runs.inverse))
    put(tables.bases, anchor, get(tables.costs, anchor))
    put(tables.offsets, anchor, 0.0)
    put(tables.inverses, anchor, math.inf)


@inlined
def _tabulate_stops(line: Line, tables: Tables, anchor: int) -> int:
    """Write the runs onwards to the first vector of stops that are not all final, and count the vectors before it."""
    origin, cut, at = get(line.values, anchor), get(tables.links, anchor), anchor
    runs, limit = empty_runs(origin), get(tables.costs, anchor)
    while True:
        runs = extend_up(runs, origin, line, at)
        store(tables.bases, at + 1, runs.inertia)
        store(tables.offsets, at + 1, runs.lever * runs.inverse)
        store(tables.inverses, at + 1, runs.inverse)
        at += WIDTH
        if at > line.end:
            break
        if _through(tables, cut, at) > limit:
            cut = _best_cut(tables, cut, anchor, at)
            if _through(tables, cut, at) > limit:
                break
    return (at - anchor) // WIDTH - 1


@inlined
def _link_by_halves(tables: Tables, anchor: int, last: int) -> None:
    """Write the link of every WIDTH-th stop after the anchor, each from between those of two that are known."""
    step = 1 << highest_bit((last - anchor) | 1)
    while step >= WIDTH:
        stop = anchor + step
        while stop <= last:
            high = get(tables.links, stop + step) if stop + step <= last else anchor
            put(tables.links, stop, _best_cut(tables, get(tables.links, stop - step), high, stop))
            stop += 2 * step
        step >>= 1


@inlined
def sweep(line: Line, tables: Tables, penalty: float, anchor: int, until: int) -> int:
    """Write the links of the clustering with the least inertia + penalty * clusters, as far as `until` at least.

    The anchor is FIRST, or what the call before returned.
    """
    put(tables.costs, FIRST, 0.0)
    put(tables.links, FIRST, FIRST)
    while anchor < until:
        _tabulate_cuts(line, tables, anchor)
        vectors = _tabulate_stops(line, tables, anchor)
        last, low = anchor + vectors * WIDTH, get(tables.links, anchor)
        _link_by_halves(tables, anchor, last)
        for at in range(anchor, last, WIDTH):
            high = get(tables.links, at + WIDTH)
            _settle(tables, low, high, at + 1, penalty)
            low = high
        if vectors < ENOUGH_VECTORS:
            final = _settle(tables, low, anchor, last + 1, penalty) <= get(tables.costs, anchor)
            last += lowest_bit(~bits(final))
        anchor = maximum(last, anchor + 1)
    return anchor
