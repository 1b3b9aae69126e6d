"""Lloyd's algorithm (1982), and the choice among several starts of it."""

import functools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.descent import AT_REST, UNCHANGED, Leeway, Limits, Solution, iterate, reason_to_stop
from fastkmeans.data.protocol import Data, Run
from fastkmeans.data.totals import Totals


class Settings(NamedTuple):
    """`Limits` explains `max_iter`, `tol` and `stall`."""

    max_iter: int
    tol: float
    dtype: np.dtype[Any]  # of the published centres
    verbose: bool = False
    full_stop: str = "."  # scikit-learn ends the line of an iteration with one for "lloyd" but not for "elkan"
    stall: float = 0.0
    tick: Callable[[], object] | None = None  # called after every iteration

    @property
    def limits(self) -> Limits:
        return Limits(int(self.max_iter), float(self.tol), self.stall)

    @property
    def watched(self) -> bool:
        """Every iteration must then come through Python as it is made."""
        return bool(self.verbose or self.tick)


class Descent:
    """The steps of Lloyd's loop for any `Data`."""

    def __init__(self, data: Data, seeds: Seeds, settings: Settings) -> None:
        self._data, self._settings, self.run, self.centers = data, settings, data.start(seeds.labels), seeds.centers
        self.history: list[float] = []
        self._variance, self._ahead = 0.0, deque[tuple[float, float, bool, bool]]()

    def step(self, iteration: int) -> tuple[float, float, bool, bool]:
        if not self._ahead:
            self._ahead.append(self._move(iteration, self._assign(iteration)))
        return self._ahead.popleft()

    def _assign(self, iteration: int) -> Totals:
        """Make a pass, and any further ones that the back end can make by itself."""
        totals, settings = self.run.assign(self.centers), self._settings
        if iteration and not settings.watched:
            tolerance, passes = float(settings.tol * self._variance), int(settings.max_iter) - iteration - 1
            leeway = Leeway(passes, tolerance, float(settings.stall), self.history[-1])
            if coasted := self._data.coast(self.run, totals, leeway):
                steps, self.centers, totals = coasted
                self.history += [inertia for inertia, _ in steps]
                self._ahead += [(*step, True, False) for step in steps]
        return totals

    def _move(self, iteration: int, totals: Totals) -> tuple[float, float, bool, bool]:
        self.history.append(totals.inertia)
        if iteration == 0 and self._settings.tol:  # before a refill reuses the memory of these totals
            self._variance = self._data.variance(totals)
        full = np.count_nonzero(totals.weights) == len(totals.weights)
        refilled = None if full else self.run.refill(self.centers, np.flatnonzero(totals.weights == 0))
        self.centers, self.shift = (refilled or totals).means, float(np.add.reduce((refilled or totals).shifts))
        if self._settings.tick:
            self._settings.tick()
        if self._settings.verbose:
            print(f"Iteration {iteration}, inertia {totals.inertia}{self._settings.full_stop}")
        return self.history[-1], self.shift, totals.labels_changed, refilled is not None

    def variance(self) -> float:
        return self._variance

    def descend(self) -> None:
        settings, parts = self._settings, (Descent.step, Descent.variance, reason_to_stop.py_func)  # type: ignore[attr-defined]
        n_iter, reason, tolerance = iterate.py_func(*parts, self, settings.limits)  # type: ignore[attr-defined]
        if settings.verbose and reason == UNCHANGED:
            print(f"Converged at iteration {n_iter - 1}: strict convergence.")
        elif settings.verbose and reason == AT_REST:
            print(f"Converged at iteration {n_iter - 1}: center shift {self.shift} within tolerance {tolerance}.")


def descend_at_once(data: Data, seeds: Seeds, settings: Settings) -> Solution | None:
    return None if settings.watched else data.descend_at_once(seeds.centers, settings.limits, settings.dtype, False)


def lloyd(data: Data, seeds: Seeds, settings: Settings) -> Solution:
    """Alternate assignment and averaging until the centres rest."""
    if solution := descend_at_once(data, seeds, settings):
        return solution
    descent = Descent(data, seeds, settings)
    descent.descend()
    return conclude(descent.run, np.asarray(descent.centers).astype(settings.dtype), descent.history)


def conclude(run: Run, centers: Doubles, history: list[float]) -> Solution:
    """Label the rows by the centres as they will be published."""
    centers = np.ascontiguousarray(centers, np.float64)
    totals = run.assign(centers)
    return Solution(centers, run.labels, totals, len(history), [*history, totals.inertia])


def is_better(inertia: Any, within_ss: Doubles, best_inertia: Any, best_within_ss: Doubles) -> Any:
    """For one start, or for one of each problem. As in scikit-learn, finding the same clusters again is no better."""
    found, best = np.sort(within_ss), np.sort(best_within_ss)
    return (inertia < best_inertia) & (np.abs(found - best) > 1e-10 * best).any(axis=-1)


def best_of(starts: Iterable[Solution]) -> Solution:
    def better(best: Solution, new: Solution) -> Solution:
        return new if is_better(new.inertia, new.totals.within_ss, best.inertia, best.totals.within_ss) else best

    return functools.reduce(better, starts)
