"""Rows in a dense array."""

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.data.base import Access
from fastkmeans.engine.assigner import Follower, label_once
from fastkmeans.engine.distances import all_distances
from fastkmeans.engine.nearest import nearest_centers
from fastkmeans.engine.seeder import Seeder
from fastkmeans.engine.source import Source
from fastkmeans.engine.sums import Sums
from fastkmeans.kernels import exact
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.totals import Totals

UNWEIGHTED = np.empty(0)


class DenseRun:
    """`labels`, if given, are exact for the first centres."""

    def __init__(self, source: Source, weights: Doubles, labels: Ints | None, *, reused: bool) -> None:
        self._source, self._weights, self._reused, self._given = source, weights, reused, labels is not None
        self.labels = np.zeros(source.n, np.int32) if labels is None else labels
        self._sums: Sums | None = None
        self._follower: Follower | None = None

    def assign(self, centers: Doubles) -> Totals:
        source, labels = self._source, self.labels
        if self._sums is None:
            self._sums = Sums(source, self._weights, labels, centers)
            blocks = source.blocks() if self._given else label_once(source, centers, labels, reused=self._reused)
        else:
            self._follower = self._follower or Follower(source, centers, labels)
            blocks = self._follower.follow(centers, self._sums.radii)
        for rows in blocks:
            self._sums.follow(rows)
        return self._sums.totals(centers)

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        source, distances = self._source, np.empty(self._source.n)
        source.run(exact.own_distances, (centers, self.labels, distances), 1024, source.exact_cost + source.read_cost)
        if len(self._weights):
            distances[self._weights == 0] = 0
        # Which of the farthest rows goes to which cluster follows NumPy's partition, as in scikit-learn.
        farthest = np.argpartition(distances, -len(empty))[: -len(empty) - 1 : -1].copy()
        farthest = farthest[distances[farthest] > 0]
        if not len(farthest):
            return None
        assert self._sums is not None
        kept, self.labels[farthest] = self.labels[farthest], empty[: len(farthest)]
        for rows in source.blocks():
            self._sums.follow(rows)
        totals = self._sums.totals(centers)
        self.labels[farthest] = kept
        return totals


class Dense:
    def __init__(self, X: Array, weights: Doubles | None, access: Access) -> None:
        self._source, self._reused = Source(X, access.n_jobs, reused=access.reused), access.reused
        self.shape, self.weights = X.shape, weights
        self._weights = UNWEIGHTED if weights is None else weights

    def take(self, indices: Longs) -> Doubles:
        return self._source.take(indices)

    def seeder(self, n_trials: int) -> Seeder:
        return Seeder(self._source, self._weights, n_trials)

    def start(self, labels: Ints | None = None) -> DenseRun:
        return DenseRun(self._source, self._weights, labels, reused=self._reused)

    def variance(self, totals: Totals) -> float:
        if self.weights is not None:
            together = np.zeros(self.shape[0], np.int32)
            heaviest = totals.means[[totals.weights.argmax()]]
            totals = DenseRun(self._source, np.sign(self.weights), together, reused=False).assign(heaviest)
        return totals.variance

    def predict(self, centers: Doubles) -> Ints:
        labels = np.zeros(self.shape[0], np.int32)
        for _ in label_once(self._source, centers, labels, reused=False):
            pass
        return labels

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        return all_distances(self._source, centers, dtype)

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        return nearest_centers(self._source, centers, count)
