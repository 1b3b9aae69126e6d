"""Optimal k-means of one column, by a search for the penalty per cluster at which k clusters are cheapest.

The least inertia is convex in k, so such a penalty exists, and the cheapest clustering under it is the best of its size
(Aggarwal, Schieber and Tokuyama, 1994; for k-means, Grønlund and others, 2017). Time and memory hardly depend on k.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.optimal_1d.sweep import LEAF, Line, fill_ends, fill_spans, sweep_cuts, trace_cuts
from fastkmeans.threads.task import Task

# Values are scaled to 2**PEAK and weights to 1, with this floor, so that no product in the kernels leaves float64.
PEAK = 400
LEAST_WEIGHT = 2.0**-200
JOIN_COST = 20  # cycles
# A search over bins costs a fraction of a sweep, and took a million values of ten groups from six sweeps to one.
BINS_PER_CLUSTER, MIN_STRIDE, MIN_POOLED = 128, 8, 4096
MAX_POWER = 12.0  # keeps a guess finite where the inertia falls in steps
SWEEP_VALUES = 2**20  # in one kernel call: 0.05 to 0.2 s


class Cutting(NamedTuple):
    cuts: Longs  # from 0 to the number of values
    inertia: float
    penalty: float  # one under which no clustering is cheaper

    @property
    def k(self) -> int:
        return len(self.cuts) - 1


def distinct_values(column: Array, weights: Doubles | None) -> tuple[Doubles, Doubles]:
    """The values of positive weight, ascending with NaN last, and the relative weight of each."""
    if weights is None:
        values = np.sort(column).astype(np.float64, copy=False)
    else:
        order = column.argsort()
        order = order[weights[order] > 0]
        values, weights = column[order].astype(np.float64, copy=False), _scaled(weights[order], weights.max(), 0)
    firsts = np.empty(len(values) + 1, np.bool_)
    firsts[0] = firsts[-1] = True
    np.not_equal(values[1:], values[:-1], out=firsts[1:-1])
    (bounds,) = firsts.nonzero()
    if weights is None:
        return values[bounds[:-1]], np.subtract(bounds[1:], bounds[:-1], dtype=np.float64)
    return values[bounds[:-1]], np.maximum(np.add.reduceat(weights, bounds[:-1]), LEAST_WEIGHT)


def optimal_centers(values: Doubles, weights: Doubles, k: int, n_jobs: int | None) -> tuple[Doubles, int]:
    """The k ascending centres of least inertia for `distinct_values`, and the number of sweeps that found them."""
    if len(values) <= k:
        return np.pad(values, (0, k - len(values)), "edge"), 0
    if k == 1:
        return _pool(values, weights, np.array([0, len(values)]))[0], 0
    best, n_sweeps = _search(_scaled(values, max(-values[0], values[-1]), PEAK), weights, k, n_jobs)
    return _pool(values, weights, best.cuts)[0], n_sweeps


def _pool(values: Doubles, weights: Doubles, cuts: Longs) -> tuple[Doubles, Doubles]:
    """The mean and the weight of each run of values. Rounding never takes a mean out of its run."""
    starts, stops = cuts[:-1], cuts[1:]
    firsts, masses = values[starts], np.add.reduceat(weights, starts)
    levers = np.add.reduceat((values - firsts.repeat(stops - starts)) * weights, starts)
    return np.minimum(firsts + levers / masses, values[stops - 1]), masses


def _scaled(values: Doubles, peak: float, exponent: int) -> Doubles:
    return np.ldexp(values, exponent - math.frexp(peak)[1])


def _tabulate(values: Doubles, weights: Doubles, n_jobs: int | None) -> Line:
    n, padding = len(values), np.zeros(LEAF)
    values, weights = np.concatenate((values, padding)), np.concatenate((weights, padding))
    blocks = -(-n // LEAF)
    ends, spans = np.empty((n, 2, 3)), np.empty(((blocks - 1).bit_length() + 1, blocks, 3))
    Task(fill_ends, n_jobs).run((values, weights, ends), range(0, blocks, 256), 2 * LEAF * JOIN_COST)
    Task(fill_spans, n_jobs).run((values, ends, spans), range(len(spans)), blocks * JOIN_COST)
    return values, weights, ends, spans


def _cheapest(line: Line, penalty: float) -> Cutting:
    """The clustering with the least inertia + penalty * clusters."""
    n = len(line[2])
    inertias, links, queue = np.zeros(n + 1), np.zeros((n + 1, 2), np.int64), np.zeros((n + 2, 2), np.int64)
    for start in range(1, n + 1, SWEEP_VALUES):
        sweep_cuts(*line, penalty, start, min(start + SWEEP_VALUES, n + 1), inertias, links, queue)
    cuts = np.empty(links[n, 1] + 1, np.int64)
    trace_cuts(links, cuts)
    return Cutting(cuts, float(inertias[n]), penalty)


def _search(values: Doubles, weights: Doubles, k: int, n_jobs: int | None) -> tuple[Cutting, int]:
    """Close in on k from both sides, each the best clustering of its size, and count the sweeps.

    A guess at the penalty may gain nothing. Then comes the slope of the chord between the two sides, which either
    finds a size between them or proves that the inertia falls in a straight line from one to the other.
    """
    penalty, line, n = _first_guess(values, weights, k, n_jobs), _tabulate(values, weights, n_jobs), len(values)
    whole = float(line[3][-1, 0, 2])  # the top level's first entry covers every block
    fewer, more = Cutting(np.array([0, n]), whole, math.inf), Cutting(np.arange(n + 1), 0.0, 0.0)
    previous: Cutting | None = None
    on_chord, n_sweeps = False, 0
    while True:
        found, n_sweeps = _cheapest(line, penalty), n_sweeps + 1
        if found.k == k:
            return found, n_sweeps
        gained = fewer.k < found.k < more.k
        if on_chord and not gained:
            inertia = fewer.inertia - penalty * (k - fewer.k)
            return Cutting(_splice(fewer.cuts, more.cuts, k), inertia, penalty), n_sweeps
        if fewer.k <= found.k <= more.k:  # rounding could break this
            fewer, more = (found, more) if found.k < k else (fewer, found)
        penalty, previous = _next_guess(previous or found, found, k), found
        on_chord = not (gained and more.penalty < penalty < min(fewer.penalty, fewer.inertia / (k - fewer.k)))
        if on_chord:
            penalty = (fewer.inertia - more.inertia) / (more.k - fewer.k)


def _first_guess(values: Doubles, weights: Doubles, k: int, n_jobs: int | None) -> float:
    """The penalty that suits the values pooled into bins, or for few values the slope by Panter and Dite's formula."""
    n, gaps = len(values), values[1:] - values[:-1]
    stride = max(1, n // (BINS_PER_CLUSTER * k))
    if stride < MIN_STRIDE or n < MIN_POOLED:
        return float(np.cbrt(gaps * gaps * (weights[1:] + weights[:-1])).sum() / k) ** 3 / 9
    # Bins of equal count would hide the sparse values, which matter most, so the widest gaps are cuts as well.
    wide = np.flatnonzero(gaps > np.partition(gaps, n - n // stride)[n - n // stride])
    cuts = np.unique(np.concatenate((np.arange(0, n, stride), wide + 1, [n])))
    return _search(*_pool(values, weights, cuts), k, n_jobs)[0].penalty


def _next_guess(previous: Cutting, found: Cutting, k: int) -> float:
    """Follow the power law through the last two results. For a smooth density the penalty falls as 1 / k**3."""
    power = 3.0
    if previous.k != found.k and previous.penalty > 0 and found.penalty > 0:
        power = (math.log(previous.penalty) - math.log(found.penalty)) / math.log(found.k / previous.k)
    return found.penalty * (found.k / k) ** min(max(power, 1.0), MAX_POWER)


def _splice(fewer: Longs, more: Longs, k: int) -> Longs:
    """k clusters from two clusterings that are cheapest under one penalty.

    Where a cluster of `more` lies within one of `fewer`, the quadrangle inequality lets them swap tails at no cost.
    """
    lead = k + 1 - len(fewer)
    i = int((more[lead + 1 : k + 1] <= fewer[1:]).argmax())
    return np.concatenate((more[: i + lead + 1], fewer[i + 1 :]))
