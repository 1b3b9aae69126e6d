"""The table of centres that sparse rows are measured against, and the margins by which rows are skipped."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints
from fastkmeans.capacity import require_tables
from fastkmeans.dense.exact import own_distances
from fastkmeans.dense.rows import as_rows
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import FLOAT64_SLACK, TIER_BITS
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.sparse.exact import (
    HIGH,
    TABLE_LANES,
    Compressed,
    SparseMargins,
    Table,
    assign_sparse,
    fill_squares,
    fill_table,
    sum_squares,
)
from fastkmeans.sparse.matrix import used_columns
from fastkmeans.threads.task import Task

HELD_DISTANCES = 2**17  # distances held at a time
SPARSE_GRAIN = 128  # rows, or columns of a table
NO_MARGINS = SparseMargins(False, np.empty(0), np.empty(0))
NO_TIERS = np.empty((0, 0, 0)), np.empty(0)
FEW_PER_COLUMN = 2  # values; with fewer, many columns are likely to be unused


class SparseDistances:
    """Distances from the rows to one set of centres after another. Its table holds only columns that are in use."""

    def __init__(self, X: Any, rows: Compressed, n_jobs: int | None) -> None:
        self._X, self._rows, d = X, rows, X.shape[1]
        if X.nnz < FEW_PER_COLUMN * d:
            self._wanted, indices = used_columns(X)
            self._rows = rows._replace(indices=read_only(indices))
        else:
            self._wanted = np.arange(d)
        functions = (sum_squares, fill_table, assign_sparse, fill_squares)
        self._sum_squares, self._fill_table, self._assign, self._fill_squares = (Task(f, n_jobs) for f in functions)
        self._columns, self._tiered = np.empty((0, 0)), False

    def _norms(self, centers: Array) -> Doubles:
        (k, d), norms = centers.shape, np.zeros((4, round_up(len(centers), TABLE_LANES)))
        norms[HIGH, k:] = np.inf
        if self._sum_squares.run((read_only(centers), norms), range(k), d):
            raise NotFiniteError
        return norms

    def _tiers(self, centers: Array) -> tuple[Doubles, Doubles]:
        """Norms by ranges of size, and the edges of those."""
        require_tables(5, *centers.shape)
        squares = np.square(centers, dtype=np.float64)
        levels = np.unique(np.frexp(squares[squares > 0])[1] // TIER_BITS)
        edges = np.append(0.0, np.ldexp(np.nextafter(1.0, 0), np.minimum((levels + 1) * TIER_BITS - 1, 1024)))
        parts = (centers * ((squares > above) & (squares <= up_to)) for above, up_to in itertools.pairwise(edges))
        return np.array([self._norms(part) for part in parts]).reshape(-1, 4, self._columns.shape[1]), edges

    def _table(self, centers: Array) -> tuple[Table, float]:
        """The table of these centres, which keep their dtype from call to call, and the cost of a row."""
        width, centers = round_up(len(centers), TABLE_LANES), read_only(centers)
        if self._columns.shape[1] != width:
            require_tables(1, width, len(self._wanted), centers.nbytes)
            del self._columns  # or two would be held at once
            self._columns = aligned((len(self._wanted), width), np.float64)
        norms = self._norms(centers)
        self._fill_table.run(
            (centers, self._wanted, self._columns), range(0, len(self._wanted), SPARSE_GRAIN), 3 * width
        )
        tiers = self._tiers(centers) if self._tiered else NO_TIERS
        cost = (20 + 4 * self._X.nnz / self._X.shape[0]) * (0.5 + width / TABLE_LANES)
        return Table(self._columns, norms, self._tiered, *tiers), cost

    def _sweep(self, run: Callable[[Table], int], centers: Array, table: Table) -> Table:
        """Run a kernel, and again with tiers if it asks for them. Returns the table that served."""
        while run(table):
            if self._tiered:
                raise NotFiniteError
            self._tiered = True
            table = self._table(centers)[0]
        return table

    def label(self, centers: Array) -> tuple[Ints, Doubles]:
        """Each row's nearest centre and its squared distance."""
        labels = np.empty(self._X.shape[0], np.int32)
        return labels, self.relabel(centers, NO_MARGINS, labels)

    def relabel(self, centers: Array, margins: SparseMargins, labels: Ints) -> Doubles:
        """Make the labels right. Returns the squared distances of the rows that were stale."""
        (table, cost), squares = self._table(centers), np.empty(len(labels))
        span = range(0, len(labels), SPARSE_GRAIN)
        self._sweep(
            lambda table: self._assign.run((self._rows, table, margins, labels, squares), span, cost), centers, table
        )
        return squares

    def squares(self, centers: Array) -> Iterator[tuple[slice, Doubles]]:
        """Squared distances to the centres, a block of rows at a time."""
        (table, cost), n = self._table(centers), self._X.shape[0]
        block = np.empty((min(n, HELD_DISTANCES // len(centers) + SPARSE_GRAIN), table.columns.shape[1]))

        def fill(table: Table) -> int:
            return self._fill_squares.run((self._rows, table, start, block), range(start, stop, SPARSE_GRAIN), cost)

        for start in range(0, n, len(block)):
            stop = min(start + len(block), n)
            table = self._sweep(fill, centers, table)
            yield slice(start, stop), block[: stop - start, : len(centers)]


class Travel:
    """The margins of n rows, which shrink as the centres move."""

    def __init__(self, n: int, centers: Doubles, n_jobs: int | None, *, kept: bool) -> None:
        self.margins, self._centers = SparseMargins(kept, np.zeros(n * kept), np.zeros(len(centers))), centers
        self._measure = Task(own_distances, n_jobs)

    def move_to(self, centers: Doubles) -> None:
        (k, d), squares = centers.shape, np.empty(len(centers))
        args = (as_rows(self._centers), np.ascontiguousarray(centers), np.arange(k, dtype=np.int32), squares)
        self._measure.run(args, range(k), d)
        drifts, self._centers = np.sqrt(squares), centers
        self.margins.travel[:] = (self.margins.travel + drifts + drifts.max()) * (1 + FLOAT64_SLACK)
