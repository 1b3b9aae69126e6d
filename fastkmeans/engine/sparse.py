"""The tables, bounds and tallies that the kernels for sparse rows work on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastkmeans.engine.arrays import aligned, read_only, round_up
from fastkmeans.engine.source import as_rows
from fastkmeans.errors import not_finite
from fastkmeans.kernels import exact
from fastkmeans.kernels import sparse as kernels
from fastkmeans.kernels import sparse_sums as sums
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.kernels.sparse import ROUNDING, WIDTH, Compressed, Leads, Table
from fastkmeans.kernels.sums import WEAR
from fastkmeans.parallel import Task
from fastkmeans.totals import Totals

BLOCK_VALUES = 2**17  # distances held at a time
GRAIN = 128  # rows, or columns of a table
FEW_PER_COLUMN = 4  # values; with fewer, many columns are likely to be unused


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
        blur = 2.0**-40 * math.sqrt(norms[0, :k].max())
        return Table(self._columns, norms, blur), (20 + 4 * self._X.nnz / self._X.shape[0]) * (0.5 + width / WIDTH)

    def label(self, centers: Array) -> tuple[Ints, Doubles]:
        """Each row's nearest centre and its squared distance."""
        labels = np.empty(self._X.shape[0], np.int32)
        return labels, self.relabel(centers, Leads(np.empty(0), np.empty(0)), labels)

    def relabel(self, centers: Array, leads: Leads, labels: Ints) -> Doubles:
        """Make the labels right. Returns the squared distances of the rows that were due."""
        (table, cost), squares = self._table(centers), np.empty(len(labels))
        if self._assign.run((self._rows, table, leads, labels, squares), range(0, len(labels), GRAIN), cost):
            raise not_finite(self._X)
        return squares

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


class Travel:
    """The leads of n rows, worn down by the centres' moves."""

    def __init__(self, n: int, centers: Doubles, n_jobs: int | None) -> None:
        self.leads, self._centers = Leads(np.zeros(n), np.zeros(len(centers))), centers
        self._measure = Task(exact.own_distances, n_jobs)

    def move_to(self, centers: Doubles) -> None:
        (k, d), squares = centers.shape, np.empty(len(centers))
        args = (as_rows(self._centers), np.ascontiguousarray(centers), np.arange(k, dtype=np.int32), squares)
        self._measure.run(args, range(k), d)
        drifts, self._centers = np.sqrt(squares), centers
        self.leads.travel[:] = (self.leads.travel + drifts + drifts.max()) * (1 + ROUNDING)


class Averager:
    """Totals of any rows of d columns. With `kept`, unweighted rows are summed again only when they move.

    The means are written to two arrays by turns, since fresh ones cost more than filling them.
    """

    def __init__(self, k: int, d: int, n_jobs: int | None, *, kept: bool = False) -> None:
        self._average = Task(
            sums.average, n_jobs, lambda: sums.Scratch(np.zeros((d * (not kept), 4)), np.empty(d + 1, np.int64))
        )
        self._means, self._kept = [np.empty((k, d)), np.empty((k, d))], np.zeros((k * d * kept, 4))
        self._summary = np.zeros((5, k))
        self._counted: Ints | None = None

    def turn(self) -> None:
        self._means.reverse()

    def totals(self, rows: Compressed, weights: Doubles, labels: Ints, centers: Doubles, n_moved: int) -> Totals:
        before, self._counted = self._counted, labels.copy() if len(self._kept) else None
        summary = self._summary = self._summary.copy()
        following = False
        if before is not None and 3 * len(moved := np.flatnonzero(labels != before)) < len(labels):
            self._apply(
                rows, weights, np.concatenate([moved, ~moved]), np.concatenate([labels[moved], before[moved]]), centers
            )
            following = not ((summary[sums.PASSED] > WEAR * summary[sums.SCATTERS]) & (summary[sums.WEIGHTS] > 0)).any()
        if not following:
            self._kept.fill(0)
            summary.fill(0)
            self._apply(rows, weights, None, labels, centers)
        sizes, _, scatters, errors, shifts = summary
        return Totals(self._means[0], sizes, scatters, errors, shifts, n_moved)

    def _apply(self, rows: Compressed, weights: Doubles, entries: Longs | None, labels: Ints, centers: Doubles) -> None:
        """Book each entry, by default every row, to the cluster of its label."""
        k, d = centers.shape
        keys = labels.astype(np.min_scalar_type(k))  # narrow keys get a radix sort
        order = keys.argsort(kind="stable")
        bounds = keys[order].searchsorted(np.arange(k + 1, dtype=keys.dtype))
        entries = order if entries is None else entries[order]
        clusters = sums.Clusters(entries, bounds, read_only(centers), self._means[0], self._summary, self._kept)
        values = len(entries) * len(rows.values) / len(rows.starts)
        self._average.run((rows, weights, clusters), range(k), 3 * d + (5 * values + 20 * len(entries)) / k)
