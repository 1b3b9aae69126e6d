"""Lloyd's algorithm."""

from typing import Any, NamedTuple

import numpy as np

from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.base import Data
from fastkmeans.kernels.rows import Doubles
from fastkmeans.totals import Totals


class Settings(NamedTuple):
    max_iter: int
    tol: float  # relative to the variance of the data
    dtype: np.dtype[Any]  # of the published centres
    verbose: bool = False
    full_stop: str = "."  # scikit-learn ends the line of an iteration with one for "lloyd" but not for "elkan"


class Solution(NamedTuple):
    centers: Doubles  # exactly representable in the published dtype
    labels: Any
    totals: Totals
    n_iter: int


def lloyd(data: Data, seeds: Seeds, settings: Settings) -> Solution:
    """Alternate assignment and averaging until the centres rest."""
    run, centers, tolerance = data.start(seeds.labels), seeds.centers, 0.0
    for iteration in range(settings.max_iter):
        totals = run.assign(centers)
        if iteration == 0 and settings.tol:
            tolerance = settings.tol * data.variance(totals)
        refilled = (
            None
            if np.count_nonzero(totals.weights) == len(centers)
            else run.refill(centers, np.flatnonzero(totals.weights == 0))
        )
        previous, centers = centers, (refilled or totals).means
        shift = float((refilled or totals).shifts.sum())
        unchanged = totals.n_moved == 0 and refilled is None
        if settings.verbose:
            print(f"Iteration {iteration}, inertia {totals.inertia}{settings.full_stop}")
            _report_stop(iteration, unchanged, shift, tolerance)
        if unchanged or shift <= tolerance:
            break
    # Labels must be exact for the centres as they are published.
    centers = centers.astype(settings.dtype).astype(np.float64)
    if not np.array_equal(centers, previous) or refilled:
        totals = run.assign(centers)
    return Solution(centers, run.labels, totals, iteration + 1)


def _report_stop(iteration: int, unchanged: bool, shift: float, tolerance: float) -> None:
    if unchanged:
        print(f"Converged at iteration {iteration}: strict convergence.")
    elif shift <= tolerance:
        print(f"Converged at iteration {iteration}: center shift {shift} within tolerance {tolerance}.")
