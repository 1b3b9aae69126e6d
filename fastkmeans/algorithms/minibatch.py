"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that batches have given it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastkmeans.algorithms.lloyd import Settings, Solution, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.base import Data, LocalData
from fastkmeans.kernels.rows import Doubles, Longs

REASSIGN_EVERY = 10  # rows per centre


class Schedule(NamedTuple):
    n_steps: int
    batch_size: int
    tolerance: float  # on the sum of squared shifts in one step; 0 for none
    max_no_improvement: int | None
    reassignment_ratio: float
    verbose: bool


def find_starved(weights: Doubles, ratio: float, most: int) -> Longs:
    """Up to `most` centres with less than `ratio` of the largest weight, lightest first."""
    light = (weights < min(ratio, 1) * weights.max()).nonzero()[0]
    return light[np.argsort(weights[light], kind="stable")[:most]] if len(light) else light


def reassign(centers: Doubles, weights: Doubles, starved: Longs, rows: Doubles, verbose: bool) -> None:
    if verbose:
        print(f"[MiniBatchKMeans] Reassigning {len(starved)} cluster centers.")
    centers[starved] = rows
    weights[starved] = np.delete(weights, starved).min()  # or they would starve again at once


def _draw_batches(data: Data, size: int, random: np.random.Generator) -> Iterator[Longs]:
    """Rows drawn with replacement, by weight."""
    running = None if data.weights is None or np.ptp(data.weights) == 0 else np.cumsum(data.weights)
    while True:
        for fractions in random.random((16, size)):
            if running is None:
                yield (fractions * data.shape[0]).astype(np.int64)
            else:
                yield np.searchsorted(running[:-1], np.sort(fractions) * running[-1], side="right")


def descend(
    data: LocalData, centers: Doubles, schedule: Schedule, random: np.random.Generator
) -> tuple[Doubles, int, float]:
    """Move the centres, in place, until the smoothed error stops falling.

    Returns the rows that each centre has absorbed, the number of steps and that error.
    """
    size, k = schedule.batch_size, len(centers)
    absorb, smoothing, weights = data.stepper(size), min(2 * size / (data.shape[0] + 1), 1), np.zeros(k)
    smoothed, lowest, stale, since_reassigning = 0.0, np.inf, 0, 0
    for step, indices in zip(range(1, schedule.n_steps + 1), _draw_batches(data, size, random), strict=False):
        totals, since_reassigning = absorb(indices, centers, weights), since_reassigning + size
        weights, error = weights + totals.weights, totals.inertia / size
        shift = np.add.reduce((totals.weights / np.maximum(weights, 1)) ** 2 * totals.shifts)
        if since_reassigning >= REASSIGN_EVERY * k or not weights.all():
            starved, since_reassigning = find_starved(weights, schedule.reassignment_ratio, size // 2), 0
            if len(starved):
                rows, shift = data.take(random.choice(indices, len(starved), replace=False)), np.inf
                reassign(centers, weights, starved, rows, schedule.verbose)
        # The first batch measures the seeds rather than the descent, so the average starts with the second.
        smoothed = error if step <= 2 else smoothed + smoothing * (error - smoothed)
        progress = f"step {step}/{schedule.n_steps}"
        if schedule.verbose:
            print(f"Minibatch {progress}: mean batch inertia: {error}" + f", ewa inertia: {smoothed}" * (step > 1))
        if step == 1:
            continue
        lowest, stale = (smoothed, 0) if smoothed < lowest else (lowest, stale + 1)
        resting = 0 < schedule.tolerance >= shift
        if resting or (schedule.max_no_improvement is not None and stale >= schedule.max_no_improvement):
            if schedule.verbose:
                cause = "small centers change" if resting else "lack of improvement in inertia"
                print(f"Converged ({cause}) at {progress}")
            break
    return weights, step, smoothed


def finish(data: Data, centers: Doubles, dtype: np.dtype[Any]) -> Solution:
    """One Lloyd iteration over all rows, and more while that leaves a cluster empty that could be filled."""
    solution = lloyd(data, Seeds(centers), Settings(1, 0.0, dtype))
    while not solution.totals.weights.all():
        previous, solution = solution, lloyd(data, Seeds(solution.centers), Settings(1, 0.0, dtype))
        if solution.totals.inertia >= previous.totals.inertia:
            break
    return solution
