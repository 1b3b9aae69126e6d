"""Running totals of the clusters, touched only by rows that changed cluster.

Rows are summed as offsets from an anchor near their cluster, so that the totals keep their digits at any offset.
Runs of rows go round-robin to stripes, each summed in row order by one thread: the bits depend on the shape alone.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import (
    add_to,
    get,
    load,
    load_where,
    prefetch,
    prefetch_row,
    put,
    rows_ahead,
    store,
    store_where,
)
from fastkmeans.kernels.rows import Doubles, Ints, Longs, Rows, read, weight_of
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    absolute,
    bits,
    fma,
    lane,
    lane_numbers,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    splat,
    split,
    sqrt,
    total,
    where,
)
from fastkmeans.kernels.vector import Vec

STRIPE_RUN = 2048  # rows
UNCOUNTED = -1
# A record's offsets are followed by two tallies, of the rows that have joined and of those that have left. Each holds
# four partial sums of weighted squares, the weight and the count.
WEIGHT, MEMBERS = 4, 5
TALLY = 8
TALLIES = 2 * TALLY
# The rows of `summary`.
WEIGHTS, SCATTERS, ERRORS, SHIFTS, RADII, WORN = range(6)
# A record is worn once the terms that passed through it exceed what remains by this factor: 16 of 53 bits are gone.
WEAR = 2.0**16


class Ledger(NamedTuple):
    records: Doubles  # (stripes, k, width + TALLIES): sum of w * (x - anchor), then the tallies
    anchors: Doubles  # (k, width), with width d rounded up to 8
    counted: Ints  # (n,): the cluster whose record holds each row


@inlined
def _book(rows: Rows, i: int, weight: float, leaving: bool, ledger: Ledger, stripe: int, c: int) -> None:
    """Add row i to cluster c, or take it out."""
    d, (k, width) = rows.values.shape[1], ledger.anchors.shape
    records, at = ledger.records, (stripe * k + c) * (width + TALLIES)
    squares = splat(0.0, 8)
    for j in range(0, width, 8):
        offset = read(rows, i, j, lane_numbers(8) < d - j, records) - load(ledger.anchors, c * width + j, 8)
        squares = fma(offset, offset, squares)
        store(records, at + j, fma(offset, -weight if leaving else weight, load(records, at + j, 8)))
    halves, lanes = split(squares, 4), lane_numbers(TALLY)
    tally = where(lanes < WEIGHT, repeat(halves[0] + halves[1], 2), 1.0)
    add_to(records, at + width + TALLY * leaving, where(lanes <= WEIGHT, tally * weight, 1.0))


@inlined
def _book_all(
    rows: Rows, weights: Doubles, labels: Ints, ledger: Ledger, stripe: int, movers: Longs, count: int
) -> int:
    moved, ahead = 0, rows_ahead(rows.values)
    for p in range(count):
        prefetch_row(rows.values, get(movers, minimum(p + ahead, count - 1)) - rows.first)
        i = get(movers, p)
        old, new = get(ledger.counted, i), get(labels, i)
        put(ledger.counted, i, new)
        weight = weight_of(weights, i)
        if weight > 0:
            moved += 1
            if old != UNCOUNTED:
                _book(rows, i, weight, True, ledger, stripe, old)
            _book(rows, i, weight, False, ledger, stripe, new)
    return moved


@shared
def move_rows(share: Longs, rows: Rows, weights: Doubles, labels: Ints, ledger: Ledger, movers: Longs) -> int:
    """Bring the claimed stripes in line with `labels`. Returns how many rows of positive weight moved.

    `movers` has room for two runs.
    """
    stripes, stop = ledger.records.shape[0], rows.first + rows.values.shape[0]
    cycle, moved = stripes * STRIPE_RUN, 0
    for stripe, _ in claims(share):
        count = 0
        for run in range(rows.first // cycle * cycle + stripe * STRIPE_RUN, stop, cycle):
            end = minimum(run + STRIPE_RUN, stop)
            for first in range(maximum(run, rows.first), end, 64):
                for line in range(first + cycle, first + cycle + 64, 16):
                    prefetch(labels, line)
                    prefetch(ledger.counted, line)
                inside = lane_numbers(64) < end - first
                changed = bits(load_where(labels, first, inside) != load_where(ledger.counted, first, inside))
                while changed:
                    put(movers, count, first + lowest_bit(changed))
                    changed &= changed - 1
                    count += 1
            if count >= STRIPE_RUN // 8 or run + cycle >= stop:
                moved += _book_all(rows, weights, labels, ledger, stripe, movers, count)
                count = 0
    return moved


@inlined
def _over_stripes(records: Doubles, c: int, j: int) -> Vec:
    stripes, k, size = records.shape
    sums = load(records, c * size + j, 8)
    for stripe in range(1, stripes):
        sums = sums + load(records, (stripe * k + c) * size + j, 8)
    return sums


@inlined
def _summarise_one(ledger: Ledger, c: int, centers: Doubles, means: Doubles, summary: Doubles) -> int:
    (k, d), width = centers.shape, ledger.anchors.shape[1]
    joined, left = _over_stripes(ledger.records, c, width), _over_stripes(ledger.records, c, width + TALLY)
    members, weight = lane(joined - left, MEMBERS), lane(joined - left, WEIGHT)
    squares, passed = total(split(joined - left, 4)[0]), total(split(joined, 4)[0])
    filled = members > 0 and weight > 0
    travelled = missed = shift = splat(0.0, 8)
    for j in range(0, width, 8):
        inside = lane_numbers(8) < d - j
        mean = center = load_where(centers, c * d + j, inside)
        if filled:
            anchor, offset = load(ledger.anchors, c * width + j, 8), _over_stripes(ledger.records, c, j) / weight
            mean, gap = anchor + offset, (anchor - center) + offset
            travelled, missed = fma(offset, offset, travelled), fma(gap, gap, missed)
            shift = fma(mean - center, mean - center, shift)
        store_where(means, c * d + j, mean, inside)
    scatter = maximum(squares - weight * total(travelled), 0.0) if filled else 0.0
    is_worn = members > 0 and (passed > WEAR * scatter or lane(left, WEIGHT) > WEAR * weight)
    put(summary, WEIGHTS * k + c, weight if filled else 0.0)
    put(summary, SCATTERS * k + c, scatter)
    put(summary, ERRORS * k + c, scatter + weight * total(missed) if filled else 0.0)
    put(summary, SHIFTS * k + c, total(shift))
    put(summary, RADII * k + c, sqrt(scatter / weight) if filled else 0.0)
    put(summary, WORN * k + c, is_worn)
    return -k if not absolute(squares) < np.inf else 1 if is_worn else 0


@shared
def summarise(share: Longs, ledger: Ledger, centers: Doubles, means: Doubles, summary: Doubles) -> int:
    """Write each claimed cluster's mean (its centre if it is empty) and its column of `summary`.

    A scatter is the weighted sum of squares about the mean, and an error that about the centre.
    Over all clusters, the results add up to how many records are worn, or to less than 0 if a total is not finite.
    """
    worn = 0
    for lo, hi in claims(share):
        for c in range(lo, hi):
            worn += _summarise_one(ledger, c, centers, means, summary)
    return worn


@kernel
def forget(flags: Doubles, counted: Ints) -> None:
    """Mark the members of the flagged clusters as not yet summed."""
    for i in range(counted.size):
        if get(flags, get(counted, i)):
            put(counted, i, UNCOUNTED)


@shared
def blend(share: Longs, means: Doubles, weights: Doubles, absorbed: Doubles, centers: Doubles) -> int:
    """Move each claimed centre, which stands for an `absorbed` weight, to its mean with these rows."""
    d = centers.shape[1]
    for lo, hi in claims(share):
        for c in range(lo, hi):
            weight, before = get(weights, c), get(absorbed, c)
            for j in range(0, d if weight > 0 else 0, 8):
                inside = lane_numbers(8) < minimum(d - j, 8)
                center, mean = load_where(centers, c * d + j, inside), load_where(means, c * d + j, inside)
                mean = fma(mean - center, weight / (weight + before), center) if before > 0 else mean
                store_where(centers, c * d + j, mean, inside)
    return 0
