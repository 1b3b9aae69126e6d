"""Rows in a SciPy CSR matrix, which is never densified."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.data.base import UNWEIGHTED, Access, Data, pick_farthest
from fastkmeans.engine.arrays import aligned, read_only, round_up
from fastkmeans.engine.capacity import new_distances
from fastkmeans.errors import not_finite
from fastkmeans.kernels import sparse as kernels
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.kernels.sparse import WIDTH, Compressed, Table
from fastkmeans.parallel import Task
from fastkmeans.totals import Totals

BLOCK_VALUES = 2**17  # distances held at a time
GRAIN = 128  # rows, or columns of a table
FEW_PER_COLUMN = 4  # values; with fewer, many columns are likely to be unused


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


class Ruler:
    """Distances from the rows to one set of centres after another. Its table holds only columns that are in use."""

    def __init__(self, X: Any, rows: Compressed, n_jobs: int | None) -> None:
        self._X, self._rows, d = X, rows, X.shape[1]
        if X.nnz < FEW_PER_COLUMN * d:
            used, slots = np.zeros(d, bool), np.empty(d, rows.indices.dtype)
            used[rows.indices] = True
            self._wanted = np.flatnonzero(used)
            slots[self._wanted] = np.arange(len(self._wanted))
            self._rows = rows._replace(indices=read_only(slots.take(rows.indices)))
        else:
            self._wanted = np.arange(d)
        functions = (kernels.sum_squares, kernels.fill_table, kernels.assign, kernels.fill_squares)
        self._sum_squares, self._fill_table, self._assign, self._fill_squares = (Task(f, n_jobs) for f in functions)
        self._columns = np.empty((0, 0))

    def _table(self, centers: Array) -> tuple[Table, float]:
        """The table of these centres, which keep their dtype from call to call, and the cost of a row."""
        (k, d), width, centers = centers.shape, round_up(len(centers), WIDTH), read_only(centers)
        if self._columns.shape[1] != width:
            self._columns = aligned((len(self._wanted), width), np.float64)
        norms = np.zeros((2, width))
        norms[0, k:] = np.inf
        if self._sum_squares.run((centers, norms), range(k), d):
            raise not_finite(self._X)
        self._fill_table.run((centers, self._wanted, self._columns), range(0, len(self._wanted), GRAIN), 3 * width)
        return Table(self._columns, norms), (20 + 4 * self._X.nnz / self._X.shape[0]) * (0.5 + width / WIDTH)

    def label(self, centers: Array) -> tuple[Ints, Doubles]:
        """Each row's nearest centre and its squared distance."""
        (table, cost), n = self._table(centers), self._X.shape[0]
        labels, squares = np.empty(n, np.int32), np.empty(n)
        if self._assign.run((self._rows, table, labels, squares), range(0, n, GRAIN), cost):
            raise not_finite(self._X)
        return labels, squares

    def squares(self, centers: Array) -> Iterator[tuple[slice, Doubles]]:
        """Squared distances to the centres, a block of rows at a time."""
        (table, cost), n = self._table(centers), self._X.shape[0]
        block = np.empty((min(n, BLOCK_VALUES // len(centers) + GRAIN), table.columns.shape[1]))
        for start in range(0, n, len(block)):
            stop = min(start + len(block), n)
            self._fill_squares.run((self._rows, table, start, block), range(start, stop, GRAIN), cost)
            if not block[: stop - start, 0].sum() < np.inf:
                raise not_finite(self._X)
            yield slice(start, stop), block[: stop - start, : len(centers)]


class Sparse(Data):
    """`X` is `canonical`. Each row is read as X[i] * factors[i], if there are any."""

    def __init__(self, X: Any, weights: Doubles | None, access: Access, factors: Doubles | None = None) -> None:
        self.X, self.shape, self.weights, self.access, self._factors = X, X.shape, weights, access, factors
        starts, indices, values = map(read_only, (X.indptr, X.indices, X.data))
        self.rows = Compressed(starts, indices, values, UNWEIGHTED if factors is None else factors)

    def ruler(self) -> Ruler:
        return Ruler(self.X, self.rows, self.access.n_jobs)

    def take(self, indices: Longs) -> Doubles:
        (starts, columns, values, _), taken = self.rows, np.zeros((len(indices), self.shape[1]))
        for row, start, stop in zip(taken, starts[indices].tolist(), starts[indices + 1].tolist(), strict=True):
            row[columns[start:stop]] = values[start:stop]
        return taken if self._factors is None else taken * self._factors[indices, None]

    def subset(self, indices: Longs, *, weighted: bool = True) -> "Sparse":
        weights = self.weights[indices] if weighted and self.weights is not None else None
        return Sparse(self.X[indices], weights, self.access, None if self._factors is None else self._factors[indices])

    def batch_assigner(self, size: int) -> Callable[[Longs, Doubles], Totals]:
        workspace = Workspace(self.shape[1], self.access.n_jobs)
        return lambda indices, centers: SparseRun(self.subset(indices, weighted=False), None, workspace).assign(centers)

    def seeder(self, n_trials: int) -> "SparseSeeder":
        return SparseSeeder(self)

    def start(self, labels: Any = None) -> "SparseRun":
        return SparseRun(self, self.weights)

    def variance(self, totals: Totals) -> float:
        if self.weights is not None:
            totals = SparseRun(self, np.sign(self.weights)).assign(totals.means[:1])
        return totals.variance

    def predict(self, centers: Array) -> Ints:
        return self.ruler().label(centers)[0]

    def distances(self, centers: Doubles, dtype: DTypeLike) -> Array:
        out = new_distances(self.shape[0], len(centers), dtype)
        for rows, squares in self.ruler().squares(centers):
            np.sqrt(squares, out=out[rows])
        return out

    def nearest(self, centers: Doubles, count: int) -> tuple[Doubles, Longs]:
        distances, indices = new_distances(self.shape[0], count), np.empty((self.shape[0], count), np.int64)
        for rows, squares in self.ruler().squares(centers):
            order = squares.argmin(axis=1, keepdims=True) if count == 1 else np.argsort(squares, axis=1, kind="stable")
            indices[rows] = order[:, :count]
            distances[rows] = np.sqrt(np.take_along_axis(squares, indices[rows], axis=1))
        return distances, indices


class Workspace:
    """Memory for means, which runs may share. Two arrays take turns, since fresh ones cost more than filling them."""

    def __init__(self, d: int, n_jobs: int | None) -> None:
        self.average = Task(
            kernels.average, n_jobs, lambda: kernels.Scratch(np.zeros((d, 4)), np.empty(d + 1, np.int64))
        )
        self.means: list[Doubles] = []

    def turn(self, shape: tuple[int, ...]) -> None:
        self.means.insert(0, self.means.pop() if len(self.means) == 2 else np.empty(shape))


class SparseRun:
    def __init__(self, data: Sparse, weights: Doubles | None, workspace: Workspace | None = None) -> None:
        self._data, self._weights, self._ruler = data, weights, data.ruler()
        self._workspace = workspace or Workspace(data.shape[1], data.access.n_jobs)
        self.labels = np.full(data.shape[0], -1, np.int32)

    def assign(self, centers: Doubles) -> Totals:
        before, (self.labels, self._squares) = self.labels, self._ruler.label(centers)
        moved = self.labels != before
        n_moved = np.count_nonzero(moved if self._weights is None else self._weights[moved])
        self._workspace.turn(centers.shape)
        return self._totals(centers, self.labels, int(n_moved))

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        farthest, labels = pick_farthest(self._squares.copy(), self._weights, len(empty)), self.labels.copy()
        labels[farthest] = empty[: len(farthest)]
        return self._totals(centers, labels, len(farthest)) if len(farthest) else None

    def _totals(self, centers: Doubles, labels: Ints, n_moved: int) -> Totals:
        (k, d), weights = centers.shape, self._weights
        members = labels.astype(np.min_scalar_type(k)).argsort(kind="stable")  # narrow keys get a radix sort
        bounds = np.bincount(labels + 1, minlength=k + 1).cumsum()
        clusters = kernels.Clusters(members, bounds, read_only(centers), self._workspace.means[0], np.empty((3, k)))
        args = (self._data.rows, UNWEIGHTED if weights is None else weights, clusters)
        self._workspace.average.run(args, range(k), 2 * d + 8 * self._data.X.nnz / k)
        sizes, scatters, shifts = clusters.summary
        errors = np.bincount(labels, self._squares if weights is None else self._squares * weights, k)
        return Totals(clusters.means, sizes, scatters, errors.astype(np.float64), shifts, n_moved)


class SparseSeeder:
    labels = None

    def __init__(self, data: Sparse) -> None:
        self._ruler, self._weights = data.ruler(), np.ones(data.shape[0]) if data.weights is None else data.weights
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
