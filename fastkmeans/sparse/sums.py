"""Means of sparse rows. One thread sums a cluster, in row order, as offsets from the first value of each column."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.totals import INERTIAS, SHIFTS, WEIGHTS, WITHIN_SS, Totals, as_totals
from fastkmeans.data.weights import Multipliers, as_multipliers, multiplier
from fastkmeans.rounding import CANCELLATION
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get, load, load_where, prefetch, put, store, store_where
from fastkmeans.simd.ops import bits, fma, lane, lane_numbers, maximum, minimum, splat, total, where
from fastkmeans.sparse.distances import CACHED_VALUES, Compressed
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded

SEEN, ANCHOR, OFFSETS, OFFSETS_SQ = range(4)  # a column's tally, over the members that have it
PASSED = 4  # the last row of `summary`: the sum of all squares that have gone through the tallies
VALUE_LANES = 16  # values of one centre that are handled at once
NOTHING = np.empty(0)
SWEEP = 2  # if more than one column in this many is touched, visiting all in order is quicker than jumping about


class Tallied(NamedTuple):
    entries: Longs  # by cluster: i for a row that joins it, and ~i for one that leaves
    starts: Longs  # (k + 1,): where each cluster's entries begin
    centers: Doubles  # (k, d)
    absorbed: Doubles  # (k,): the weight that each centre brings to its mean, if `absorbing`
    means: Doubles  # (k, d); if `absorbing`, the memory of `centers`
    summary: Doubles  # (5, k), whose WEIGHTS and PASSED are added to
    kept: Doubles  # (k * d, 4): tallies that last from pass to pass, if `keeping`
    absorbing: bool
    keeping: bool


class TallyScratch(NamedTuple):
    tallies: Doubles  # (d, 4), zero between clusters
    touched: Longs  # (d + 1,)
    mean: Doubles  # (d + VALUE_LANES,), zero between clusters


@inlined
def _tally(
    rows: Compressed, i: int, weight: float, tallies: Doubles, base: int, touched: Longs, count: int
) -> tuple[int, float]:
    """Add row i, or take it out if the weight is negative. Returns the count of touched columns, and its squares."""
    factor, squares, lanes = multiplier(rows.factors, i), 0.0, lane_numbers(4)
    for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
        j, value = get(rows.indices, p), get(rows.values, p) * factor
        tally = load(tallies, 4 * (base + j), 4)
        fresh = splat(lane(tally, SEEN), 4) == 0.0  # too common for a branch
        put(touched, minimum(count, touched.size - 1), j)
        tally, count = where(fresh, where(lanes == ANCHOR, value, splat(0.0, 4)), tally), count + (bits(fresh) & 1)
        gap = value - lane(tally, ANCHOR)
        squares += gap * gap
        factors = where(lanes == SEEN, 1.0, splat(gap, 4)) * where(lanes == OFFSETS_SQ, gap, splat(1.0, 4))
        store(tallies, 4 * (base + j), fma(factors, where(lanes == ANCHOR, 0.0, splat(weight, 4)), tally))
    return count, squares


@inlined
def _find_mean(
    clusters: Tallied, c: int, size: float, tallies: Doubles, base: int, scratch: TallyScratch, count: int
) -> tuple[float, float]:
    """Turn the tallies into the mean of the cluster's rows, in the scratch.

    Returns the sum of squares about it, and what the rounding of the mean takes from its squared shift.
    """
    d, within_ss, lost = clusters.means.shape[1], 0.0, 0.0
    in_order = clusters.keeping or SWEEP * count > d
    for p in range(d if in_order else count):
        j = p if in_order else get(scratch.touched, p)
        tally = load(tallies, 4 * (base + j), 4)
        if not clusters.keeping:
            store(tallies, 4 * j, splat(0.0, 4))
        seen, anchor = lane(tally, SEEN), lane(tally, ANCHOR)
        if seen > 0:
            offset = lane(tally, OFFSETS) / seen
            mean = (anchor + offset) * (seen / size)
            put(scratch.mean, j, mean)
            among_members = maximum(lane(tally, OFFSETS_SQ) - seen * offset * offset, 0.0)
            within_ss += among_members + (size - seen) * mean * (anchor + offset)
            if seen == size:
                center = get(clusters.centers, c * d + j)
                rounded, true = mean - center, (anchor - center) + offset
                lost += (true - rounded) * (true + rounded)
    return within_ss, lost


@inlined
def _write_mean(clusters: Tallied, c: int, size: float, mean: Doubles) -> float:
    """Write the mean, or the centre of an empty cluster, in one pass over both. Returns the rows' squared shift."""
    d, shifts, absorbed = clusters.means.shape[1], splat(0.0, VALUE_LANES), 0.0
    if clusters.absorbing:
        absorbed = get(clusters.absorbed, c)
        if size == 0:
            return 0.0
    for j in range(0, d, VALUE_LANES):
        inside, at = lane_numbers(VALUE_LANES) < minimum(d - j, VALUE_LANES), c * d + j
        whole = j + VALUE_LANES <= d
        center = load(clusters.centers, at, VALUE_LANES) if whole else load_where(clusters.centers, at, inside)
        found = load(mean, j, VALUE_LANES) if size > 0 else center
        store(mean, j, splat(0.0, VALUE_LANES))
        shifts = fma(found - center, found - center, shifts)
        found = fma(found - center, size / (size + absorbed), center) if absorbed else found
        store_where(clusters.means, at, found, inside)
    return total(shifts)


@threaded
def average(job: Longs, rows: Compressed, weights: Multipliers, clusters: Tallied, scratch: TallyScratch) -> None:
    """Apply the entries of the claimed clusters, and write their means and summaries."""
    (k, d), summary = clusters.means.shape, clusters.summary
    tallies = clusters.kept if clusters.keeping else scratch.tallies
    for c, _ in claim_ranges(job):
        size, passed = get(summary, WEIGHTS * k + c), get(summary, PASSED * k + c)
        base, count, stop = c * d if clusters.keeping else 0, 0, get(clusters.starts, c + 1)
        for at in range(get(clusters.starts, c), stop):
            entry, later = get(clusters.entries, at), get(clusters.entries, minimum(at + 6, stop - 1))
            prefetch(rows.indices, get(rows.starts, maximum(later, ~later)))
            prefetch(rows.values, get(rows.starts, maximum(later, ~later)))
            if d > CACHED_VALUES // 16:
                following = get(clusters.entries, minimum(at + 1, stop - 1))
                following = maximum(following, ~following)
                for p in range(get(rows.starts, following), get(rows.starts, following + 1)):
                    prefetch(tallies, 4 * (base + get(rows.indices, p)))
            i = maximum(entry, ~entry)
            if multiplier(weights, i) > 0:
                weight = multiplier(weights, i) if entry >= 0 else -multiplier(weights, i)
                count, squares = _tally(rows, i, weight, tallies, base, scratch.touched, count)
                size, passed = size + weight, passed + squares
        within_ss, lost = _find_mean(clusters, c, size, tallies, base, scratch, count)
        shift = _write_mean(clusters, c, size, scratch.mean)
        put(summary, WEIGHTS * k + c, size)
        put(summary, PASSED * k + c, passed)
        put(summary, WITHIN_SS * k + c, within_ss)
        put(summary, INERTIAS * k + c, within_ss + size * maximum(shift + lost, 0.0))
        put(summary, SHIFTS * k + c, shift)


class WeightedRows(NamedTuple):
    compressed: Compressed
    weights: Multipliers
    order: Longs | None  # the rows from heavy to light, if their weights are so uneven that it matters

    def in_order(self, labels: Ints) -> tuple[Longs | None, Ints]:
        return self.order, labels if self.order is None else labels[self.order]


def weigh(rows: Compressed, weights: Doubles | None) -> WeightedRows:
    """A column is summed as offsets from its first value, which a light row must not supply for heavy ones."""
    if weights is None or weights.max() <= CANCELLATION * weights.min(where=weights > 0, initial=np.inf):
        return WeightedRows(rows, as_multipliers(weights), None)
    order = (-np.frexp(weights)[1] // 4).astype(np.int16).argsort(kind="stable")
    return WeightedRows(rows, as_multipliers(weights), order)


class SparseSums:
    """Totals of any rows of d columns. With `kept`, unweighted rows are summed again only when they move.

    The means are written to two arrays by turns, since fresh ones cost more than filling them.
    """

    def __init__(self, k: int, kept: bool, d: int, n_jobs: int | None) -> None:
        def new_scratch() -> TallyScratch:
            return TallyScratch(np.zeros((d * (not kept), 4)), np.empty(d + 1, np.int64), np.zeros(d + VALUE_LANES))

        self._average = Task(average, n_jobs, new_scratch)
        self._means: list[Doubles] = [NOTHING, NOTHING]
        self._keeping, self._kept = kept, np.zeros((k * d * kept, 4))
        self._summary = np.zeros((5, k))
        self._counted: Ints | None = None

    def turn(self, *, afresh: bool) -> None:
        """Begin a pass; `afresh` if its rows are not those of the last one."""
        self._means.reverse()
        self._counted = None if afresh else self._counted

    def totals(self, rows: WeightedRows, labels: Ints, centers: Doubles, labels_changed: bool) -> Totals:
        before, self._counted = self._counted, labels.copy() if self._keeping else None
        summary = self._summary = self._summary.copy()
        means = self._means[0] = self._means[0] if self._means[0].size else np.empty(centers.shape)
        updated = False
        if before is not None and 3 * len(moved := np.flatnonzero(labels != before)) < len(labels):
            entries, keys = np.concatenate([moved, ~moved]), np.concatenate([labels[moved], before[moved]])
            self._apply(rows, entries, keys, centers, means)
            updated = not ((summary[PASSED] > CANCELLATION * summary[WITHIN_SS]) & (summary[WEIGHTS] > 0)).any()
        if not updated:
            self._kept.fill(0)
            summary.fill(0)
            self._apply(rows, *rows.in_order(labels), centers, means)
        return as_totals(means, summary, labels_changed)

    def absorb(self, rows: WeightedRows, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        """`LocalData.absorb`, in one pass over the centres."""
        self._summary = np.zeros_like(self._summary)
        self._apply(rows, *rows.in_order(labels), centers, centers, absorbed)
        return as_totals(centers, self._summary, labels_changed=True)

    def _apply(
        self,
        rows: WeightedRows,
        entries: Longs | None,
        labels: Ints,
        centers: Doubles,
        means: Doubles,
        absorbed: Doubles | None = None,
    ) -> None:
        """Add each entry, by default every row, to the cluster of its label."""
        (k, d), compressed = centers.shape, rows.compressed
        keys = labels.astype(np.min_scalar_type(k))  # narrow keys get a radix sort
        order = keys.argsort(kind="stable")
        starts = keys[order].searchsorted(np.arange(k + 1, dtype=keys.dtype))
        entries = order if entries is None else entries[order]
        arrays = (read_only(centers), NOTHING if absorbed is None else absorbed, means, self._summary, self._kept)
        clusters = Tallied(entries, starts, *arrays, absorbing=absorbed is not None, keeping=self._keeping)
        values = len(entries) * len(compressed.values) / len(compressed.starts)
        self._average.run((compressed, rows.weights, clusters), range(k), 3 * d + (5 * values + 20 * len(entries)) / k)
