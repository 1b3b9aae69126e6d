"""One start of faiss's training, with the statistics that it keeps."""

from time import perf_counter
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Descent, Settings, conclude, descend_at_once
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.data.totals import Totals
from fastkmeans.estimators.inputs import to_host


class _Recorded(Descent):
    """The first `frozen` centres stay where they are, even if they have no rows."""

    def __init__(self, data: Data, start: Doubles, settings: Settings, frozen: int, rounded: bool) -> None:
        super().__init__(data, Seeds(start), settings)
        self._frozen, self._rounded = start[:frozen].copy(), rounded
        self.began, self.searching = perf_counter(), 0.0
        self.stats: list[dict[str, Any]] = []

    def _assign(self, iteration: int) -> Totals:
        began = perf_counter()
        totals = self.run.assign(self.centers)
        self.searching += perf_counter() - began
        return totals

    def _move(self, iteration: int, totals: Totals) -> tuple[float, float, bool, bool]:
        count, before = len(self._frozen), self.centers
        self.record(totals)
        weights = np.where((np.arange(len(totals.weights)) < count) & (totals.weights == 0), 1, totals.weights)
        inertia, shift, changed, refilled = super()._move(iteration, totals._replace(weights=weights))
        if count or self._rounded:
            self.centers = np.array(round_half_away(np.asarray(self.centers)) if self._rounded else self.centers)
            self.centers[:count] = self._frozen
            shift = float(np.square(self.centers - before).sum())
        return inertia, shift, changed, refilled

    def record(self, totals: Totals) -> None:
        weights = totals.weights
        if self._data.is_weighted:  # faiss counts rows
            weights = np.bincount(to_host(self.run.labels), minlength=len(weights)).astype(np.float64)
        weights = weights / weights.sum()
        times = {"time": perf_counter() - self.began, "time_search": self.searching}
        empty = int(np.count_nonzero(weights[len(self._frozen) :] == 0))
        self.stats.append(times | {"imbalance_factor": float(len(weights) * np.square(weights).sum()), "nsplit": empty})


def round_half_away(values: Doubles) -> Doubles:
    return np.trunc(values + np.copysign(0.5, values))


class Start:
    """One run. `objectives` end, as in faiss, with the first that has hardly changed."""

    def __init__(self, sample: Data, start: Doubles, cp: Any, frozen: int) -> None:
        settings = Settings(cp.niter, 0.0, np.dtype(np.float32), bool(cp.verbose), stall=float(cp.early_stop_threshold))
        self._arguments: Any = sample, start, settings, frozen, bool(cp.int_centroids)
        self._stats: list[dict[str, Any]] | None = None
        plain = cp.niter and not frozen and not cp.int_centroids
        self.solution = (descend_at_once(sample, Seeds(start), settings) if plain else None) or self._descend()
        inertias = np.array(self.solution.history[: cp.niter])
        if cp.early_stop_threshold:  # the run has then stopped at the last that faiss would list
            inertias = inertias[: self.solution.n_iter]
        self.objectives = self.solution.totals.weights.sum() - inertias if cp.spherical else inertias

    def _descend(self) -> Solution:
        descent, self._arguments = _Recorded(*self._arguments), None
        descent.descend()
        solution = conclude(descent.run, np.asarray(descent.centers).astype(np.float32), descent.history)
        descent.record(solution.totals)
        self._stats = descent.stats
        return solution._replace(labels=None)

    def stats(self) -> list[dict[str, Any]]:
        """A small run is one compiled call, which keeps none. So it is made again, step by step."""
        if self._stats is None:
            self._descend()
        return [{"obj": obj, **stats} for obj, stats in zip(self.objectives.tolist(), self._stats or (), strict=False)]
