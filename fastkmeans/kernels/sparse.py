"""Distances and means for sparse rows, in float64."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import get, load, load_where, prefetch, put, store, store_where
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs, weight_of
from fastkmeans.kernels.simd import (
    convert,
    fma,
    lane,
    lane_numbers,
    least,
    maximum,
    minimum,
    splat,
    split,
    total,
    where,
)
from fastkmeans.kernels.vector import Vec

WIDTH = 8  # centres side by side; a table's width is a multiple of it
RUN = 16  # values of one centre that are handled at once
CACHED_VALUES = 2**19  # in a table whose common columns stay in the cache, so that prefetching only costs
SEEN, ANCHOR, LEVER, SQUARES = range(4)  # of a column, over the members that have it; offsets are from the anchor


class Compressed(NamedTuple):
    """CSR arrays whose indices are in range and distinct within a row."""

    starts: Array
    indices: Array
    values: Array
    factors: Doubles  # by row: what its values are multiplied by, or empty


class Table(NamedTuple):
    """Centres side by side."""

    columns: Doubles  # (columns that the rows' indices count, padded k)
    norms: Doubles  # (2, padded k): each squared norm as a sum of two floats; infinite in the padding


class Clusters(NamedTuple):
    members: Longs  # rows in order of label, and in their own order within one
    bounds: Longs  # (k + 1,): where each cluster's begin
    centers: Doubles  # (k, d)
    means: Doubles  # (k, d)
    summary: Doubles  # (3, k): weights, scatters and shifts


class Scratch(NamedTuple):
    tallies: Doubles  # (d, 4), zero between clusters
    touched: Longs  # (d + 1,)


@kernel
def is_canonical(starts: Array, indices: Array, d: int) -> bool:
    """Whether the rows follow one another, with indices that ascend within each and lie in range."""
    size, descents = get(starts, starts.size - 1), 0
    if get(starts, 0) != 0 or size != indices.size:
        return False
    for i in range(starts.size - 1):
        start, stop = get(starts, i), get(starts, i + 1)
        if not start <= stop <= size or (start < stop and (get(indices, start) < 0 or get(indices, stop - 1) >= d)):
            return False
        if 0 < start < stop:
            descents += get(indices, start) <= get(indices, start - 1)
    found = splat(0, RUN)
    for p in range(1, size, RUN):
        inside = lane_numbers(RUN) < minimum(size - p, RUN)
        falls = inside & (load_where(indices, p, inside) <= load_where(indices, p - 1, inside))
        found = where(falls, found + 1, found)
    return total(found) == descents


@inlined
def _add_exactly(high: Vec, low: Vec, term: Vec) -> tuple[Vec, Vec]:
    larger, smaller = maximum(high, term), minimum(high, term)
    return larger + smaller, low + (smaller - ((larger + smaller) - larger))


@kernel
def sum_squares(share: Longs, centers: Array, norms: Doubles) -> int:
    """Write the claimed centres' squared norms as high + low. Returns how many are not finite."""
    d, invalid = centers.shape[1], 0
    for c, _ in claims(share):
        highs = lows = splat(0.0, RUN)
        for j in range(0, d, RUN):
            values = convert(load_where(centers, c * d + j, lane_numbers(RUN) < minimum(d - j, RUN)), norms)
            highs, lows = _add_exactly(highs, lows, values * values)
        high, low = splat(0.0, 1), splat(total(lows), 1)
        for term in split(highs, 1):
            high, low = _add_exactly(high, low, term)
        store(norms, c, high)
        store(norms, norms.shape[1] + c, low)
        invalid += not lane(high + low, 0) < np.inf
    return invalid


@kernel
def fill_table(share: Longs, centers: Array, wanted: Longs, columns: Doubles) -> int:
    """Write columns[j, c] = centers[c, wanted[j]], and pad with the last centre."""
    (k, d), width = centers.shape, columns.shape[1]
    for lo, hi in claims(share):
        for first in range(0, width, WIDTH):
            for j in range(lo, hi):
                for c in range(WIDTH):
                    put(columns, j * width + first + c, get(centers, minimum(first + c, k - 1) * d + get(wanted, j)))
    return 0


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
    if table.columns.size < CACHED_VALUES:
        return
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


@inlined
def _tally(rows: Compressed, i: int, weight: float, scratch: Scratch, count: int) -> int:
    """Add row i to the tallies of its columns, anchored at the first value of each. Returns how many are touched."""
    tallies, factor = scratch.tallies, weight_of(rows.factors, i)
    for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
        at, value = 4 * get(rows.indices, p), get(rows.values, p) * factor
        seen = get(tallies, at + SEEN)
        put(scratch.touched, count, at)
        count += seen == 0
        anchor = where(splat(seen, 1) == 0.0, value, load(tallies, at + ANCHOR, 1))
        gap = value - lane(anchor, 0)
        put(tallies, at + SEEN, seen + weight)
        store(tallies, at + ANCHOR, anchor)
        put(tallies, at + LEVER, get(tallies, at + LEVER) + weight * gap)
        put(tallies, at + SQUARES, get(tallies, at + SQUARES) + weight * gap * gap)
    return count


@inlined
def _write_mean(clusters: Clusters, c: int, size: float, scratch: Scratch, count: int) -> float:
    """Turn the tallies into the cluster's mean, or its centre if it is empty. Returns the scatter."""
    d, scatter = clusters.means.shape[1], 0.0
    for j in range(0, d, RUN):
        inside = lane_numbers(RUN) < minimum(d - j, RUN)
        blank = splat(0.0, RUN) if size > 0 else load_where(clusters.centers, c * d + j, inside)
        store_where(clusters.means, c * d + j, blank, inside)
    for p in range(count):
        at = get(scratch.touched, p)
        tally = load(scratch.tallies, at, 4)
        store(scratch.tallies, at, splat(0.0, 4))
        seen, offset = lane(tally, SEEN), lane(tally, LEVER) / lane(tally, SEEN)
        among = lane(tally, ANCHOR) + offset
        mean = among * (seen / size)
        put(clusters.means, c * d + at // 4, mean)
        scatter += maximum(lane(tally, SQUARES) - seen * offset * offset, 0.0) + (size - seen) * mean * among
    return scatter


@kernel
def average(share: Longs, rows: Compressed, weights: Doubles, clusters: Clusters, scratch: Scratch) -> int:
    """Write the claimed clusters' means and summaries. One thread sums each, in row order."""
    k, d = clusters.means.shape
    for c, _ in claims(share):
        size, count, stop = 0.0, 0, get(clusters.bounds, c + 1)
        for member in range(get(clusters.bounds, c), stop):
            i, later = get(clusters.members, member), get(clusters.members, minimum(member + 6, stop - 1))
            prefetch(rows.indices, get(rows.starts, later))
            prefetch(rows.values, get(rows.starts, later))
            if weight_of(weights, i) > 0:
                size += weight_of(weights, i)
                count = _tally(rows, i, weight_of(weights, i), scratch, count)
        put(clusters.summary, c, size)
        put(clusters.summary, k + c, _write_mean(clusters, c, size, scratch, count))
        shifts = splat(0.0, RUN)
        for j in range(0, d, RUN):
            inside = lane_numbers(RUN) < minimum(d - j, RUN)
            gaps = load_where(clusters.means, c * d + j, inside) - load_where(clusters.centers, c * d + j, inside)
            shifts = fma(gaps, gaps, shifts)
        put(clusters.summary, 2 * k + c, total(shifts))
    return 0
