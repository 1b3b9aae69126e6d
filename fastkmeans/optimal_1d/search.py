"""Optimal k-means of one column, by a search for the penalty per cluster at which k clusters are cheapest.

The least inertia is convex in k, so such a penalty exists, and the cheapest clustering under it is the best of its size
(Aggarwal, Schieber and Tokuyama, 1994; for k-means, Grønlund and others, 2017). Time and memory hardly depend on k.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.optimal_1d.runs import FIRST, WIDTH, Line, lanes_before, pool
from fastkmeans.optimal_1d.sweep import Tables, sweep
from fastkmeans.simd.memory import get, load, put, store
from fastkmeans.simd.ops import (
    bits,
    convert,
    count_bits,
    maximum,
    minimum,
    reinterpret,
    splat,
    total,
    where,
)

MAX_POWER = 12.0  # keeps a guess finite where the inertia falls in steps
MAX_PENALTY = 16.0  # times the inertia that it finds, whose digits a larger one would swamp
GUESS_ROUNDS = 8
GUESS_FACTOR = 0.11
BITS_OF_ONE = float(np.float64(1).view(np.int64))

# The best clusterings known on either side of k, and the latest that a sweep found.
FEWER, MORE, LATEST = range(3)
CUTTING = np.dtype([("k", np.int64), ("inertia", np.float64), ("penalty", np.float64)])
PROGRESS = np.dtype([("end", np.int64), ("scale", np.float64), ("penalty", np.float64), ("on_chord", np.int64)])


class Search(NamedTuple):
    """All that a search keeps from one sweep to the next, so that Python can run in between."""

    progress: Array  # one PROGRESS: the line's end and scale, and the next penalty
    cuttings: Array  # three CUTTING, each with a penalty under which no clustering is cheaper
    cuts: Longs  # (3, positions): theirs, from the line's end down to FIRST
    tables: Tables


def new_search(positions: int) -> Search:
    costs, bases, offsets, inverses = np.empty((4, positions))
    tables = Tables(costs, np.empty(positions, np.int64), bases, offsets, inverses)
    return Search(np.empty(1, PROGRESS), np.empty(3, CUTTING), np.empty((3, positions), np.int64), tables)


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
def _rough_cube_roots(values: Any) -> Any:
    """To within 6%, since the bits of a float are nearly its logarithm."""
    logarithms = convert(reinterpret(values, np.int64), np.float64)
    return reinterpret(convert(logarithms * (1 / 3) + BITS_OF_ONE * (2 / 3), np.int64), np.float64)


@inlined
def _first_guess(line: Line, shares: Doubles, k: int) -> float:
    """The slope of the inertia by the formula of Panter and Dite (1951), in which each gap has a share of the clusters.

    No gap can use more than one, so the widest are set aside in a few rounds.
    """
    for at in range(FIRST, line.end, WIDTH):
        gaps = (load(line.values, at + 1, WIDTH) - load(line.values, at, WIDTH)) * line.scale
        roots = _rough_cube_roots(gaps * gaps * (load(line.weights, at + 1, WIDTH) + load(line.weights, at, WIDTH)))
        store(shares, at, where(lanes_before(at, line.end - 1), roots, 0.0))
    whole, known = math.inf, -1
    for _ in range(GUESS_ROUNDS):
        sums, wide = splat(0.0, WIDTH), 0
        for at in range(FIRST, line.end, WIDTH):
            roots = load(shares, at, WIDTH)
            sums, wide = sums + where(roots > whole, 0.0, roots), wide + count_bits(bits(roots > whole))
        if wide == known:
            break
        whole, known = total(sums) / maximum(k - wide, 1), wide
    return GUESS_FACTOR * whole * whole * whole


@inlined
def begin(search: Search, line: Line, k: int) -> None:
    """Start between one cluster and one for each value. There must be more than k values."""
    n, progress = line.end - FIRST, search.progress[0]
    progress.end, progress.scale = line.end, line.scale
    progress.penalty, progress.on_chord = _first_guess(line, search.tables.bases, k), False
    _describe(search, FEWER, 1, pool(line, FIRST, line.end)[1], math.inf)
    _set_cut(search, FEWER, 0, line.end)
    _set_cut(search, FEWER, 1, FIRST)
    _describe(search, MORE, n, 0.0, 0.0)
    for c in range(n + 1):
        _set_cut(search, MORE, c, line.end - c)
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
        mean, part = pool(line, _cut(search, LATEST, c + 1), _cut(search, LATEST, c))
        inertia += part
        if count == len(centers):
            put(centers, count - 1 - c, mean)
    return inertia


@inlined
def _splice(search: Search, k: int) -> None:
    """Make the latest cuts k clusters from both sides, which are cheapest under one penalty.

    Where a cluster of MORE lies within one of FEWER, the quadrangle inequality lets them swap tails at no cost.
    """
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
def _narrow(search: Search, count: int, inertia: float, k: int) -> None:
    """Keep the latest cuts as one side, and choose the next penalty."""
    progress, fewer, more = search.progress[0], search.cuttings[FEWER], search.cuttings[MORE]
    gained = fewer.k < count < more.k
    if fewer.k <= count <= more.k:  # rounding could break this
        side = FEWER if count < k else MORE
        _describe(search, side, count, inertia, progress.penalty)
        for c in range(count + 1):
            _set_cut(search, side, c, _cut(search, LATEST, c))
    guess = _next_guess(search.cuttings[LATEST], count, progress.penalty, k)
    _describe(search, LATEST, count, inertia, progress.penalty)
    progress.on_chord = not (gained and more.penalty < guess < minimum(fewer.penalty, fewer.inertia / (k - fewer.k)))
    progress.penalty = (fewer.inertia - more.inertia) / (more.k - fewer.k) if progress.on_chord else guess


@inlined
def advance(search: Search, line: Line, centers: Doubles) -> bool:
    """Make one sweep, to close in on k from both sides. Returns whether it has written the k optimal centres.

    A guess at the penalty may gain nothing. Then comes the slope of the chord between the two sides, which either
    finds a size between them or proves that the inertia falls in a straight line from one to the other.
    """
    progress, k = search.progress[0], len(centers)
    sweep(line, search.tables, progress.penalty)
    count = _trace(search, line.end)
    if progress.on_chord and not search.cuttings[FEWER].k < count < search.cuttings[MORE].k:
        _splice(search, k)
        count = k
    inertia = _measure(search, line, count, centers)
    if count <= k and progress.penalty > MAX_PENALTY * inertia > 0:
        # No further cluster can save more than the inertia, so this penalty gives at most k as well.
        progress.penalty, progress.on_chord = 2 * inertia, False
        return False
    if count != k:
        _narrow(search, count, inertia, k)
    return count == k
