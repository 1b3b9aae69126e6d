"""Squared distances from sparse rows, in float64 (Lemma 12). There is no screen, but there are Hamerly's bounds."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.capacity import require_tables
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.weights import Multipliers, multiplier
from fastkmeans.dense.exact import own_distances
from fastkmeans.dense.rows import as_rows
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import FLOAT64_SLACK, MIN_REMAINDER, TIER_BITS
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.memory import get, load, load_where, prefetch, put, store
from fastkmeans.simd.ops import (
    any_lane,
    convert,
    fma,
    lane,
    lane_numbers,
    least,
    maximum,
    minimum,
    splat,
    split,
    sqrt,
    total,
    where,
)
from fastkmeans.simd.vector import Vec
from fastkmeans.sparse.matrix import used_columns
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded

TABLE_LANES = 8  # centres side by side; a table's width is a multiple of it
CACHED_VALUES = 2**19  # in a table whose common columns stay in the cache, so that prefetching only costs
HIGH, LOW, SMALLEST, TRUSTED = range(4)  # the rows of `norms`

HELD_DISTANCES = 2**17  # distances held at a time
SPARSE_GRAIN = 128  # rows, or columns of a table
NO_TIERS = np.empty((0, 0, 0)), np.empty(0)
FEW_PER_COLUMN = 2  # values; with fewer, many columns are likely to be unused


class Compressed(NamedTuple):
    """CSR arrays whose indices are in range and distinct within a row."""

    starts: Array
    indices: Array
    values: Array
    factors: Multipliers  # what each row's values are multiplied by


class Table(NamedTuple):
    """Centres side by side."""

    columns: Doubles  # (columns that the rows' indices count, padded k)
    # (4, padded k): each squared norm as HIGH + LOW, which is infinite in the padding; its SMALLEST positive term; and
    # the least squared distance for which that sum is TRUSTED
    norms: Doubles
    tiered: bool  # the next two are filled only once a distance has needed them
    tiers: Doubles  # (tiers, 4, padded k): the same for the terms of each range of sizes
    edges: Doubles  # (tiers + 1,): a tier's terms lie above one edge and up to the next


class SparseMargins(NamedTuple):
    """A row keeps its label while expiry[row] > travel[label]."""

    kept: bool  # otherwise every row is stale
    expiry: Doubles  # (n,): its margin over the runner-up when last measured, plus its cluster's travel then
    travel: Doubles  # (k,): the most that a member's margin can have shrunk since the start


NO_MARGINS = SparseMargins(False, np.empty(0), np.empty(0))


@inlined
def _add_exactly(high: Vec, low: Vec, term: Vec) -> tuple[Vec, Vec]:
    larger, smaller = maximum(high, term), minimum(high, term)
    return larger + smaller, low + (smaller - ((larger + smaller) - larger))


@threaded
def sum_squares(job: Longs, centers: Array, norms: Doubles) -> int:
    """Write the claimed centres' columns of `norms`. Returns how many are not finite."""
    d, width, invalid = centers.shape[1], norms.shape[1], 0
    for c, _ in claim_ranges(job):
        highs = lows = splat(0.0, TABLE_LANES)
        smallest = splat(np.inf, TABLE_LANES)
        for j in range(0, d, TABLE_LANES):
            at, inside = c * d + j, lane_numbers(TABLE_LANES) < d - j
            values = load(centers, at, TABLE_LANES) if j + TABLE_LANES <= d else load_where(centers, at, inside)
            squares = convert(values, norms) * convert(values, norms)
            highs, lows = _add_exactly(highs, lows, squares)
            smallest = minimum(where(squares > 0.0, squares, np.inf), smallest)
        high, low = splat(0.0, 1), splat(total(lows), 1)
        for term in split(highs, 1):
            high, low = _add_exactly(high, low, term)
        store(norms, HIGH * width + c, high)
        store(norms, LOW * width + c, low)
        put(norms, SMALLEST * width + c, least(smallest))
        store(norms, TRUSTED * width + c, where(high > least(smallest) * 2.0**TIER_BITS, high * MIN_REMAINDER, 0.0))
        invalid += not lane(high + low, 0) < np.inf
    return invalid


@threaded
def fill_table(job: Longs, centers: Array, wanted: Longs, columns: Doubles) -> None:
    """Write columns[j, c] = centers[c, wanted[j]], and pad with the last centre."""
    (k, d), width = centers.shape, columns.shape[1]
    for lo, hi in claim_ranges(job):
        for first in range(0, width, TABLE_LANES):
            for j in range(lo, hi):
                for c in range(TABLE_LANES):
                    put(columns, j * width + first + c, get(centers, minimum(first + c, k - 1) * d + get(wanted, j)))


@inlined
def _take_out(rest: Vec, carry: Vec, term: Vec) -> tuple[Vec, Vec]:
    less = rest - term
    return less, carry + ((rest - less) - term)


@inlined
def _remainder(rest: Vec, carry: Vec, smallest: Vec) -> Vec:
    """What is left of a sum is either 0 or at least its smallest term."""
    return where(rest + carry < smallest * 0.5, 0.0, rest + carry)


@inlined
def _lacking_by_tiers(rows: Compressed, i: int, table: Table, c: int) -> Vec:
    """The centres' squares in the columns that row i lacks."""
    width, lacking = table.columns.shape[1], splat(0.0, TABLE_LANES)
    for tier in range(table.tiers.shape[0]):
        at, above, up_to = tier * 4 * width + c, get(table.edges, tier), get(table.edges, tier + 1)
        rest = load(table.tiers, at + HIGH * width, TABLE_LANES)
        carry = load(table.tiers, at + LOW * width, TABLE_LANES)
        for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
            center = load(table.columns, get(rows.indices, p) * width + c, TABLE_LANES)
            square = center * center
            rest, carry = _take_out(rest, carry, where((square > above) & (square <= up_to), square, 0.0))
        lacking = lacking + _remainder(rest, carry, load(table.tiers, at + SMALLEST * width, TABLE_LANES))
    return lacking


@inlined
def _squares(rows: Compressed, i: int, table: Table, c: int) -> Vec:
    """Squared distances from row i to TABLE_LANES centres, or -1 for those that need tiers if the table has none.

    The columns that the row lacks contribute the centre's norm less the squares of those that it has. That
    subtraction carries its rounding errors along, and is made by tiers where even so it could cancel digits.
    """
    width, factor, present = table.columns.shape[1], multiplier(rows.factors, i), splat(0.0, TABLE_LANES)
    rest, carry = load(table.norms, HIGH * width + c, TABLE_LANES), load(table.norms, LOW * width + c, TABLE_LANES)
    for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
        center = load(table.columns, get(rows.indices, p) * width + c, TABLE_LANES)
        gap = center - get(rows.values, p) * factor
        present = fma(gap, gap, present)
        rest, carry = _take_out(rest, carry, center * center)
    squares = present + _remainder(rest, carry, load(table.norms, SMALLEST * width + c, TABLE_LANES))
    untrusted = squares < load(table.norms, TRUSTED * width + c, TABLE_LANES)
    if not any_lane(untrusted):
        return squares
    by_tiers = present + _lacking_by_tiers(rows, i, table, c) if table.tiered else splat(-1.0, TABLE_LANES)
    return where(untrusted, by_tiers, squares)


@inlined
def _fetch_ahead(rows: Compressed, i: int, table: Table) -> None:
    if table.columns.size < CACHED_VALUES:
        return
    width, later = table.columns.shape[1], minimum(i + 2, rows.starts.size - 2)
    for p in range(get(rows.starts, later), get(rows.starts, later + 1)):
        for c in range(0, minimum(width, 16 * TABLE_LANES), TABLE_LANES):
            prefetch(table.columns, get(rows.indices, p) * width + c)


@threaded
def assign_sparse(
    job: Longs, rows: Compressed, table: Table, margins: SparseMargins, labels: Ints, squares: Doubles
) -> int:
    """Write the label and squared distance of each row that is stale. Returns how many are negative or not finite."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            if margins.kept and get(margins.expiry, i) > get(margins.travel, get(labels, i)):
                continue
            _fetch_ahead(rows, i, table)
            lows = seconds = splat(np.inf, TABLE_LANES)
            center_ids = splat(np.int32(0), TABLE_LANES)
            for c in range(0, table.columns.shape[1], TABLE_LANES):
                found = _squares(rows, i, table, c)
                seconds = minimum(maximum(lows, found), seconds)
                lows, center_ids = minimum(found, lows), where(found < lows, lane_numbers(TABLE_LANES) + c, center_ids)
            lowest = least(lows)
            center_ids = where(lows == lowest, center_ids, 2**31 - 1)
            label = least(center_ids)
            put(labels, i, label)
            put(squares, i, lowest)
            invalid += not 0 <= lowest < np.inf
            if margins.kept:
                second = least(where(center_ids == label, seconds, lows))
                margin = sqrt(second) * (1 - FLOAT64_SLACK) - sqrt(lowest)
                put(margins.expiry, i, (margin + get(margins.travel, label)) * (1 - FLOAT64_SLACK))
    return invalid


@threaded
def fill_squares(job: Longs, rows: Compressed, table: Table, first: int, out: Doubles) -> int:
    """Write out[row - first, centre] for the table's whole width. Returns how many rows fail as in `assign_sparse`."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            _fetch_ahead(rows, i, table)
            lows = splat(np.inf, TABLE_LANES)
            for c in range(0, out.shape[1], TABLE_LANES):
                found = _squares(rows, i, table, c)
                store(out, (i - first) * out.shape[1] + c, found)
                lows = minimum(found, lows)
            invalid += not 0 <= least(lows) < np.inf
    return invalid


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
        columns = range(0, len(self._wanted), SPARSE_GRAIN)
        self._fill_table.run((centers, self._wanted, self._columns), columns, 3 * width)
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
        span, results = range(0, len(labels), SPARSE_GRAIN), (margins, labels, squares)
        self._sweep(lambda table: self._assign.run((self._rows, table, *results), span, cost), centers, table)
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
