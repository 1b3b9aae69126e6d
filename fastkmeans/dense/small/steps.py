"""The steps of Lloyd's loop for one small problem.

They give up if a cluster is empty or a value is not finite, and the general engine then starts over.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.cosine import center_length, project
from fastkmeans.data.descent import Limits, iterate, reason_to_stop
from fastkmeans.data.totals import INERTIAS, SHIFTS, WEIGHTS
from fastkmeans.data.weights import multiplier
from fastkmeans.dense.small.memory import DescentScratch, Problem
from fastkmeans.dense.small.tiles import label_tiles
from fastkmeans.dense.sums import MAX_REBUILDS, UNCOUNTED, Share, move_share, reanchor, summarise_one
from fastkmeans.simd.memory import get, load_where, put, store
from fastkmeans.simd.ops import fma, lane_numbers, splat, total

GAVE_UP = -1


class Fit(NamedTuple):
    problem: Problem
    scratch: DescentScratch
    cosine: bool  # the rows have unit length, and the centres keep it
    centers: Doubles  # (k, d)
    means: Doubles  # (k, d)
    summary: Doubles  # (SUMMARY_ROWS, k)
    history: Doubles  # has room for the iterations that may be made


@inlined
def _sum_row(summary: Doubles, row: int) -> float:
    result = 0.0
    for c in range(summary.shape[1]):
        result += get(summary, row * summary.shape[1] + c)
    return result


@inlined
def _assign(fit: Fit) -> int:
    """Label the rows, and write the means and the summary. Returns how many rows of positive weight moved."""
    problem, (tiles, sums, movers), k, moved = fit.problem, fit.scratch, fit.centers.shape[0], 0
    if not label_tiles(problem, tiles, fit.centers):
        return GAVE_UP
    for rebuilds in range(MAX_REBUILDS):
        for stripe in range(sums.entries.shape[0]):
            joined = move_share(problem.rows, problem.weights, problem.labels, sums, Share(stripe, 0, 0), movers)
            moved += joined * (rebuilds == 0)
        cancelled = 0
        for c in range(k):
            cancelled += summarise_one(sums, c, fit.centers, fit.means, fit.summary)
            cancelled -= k * (get(fit.summary, WEIGHTS * k + c) == 0)
        if cancelled < 0:
            return GAVE_UP
        if cancelled == 0 or not reanchor(sums, fit.summary, fit.means):
            if fit.cosine:
                project(fit.centers, fit.means, fit.summary)
            return moved
    return GAVE_UP


@inlined
def _step(fit: Fit, iteration: int) -> tuple[float, float, bool, bool]:
    """Giving up ends the loop, and leaves NaN at the start of the history."""
    moved = _assign(fit) if iteration < fit.history.size else GAVE_UP
    if moved == GAVE_UP:
        put(fit.history, 0, np.nan)
        return 0.0, 0.0, False, False
    put(fit.history, iteration, _sum_row(fit.summary, INERTIAS))
    for at in range(fit.centers.size):
        put(fit.centers, at, get(fit.means, at))
    return get(fit.history, iteration), _sum_row(fit.summary, SHIFTS), moved > 0, False


@inlined
def _variance(fit: Fit) -> float:
    """The mean variance of the columns, over the rows of positive weight, about a centre that lies among them."""
    values, (n, d), squares = fit.problem.rows.values, fit.problem.rows.values.shape, 0.0
    for j in range(0, d, 8):
        inside, count = lane_numbers(8) < d - j, 0
        origin, sums, sums_sq = load_where(fit.centers, j, inside), splat(0.0, 8), splat(0.0, 8)
        for i in range(n):
            if multiplier(fit.problem.weights, i) > 0:
                offsets = load_where(values, i * d + j, inside) - origin
                sums, sums_sq, count = sums + offsets, fma(offsets, offsets, sums_sq), count + 1
        squares += total(sums_sq - sums * (sums / count)) / count
    return squares / d


@inlined
def normalize(centers: Doubles) -> None:
    """As `directions` does. A zero centre becomes NaN, at which the fit gives up."""
    k, d = centers.shape
    for c in range(k):
        length = center_length(centers, c)
        for at in range(c * d, (c + 1) * d):
            put(centers, at, get(centers, at) / length)


@inlined
def descend(fit: Fit, limits: Limits, float32: bool, published: Doubles) -> int:
    """Run from `fit.centers`, and write the last ones to `published`. Returns the number of iterations."""
    (k, d), (entries, anchors, counted) = fit.centers.shape, fit.scratch.sums
    for at in range(0, entries.size, 8):
        store(entries, at, splat(0.0, 8))
    for c in range(k):
        for j in range(0, d, 8):
            store(anchors, c * anchors.shape[1] + j, load_where(fit.centers, c * d + j, lane_numbers(8) < d - j))
    for i in range(counted.size):
        put(counted, i, UNCOUNTED)
    n_iter = iterate(_step, _variance, reason_to_stop, fit, limits)[0]
    for at in range(published.size):
        if float32:
            put(fit.centers, at, np.float32(get(fit.centers, at)))
        put(published, at, get(fit.centers, at))
    if fit.cosine:
        normalize(fit.centers)
    return n_iter if get(fit.history, 0) >= 0 and _assign(fit) != GAVE_UP else GAVE_UP
