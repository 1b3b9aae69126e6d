"""Rows in a SciPy CSR matrix, which is never densified."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans import parallel
from fastkmeans.data.base import UNWEIGHTED, Access, Data, pick_farthest
from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.capacity import new_distances
from fastkmeans.errors import not_finite
from fastkmeans.kernels import sparse as kernels
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.kernels.sparse import COLUMN_RUN, WIDTH, Compressed, Table
from fastkmeans.totals import Totals

BLOCK_VALUES = 2**20  # distances held at a time


def _compressed(matrix: Any, factors: Doubles) -> Compressed:
    parts = [np.ascontiguousarray(part).view() for part in (matrix.indptr, matrix.indices, matrix.data)]
    for part in parts:
        part.flags.writeable = False
    return Compressed(parts[0], parts[1], parts[2], factors)


class Sparse(Data):
    """`X` is float32 or float64 CSR in canonical form. Each row is read as X[i] * factors[i], if there are any."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self.X, self.shape, self.weights, self._access, self._factors = X, X.shape, weights, access, factors
        self.rows = _compressed(X, UNWEIGHTED if factors is None else factors)

    @functools.cached_property
    def by_column(self) -> Compressed:
        """A transposed copy, from which each column's means are made by one thread in one place."""
        return _compressed(self.X.tocsc(), self.rows.factors)

    def over_rows(self, kernel: Callable[..., int], table: Table, *args: Any, span: range | None = None) -> int:
        cost = (10 + 4 * self.X.nnz / self.shape[0]) * (1 + table.columns.shape[1] / WIDTH)
        return parallel.run(
            kernel, (self.rows, table, *args), span or range(0, self.shape[0], 256), cost, self._access.n_jobs
        )

    def over_columns(
        self, kernel: Callable[..., int], width: int, *args: Any, scratches: parallel.Scratches | None = None
    ) -> None:
        cost = width + 10 * self.X.nnz / self.shape[1]
        parallel.run(kernel, args, range(0, self.shape[1], COLUMN_RUN), cost, self._access.n_jobs, scratches)

    def table(self, centers: Doubles, columns: Doubles | None = None) -> Table:
        """The table of these centres. `columns` holds them already."""
        (k, d), width = centers.shape, round_up(len(centers), WIDTH)
        if columns is None:
            columns = aligned((d, width), np.float64)
            columns[:, :k], columns[:, k:] = centers.T, 0
        partial, norms = np.zeros((-(-d // COLUMN_RUN), 2, width)), np.zeros((2, width))
        self.over_columns(kernels.sum_squares, width, columns, partial)
        kernels.combine_squares(partial, norms)
        norms[0, k:] = np.inf
        return Table(columns, norms)

    def label(self, table: Table) -> tuple[Ints, Doubles]:
        labels, squares = np.empty(self.shape[0], np.int32), np.empty(self.shape[0])
        if self.over_rows(kernels.assign, table, labels, squares):
            raise not_finite(self.X)
        return labels, squares

    def squares(self, centers: Doubles) -> Iterator[tuple[slice, Doubles]]:
        """Squared distances to the centres, a block of rows at a time."""
        table, n = self.table(centers), self.shape[0]
        block = np.empty((min(n, BLOCK_VALUES // len(centers) + 1), table.columns.shape[1]))
        for start in range(0, n, len(block)):
            stop = min(start + len(block), n)
            self.over_rows(kernels.fill_squares, table, start, block, span=range(start, stop, 256))
            if not block[: stop - start, 0].sum() < np.inf:
                raise not_finite(self.X)
            yield slice(start, stop), block[: stop - start, : len(centers)]

    def take(self, indices: Longs) -> Doubles:
        rows = self.X[indices].astype(np.float64).toarray()
        return rows if self._factors is None else rows * self._factors[indices, None]

    def subset(self, indices: Longs, *, weighted: bool = True) -> "Sparse":
        weights = self.weights[indices] if weighted and self.weights is not None else None
        return Sparse(self.X[indices], weights, self._access, None if self._factors is None else self._factors[indices])

    def seeder(self, n_trials: int) -> "SparseSeeder":
        return SparseSeeder(self)

    def start(self, labels: Any = None) -> "SparseRun":
        return SparseRun(self)

    def variance(self, totals: Totals) -> float:
        run = SparseRun(self, None if self.weights is None else np.sign(self.weights))
        together = run.assign(run.assign(np.array(totals.means[:1])).means)
        return together.inertia / together.weights[0] / self.shape[1]

    def predict(self, centers: Doubles) -> Ints:
        return self.label(self.table(centers))[0]

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        out = new_distances(self.shape[0], len(centers), dtype)
        for rows, squares in self.squares(centers):
            np.sqrt(squares, out=out[rows])
        return out

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        distances, indices = new_distances(self.shape[0], count), np.empty((self.shape[0], count), np.int64)
        for rows, squares in self.squares(centers):
            order = squares.argmin(axis=1, keepdims=True) if count == 1 else np.argsort(squares, axis=1, kind="stable")
            indices[rows] = order[:, :count]
            distances[rows] = np.sqrt(np.take_along_axis(squares, indices[rows], axis=1))
        return distances, indices


class SparseRun:
    """Means are views of two tables that take turns, which saves a transposition and a k x d array on every pass."""

    def __init__(self, data: Sparse, weights: Doubles | None = None) -> None:
        self._data, self._weights = data, data.weights if weights is None else weights
        self.labels = np.full(data.shape[0], -1, np.int32)
        self._means: Doubles | None = None
        self._next: Doubles

    def assign(self, centers: Doubles) -> Totals:
        if centers is self._means:
            self._table, self._next = self._data.table(centers, self._next), self._table.columns
        else:
            self._table = self._data.table(centers)
            self._next = aligned(self._table.columns.shape, np.float64)
        before, (self.labels, self._squares) = self.labels, self._data.label(self._table)
        moved = self.labels != before
        n_moved = np.count_nonzero(moved if self._weights is None else self._weights[moved])
        return self._totals(len(centers), self.labels, int(n_moved))

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        farthest, labels = pick_farthest(self._squares.copy(), self._weights, len(empty)), self.labels.copy()
        labels[farthest] = empty[: len(farthest)]
        return self._totals(len(centers), labels, len(farthest)) if len(farthest) else None

    def _totals(self, k: int, labels: Ints, n_moved: int) -> Totals:
        data, weights, (d, width) = self._data, self._weights, self._next.shape
        sizes = np.bincount(labels, weights, width).astype(np.float64)
        errors = np.bincount(labels, self._squares if weights is None else self._squares * weights, k).astype(
            np.float64
        )
        partial = np.zeros((-(-d // COLUMN_RUN), width))
        args = (
            data.by_column,
            UNWEIGHTED if weights is None else weights,
            labels,
            sizes,
            self._table.columns,
            self._next,
            partial,
        )
        data.over_columns(
            kernels.average, width, *args, scratches=parallel.Scratches(lambda: aligned((3, width), np.float64, 0))
        )
        self._means, shifts = self._next[:, :k].T, partial.sum(axis=0)[:k]
        return Totals(self._means, sizes[:k], np.maximum(errors - sizes[:k] * shifts, 0), errors, shifts, n_moved)


class SparseSeeder:
    labels = None

    def __init__(self, data: Sparse) -> None:
        self._data, self._weights = data, np.ones(data.shape[0]) if data.weights is None else data.weights
        self._nearest: Doubles | None = None

    def draw(self, fractions: Doubles) -> Longs:
        terms = self._weights if self._nearest is None else self._weights * self._nearest
        running = np.cumsum(terms if terms.any() else self._weights)
        return np.searchsorted(running[:-1], fractions * running[-1], side="right")

    def adopt_best(self, trials: Doubles) -> int:
        after = np.empty((len(trials), len(self._weights)))
        for rows, squares in self._data.squares(trials):
            np.minimum(squares.T, np.inf if self._nearest is None else self._nearest[rows], out=after[:, rows])
        best = int(np.einsum("ti,i->t", after, self._weights).argmin())
        self._nearest = after[best]
        return best
