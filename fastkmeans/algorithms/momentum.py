"""Lloyd's algorithm in a hurry: with momentum, and on rough labels where a back end has them."""

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Descent, Settings, conclude, descend_at_once
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.data.totals import Totals

MOMENTUM = 0.8  # of the means' last move; from 0.7 to 0.85 it halved the passes on embeddings and images alike


class _Hurried(Descent):
    """Rows go to centres that lie ahead of the means, unless the last pass gained nothing."""

    means: Doubles
    _within_ss = np.inf

    def _assign(self, iteration: int) -> Totals:
        self.totals = self._data.assign_roughly(self.run, self.centers)
        return self.totals

    def _move(self, iteration: int, totals: Totals) -> tuple[float, float, bool, bool]:
        _, shift, changed, refilled = super()._move(iteration, totals)
        before, self._within_ss = self._within_ss, float(np.add.reduce(totals.within_ss))
        means = np.asarray(self.centers)
        if iteration and self._within_ss < before:
            self.centers = means - self.means
            self.centers[totals.weights == 0] = 0  # a jump to a far row is no trend
            self.centers *= MOMENTUM
            self.centers += means
        self.means = means
        overshot = iteration > 0 and self._within_ss > before  # like a refill, that is no reason to stop
        return self._within_ss, shift, changed, refilled or overshot


def hurry(data: Data, seeds: Seeds, settings: Settings, *, exact: bool) -> Solution:
    """Unless the end is `exact`, it has no labels, and the totals are those of the last rough pass."""
    if solution := descend_at_once(data, seeds, settings):
        return solution
    descent = _Hurried(data, seeds, settings)
    descent.descend()
    centers, history = descent.means.astype(settings.dtype).astype(np.float64), descent.history
    if exact:
        return conclude(descent.run, centers, history)
    return Solution(centers, None, descent.totals, len(history), [*history, descent.totals.inertia])
