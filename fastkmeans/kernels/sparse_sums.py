"""Means of sparse rows. One thread sums a cluster, in row order, as offsets from the first value of each column."""

from typing import NamedTuple

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import get, load, load_where, prefetch, put, store, store_where
from fastkmeans.kernels.rows import Doubles, Longs, weight_of
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import bits, fma, lane, lane_numbers, maximum, minimum, splat, total, where
from fastkmeans.kernels.sparse import CACHED_VALUES, RUN, Compressed

SEEN, ANCHOR, LEVER, SQUARES = range(4)  # a column's tally, over the members that have it
# The rows of `summary`. PASSED is the sum of all squares that have gone through the tallies.
WEIGHTS, PASSED, SCATTERS, ERRORS, SHIFTS = range(5)
SWEEP = 2  # if more than one column in this many is touched, visiting all in order is quicker than jumping about


class Clusters(NamedTuple):
    entries: Longs  # by cluster: i for a row that joins it, and ~i for one that leaves
    bounds: Longs  # (k + 1,): where each cluster's entries begin
    centers: Doubles  # (k, d)
    absorbed: Doubles  # (k,): the weight that each centre brings to its mean; or empty
    means: Doubles  # (k, d); with `absorbed`, the memory of `centers`
    summary: Doubles  # (5, k), whose WEIGHTS and PASSED are added to
    kept: Doubles  # (k * d, 4): tallies that last from pass to pass; or empty


class Scratch(NamedTuple):
    tallies: Doubles  # (d, 4), zero between clusters
    touched: Longs  # (d + 1,)
    mean: Doubles  # (d + RUN,), zero between clusters


@inlined
def _tally(
    rows: Compressed, i: int, weight: float, tallies: Doubles, base: int, touched: Longs, count: int
) -> tuple[int, float]:
    """Add row i, or take it out if the weight is negative. Returns the count of touched columns, and its squares."""
    factor, squares, lanes = weight_of(rows.factors, i), 0.0, lane_numbers(4)
    for p in range(get(rows.starts, i), get(rows.starts, i + 1)):
        j, value = get(rows.indices, p), get(rows.values, p) * factor
        tally = load(tallies, 4 * (base + j), 4)
        fresh = splat(lane(tally, SEEN), 4) == 0.0  # too common for a branch
        put(touched, minimum(count, touched.size - 1), j)
        tally, count = where(fresh, where(lanes == ANCHOR, value, splat(0.0, 4)), tally), count + (bits(fresh) & 1)
        gap = value - lane(tally, ANCHOR)
        squares += gap * gap
        factors = where(lanes == SEEN, 1.0, splat(gap, 4)) * where(lanes == SQUARES, gap, splat(1.0, 4))
        store(tallies, 4 * (base + j), fma(factors, where(lanes == ANCHOR, 0.0, splat(weight, 4)), tally))
    return count, squares


@inlined
def _find_mean(
    clusters: Clusters, c: int, size: float, tallies: Doubles, base: int, scratch: Scratch, count: int
) -> tuple[float, float]:
    """Turn the tallies into the mean of the cluster's rows, in the scratch.

    Returns the scatter, and what the rounding of the mean takes from its squared shift.
    """
    d, scatter, lost = clusters.means.shape[1], 0.0, 0.0
    in_order = clusters.kept.size > 0 or SWEEP * count > d
    for p in range(d if in_order else count):
        j = p if in_order else get(scratch.touched, p)
        tally = load(tallies, 4 * (base + j), 4)
        if not clusters.kept.size:
            store(tallies, 4 * j, splat(0.0, 4))
        seen, anchor = lane(tally, SEEN), lane(tally, ANCHOR)
        if seen > 0:
            offset = lane(tally, LEVER) / seen
            mean = (anchor + offset) * (seen / size)
            put(scratch.mean, j, mean)
            scatter += maximum(lane(tally, SQUARES) - seen * offset * offset, 0.0) + (size - seen) * mean * (
                anchor + offset
            )
            if seen == size:
                center = get(clusters.centers, c * d + j)
                rounded, true = mean - center, (anchor - center) + offset
                lost += (true - rounded) * (true + rounded)
    return scatter, lost


@inlined
def _write_mean(clusters: Clusters, c: int, size: float, mean: Doubles) -> float:
    """Write the mean, or the centre of an empty cluster, in one pass over both. Returns the rows' squared shift."""
    d, shifts, absorbed = clusters.means.shape[1], splat(0.0, RUN), 0.0
    if clusters.absorbed.size:
        absorbed = get(clusters.absorbed, c)
        if size == 0:
            return 0.0
    for j in range(0, d, RUN):
        inside, at = lane_numbers(RUN) < minimum(d - j, RUN), c * d + j
        center = load(clusters.centers, at, RUN) if j + RUN <= d else load_where(clusters.centers, at, inside)
        found = load(mean, j, RUN) if size > 0 else center
        store(mean, j, splat(0.0, RUN))
        shifts = fma(found - center, found - center, shifts)
        store_where(
            clusters.means, at, fma(found - center, size / (size + absorbed), center) if absorbed else found, inside
        )
    return total(shifts)


@shared
def average(share: Longs, rows: Compressed, weights: Doubles, clusters: Clusters, scratch: Scratch) -> int:
    """Apply the entries of the claimed clusters, and write their means and summaries."""
    (k, d), summary = clusters.means.shape, clusters.summary
    tallies = clusters.kept if clusters.kept.size else scratch.tallies
    for c, _ in claims(share):
        size, passed = get(summary, WEIGHTS * k + c), get(summary, PASSED * k + c)
        base, count, stop = c * d if clusters.kept.size else 0, 0, get(clusters.bounds, c + 1)
        for at in range(get(clusters.bounds, c), stop):
            entry, later = get(clusters.entries, at), get(clusters.entries, minimum(at + 6, stop - 1))
            prefetch(rows.indices, get(rows.starts, maximum(later, ~later)))
            prefetch(rows.values, get(rows.starts, maximum(later, ~later)))
            if d > CACHED_VALUES // 16:
                following = get(clusters.entries, minimum(at + 1, stop - 1))
                following = maximum(following, ~following)
                for p in range(get(rows.starts, following), get(rows.starts, following + 1)):
                    prefetch(tallies, 4 * (base + get(rows.indices, p)))
            i = maximum(entry, ~entry)
            if weight_of(weights, i) > 0:
                weight = weight_of(weights, i) if entry >= 0 else -weight_of(weights, i)
                count, squares = _tally(rows, i, weight, tallies, base, scratch.touched, count)
                size, passed = size + weight, passed + squares
        scatter, lost = _find_mean(clusters, c, size, tallies, base, scratch, count)
        shift = _write_mean(clusters, c, size, scratch.mean)
        put(summary, WEIGHTS * k + c, size)
        put(summary, PASSED * k + c, passed)
        put(summary, SCATTERS * k + c, scatter)
        put(summary, ERRORS * k + c, scatter + size * maximum(shift + lost, 0.0))
        put(summary, SHIFTS * k + c, shift)
    return 0
