"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that batches have given it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastkmeans.algorithms.lloyd import Settings, Solution, lloyd
from fastkmeans.algorithms.reshape import merge_cheapest
from fastkmeans.algorithms.seeding import Seeds, greedy_plusplus
from fastkmeans.data.base import Data
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.kernels.sums import blend
from fastkmeans.parallel import Task
from fastkmeans.totals import Totals

REASSIGN_EVERY = 10  # rows per centre
SURPRISE = 2.0  # a batch whose mean error is this many times the usual one shows rows of a new kind


class Schedule(NamedTuple):
    n_steps: int
    batch_size: int
    tolerance: float  # on the sum of squared shifts in one step; 0 for none
    max_no_improvement: int | None
    reassignment_ratio: float
    verbose: bool


class Means:
    """Centres, and the weight that each has absorbed."""

    def __init__(self, centers: Doubles, weights: Doubles, n_jobs: int | None) -> None:
        self.centers, self.weights, self._blend = centers, weights, Task(blend, n_jobs)

    def absorb(self, totals: Totals) -> float:
        """Take in a batch's totals, whose means become the centres. Returns the sum of the centres' squared shifts."""
        self.weights = self.weights + totals.weights
        shares = totals.weights / np.where(self.weights > 0, self.weights, 1)
        k, d = self.centers.shape
        self._blend.run((self.centers, shares, totals.means), range(0, k, 1 + 4096 // d), d)
        self.centers = totals.means
        return float(np.add.reduce(shares**2 * totals.shifts))

    def starved(self, ratio: float, most: int) -> Longs:
        """Up to `most` centres with less than `ratio` of the largest weight, lightest first."""
        light = np.flatnonzero(self.weights < min(ratio, 1) * self.weights.max())
        return light[np.argsort(self.weights[light], kind="stable")[:most]] if len(light) else light

    def reassign(self, starved: Longs, rows: Doubles, verbose: bool) -> None:
        if verbose:
            print(f"[MiniBatchKMeans] Reassigning {len(starved)} cluster centers.")
        self.centers[starved] = rows
        self.weights[starved] = np.delete(self.weights, starved).min()  # or they would starve again at once

    def make_room(self, batch: Data, random: np.random.Generator) -> float:
        """Cluster a batch on its own, and merge the cheapest among the old and new clusters. Returns its inertia."""
        k, settings = len(self.centers), Settings(10, 1e-4, np.dtype(np.float64))
        fresh = lloyd(batch, greedy_plusplus(batch, min(k, batch.shape[0]), random), settings)
        centers, weights = (
            np.vstack([self.centers, fresh.centers]),
            np.concatenate([self.weights, fresh.totals.weights]),
        )
        self.centers, self.weights = merge_cheapest(centers, weights, k)
        return batch.inertia(self.centers)


def _draw_batches(data: Data, size: int, random: np.random.Generator) -> Iterator[Longs]:
    """Rows drawn with replacement, by weight."""
    running = None if data.weights is None or np.ptp(data.weights) == 0 else np.cumsum(data.weights)
    while True:
        for fractions in random.random((16, size)):
            if running is None:
                yield (fractions * data.shape[0]).astype(np.int64)
            else:
                yield np.searchsorted(running[:-1], np.sort(fractions) * running[-1], side="right")


def descend(data: Data, means: Means, schedule: Schedule, random: np.random.Generator) -> tuple[int, float]:
    """Step until the smoothed error stops falling. Returns the number of steps and that error."""
    size, k = schedule.batch_size, len(means.centers)
    assign, smoothing = data.batch_assigner(size), min(2 * size / (data.shape[0] + 1), 1)
    smoothed, lowest, stale, since_reassigning = 0.0, np.inf, 0, 0
    for step, indices in zip(range(1, schedule.n_steps + 1), _draw_batches(data, size, random), strict=False):
        totals, since_reassigning = assign(indices, means.centers), since_reassigning + size
        shift, error = means.absorb(totals), totals.inertia / size
        if since_reassigning >= REASSIGN_EVERY * k or not means.weights.all():
            starved, since_reassigning = means.starved(schedule.reassignment_ratio, size // 2), 0
            if len(starved):
                means.reassign(
                    starved, data.take(random.choice(indices, len(starved), replace=False)), schedule.verbose
                )
                shift = np.inf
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
    return step, smoothed


def finish(data: Data, centers: Doubles, dtype: np.dtype[Any]) -> Solution:
    """One Lloyd iteration over all rows, and more while that leaves a cluster empty that could be filled."""
    solution = lloyd(data, Seeds(centers), Settings(1, 0.0, dtype))
    while not solution.totals.weights.all():
        previous, solution = solution, lloyd(data, Seeds(solution.centers), Settings(1, 0.0, dtype))
        if solution.totals.inertia >= previous.totals.inertia:
            break
    return solution
