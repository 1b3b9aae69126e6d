"""Distances and means for sparse rows, in float64, with the centres side by side in a (d, k) table."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import add_to, get, load, prefetch, put, store
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs, weight_of
from fastkmeans.kernels.simd import (
    any_lane,
    fma,
    lane_numbers,
    least,
    maximum,
    minimum,
    splat,
    where,
)
from fastkmeans.kernels.vector import Vec

WIDTH = 8  # centres side by side; a table's width is a multiple of it
COLUMN_RUN = 1024  # columns under one partial sum


class Compressed(NamedTuple):
    """CSR or CSC arrays whose indices are in range, sorted and distinct."""

    starts: Array
    indices: Array
    values: Array
    factors: Doubles  # by row: what its values are multiplied by, or empty


class Table(NamedTuple):
    columns: Doubles  # (d, padded k)
    norms: Doubles  # (2, padded k): each squared norm as a sum of two floats; infinite in the padding


@kernel
def sum_squares(share: Longs, columns: Doubles, partial: Doubles) -> int:
    """Write partial[run, 0:2, :]: the squares of a run of columns, summed without rounding error as high + low."""
    width = columns.shape[1]
    for lo, hi in claims(share):
        at = lo // COLUMN_RUN * 2 * width
        for j in range(lo, hi):
            for c in range(0, width, WIDTH):
                value = load(columns, j * width + c, WIDTH)
                _add_exactly(partial, at + c, width, value * value)
    return 0


@inlined
def _add_exactly(sums: Doubles, at: int, width: int, term: Vec) -> None:
    high = load(sums, at, WIDTH)
    larger, smaller = maximum(high, term), minimum(high, term)
    store(sums, at, larger + smaller)
    add_to(sums, at + width, smaller - ((larger + smaller) - larger))


@kernel
def combine_squares(partial: Doubles, norms: Doubles) -> None:
    runs, _, width = partial.shape
    for run in range(runs):
        for c in range(0, width, WIDTH):
            _add_exactly(norms, c, width, load(partial, 2 * run * width + c, WIDTH))
            add_to(norms, width + c, load(partial, (2 * run + 1) * width + c, WIDTH))


@inlined
def _squares(rows: Compressed, i: int, table: Table, c: int) -> Vec:
    """Squared distances from row i to WIDTH centres.

    The columns that the row lacks contribute the centre's norm less the squares of those that it has. That
    subtraction carries its rounding errors along, so no offset in the data can cancel digits.
    """
    width, factor = table.columns.shape[1], weight_of(rows.factors, i)
    present, rest, carry = splat(0.0, WIDTH), load(table.norms, c, WIDTH), load(table.norms, width + c, WIDTH)
    for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
        center = load(table.columns, get(rows.indices, p) * width + c, WIDTH)
        gap, square = center - get(rows.values, p) * factor, center * center
        present, less = fma(gap, gap, present), rest - square
        rest, carry = less, carry + ((rest - less) - square)
    return present + maximum(0.0, rest + carry)


@inlined
def _fetch_ahead(rows: Compressed, i: int, table: Table) -> None:
    width, later = table.columns.shape[1], minimum(i + 2, rows.starts.size - 2)
    for p in range(get(rows.starts, later), get(rows.starts, later + 1)):
        for c in range(0, minimum(width, 16 * WIDTH), WIDTH):
            prefetch(table.columns, get(rows.indices, p) * width + c)


@kernel
def assign(share: Longs, rows: Compressed, table: Table, labels: Ints, squares: Doubles) -> int:
    """Write each row's label and squared distance. Returns how many rows have no finite one."""
    invalid = 0
    for lo, hi in claims(share):
        for i in range(lo, hi):
            _fetch_ahead(rows, i, table)
            lows, names = splat(np.inf, WIDTH), splat(np.int32(0), WIDTH)
            for c in range(0, table.columns.shape[1], WIDTH):
                found = _squares(rows, i, table, c)
                lows, names = minimum(found, lows), where(found < lows, lane_numbers(WIDTH) + c, names)
            lowest = least(lows)
            put(labels, i, least(where(lows == lowest, names, 2**31 - 1)))
            put(squares, i, lowest)
            invalid += lowest == np.inf
    return invalid


@kernel
def fill_squares(share: Longs, rows: Compressed, table: Table, first: int, out: Doubles) -> int:
    """Write out[row - first, centre] for the table's whole width."""
    for lo, hi in claims(share):
        for i in range(lo, hi):
            _fetch_ahead(rows, i, table)
            for c in range(0, out.shape[1], WIDTH):
                store(out, (i - first) * out.shape[1] + c, _squares(rows, i, table, c))
    return 0


@kernel
def average(
    share: Longs,
    by_column: Compressed,
    weights: Doubles,
    labels: Ints,
    sizes: Doubles,
    old: Doubles,
    new: Doubles,
    shifts: Doubles,
    tally: Doubles,
) -> int:
    """Write the means into the table `new`, and add their squared shifts to shifts[run, :].

    A cluster's values are summed as offsets from its first, in row order. `tally` is (3, padded k) and zero.
    """
    width = old.shape[1]
    for lo, hi in claims(share):
        for j in range(lo, hi):
            for p in range(get(by_column.starts, j), get(by_column.starts, j + 1)):
                i = get(by_column.indices, p)
                c, weight, value = (
                    get(labels, i),
                    weight_of(weights, i),
                    get(by_column.values, p) * weight_of(by_column.factors, i),
                )
                seen = get(tally, c)
                anchor = get(tally, width + c) if seen > 0 else value
                put(tally, c, seen + weight)
                put(tally, width + c, anchor)
                put(tally, 2 * width + c, get(tally, 2 * width + c) + weight * (value - anchor))
            for c in range(0, width, WIDTH):
                seen_all, size, center = load(tally, c, WIDTH), load(sizes, c, WIDTH), load(old, j * width + c, WIDTH)
                mean = splat(0.0, WIDTH)
                if any_lane(seen_all > 0.0):
                    among = load(tally, width + c, WIDTH) + load(tally, 2 * width + c, WIDTH) / seen_all
                    mean = where(seen_all > 0.0, among * (seen_all / size), 0.0)
                    store(tally, c, splat(0.0, WIDTH))
                    store(tally, 2 * width + c, splat(0.0, WIDTH))
                mean = where(size > 0.0, mean, center)
                store(new, j * width + c, mean)
                add_to(shifts, lo // COLUMN_RUN * width + c, (mean - center) * (mean - center))
    return 0
