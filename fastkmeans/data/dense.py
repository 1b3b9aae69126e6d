"""Rows in a dense array, in memory or on disk."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.data.base import UNWEIGHTED, Access, Data, LocalData, absorb_nearest, pick_farthest
from fastkmeans.data.sampling import Sample
from fastkmeans.engine.assigner import Follower, Repeater, label_all, label_and_measure, label_once, measure_own
from fastkmeans.engine.distances import all_distances
from fastkmeans.engine.nearest import nearest_centers
from fastkmeans.engine.plain import PlainScreen
from fastkmeans.engine.seeder import Seeder
from fastkmeans.engine.source import Source
from fastkmeans.engine.sums import Sums
from fastkmeans.engine.swaps import SwapSearch
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.kernels.target import PANEL
from fastkmeans.totals import Totals


class DenseRun:
    """`labels`, if given, are exact for the first centres."""

    def __init__(self, source: Source, weights: Doubles, labels: Ints | None, *, reused: bool) -> None:
        self._source, self._weights, self._reused, self._given = source, weights, reused, labels is not None
        self.labels = np.zeros(source.n, np.int32) if labels is None else labels
        self._sums: Sums | None = None
        self._follower = Follower(source, self.labels, reused=reused)

    def assign(self, centers: Doubles) -> Totals:
        source, labels, first = self._source, self.labels, self._sums is None
        self._sums = self._sums or Sums(source, self._weights, labels, centers)
        if first and self._given:
            blocks = source.blocks()
        elif first and not (self._reused and len(centers) <= PANEL):
            # First centres are often single rows, by which many centres would be grouped badly.
            blocks = label_once(source, centers, labels, reused=self._reused)
        else:
            blocks = self._follower.follow(centers, self._sums.radii, self._sums.is_behind)
        for rows in blocks:
            self._sums.follow(rows)
        return self._sums.totals(centers)

    def own_squares(self, centers: Doubles) -> Doubles:
        """Each row's squared distance to the centre of its label."""
        squares = np.empty(self._source.n)
        measure_own(self._source, centers, self.labels, squares)
        return squares

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        farthest = pick_farthest(self.own_squares(centers), self._weights, len(empty))
        if not len(farthest):
            return None
        assert self._sums is not None
        kept, self.labels[farthest] = self.labels[farthest], empty[: len(farthest)]
        for rows in self._source.blocks(self._sums.is_behind):
            self._sums.follow(rows)
        totals = self._sums.totals(centers)
        self.labels[farthest] = kept
        return totals


class Dense(LocalData):
    """Each row is read as X[i] * factors[i], if there are any."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self._source = Source(X, access.n_jobs, reused=access.reused, memory=access.memory, factors=factors)
        self.shape, self.weights, self.streamed = X.shape, weights, self._source.streamed
        self._access, self._weights = access, UNWEIGHTED if weights is None else weights

    def subset(self, sample: Sample) -> "Dense":
        return self._holding(self._source.gather(sample.indices), sample, self._access)

    def subsets(self) -> Callable[[Sample], Data]:
        """They take turns in one buffer, since fresh memory costs more than the copy. It is paid from the budget."""
        source, buffers = self._source, [np.empty((0, 0))]
        if not source.in_place or self.streamed:
            return self.subset

        def subset(sample: Sample) -> Data:
            if len(indices := sample.indices) > len(buffers[0]):
                source.codes = None
                buffers.clear()
                buffers.append(np.empty((len(indices), source.d), source.dtype))
            source.gather_into(indices, rows := buffers[0][: len(indices)])
            return self._holding(rows, sample, self._access._replace(memory=max(source.budget - buffers[0].nbytes, 0)))

        return subset

    def _holding(self, rows: Array, sample: Sample, access: Access) -> "Dense":
        factors = None if self._source.factors is None else self._source.factors[sample.indices]
        return Dense(rows, sample.weights, access._replace(reused=True), factors)

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        return label_and_measure(self._source, centers)

    def measurer(self) -> Callable[[Doubles], tuple[Ints, Doubles]]:
        repeater = Repeater(self._source, changing=False)

        def measure(centers: Doubles) -> tuple[Ints, Doubles]:
            labels = repeater.label(centers).copy()
            if isinstance(repeater.screen, PlainScreen):
                return labels, repeater.screen.squares.copy()
            measure_own(self._source, centers, labels, squares := np.empty(len(labels)))
            return labels, squares

        return measure

    def absorb(self, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        sums = Sums(self._source, self._weights, labels, centers, repaired=False)
        for rows in self._source.blocks():
            sums.follow(rows)
        return sums.absorb(centers, absorbed)

    def stepper(self, size: int) -> Callable[[Sample, Doubles, Doubles], tuple[Ints, Totals]]:
        """Batches pass through one buffer and one screen, since setting those up costs more than a batch."""
        source = self._source
        if not source.in_place or source.factors is not None:
            return lambda batch, *means: absorb_nearest(self.subset(batch), *means)
        batch = Dense(np.empty((size, source.d), source.dtype), None, self._access._replace(reused=False))
        buffer, repeater = batch._source, Repeater(batch._source, changing=True)
        buffer.sample = source.sample

        def step(drawn: Sample, centers: Doubles, absorbed: Doubles) -> tuple[Ints, Totals]:
            source.gather_into(drawn.indices, buffer.X)
            batch._weights = UNWEIGHTED if drawn.weights is None else drawn.weights
            return (labels := repeater.label(centers)), batch.absorb(labels, centers, absorbed)

        return step

    def swap_search(self, labels: Ints, totals: Totals) -> SwapSearch | None:
        return (
            SwapSearch(self._source, self._weights, totals.means, totals.weights, labels)
            if self._source.in_one_block
            else None
        )

    def take(self, indices: Longs) -> Doubles:
        return self._source.take(indices)

    def seeder(self, n_trials: int) -> Seeder:
        return Seeder(self._source, self._weights, n_trials)

    def start(self, labels: Ints | None = None) -> DenseRun:
        return DenseRun(self._source, self._weights, labels, reused=self._access.reused)

    def variance(self, totals: Totals) -> float:
        if self.weights is not None:
            together = np.zeros(self.shape[0], np.int32)
            heaviest = totals.means[[totals.weights.argmax()]]
            totals = DenseRun(self._source, np.sign(self.weights), together, reused=False).assign(heaviest)
        return totals.variance

    def predict(self, centers: Doubles) -> Ints:
        return label_all(self._source, centers)

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        return all_distances(self._source, centers, dtype)

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        return nearest_centers(self._source, centers, count)
