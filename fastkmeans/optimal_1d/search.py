"""Optimal k-means of one column, by a search for the penalty per cluster at which k clusters are cheapest.

The least inertia is convex in k, so such a penalty exists, and the cheapest clustering under it is the best of its size
(Aggarwal, Schieber and Tokuyama, 1994; for k-means, Grønlund and others, 2017). Time and memory hardly depend on k.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.optimal_1d.guess import first_penalty, write_bins, write_shares
from fastkmeans.optimal_1d.runs import FIRST, WIDTH, Line, pool
from fastkmeans.optimal_1d.sweep import Tables, sweep
from fastkmeans.simd.memory import get, put
from fastkmeans.simd.ops import maximum, minimum

MAX_POWER = 12.0  # keeps a guess finite where the inertia falls in steps
MAX_PENALTY = 16.0  # times the inertia that it finds, whose digits a larger one would swamp
LEAST_INERTIA = 2.0**-900  # a smaller one has lost its digits to underflow anyway

VALUES, BINS = range(2)  # the lines
# The best clusterings known on either side of k, and the latest that a sweep found.
FEWER, MORE, LATEST = range(3)
CUTTING = np.dtype([("k", np.int64), ("inertia", np.float64), ("penalty", np.float64)])
PROGRESS = np.dtype(
    [
        ("line", np.int64),  # the one being searched
        ("sweeps", np.int64),  # that have ended on that line
        ("anchor", np.int64),  # of the sweep under way
        ("scale", np.float64),  # of both lines
        ("penalty", np.float64),  # for the next sweep
        ("on_chord", np.int64),  # whether that is the slope between the two sides
    ]
)


class Search(NamedTuple):
    """All that a search keeps from one step to the next, so that Python can run in between."""

    progress: Array  # one PROGRESS
    values: Doubles  # (2, positions), for each line
    weights: Doubles  # (2, positions)
    ends: Longs  # (2,)
    cuttings: Array  # three CUTTING, each with a penalty under which no clustering is cheaper
    cuts: Longs  # (3, positions): theirs, from the line's end down to FIRST
    tables: Tables


def new_search(distinct: int) -> Search:
    """For up to this many values. Most of the memory for bins and cuts is never touched."""
    positions = FIRST + distinct + WIDTH + 1
    doubles, longs = np.empty((8, positions)), np.empty((4, positions), np.int64)
    tables = Tables(doubles[4], longs[3], doubles[5], doubles[6], doubles[7])
    ends, cuttings = np.empty(2, np.int64), np.empty(3, CUTTING)
    return Search(np.empty(1, PROGRESS), doubles[:2], doubles[2:4], ends, cuttings, longs[:3], tables)


@inlined
def _cut(search: Search, which: int, c: int) -> int:
    return get(search.cuts, which * search.cuts.shape[1] + c)


@inlined
def _set_cut(search: Search, which: int, c: int, cut: int) -> None:
    put(search.cuts, which * search.cuts.shape[1] + c, cut)


@inlined
def _describe(search: Search, which: int, k: int, inertia: float, penalty: float) -> None:
    cutting = search.cuttings[which]
    cutting.k, cutting.inertia, cutting.penalty = k, inertia, penalty


@inlined
def begin(search: Search, line: Line, k: int) -> None:
    """The line must be that of the search's VALUES, and have more than k."""
    progress, shares = search.progress[0], search.tables.bases
    quota = write_shares(line, shares, k)
    put(search.ends, VALUES, line.end)
    put(search.ends, BINS, write_bins(line, shares, quota, k, search.values[BINS], search.weights[BINS]))
    progress.line, progress.sweeps = BINS if get(search.ends, BINS) - FIRST > k else VALUES, 0
    progress.anchor, progress.scale, progress.penalty = FIRST, line.scale, first_penalty(quota)


@inlined
def _open_sides(search: Search, line: Line) -> None:
    """Start between one cluster and one for each value. Few searches need the first's inertia or the second's cuts."""
    search.progress[0].on_chord = False
    _describe(search, FEWER, 1, math.inf, math.inf)
    _set_cut(search, FEWER, 0, line.end)
    _set_cut(search, FEWER, 1, FIRST)
    _describe(search, MORE, line.end - FIRST, 0.0, 0.0)
    _describe(search, LATEST, 0, 0.0, 0.0)


@inlined
def _trace(search: Search, end: int) -> int:
    """Write the latest cuts from the links, and count their clusters."""
    count, cut = 0, end
    while cut > FIRST:
        _set_cut(search, LATEST, count, cut)
        count, cut = count + 1, get(search.tables.links, cut)
    _set_cut(search, LATEST, count, FIRST)
    return count


@inlined
def _measure(search: Search, line: Line, count: int, centers: Doubles) -> float:
    """The inertia of the latest cuts. Writes their means too, if they are as many as the centres."""
    inertia = 0.0
    for c in range(count):
        mean, _, part = pool(line, _cut(search, LATEST, c + 1), _cut(search, LATEST, c))
        inertia += part
        if count == len(centers):
            put(centers, count - 1 - c, mean)
    return inertia


@inlined
def _splice(search: Search, end: int, k: int) -> None:
    """Make the latest cuts k clusters from both sides, which are cheapest under one penalty.

    Where a cluster of MORE lies within one of FEWER, the quadrangle inequality lets them swap tails at no cost.
    """
    if search.cuttings[MORE].k == end - FIRST:
        for c in range(end - FIRST + 1):
            _set_cut(search, MORE, c, end - c)
    lead = k - search.cuttings[FEWER].k
    swap = lead + 1
    while _cut(search, MORE, swap) < _cut(search, FEWER, swap - lead):
        swap += 1
    for c in range(k + 1):
        _set_cut(search, LATEST, c, _cut(search, MORE, c) if c < swap else _cut(search, FEWER, c - lead))


@inlined
def _next_guess(previous: Any, count: int, penalty: float, k: int) -> float:
    """Follow the power law through the last two results. For a smooth density the penalty falls as 1 / k**3."""
    power = 3.0
    if previous.k != count and previous.penalty > 0 and penalty > 0:
        power = (math.log(previous.penalty) - math.log(penalty)) / math.log(count / previous.k)
    return float(penalty * (count / k) ** minimum(maximum(power, 1.0), MAX_POWER))


@inlined
def _narrow(search: Search, line: Line, count: int, inertia: float, k: int) -> None:
    """Keep the latest cuts as one side, and choose the next penalty."""
    progress, fewer, more = search.progress[0], search.cuttings[FEWER], search.cuttings[MORE]
    gained = fewer.k < count < more.k
    if fewer.k <= count <= more.k:  # rounding could break this
        side = FEWER if count < k else MORE
        _describe(search, side, count, inertia, progress.penalty)
        for c in range(count + 1):
            _set_cut(search, side, c, _cut(search, LATEST, c))
    if fewer.inertia == math.inf:
        fewer.inertia = pool(line, FIRST, line.end)[2]
    guess = _next_guess(search.cuttings[LATEST], count, progress.penalty, k)
    _describe(search, LATEST, count, inertia, progress.penalty)
    progress.on_chord = not (gained and more.penalty < guess < minimum(fewer.penalty, fewer.inertia / (k - fewer.k)))
    progress.penalty = (fewer.inertia - more.inertia) / (more.k - fewer.k) if progress.on_chord else guess


@inlined
def advance(search: Search, centers: Doubles, stride: int) -> bool:
    """Sweep on by about `stride` values, to close in on k from both sides. True once the centres are optimal.

    A guess at the penalty may gain nothing. Then comes the slope of the chord between the two sides, which either
    finds a size between them or proves that the inertia falls in a straight line from one to the other.
    """
    progress, k = search.progress[0], len(centers)
    which = progress.line
    line = Line(search.values[which], search.weights[which], get(search.ends, which), progress.scale)
    until = minimum(progress.anchor + stride, line.end)
    progress.anchor = sweep(line, search.tables, progress.penalty, progress.anchor, until)
    if progress.anchor < line.end:
        return False
    if progress.sweeps == 0:
        _open_sides(search, line)
    progress.anchor, progress.sweeps = FIRST, progress.sweeps + 1
    count = _trace(search, line.end)
    if progress.on_chord and not search.cuttings[FEWER].k < count < search.cuttings[MORE].k:
        _splice(search, line.end, k)
        count = k
    inertia = _measure(search, line, count, centers)
    if count <= k and LEAST_INERTIA < inertia < progress.penalty / MAX_PENALTY:
        # No further cluster can save more than the inertia, so this penalty gives at most k as well.
        progress.penalty, progress.on_chord = 2 * inertia, False
    elif count != k:
        _narrow(search, line, count, inertia, k)
    elif which == BINS:
        progress.line, progress.sweeps = VALUES, 0
    else:
        return True
    return False
