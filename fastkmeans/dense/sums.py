"""The clusters' running sums, which only rows that change cluster touch.

Rows are summed as offsets from an anchor near their cluster, so that the sums keep their digits at any offset. A
cluster is summed afresh about its mean once cancellation may have cost it too many of those digits.

Runs of rows are dealt in turn to a number of stripes that depends only on the shape, and one thread sums a stripe in
row order. Further threads each take a share of a stripe's clusters. So the bits do not depend on the threads.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.totals import INERTIAS, SHIFTS, WEIGHTS, WITHIN_SS, Totals, as_totals
from fastkmeans.data.weights import Multipliers, multiplier
from fastkmeans.dense.rows import Rows, by_any_storage, read
from fastkmeans.dense.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import CANCELLATION
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import (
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
from fastkmeans.simd.ops import (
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
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.native import WORD, fetch_add
from fastkmeans.threads.task import NO_CALL, THREAD_COST, Task
from fastkmeans.threads.threaded import claim_ranges, threaded

MAX_STRIPES = 16
MAX_STRIPED_VALUES = 2**17  # every pass adds the stripes up, so together they stay within the L2 cache
SCAN_COST, MOVE_COST = 1, 60  # of a row's label, and of a moving row besides its columns
# A rebuild gains 16 digits on the distance from anchor to cluster, and float64 squares span 300.
MAX_REBUILDS = 24
STRIPE_RUN = 2048  # rows
UNCOUNTED, SIGN = -1, -(2**31)
# A cluster's offsets are followed by two tallies, of the rows that have joined and of those that have left. Each holds
# four partial sums of weighted squares, the weight and the count.
WEIGHT, MEMBERS = 4, 5
TALLY = 8
TALLIES = 2 * TALLY
RADII, CANCELLED, SUMMARY_ROWS = 4, 5, 6  # the further rows of `summary`


class Records(NamedTuple):
    entries: Doubles  # (stripes, k, width + TALLIES): sum of w * (x - anchor), then the tallies
    anchors: Doubles  # (k, width), with width d rounded up to 8
    counted: Ints  # (n,): the cluster whose record holds each row


class Share(NamedTuple):
    """One thread's part of the records: the clusters of a stripe whose numbers end in certain bits."""

    stripe: int
    mask: int  # 0 for all clusters
    ending: int


@inlined
def _apply(rows: Rows, i: int, weight: float, leaving: bool, sums: Records, stripe: int, c: int) -> None:
    """Add row i to cluster c, or take it out."""
    d, (k, width) = rows.d, sums.anchors.shape
    entries, at = sums.entries, (stripe * k + c) * (width + TALLIES)
    squares = splat(0.0, 8)
    for j in range(0, width, 8):
        offset = read(rows, i, j, lane_numbers(8) < d - j, entries) - load(sums.anchors, c * width + j, 8)
        squares = fma(offset, offset, squares)
        store(entries, at + j, fma(offset, -weight if leaving else weight, load(entries, at + j, 8)))
    parts, lanes = split(squares, 4), lane_numbers(TALLY)
    tally = where(lanes < WEIGHT, repeat(parts[0] + parts[1], 2), 1.0)
    add_to(entries, at + width + TALLY * leaving, where(lanes <= WEIGHT, tally * weight, 1.0))


@by_any_storage
def _apply_all(
    rows: Rows, weights: Multipliers, labels: Ints, sums: Records, share: Share, movers: Longs, count: int
) -> int:
    moved, ahead = 0, rows_ahead(rows.values)
    for p in range(count):
        prefetch_row(rows.values, get(movers, minimum(p + ahead, count - 1)) - rows.first)
        i = get(movers, p)
        old, new = get(sums.counted, i), get(labels, i)
        if share.mask == 0:  # otherwise another thread still needs it
            put(sums.counted, i, new)
        weight = multiplier(weights, i)
        if weight > 0:
            if old != UNCOUNTED and old & share.mask == share.ending:
                _apply(rows, i, weight, True, sums, share.stripe, old)
            if new & share.mask == share.ending:
                _apply(rows, i, weight, False, sums, share.stripe, new)
                moved += 1
    return moved


@inlined
def move_share(rows: Rows, weights: Multipliers, labels: Ints, sums: Records, share: Share, movers: Longs) -> int:
    """Bring a share in line with `labels`. Returns how many rows of positive weight joined it.

    `movers` has room for two runs, or for all rows.
    """
    stop, cycle, moved = rows.first + rows.values.shape[0], sums.entries.shape[0] * STRIPE_RUN, 0
    count = 0
    for run in range(rows.first // cycle * cycle + share.stripe * STRIPE_RUN, stop, cycle):
        end = minimum(run + STRIPE_RUN, stop)
        for first in range(maximum(run, rows.first), end, 64):
            for line in range(first + cycle, first + cycle + 64, 16):
                prefetch(labels, line)
                prefetch(sums.counted, line)
            inside = lane_numbers(64) < end - first
            new, old = load_where(labels, first, inside), load_where(sums.counted, first, inside)
            changed = bits(new != old)
            if changed and share.mask:
                changed &= bits(((new & share.mask) == share.ending) | ((old & (share.mask | SIGN)) == share.ending))
            while changed:
                put(movers, count, first + lowest_bit(changed))
                changed &= changed - 1
                count += 1
        if count >= STRIPE_RUN // 8 or run + cycle >= stop:
            moved += _apply_all(rows, weights, labels, sums, share, movers, count)
            count = 0
    return moved


@threaded
def move_rows(
    job: Longs,
    rows: Rows,
    weights: Multipliers,
    labels: Ints,
    sums: Records,
    shares: int,
    done: Longs,
    movers: Longs,
) -> int:
    """Each stripe has `shares`, a power of two, and counts those that are `done`."""
    moved, stop, cycle = 0, rows.first + rows.values.shape[0], sums.entries.shape[0] * STRIPE_RUN
    for item, _ in claim_ranges(job):
        stripe = item // shares
        moved += move_share(rows, weights, labels, sums, Share(stripe, shares - 1, item & shares - 1), movers)
        if shares > 1 and fetch_add(done.ctypes.data + stripe * WORD, 1) == shares - 1:
            put(done, stripe, 0)
            for run in range(rows.first // cycle * cycle + stripe * STRIPE_RUN, stop, cycle):
                for first in range(maximum(run, rows.first), minimum(run + STRIPE_RUN, stop), 16):
                    inside = lane_numbers(16) < minimum(run + STRIPE_RUN, stop) - first
                    store_where(sums.counted, first, load_where(labels, first, inside), inside)
    return moved


@inlined
def _over_stripes(entries: Doubles, c: int, j: int) -> Vec:
    stripes, k, size = entries.shape
    sums = load(entries, c * size + j, 8)
    for stripe in range(1, stripes):
        sums = sums + load(entries, (stripe * k + c) * size + j, 8)
    return sums


@inlined
def summarise_one(sums: Records, c: int, centers: Doubles, means: Doubles, summary: Doubles) -> int:
    (k, d), width = centers.shape, sums.anchors.shape[1]
    joined, left = _over_stripes(sums.entries, c, width), _over_stripes(sums.entries, c, width + TALLY)
    members, weight = lane(joined - left, MEMBERS), lane(joined - left, WEIGHT)
    squares, passed = total(split(joined - left, 4)[0]), total(split(joined, 4)[0])
    filled = members > 0 and weight > 0
    travelled = missed = shift = splat(0.0, 8)
    for j in range(0, width, 8):
        inside = lane_numbers(8) < d - j
        mean = center = load_where(centers, c * d + j, inside)
        if filled:
            anchor, offset = load(sums.anchors, c * width + j, 8), _over_stripes(sums.entries, c, j) / weight
            mean, gap = anchor + offset, (anchor - center) + offset
            travelled, missed = fma(offset, offset, travelled), fma(gap, gap, missed)
            shift = fma(mean - center, mean - center, shift)
        store_where(means, c * d + j, mean, inside)
    within_ss = maximum(squares - weight * total(travelled), 0.0) if filled else 0.0
    has_cancelled = members > 0 and (passed > CANCELLATION * within_ss or lane(left, WEIGHT) > CANCELLATION * weight)
    put(summary, WEIGHTS * k + c, weight if filled else 0.0)
    put(summary, WITHIN_SS * k + c, within_ss)
    put(summary, INERTIAS * k + c, within_ss + weight * total(missed) if filled else 0.0)
    put(summary, SHIFTS * k + c, total(shift))
    put(summary, RADII * k + c, sqrt(within_ss / weight) if filled else 0.0)
    put(summary, CANCELLED * k + c, has_cancelled)
    return -k if not absolute(squares) < np.inf else 1 if has_cancelled else 0


@threaded
def summarise(job: Longs, sums: Records, centers: Doubles, means: Doubles, summary: Doubles) -> int:
    """Write each claimed cluster's mean (its centre if it is empty) and its column of `summary`.

    Over all clusters, the results add up to how many have cancelled, or to less than 0 if a total is not finite.
    """
    cancelled = 0
    for lo, hi in claim_ranges(job):
        for c in range(lo, hi):
            cancelled += summarise_one(sums, c, centers, means, summary)
    return cancelled


@inlined
def reanchor(sums: Records, summary: Doubles, means: Doubles) -> bool:
    """Empty the cancelled clusters' records and anchor them at their means, unless that could change nothing."""
    (stripes, k, size), d, width, useful = sums.entries.shape, means.shape[1], sums.anchors.shape[1], False
    for c in range(k):
        for j in range(d if get(summary, CANCELLED * k + c) else 0):
            useful |= get(sums.anchors, c * width + j) != get(means, c * d + j)
            put(sums.anchors, c * width + j, get(means, c * d + j))
        for stripe in range(stripes if get(summary, CANCELLED * k + c) else 0):
            useful |= get(sums.entries, (stripe * k + c) * size + width + TALLY + WEIGHT) != 0
    for record in range(stripes * k if useful else 0):
        for j in range(0, size if get(summary, CANCELLED * k + record % k) else 0, 8):
            store(sums.entries, record * size + j, splat(0.0, 8))
    for i in range(sums.counted.size if useful else 0):
        if get(summary, CANCELLED * k + get(sums.counted, i)):
            put(sums.counted, i, UNCOUNTED)
    return useful


@kernel
def reanchor_cancelled(sums: Records, summary: Doubles, means: Doubles) -> bool:
    return reanchor(sums, summary, means)


@inlined
def count_stripes(n: int, k: int, width: int) -> int:
    """A power of two."""
    stripes, rows = 1, STRIPE_RUN if 32 * k < STRIPE_RUN else 32 * k
    while (
        stripes < MAX_STRIPES and 2 * stripes * k * (width + TALLIES) <= MAX_STRIPED_VALUES and 2 * stripes * rows <= n
    ):
        stripes *= 2
    return stripes


@threaded
def blend(job: Longs, means: Doubles, weights: Doubles, absorbed: Doubles, centers: Doubles) -> None:
    """Move each claimed centre, which stands for an `absorbed` weight, to its mean with these rows."""
    d = centers.shape[1]
    for lo, hi in claim_ranges(job):
        for c in range(lo, hi):
            weight, before = get(weights, c), get(absorbed, c)
            for j in range(0, d if weight > 0 else 0, 8):
                inside = lane_numbers(8) < minimum(d - j, 8)
                center, mean = load_where(centers, c * d + j, inside), load_where(means, c * d + j, inside)
                mean = fma(mean - center, weight / (weight + before), center) if before > 0 else mean
                store_where(centers, c * d + j, mean, inside)


class RunningSums:
    """Sums that keep up with `labels`, anchored at the first centres. Those of one batch need not be `repaired`."""

    def __init__(
        self, source: Source, weights: Multipliers, labels: Ints, centers: Doubles, *, repaired: bool = True
    ) -> None:
        self._source, self._weights, self._labels = source, weights, labels
        k, width = len(centers), round_up(source.d, 8)
        stripes = count_stripes.py_func(source.n, k, width)  # type: ignore[attr-defined]
        anchors = aligned((k, width), np.float64, 0)
        anchors[:, : source.d] = centers
        entries = aligned((stripes, k, width + TALLIES), np.float64, 0)
        self._records = Records(entries, anchors, source.filled(source.n, np.int32(UNCOUNTED)))
        self._done = np.zeros(stripes, np.int64)
        self._repaired = repaired
        self._moving = 1.0  # the fraction of rows that the next pass is expected to move
        self.moved = 0  # rows of positive weight, since the last totals
        self.radii = np.zeros(k)  # root mean square distances from the means, as of the last totals
        self._move = source.task(move_rows, lambda: np.empty(2 * STRIPE_RUN, np.int64), repeatable=True)
        self._summarise = source.task(summarise, repeatable=True)
        self._move_cost = MOVE_COST + 4 * source.exact_cost + source.read_cost

    @property
    def tasks(self) -> list[Task]:
        return [self._move, self._summarise]

    def is_behind(self, rows: slice) -> bool:
        return not np.array_equal(self._labels[rows], self._records.counted[rows])

    def update(self, rows: Rows) -> None:
        """Apply the moves of one block."""
        (stripes, k, _), moving, shares = self._records.entries.shape, self._moving * self._move_cost, 1
        if len(rows.values) * moving > THREAD_COST:  # each share scans all the stripe's labels
            wanted = min(self._source.threads / stripes, moving / (4 * SCAN_COST), k / 2)
            shares = 1 << max(math.ceil(wanted) - 1, 0).bit_length()
        args = (rows, self._weights, self._labels, self._records, shares, self._done)
        cost = len(rows.values) / stripes * (SCAN_COST + moving / shares)
        self.moved += self._move.run(args, range(stripes * shares), cost)

    def totals(self, centers: Doubles) -> Totals:
        """The totals after all blocks have been updated."""
        self._summarise.last = NO_CALL  # it would keep the centres of the pass before
        means, summary = np.empty(centers.shape), np.empty((SUMMARY_ROWS, len(centers)))
        moved, cost = self.moved, 50 + self._records.entries.size / len(centers) + 3 * centers.shape[1]
        for _ in range(MAX_REBUILDS):
            cancelled = self._summarise.run((self._records, centers, means, summary), range(0, len(centers), 4), cost)
            if cancelled < 0:
                raise NotFiniteError
            if cancelled == 0 or not self._repaired or not reanchor_cancelled(self._records, summary, means):
                break
            for rows in self._source.blocks(self.is_behind):
                self.update(rows)
        self._moving, self.moved = moved / self._source.n, 0
        self.summary, self.radii = summary, summary[RADII]
        return as_totals(means, summary, moved > 0)

    def absorb(self, centers: Doubles, absorbed: Doubles) -> Totals:
        """The totals, after which each centre moves to the mean of its rows and of the weight that it has absorbed."""
        totals, (k, d) = self.totals(centers), centers.shape
        args = (totals.means, totals.weights, absorbed, centers)
        self._source.task(blend).run(args, range(0, k, 1 + 4096 // d), d)
        return totals._replace(means=centers)
