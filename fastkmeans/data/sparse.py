"""Rows in a SciPy CSR matrix, which is never densified."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.data.base import UNWEIGHTED, Access, LocalData, absorb_nearest, pick_farthest
from fastkmeans.data.sampling import Sample
from fastkmeans.engine.arrays import read_only
from fastkmeans.engine.capacity import new_distances
from fastkmeans.engine.nearest import rank_by_sorting
from fastkmeans.engine.sparse import Averager, Ruler, Travel, used_columns, weigh
from fastkmeans.kernels import sparse as kernels
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.kernels.sparse import Compressed
from fastkmeans.lazy import lazy
from fastkmeans.totals import Totals

MIN_DROPPED, KEPT_SHARE = 4096, 0.8  # narrower or fuller matrices do not repay a copy of their indices
KEPT_BYTES = 2**26  # of tallies that outgrow X
WORN = 2.0**-20  # of a cluster's weighted squares: a smaller scatter may have lost digits to uneven weights


def canonical(X: Any) -> Any:
    """float32 or float64 CSR that kernels can trust. It is X itself if that is fit."""
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64)
    starts, indices = X.indptr, X.indices
    sound = starts.shape == (X.shape[0] + 1,) and indices.shape == X.data.shape and indices.ndim == 1
    sound = sound and starts.dtype == indices.dtype and indices.dtype in (np.int32, np.int64)
    if not (sound and kernels.is_canonical(read_only(starts), read_only(indices), X.shape[1])):
        X = type(X)((X.data, indices, starts), shape=X.shape, copy=True)
        X.check_format(full_check=True)
        X.sum_duplicates()
    return X


class Columns(NamedTuple):
    """Those that a fit works on, out of `width`."""

    kept: Longs | None  # None for all
    width: int

    @property
    def share(self) -> float:
        return 1.0 if self.kept is None else len(self.kept) / self.width

    def widen(self, centers: Array) -> Array:
        if self.kept is None:
            return centers
        wide = np.zeros((len(centers), self.width), centers.dtype)
        wide[:, self.kept] = centers
        return wide


def drop_empty_columns(X: Any) -> tuple[Any, Columns]:
    """Hashed features leave most columns empty, and those would fill most of every table of centres."""
    if not isinstance(X, np.ndarray) and hasattr(X, "indptr") and X.shape[1] >= MIN_DROPPED:
        kept, indices = used_columns(X)
        if 0 < len(kept) < KEPT_SHARE * X.shape[1]:
            return type(X)((X.data, indices, X.indptr), shape=(X.shape[0], len(kept))), Columns(kept, X.shape[1])
    return X, Columns(None, X.shape[1])


class Sparse(LocalData):
    """`X` is `canonical`. Each row is read as X[i] * factors[i], if there are any."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self.X, self.shape, self.weights, self.access, self._factors = X, X.shape, weights, access, factors
        starts, indices, values = map(read_only, (X.indptr, X.indices, X.data))
        self.rows = Compressed(starts, indices, values, UNWEIGHTED if factors is None else factors)
        self.new_averager: Callable[[int, bool], Averager] = functools.partial(
            Averager, d=X.shape[1], n_jobs=access.n_jobs
        )

    @lazy
    def ruler(self) -> Ruler:
        return Ruler(self.X, self.rows, self.access.n_jobs)

    def take(self, indices: Longs) -> Doubles:
        (starts, columns, values, _), taken = self.rows, np.zeros((len(indices), self.shape[1]))
        for row, start, stop in zip(taken, starts[indices].tolist(), starts[indices + 1].tolist(), strict=True):
            row[columns[start:stop]] = values[start:stop]
        return taken if self._factors is None else taken * self._factors[indices, None]

    def subset(self, sample: Sample) -> "Sparse":
        factors = None if self._factors is None else self._factors[sample.indices]
        return Sparse(self.X[sample.indices], sample.weights, self.access, factors)

    def subsets(self) -> Callable[[Sample], "Sparse"]:
        """They share their memory for means, which for many columns costs more to get than to fill."""
        shared = functools.cache(self.new_averager)

        def subset(sample: Sample) -> Sparse:
            part = self.subset(sample)
            part.new_averager = shared
            return part

        return subset

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        return self.ruler.label(centers)

    def absorb(self, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        return self.new_averager(len(centers), False).absorb(weigh(self.rows, self.weights), labels, centers, absorbed)

    def stepper(self, size: int) -> Callable[[Sample, Doubles, Doubles], tuple[Ints, Totals]]:
        subset = self.subsets()
        return lambda batch, *means: absorb_nearest(subset(batch), *means)

    def seeder(self, n_trials: int) -> "SparseSeeder":
        return SparseSeeder(self)

    def start(self, labels: Any = None) -> "SparseRun":
        return SparseRun(self, self.weights)

    def variance(self, totals: Totals) -> float:
        if self.weights is not None:
            totals = SparseRun(self, np.sign(self.weights)).assign(totals.means[:1])
        return totals.variance

    def predict(self, centers: Array) -> Ints:
        return self.ruler.label(centers)[0]

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        out = new_distances(self.shape[0], len(centers), dtype)
        for rows, squares in self.ruler.squares(centers):
            np.sqrt(squares, out=out[rows])
        return out

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        return rank_by_sorting(self.ruler.squares(centers), self.shape[0], count)


class SparseRun:
    """Bounds and kept tallies each cost a pass over the centres, so they are for rows with more values than those."""

    def __init__(self, data: Sparse, weights: Doubles | None) -> None:
        self._data, self._weights, self._ruler = data, weights, data.ruler
        self._rows = weigh(data.rows, weights)
        self._averager: Averager | None = None
        self.labels = np.zeros(data.shape[0], np.int32)
        self._travel: Travel | None = None

    def assign(self, centers: Doubles) -> Totals:
        data, before, self.labels = self._data, self.labels, self.labels.copy()
        first, ample = self._travel is None, data.X.nnz > centers.size
        if self._travel is None:
            self._travel = Travel(len(before) * ample, centers, data.access.n_jobs)
        elif ample:
            self._travel.move_to(centers)
        leads = self._travel.leads
        if not ample or not (leads.expiry > leads.travel[before]).all():  # a table costs a pass over the centres
            self._ruler.relabel(centers, leads, self.labels)
        moved = (self.labels != before) | first
        n_moved = np.count_nonzero(moved if self._weights is None else self._weights[moved])
        if self._averager is None:
            roomy = data.X.nnz > 3 * centers.size or (ample and 32 * centers.size < KEPT_BYTES)
            self._averager = data.new_averager(len(centers), self._weights is None and roomy)
        self._averager.turn(afresh=first)
        return self._totals(centers, self.labels, int(n_moved))

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        labels, squares = self._ruler.label(centers)
        farthest = pick_farthest(squares, self._weights, len(empty))
        labels[farthest] = empty[: len(farthest)]
        return self._totals(centers, labels, len(farthest)) if len(farthest) else None

    def _totals(self, centers: Doubles, labels: Ints, n_moved: int) -> Totals:
        assert self._averager is not None
        totals = self._averager.totals(self._rows, labels, centers, n_moved)
        if self._rows.order is None:
            return totals
        # The weight of the rows that lack a column is a difference, in which light rows vanish beside heavy ones.
        if (totals.scatters < WORN * totals.weights * np.einsum("cj,cj->c", totals.means, totals.means)).any():
            return totals._replace(scatters=self._errors(totals.means, labels), errors=self._errors(centers, labels))
        return totals

    def _errors(self, points: Doubles, labels: Ints) -> Doubles:
        """Each cluster's weighted squared distances to its point, row by row."""
        own = [squares[np.arange(len(squares)), labels[rows]] for rows, squares in self._ruler.squares(points)]
        return np.bincount(labels, np.concatenate(own) * self._rows.weights, len(points)).astype(np.float64)


class SparseSeeder:
    labels = None

    def __init__(self, data: Sparse) -> None:
        self._ruler, self._weights = data.ruler, np.ones(data.shape[0]) if data.weights is None else data.weights
        self._nearest: Doubles | None = None

    def draw(self, fractions: Doubles) -> Longs:
        terms = self._weights if self._nearest is None else self._weights * self._nearest
        running = np.cumsum(terms if terms.any() else self._weights)
        return np.searchsorted(running[:-1], fractions * running[-1], side="right")

    def adopt_best(self, trials: Doubles) -> int:
        after = np.empty((len(trials), len(self._weights)))
        for rows, squares in self._ruler.squares(trials):
            np.minimum(squares.T, np.inf if self._nearest is None else self._nearest[rows], out=after[:, rows])
        best = int(np.einsum("ti,i->t", after, self._weights).argmin())
        self._nearest = after[best]
        return best
