"""Distances for sparse rows, in float64."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import get, load, load_where, prefetch, put, store
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs, weight_of
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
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
from fastkmeans.kernels.vector import Vec

WIDTH = 8  # centres side by side; a table's width is a multiple of it
RUN = 16  # values of one centre that are handled at once
CACHED_VALUES = 2**19  # in a table whose common columns stay in the cache, so that prefetching only costs
HIGH, LOW, SMALLEST, DOUBT = range(4)  # the rows of `norms`
# A compensated sum has over 100 bits. Taking terms out of it leaves 53 good ones if they span at most TIER_BITS, or if
# the distance is at least DOUBTFUL times the sum.
TIER_BITS, DOUBTFUL = 32, 2.0**-36
ROUNDING = 2.0**-26  # of a distance or a travel, and far more than their sums can lose


class Compressed(NamedTuple):
    """CSR arrays whose indices are in range and distinct within a row."""

    starts: Array
    indices: Array
    values: Array
    factors: Doubles  # by row: what its values are multiplied by, or empty


class Table(NamedTuple):
    """Centres side by side."""

    columns: Doubles  # (columns that the rows' indices count, padded k)
    # (4, padded k): each squared norm as HIGH + LOW, which is infinite in the padding; its SMALLEST positive term; and
    # the squared distance below which it is in DOUBT, or 0
    norms: Doubles
    tiers: Doubles  # (tiers, 4, padded k): the same for the terms of each range of sizes; empty until one is in doubt
    edges: Doubles  # (tiers + 1,): a tier's terms lie above one edge and up to the next
    blur: float  # covers what the compensated sums can lose on two distances, now and in a later pass


class Leads(NamedTuple):
    """A row keeps its label while expiry[row] > travel[label]. With no `expiry`, every row is due."""

    expiry: Doubles  # (n,): its lead over the runner-up when last measured, plus its cluster's travel then
    travel: Doubles  # (k,): the most that a member's lead can have shrunk since the start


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


@shared
def sum_squares(share: Longs, centers: Array, norms: Doubles) -> int:
    """Write the claimed centres' columns of `norms`. Returns how many are not finite."""
    d, width, invalid = centers.shape[1], norms.shape[1], 0
    for c, _ in claims(share):
        highs = lows = splat(0.0, WIDTH)
        smallest = splat(np.inf, WIDTH)
        for j in range(0, d, WIDTH):
            at, whole = c * d + j, j + WIDTH <= d
            values = load(centers, at, WIDTH) if whole else load_where(centers, at, lane_numbers(WIDTH) < d - j)
            squares = convert(values, norms) * convert(values, norms)
            highs, lows = _add_exactly(highs, lows, squares)
            smallest = minimum(where(squares > 0.0, squares, np.inf), smallest)
        high, low = splat(0.0, 1), splat(total(lows), 1)
        for term in split(highs, 1):
            high, low = _add_exactly(high, low, term)
        store(norms, HIGH * width + c, high)
        store(norms, LOW * width + c, low)
        put(norms, SMALLEST * width + c, least(smallest))
        store(norms, DOUBT * width + c, where(high > least(smallest) * 2.0**TIER_BITS, high * DOUBTFUL, 0.0))
        invalid += not lane(high + low, 0) < np.inf
    return invalid


@shared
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
    width, lacking = table.columns.shape[1], splat(0.0, WIDTH)
    for tier in range(table.tiers.shape[0]):
        at, above, up_to = tier * 4 * width + c, get(table.edges, tier), get(table.edges, tier + 1)
        rest, carry = load(table.tiers, at + HIGH * width, WIDTH), load(table.tiers, at + LOW * width, WIDTH)
        for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
            center = load(table.columns, get(rows.indices, p) * width + c, WIDTH)
            square = center * center
            rest, carry = _take_out(rest, carry, where((square > above) & (square <= up_to), square, 0.0))
        lacking = lacking + _remainder(rest, carry, load(table.tiers, at + SMALLEST * width, WIDTH))
    return lacking


@inlined
def _squares(rows: Compressed, i: int, table: Table, c: int) -> Vec:
    """Squared distances from row i to WIDTH centres, or -1 for those that need tiers if the table has none.

    The columns that the row lacks contribute the centre's norm less the squares of those that it has. That
    subtraction carries its rounding errors along, and is made by tiers where even so it could cancel digits.
    """
    width, factor, present = table.columns.shape[1], weight_of(rows.factors, i), splat(0.0, WIDTH)
    rest, carry = load(table.norms, HIGH * width + c, WIDTH), load(table.norms, LOW * width + c, WIDTH)
    for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
        center = load(table.columns, get(rows.indices, p) * width + c, WIDTH)
        gap = center - get(rows.values, p) * factor
        present = fma(gap, gap, present)
        rest, carry = _take_out(rest, carry, center * center)
    squares = present + _remainder(rest, carry, load(table.norms, SMALLEST * width + c, WIDTH))
    doubtful = squares < load(table.norms, DOUBT * width + c, WIDTH)
    if not any_lane(doubtful):
        return squares
    return where(
        doubtful, present + _lacking_by_tiers(rows, i, table, c) if table.tiers.size else splat(-1.0, WIDTH), squares
    )


@inlined
def _fetch_ahead(rows: Compressed, i: int, table: Table) -> None:
    if table.columns.size < CACHED_VALUES:
        return
    width, later = table.columns.shape[1], minimum(i + 2, rows.starts.size - 2)
    for p in range(get(rows.starts, later), get(rows.starts, later + 1)):
        for c in range(0, minimum(width, 16 * WIDTH), WIDTH):
            prefetch(table.columns, get(rows.indices, p) * width + c)


@shared
def assign(share: Longs, rows: Compressed, table: Table, leads: Leads, labels: Ints, squares: Doubles) -> int:
    """Write the label and squared distance of each row that is due. Returns how many are negative or not finite."""
    invalid = 0
    for lo, hi in claims(share):
        for i in range(lo, hi):
            if leads.expiry.size and get(leads.expiry, i) > get(leads.travel, get(labels, i)):
                continue
            _fetch_ahead(rows, i, table)
            lows = seconds = splat(np.inf, WIDTH)
            names = splat(np.int32(0), WIDTH)
            for c in range(0, table.columns.shape[1], WIDTH):
                found = _squares(rows, i, table, c)
                seconds = minimum(maximum(lows, found), seconds)
                lows, names = minimum(found, lows), where(found < lows, lane_numbers(WIDTH) + c, names)
            lowest = least(lows)
            names = where(lows == lowest, names, 2**31 - 1)
            label = least(names)
            put(labels, i, label)
            put(squares, i, lowest)
            invalid += not 0 <= lowest < np.inf
            if leads.expiry.size:
                second = least(where(names == label, seconds, lows))
                lead = sqrt(second) * (1 - ROUNDING) - sqrt(lowest) - table.blur
                put(leads.expiry, i, (lead + get(leads.travel, label)) * (1 - ROUNDING))
    return invalid


@shared
def fill_squares(share: Longs, rows: Compressed, table: Table, first: int, out: Doubles) -> int:
    """Write out[row - first, centre] for the table's whole width. Returns how many rows fail as in `assign`."""
    invalid = 0
    for lo, hi in claims(share):
        for i in range(lo, hi):
            _fetch_ahead(rows, i, table)
            lows = splat(np.inf, WIDTH)
            for c in range(0, out.shape[1], WIDTH):
                found = _squares(rows, i, table, c)
                store(out, (i - first) * out.shape[1] + c, found)
                lows = minimum(found, lows)
            invalid += not 0 <= least(lows) < np.inf
    return invalid
