"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that batches have given it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastkmeans._typing import Doubles, Longs
from fastkmeans.algorithms.lloyd import Settings, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.algorithms.split_merge import merger_bounds
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data, LocalData
from fastkmeans.data.sampling import draw_batches

REASSIGN_EVERY = 10  # rows per centre
PROVEN_ROWS = 3  # drawn for a centre in a fit, which sees the same rows again and again


class Schedule(NamedTuple):
    n_steps: int
    batch_size: int
    tolerance: float  # on the sum of squared shifts in one step; 0 for none
    max_no_improvement: int | None
    reassignment_ratio: float
    verbose: bool


def find_light(weights: Doubles, ratio: float, most: int) -> Longs:
    """Up to `most` centres with less than `ratio` of the largest weight, lightest first."""
    light = (weights < min(ratio, 1) * weights.max()).nonzero()[0]
    return light[np.argsort(weights[light], kind="stable")[:most]] if len(light) else light


def find_starved(
    light: Longs, proven: NDArray[np.bool_], centers: Doubles, weights: Doubles, mean_inertia: float, n_jobs: int | None
) -> Longs:
    """The light clusters, but for those that have proven real and would cost more to lose than an average one holds."""
    if not len(spared := light[proven[light]]):
        return light
    losses = merger_bounds(centers, weights, spared, n_jobs)[1]
    return np.setdiff1d(light, spared[losses > mean_inertia * weights.mean()], assume_unique=True)


def reassign(centers: Doubles, weights: Doubles, starved: Longs, rows: Doubles, verbose: bool) -> None:
    if verbose:
        print(f"[MiniBatchKMeans] Reassigning {len(starved)} cluster centers.")
    centers[starved] = rows
    weights[starved] = np.delete(weights, starved).min()  # or they would starve again at once


def descend(
    data: LocalData, centers: Doubles, schedule: Schedule, random: np.random.Generator, n_jobs: int | None
) -> tuple[Doubles, int, float]:
    """Move the centres, in place, until the smoothed inertia stops falling.

    Returns the weight that each centre has absorbed, in average rows, the number of steps and that inertia.
    """
    size, k = schedule.batch_size, len(centers)
    absorb, smoothing, weights = data.stepper(size), min(2 * size / (data.shape[0] + 1), 1), np.zeros(k)
    smoothed, lowest, stale, since_reassigning = 0.0, np.inf, 0, 0
    batches, counts = draw_batches(data.shape[0], data.weights, size, random), np.zeros(k)
    for step, batch in zip(range(1, schedule.n_steps + 1), batches, strict=False):
        (labels, totals), since_reassigning = absorb(batch, centers, weights), since_reassigning + size
        weights, inertia = weights + totals.weights, totals.inertia / size
        counts += totals.weights if batch.weights is None else np.bincount(labels, minlength=k)
        shift = np.add.reduce((totals.weights / np.where(weights > 0, weights, 1)) ** 2 * totals.shifts)
        if since_reassigning >= REASSIGN_EVERY * k or not weights.all():
            light, since_reassigning = find_light(weights, schedule.reassignment_ratio, size // 2), 0
            if len(light) and batch.weights is not None:  # beside a few very heavy rows, every other cluster is light
                light = np.intersect1d(light, find_light(counts, schedule.reassignment_ratio, k))
            if len(starved := find_starved(light, counts >= PROVEN_ROWS, centers, weights, inertia, n_jobs)):
                rows, shift = data.take(random.choice(batch.indices, len(starved), replace=False)), np.inf
                reassign(centers, weights, starved, rows, schedule.verbose)
                counts[starved] = np.delete(counts, starved).min()
        # The first batch measures the seeds rather than the descent, so the average starts with the second.
        smoothed = inertia if step <= 2 else smoothed + smoothing * (inertia - smoothed)
        progress = f"step {step}/{schedule.n_steps}"
        if schedule.verbose:
            print(f"Minibatch {progress}: mean batch inertia: {inertia}" + f", ewa inertia: {smoothed}" * (step > 1))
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
        if solution.inertia >= previous.inertia:
            break
    return solution
