"""Random swap (Fränti, 2018) with Hartigan's moves as its local search, for dense rows in memory."""

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.compiler.jit import Specialized
from fastkmeans.data.weights import Multipliers
from fastkmeans.dense.hartigan import MEAN_LANES, HartiganScratch, Partition, swap, sweep
from fastkmeans.dense.nearest import nearest_centers
from fastkmeans.dense.source import Source
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.threads.task import CALL_COST

MAX_SWEEPS = 100
HOPEFUL_SWEEPS = 8  # a trial is dropped when this many more sweeps as good as its last would not get it ahead
MIN_GAIN = 1e-9  # of the inertia: anything less may be rounding
NOTABLE = 1e-4  # of the inertia: a swap that gains less is kept, but counts as failed
DRAWS = 16  # swaps drawn at a time


def _visit_cost(d: int, k: int) -> float:
    return 40 + d / 2 + round_up(k, MEAN_LANES) * (d + 10) / 9


def trial_cost(n: int, d: int, k: int) -> float:
    """Each row is read for the swap, those of about six clusters are visited after it, and all after a success."""
    return 20_000 + n * (25 + d / 2 + _visit_cost(d, k) * min(1, 6 / k + 0.03))


class SwapSearch:
    """Holds the best partition so far, and a copy on which swaps are tried. `centers` are the means of `labels`."""

    def __init__(self, source: Source, weights: Multipliers, centers: Doubles, sizes: Doubles, labels: Ints) -> None:
        self._weights, (k, d) = weights.values if weights.given else 1.0, centers.shape
        self._multipliers = weights
        padded = round_up(k, MEAN_LANES)
        self._source, self._k, self._visit_cost = source, k, _visit_cost(d, k)
        self._sweep, self._swap = Specialized(sweep), Specialized(swap)
        distances, indices = nearest_centers(source, centers, 2)
        strayed = indices[:, 0] != labels  # rows that Lloyd's next iteration would have moved
        indices[strayed, 1] = indices[strayed, 0]
        means = (
            np.vstack([centers, np.full((padded - k, d), np.inf)]).reshape(-1, MEAN_LANES, d).transpose(0, 2, 1).copy()
        )
        fractions = self._weights / np.maximum(sizes[indices.T], np.finfo(float).tiny ** 0.5)
        margins = distances[:, 1] / np.sqrt(1 + fractions[1]) - distances[:, 0] / np.sqrt(
            np.maximum(1 - fractions[0], 1e-9)
        )
        self._best = Partition(
            means,
            np.concatenate([sizes, np.zeros(padded - k)]),
            np.zeros(padded),
            labels.copy(),
            indices[:, 1].astype(np.int32),
            np.where(strayed, -np.inf, margins),
            distances[:, 0] ** 2,
        )
        self._scratch = HartiganScratch(
            *(aligned(shape, np.float64) for shape in ((round_up(d, MEAN_LANES), 1), (padded,), means.shape))
        )
        self._descend(self._best, np.inf)

    @property
    def centers(self) -> Doubles:
        return np.concatenate(self._best.means.transpose(0, 2, 1))[: self._k].copy()

    def search(self, n_failures: int, random: np.random.Generator) -> None:
        """Try swaps until this many in a row have failed, or four times as many have been tried."""
        trial, failures = Partition._make(array.copy() for array in self._best), 0
        inertia = self._refresh()
        swaps: list[tuple[int, Doubles]] = []
        for _ in range(4 * n_failures):
            if failures == n_failures or inertia == 0:
                break
            swaps = swaps or self._draw_swaps(random)
            for array, original in zip(trial, self._best, strict=True):
                np.copyto(array, original)  # type: ignore[arg-type]
            trial.sizes.fill(0)
            self._scratch.offsets.fill(0)
            start, chosen, failures = 0.0, swaps.pop(), failures + 1
            for rows in self._source.blocks():
                start = self._swap(rows, self._multipliers, trial, self._scratch, start, *chosen)
            if self._descend(trial, start - inertia * (1 - MIN_GAIN)):
                self._best, trial = trial, self._best
                before, inertia, swaps = inertia, self._refresh(), []
                failures *= inertia > before * (1 - NOTABLE)

    def _sweep_blocks(self, partition: Partition, allowed: int) -> tuple[float, int]:
        gain = 0.0
        for rows in self._source.blocks():
            gain, allowed = self._sweep(rows, self._multipliers, partition, self._scratch, gain, allowed)
        return gain, allowed

    def _descend(self, partition: Partition, deficit: float) -> bool:
        """Sweep until no row moves, or a finite deficit looks hopeless. Returns whether it was made up."""
        allowed = int(CALL_COST / self._visit_cost) + 1
        for _ in range(MAX_SWEEPS):
            gain, left = self._sweep_blocks(partition, allowed)
            deficit -= gain
            if (gain == 0 and left) or HOPEFUL_SWEEPS * gain < deficit < np.inf:
                break
        return deficit < 0

    def _refresh(self) -> float:
        """Visit every row until none moves, so that their distances are current. Returns the inertia."""
        for _ in range(MAX_SWEEPS):
            self._best.expiry.fill(-np.inf)
            if self._sweep_blocks(self._best, self._source.n)[0] == 0:
                break
            self._descend(self._best, np.inf)
        self._running = np.cumsum(self._best.squares * self._weights)
        return float(self._running[-1])

    def _draw_swaps(self, random: np.random.Generator) -> list[tuple[int, Doubles]]:
        """Centres that are cheap to lose, each with a row that is far from its centre."""
        best = self._best
        margins = np.maximum(best.expiry - best.travel[best.labels] - best.travel[best.rivals], 0)
        losses = margins * (margins + 2 * np.sqrt(best.squares))
        utility = np.bincount(best.labels, losses * self._weights, self._k)
        pairs = random.integers(self._k, size=(2, DRAWS))
        centers = np.where(utility[pairs[0]] < utility[pairs[1]], pairs[0], pairs[1])
        targets = np.searchsorted(self._running[:-1], random.random(DRAWS) * self._running[-1], side="right")
        return list(zip(centers.tolist(), self._source.take(targets)[:, None], strict=True))
