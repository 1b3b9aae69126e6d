"""Lloyd's algorithm (1982), and the choice among several starts of it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.protocol import Data, Run
from fastkmeans.data.totals import Totals


class Settings(NamedTuple):
    max_iter: int
    tol: float  # the centres rest when their squared shifts sum to this fraction of the variance of the data
    dtype: np.dtype[Any]  # of the published centres
    verbose: bool = False
    full_stop: str = "."  # scikit-learn ends the line of an iteration with one for "lloyd" but not for "elkan"
    stall: float = 0.0  # if positive, also stop when an iteration lowers the inertia by less than this fraction
    tick: Callable[[], object] | None = None  # called after every iteration


class Solution(NamedTuple):
    centers: Doubles  # exactly representable in the published dtype
    labels: Any
    totals: Totals
    n_iter: int
    history: list[float]  # the inertia at the start of each iteration, then the final one

    @property
    def inertia(self) -> float:
        return self.totals.inertia


def lloyd(data: Data, seeds: Seeds, settings: Settings) -> Solution:
    """Alternate assignment and averaging until the centres rest."""
    run, centers, tolerance, history = data.start(seeds.labels), seeds.centers, 0.0, [np.inf]
    for iteration in range(settings.max_iter):
        totals = run.assign(centers)
        history.append(totals.inertia)
        if iteration == 0 and settings.tol:
            tolerance = settings.tol * data.variance(totals)
        full = np.count_nonzero(totals.weights) == len(totals.weights)
        refilled = None if full else run.refill(centers, np.flatnonzero(totals.weights == 0))
        centers, shift = (refilled or totals).means, float(np.add.reduce((refilled or totals).shifts))
        unchanged = not totals.labels_changed and refilled is None
        stalled = settings.stall > 0 and refilled is None and history[-1] > history[-2] * (1 - settings.stall)
        _report(settings, iteration, history[-1], unchanged, shift, tolerance)
        if unchanged or shift <= tolerance or stalled:
            break
    return conclude(run, np.asarray(centers).astype(settings.dtype), history[1:])


def conclude(run: Run, centers: Doubles, history: list[float]) -> Solution:
    """Label the rows by the centres as they will be published."""
    centers = np.ascontiguousarray(centers, np.float64)
    totals = run.assign(centers)
    return Solution(centers, run.labels, totals, len(history), [*history, totals.inertia])


def _report(
    settings: Settings, iteration: int, inertia: float, unchanged: bool, shift: float, tolerance: float
) -> None:
    if settings.tick:
        settings.tick()
    if not settings.verbose:
        return
    print(f"Iteration {iteration}, inertia {inertia}{settings.full_stop}")
    if unchanged:
        print(f"Converged at iteration {iteration}: strict convergence.")
    elif shift <= tolerance:
        print(f"Converged at iteration {iteration}: center shift {shift} within tolerance {tolerance}.")


def best_of(starts: Iterable[Solution]) -> Solution:
    """The start of lowest inertia. As in scikit-learn, one that finds the same clusters again is no better."""

    def better(best: Solution, new: Solution) -> Solution:
        same = np.allclose(np.sort(new.totals.within_ss), np.sort(best.totals.within_ss), rtol=1e-10, atol=0)
        return new if new.inertia < best.inertia and not same else best

    return functools.reduce(better, starts)
