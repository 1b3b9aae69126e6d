"""Dense rows behind the interface that the algorithms use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.data.descent import Coasted, Leeway, Limits, Solution
from fastkmeans.data.protocol import Access, Data, LocalData, absorb_nearest
from fastkmeans.data.sampling import Sample
from fastkmeans.data.totals import Totals
from fastkmeans.data.weights import as_multipliers
from fastkmeans.dense.assigner import Assigner
from fastkmeans.dense.distances import all_distances
from fastkmeans.dense.nearest import nearest_centers
from fastkmeans.dense.run import DenseRun
from fastkmeans.dense.screen import Usage
from fastkmeans.dense.seeding.seeder import DenseSeeder
from fastkmeans.dense.shards import Shards
from fastkmeans.dense.small import batch as small
from fastkmeans.dense.source import Source
from fastkmeans.dense.sums import RunningSums
from fastkmeans.dense.swaps import SwapSearch
from fastkmeans.lazy import lazy


class DenseData(LocalData):
    """Each row is read as X[i] * factors[i], if there are any."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self._X, self.shape, self.weights, self._access, self._factors = X, X.shape, weights, access, factors
        self._may_be_small = isinstance(X, np.ndarray) and X.size <= small.MAX_VALUES
        self.streamed = not self._may_be_small and self._source.streamed

    @lazy
    def _source(self) -> Source:
        access = self._access
        return Source(self._X, access.n_jobs, reused=access.reused, memory=access.memory, factors=self._factors)

    def _as_batch(self) -> small.Batch:
        values = self._X if self._factors is None else np.multiply(self._X, self._factors[:, None], dtype=np.float64)
        return small.one_problem(values, self.weights)

    def seed_at_once(self, k: int, n_trials: int, fractions: Doubles) -> Longs | None:
        # Only the draw of a second seed shows that the distances are finite.
        if k > 1 and self._may_be_small and small.is_small_to_seed(self.shape[0], self.shape[1], n_trials):
            return small.seed_one(self._as_batch(), k, n_trials, fractions)
        return None

    def descend_at_once(self, centers: Doubles, limits: Limits, dtype: np.dtype[Any], cosine: bool) -> Solution | None:
        if self._may_be_small and small.is_small(self.shape[0], self.shape[1], len(centers)):
            return small.descend_one(self._as_batch(), centers, limits, dtype, cosine)
        return None

    def assign_roughly(self, run: DenseRun, centers: Doubles) -> Totals:
        return run.assign_roughly(centers)

    def coast(self, run: DenseRun, totals: Totals, leeway: Leeway) -> Coasted | None:
        return run.coast(totals, leeway)

    def subset(self, sample: Sample) -> "DenseData":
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

    def _holding(self, rows: Array, sample: Sample, access: Access) -> "DenseData":
        factors = None if self._source.factors is None else self._source.factors[sample.indices]
        return DenseData(rows, sample.weights, access._replace(reused=True), factors)

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        return Assigner(self._source).measure(centers)

    def measurer(self) -> Callable[[Doubles], tuple[Ints, Doubles]]:
        return Assigner(self._source, Usage(repeated=True)).measure

    def absorb(self, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        sums = RunningSums(self._source, as_multipliers(self.weights), labels, centers, repaired=False)
        for rows in self._source.blocks():
            sums.update(rows)
        return sums.absorb(centers, absorbed)

    def stepper(self, size: int) -> Callable[[Sample, Doubles, Doubles], tuple[Ints, Totals]]:
        """Batches pass through one buffer and one screen, since setting those up costs more than a batch."""
        source = self._source
        if not source.in_place or source.factors is not None:
            return lambda batch, *means: absorb_nearest(self.subset(batch), *means)
        batch = DenseData(np.empty((size, source.d), source.dtype), None, self._access._replace(reused=False))
        buffer, assigner = batch._source, Assigner(batch._source, Usage(batched=True))
        buffer.probes = source.probes

        def step(drawn: Sample, centers: Doubles, absorbed: Doubles) -> tuple[Ints, Totals]:
            source.gather_into(drawn.indices, buffer.X)
            batch.weights = drawn.weights
            return (labels := assigner.label(centers)), batch.absorb(labels, centers, absorbed)

        return step

    def swap_search(self, labels: Ints, totals: Totals) -> SwapSearch | None:
        if self.streamed:
            return None
        return SwapSearch(self._source, as_multipliers(self.weights), totals.means, totals.weights, labels)

    def take(self, indices: Longs) -> Doubles:
        if self._may_be_small and self._factors is None:  # a small fit needs no source
            return self._X.take(indices, axis=0).astype(np.float64, copy=False)
        return self._source.take(indices)

    def take_columns(self, columns: Longs) -> Doubles:
        X, factors = self._source.X, self._source.factors
        parts = [X[rows][:, columns] for rows in self._source.slices()] if isinstance(X, Shards) else [X[:, columns]]
        values = np.ascontiguousarray(np.concatenate(parts).T, np.float64)
        return values if factors is None else values * factors

    def seeder(self, n_trials: int) -> DenseSeeder:
        return DenseSeeder(self._source, as_multipliers(self.weights), n_trials)

    def start(self, labels: Ints | None = None) -> DenseRun:
        return DenseRun(self._source, self.weights, labels, reused=self._access.reused)

    def pool(self, center: Doubles) -> Totals:
        counts, labels = None if self.weights is None else np.sign(self.weights), np.zeros(self.shape[0], np.int32)
        return DenseRun(self._source, counts, labels, reused=False).assign(center)

    def predict(self, centers: Doubles) -> Ints:
        return Assigner(self._source).label(centers)

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        return all_distances(self._source, centers, dtype)

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        return nearest_centers(self._source, centers, count)
