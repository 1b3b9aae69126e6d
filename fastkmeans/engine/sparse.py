"""The tables, bounds and tallies that the kernels for sparse rows work on."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastkmeans.engine.arrays import aligned, read_only, round_up
from fastkmeans.engine.capacity import require_tables
from fastkmeans.engine.source import as_rows
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import exact
from fastkmeans.kernels import sparse as kernels
from fastkmeans.kernels import sparse_sums as sums
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs
from fastkmeans.kernels.sparse import HIGH, ROUNDING, RUN, TIER_BITS, WIDTH, Compressed, Leads, Table
from fastkmeans.kernels.sums import WEAR
from fastkmeans.parallel import Task
from fastkmeans.totals import Totals

BLOCK_VALUES = 2**17  # distances held at a time
GRAIN = 128  # rows, or columns of a table
NOTHING = np.empty(0)
NO_TIERS = np.empty((0, 0, 0)), np.empty(0)
FEW_PER_COLUMN = 2  # values; with fewer, many columns are likely to be unused


def used_columns(X: Any) -> tuple[Longs, Array]:
    """The columns that hold a value, and X's indices counted among those alone."""
    used, slots = np.zeros(X.shape[1], bool), np.empty(X.shape[1], X.indices.dtype)
    used[X.indices] = True
    columns = np.flatnonzero(used)
    slots[columns] = np.arange(len(columns))
    return columns, slots.take(X.indices)


class Ruler:
    """Distances from the rows to one set of centres after another. Its table holds only columns that are in use."""

    def __init__(self, X: Any, rows: Compressed, n_jobs: int | None) -> None:
        self._X, self._rows, d = X, rows, X.shape[1]
        if X.nnz < FEW_PER_COLUMN * d:
            self._wanted, indices = used_columns(X)
            self._rows = rows._replace(indices=read_only(indices))
        else:
            self._wanted = np.arange(d)
        functions = (kernels.sum_squares, kernels.fill_table, kernels.assign, kernels.fill_squares)
        self._sum_squares, self._fill_table, self._assign, self._fill_squares = (Task(f, n_jobs) for f in functions)
        self._columns, self._tiered = np.empty((0, 0)), False

    def _norms(self, centers: Array) -> Doubles:
        (k, d), norms = centers.shape, np.zeros((4, round_up(len(centers), WIDTH)))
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
        (k, _), width, centers = centers.shape, round_up(len(centers), WIDTH), read_only(centers)
        if self._columns.shape[1] != width:
            require_tables(1, width, len(self._wanted), centers.nbytes)
            del self._columns  # or two would be held at once
            self._columns = aligned((len(self._wanted), width), np.float64)
        norms = self._norms(centers)
        self._fill_table.run((centers, self._wanted, self._columns), range(0, len(self._wanted), GRAIN), 3 * width)
        tiers, blur = self._tiers(centers) if self._tiered else NO_TIERS, 2.0**-40 * math.sqrt(norms[HIGH, :k].max())
        cost = (20 + 4 * self._X.nnz / self._X.shape[0]) * (0.5 + width / WIDTH)
        return Table(self._columns, norms, *tiers, blur), cost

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
        return labels, self.relabel(centers, Leads(np.empty(0), np.empty(0)), labels)

    def relabel(self, centers: Array, leads: Leads, labels: Ints) -> Doubles:
        """Make the labels right. Returns the squared distances of the rows that were due."""
        (table, cost), squares = self._table(centers), np.empty(len(labels))
        span = range(0, len(labels), GRAIN)
        self._sweep(
            lambda table: self._assign.run((self._rows, table, leads, labels, squares), span, cost), centers, table
        )
        return squares

    def squares(self, centers: Array) -> Iterator[tuple[slice, Doubles]]:
        """Squared distances to the centres, a block of rows at a time."""
        (table, cost), n = self._table(centers), self._X.shape[0]
        block = np.empty((min(n, BLOCK_VALUES // len(centers) + GRAIN), table.columns.shape[1]))

        def fill(table: Table) -> int:
            return self._fill_squares.run((self._rows, table, start, block), range(start, stop, GRAIN), cost)

        for start in range(0, n, len(block)):
            stop = min(start + len(block), n)
            table = self._sweep(fill, centers, table)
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


class Weighted(NamedTuple):
    compressed: Compressed
    weights: Doubles  # or empty
    order: Longs | None  # the rows from heavy to light, if their weights are so uneven that it matters


def weigh(rows: Compressed, weights: Doubles | None) -> Weighted:
    """A column is summed as offsets from its first value, which a light row must not supply for heavy ones."""
    if weights is None or weights.max() <= WEAR * weights.min(where=weights > 0, initial=np.inf):
        return Weighted(rows, NOTHING if weights is None else weights, None)
    return Weighted(rows, weights, (-np.frexp(weights)[1] // 4).astype(np.int16).argsort(kind="stable"))


class Averager:
    """Totals of any rows of d columns. With `kept`, unweighted rows are summed again only when they move.

    The means are written to two arrays by turns, since fresh ones cost more than filling them.
    """

    def __init__(self, k: int, kept: bool, d: int, n_jobs: int | None) -> None:
        self._average = Task(
            sums.average,
            n_jobs,
            lambda: sums.Scratch(np.zeros((d * (not kept), 4)), np.empty(d + 1, np.int64), np.zeros(d + RUN)),
        )
        self._means: list[Doubles] = [NOTHING, NOTHING]
        self._kept = np.zeros((k * d * kept, 4))
        self._summary = np.zeros((5, k))
        self._counted: Ints | None = None

    def turn(self, *, afresh: bool) -> None:
        """Begin a pass; `afresh` if its rows are not those of the last one."""
        self._means.reverse()
        self._counted = None if afresh else self._counted

    def totals(self, rows: Weighted, labels: Ints, centers: Doubles, n_moved: int) -> Totals:
        before, self._counted = self._counted, labels.copy() if len(self._kept) else None
        summary = self._summary = self._summary.copy()
        means = self._means[0] = self._means[0] if self._means[0].size else np.empty(centers.shape)
        following = False
        if before is not None and 3 * len(moved := np.flatnonzero(labels != before)) < len(labels):
            entries, keys = np.concatenate([moved, ~moved]), np.concatenate([labels[moved], before[moved]])
            self._apply(rows, entries, keys, centers, NOTHING, means)
            following = not ((summary[sums.PASSED] > WEAR * summary[sums.SCATTERS]) & (summary[sums.WEIGHTS] > 0)).any()
        if not following:
            self._kept.fill(0)
            summary.fill(0)
            self._apply(rows, rows.order, labels if rows.order is None else labels[rows.order], centers, NOTHING, means)
        sizes, _, scatters, errors, shifts = summary
        return Totals(means, sizes, scatters, errors, shifts, n_moved)

    def absorb(self, rows: Weighted, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        """`LocalData.absorb`, in one pass over the centres."""
        self._summary = np.zeros_like(self._summary)
        self._apply(rows, rows.order, labels if rows.order is None else labels[rows.order], centers, absorbed, centers)
        sizes, _, scatters, errors, shifts = self._summary
        return Totals(centers, sizes, scatters, errors, shifts, len(labels))

    def _apply(
        self, rows: Weighted, entries: Longs | None, labels: Ints, centers: Doubles, absorbed: Doubles, means: Doubles
    ) -> None:
        """Book each entry, by default every row, to the cluster of its label."""
        (k, d), compressed = centers.shape, rows.compressed
        keys = labels.astype(np.min_scalar_type(k))  # narrow keys get a radix sort
        order = keys.argsort(kind="stable")
        bounds = keys[order].searchsorted(np.arange(k + 1, dtype=keys.dtype))
        entries = order if entries is None else entries[order]
        clusters = sums.Clusters(entries, bounds, read_only(centers), absorbed, means, self._summary, self._kept)
        values = len(entries) * len(compressed.values) / len(compressed.starts)
        self._average.run((compressed, rows.weights, clusters), range(k), 3 * d + (5 * values + 20 * len(entries)) / k)
