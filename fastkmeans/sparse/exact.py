"""Squared distances from sparse rows, in float64 (Lemma 12). There is no screen, but there are Hamerly's bounds."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.weights import Multipliers, multiplier
from fastkmeans.rounding import FLOAT64_SLACK, MIN_REMAINDER, TIER_BITS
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
from fastkmeans.threads.threaded import claim_ranges, threaded

TABLE_LANES = 8  # centres side by side; a table's width is a multiple of it
CACHED_VALUES = 2**19  # in a table whose common columns stay in the cache, so that prefetching only costs
HIGH, LOW, SMALLEST, TRUSTED = range(4)  # the rows of `norms`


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
            at, whole = c * d + j, j + TABLE_LANES <= d
            values = (
                load(centers, at, TABLE_LANES) if whole else load_where(centers, at, lane_numbers(TABLE_LANES) < d - j)
            )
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
def fill_table(job: Longs, centers: Array, wanted: Longs, columns: Doubles) -> int:
    """Write columns[j, c] = centers[c, wanted[j]], and pad with the last centre."""
    (k, d), width = centers.shape, columns.shape[1]
    for lo, hi in claim_ranges(job):
        for first in range(0, width, TABLE_LANES):
            for j in range(lo, hi):
                for c in range(TABLE_LANES):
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
    width, lacking = table.columns.shape[1], splat(0.0, TABLE_LANES)
    for tier in range(table.tiers.shape[0]):
        at, above, up_to = tier * 4 * width + c, get(table.edges, tier), get(table.edges, tier + 1)
        rest, carry = (
            load(table.tiers, at + HIGH * width, TABLE_LANES),
            load(table.tiers, at + LOW * width, TABLE_LANES),
        )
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
    return where(
        untrusted, present + _lacking_by_tiers(rows, i, table, c) if table.tiered else splat(-1.0, TABLE_LANES), squares
    )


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
