"""Sparse rows behind the interface that the algorithms use."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.capacity import new_distances
from fastkmeans.data.protocol import Access, LocalData, absorb_nearest, pick_farthest
from fastkmeans.data.sampling import Sample
from fastkmeans.data.totals import Totals
from fastkmeans.data.weights import as_multipliers
from fastkmeans.dense.nearest import rank_by_sorting
from fastkmeans.lazy import lazy
from fastkmeans.simd.arrays import read_only, squared_norms
from fastkmeans.sparse.distances import Compressed, SparseDistances, Travel
from fastkmeans.sparse.sums import SparseSums, weigh

KEPT_BYTES = 2**26  # of tallies that outgrow X
LEAST_WITHIN_SS = 2.0**-20  # of a cluster's weighted squares: a smaller sum may have lost digits to uneven weights


class SparseData(LocalData):
    """`X` is `canonical`. Each row is read as X[i] * factors[i], if there are any."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self.X, self.shape, self.weights, self.access, self._factors = X, X.shape, weights, access, factors
        starts, indices, values = map(read_only, (X.indptr, X.indices, X.data))
        self.rows = Compressed(starts, indices, values, as_multipliers(factors))
        self.new_sums: Callable[[int, bool], SparseSums] = functools.partial(
            SparseSums, d=X.shape[1], n_jobs=access.n_jobs
        )

    @lazy
    def table(self) -> SparseDistances:
        return SparseDistances(self.X, self.rows, self.access.n_jobs)

    def take(self, indices: Longs) -> Doubles:
        (starts, columns, values, _), taken = self.rows, np.zeros((len(indices), self.shape[1]))
        for row, start, stop in zip(taken, starts[indices].tolist(), starts[indices + 1].tolist(), strict=True):
            row[columns[start:stop]] = values[start:stop]
        return taken if self._factors is None else taken * self._factors[indices, None]

    def take_columns(self, columns: Longs) -> Doubles:
        values = np.ascontiguousarray(self.X[:, columns].toarray().T, np.float64)
        return values if self._factors is None else values * self._factors

    def subset(self, sample: Sample) -> "SparseData":
        factors = None if self._factors is None else self._factors[sample.indices]
        return SparseData(self.X[sample.indices], sample.weights, self.access, factors)

    def subsets(self) -> Callable[[Sample], "SparseData"]:
        """They share their memory for means, which for many columns costs more to get than to fill."""
        shared = functools.cache(self.new_sums)

        def subset(sample: Sample) -> SparseData:
            part = self.subset(sample)
            part.new_sums = shared
            return part

        return subset

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        return self.table.label(centers)

    def absorb(self, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        return self.new_sums(len(centers), False).absorb(weigh(self.rows, self.weights), labels, centers, absorbed)

    def stepper(self, size: int) -> Callable[[Sample, Doubles, Doubles], tuple[Ints, Totals]]:
        subset = self.subsets()
        return lambda batch, *means: absorb_nearest(subset(batch), *means)

    def seeder(self, n_trials: int) -> "SparseSeeder":
        return SparseSeeder(self)

    def start(self, labels: Any = None) -> "SparseRun":
        return SparseRun(self, self.weights)

    def pool(self, center: Doubles) -> Totals:
        return SparseRun(self, None if self.weights is None else np.sign(self.weights)).assign(center)

    def predict(self, centers: Array) -> Ints:
        return self.table.label(centers)[0]

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        out = new_distances(self.shape[0], len(centers), dtype)
        for rows, squares in self.table.squares(centers):
            np.sqrt(squares, out=out[rows])
        return out

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        return rank_by_sorting(self.table.squares(centers), self.shape[0], count)


class SparseRun:
    """Bounds and kept tallies each cost a pass over the centres, so they are for rows with more values than those."""

    def __init__(self, data: SparseData, weights: Doubles | None) -> None:
        self._data, self._weights, self._distances = data, weights, data.table
        self._rows = weigh(data.rows, weights)
        self._sums: SparseSums | None = None
        self.labels = np.zeros(data.shape[0], np.int32)
        self._travel: Travel | None = None

    def assign(self, centers: Doubles) -> Totals:
        data, before, self.labels = self._data, self.labels, self.labels.copy()
        first, ample = self._travel is None, data.X.nnz > centers.size
        if self._travel is None:
            self._travel = Travel(len(before), centers, data.access.n_jobs, kept=ample)
        elif ample:
            self._travel.move_to(centers)
        margins = self._travel.margins
        if not ample or not (margins.expiry > margins.travel[before]).all():  # a table costs a pass over the centres
            self._distances.relabel(centers, margins, self.labels)
        moved = (self.labels != before) | first
        changed = bool((moved if self._weights is None else self._weights[moved]).any())
        if self._sums is None:
            roomy = data.X.nnz > 3 * centers.size or (ample and 32 * centers.size < KEPT_BYTES)
            self._sums = data.new_sums(len(centers), self._weights is None and roomy)
        self._sums.turn(afresh=first)
        return self._totals(centers, self.labels, changed)

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        labels, squares = self._distances.label(centers)
        farthest = pick_farthest(squares, self._weights, len(empty))
        labels[farthest] = empty[: len(farthest)]
        return self._totals(centers, labels, True) if len(farthest) else None

    def _totals(self, centers: Doubles, labels: Ints, labels_changed: bool) -> Totals:
        assert self._sums is not None
        totals = self._sums.totals(self._rows, labels, centers, labels_changed)
        if self._rows.order is None:
            return totals
        # The weight of the rows that lack a column is a difference, in which light rows vanish beside heavy ones.
        if (totals.within_ss < LEAST_WITHIN_SS * totals.weights * squared_norms(totals.means)).any():
            within_ss, inertias = (self._inertias(points, labels) for points in (totals.means, centers))
            return totals._replace(within_ss=within_ss, inertias=inertias)
        return totals

    def _inertias(self, points: Doubles, labels: Ints) -> Doubles:
        """Each cluster's weighted squared distances to its point, row by row."""
        own = [squares[np.arange(len(squares)), labels[rows]] for rows, squares in self._distances.squares(points)]
        return np.bincount(labels, np.concatenate(own) * self._rows.weights.values, len(points)).astype(np.float64)


class SparseSeeder:
    labels = None

    def __init__(self, data: SparseData) -> None:
        self._distances, self._weights = data.table, np.ones(data.shape[0]) if data.weights is None else data.weights
        self._nearest: Doubles | None = None

    def draw(self, fractions: Doubles) -> Longs:
        terms = self._weights if self._nearest is None else self._weights * self._nearest
        running = np.cumsum(terms if terms.any() else self._weights)
        return np.searchsorted(running[:-1], fractions * running[-1], side="right")

    def adopt_best(self, trials: Doubles) -> int:
        after = np.empty((len(trials), len(self._weights)))
        for rows, squares in self._distances.squares(trials):
            np.minimum(squares.T, np.inf if self._nearest is None else self._nearest[rows], out=after[:, rows])
        best = int(np.einsum("ti,i->t", after, self._weights).argmin())
        self._nearest = after[best]
        return best
