"""The centres as this screen holds them, and the bounds by which it skips rows while they move (Lemma 9)."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.exact import advance, drift
from fastkmeans.dense.hamerly.tiles import STRIP, Grid, place_on_grid, point_norm
from fastkmeans.dense.rows import Frame
from fastkmeans.rounding import FRAME_SLACK, OVERFLOW, OVERFLOW_SQ, UNDERFLOW, difference_slack
from fastkmeans.simd.memory import append_where, get, load, load_where, lookup, prefetch, put, store, store_where
from fastkmeans.simd.ops import convert, fma, greatest, lane_numbers, least, maximum, minimum, splat, sqrt, where
from fastkmeans.simd.target import LANES
from fastkmeans.threads.threaded import claim_ranges, threaded

EMPTY, FILLING, FILLED = range(3)  # the states of a cache
HORIZON_RADII = 3.0  # a cluster's horizon lies this many of its radii beyond the nearest other centre


class HamerlyCenters(NamedTuple):
    exact: Doubles  # (k, d)
    points: Floats  # (k + 1, d) in the frame; the last row is infinite, and pads lists of centres
    panels: Floats  # (k / LANES rounded up, d, LANES), padded with infinity; only for Exponion and horizons
    grid: Grid
    listed: Ints  # the centres that rows may meet, padded to STRIP_CENTERS
    exponion: bool  # a row meets only the centres in a ball around that of its label


class RowCache(NamedTuple):
    """All rows as `convert_row` writes them."""

    kept: bool  # otherwise X is read in each pass
    state: Longs  # (1,)
    codes: Floats  # (n + 1, entries for d rounded up to CONVERTED)


class Margins(NamedTuple):
    """Hamerly's two bounds, kept as their difference. A row keeps its label while expiry[row] > travel[label].

    With horizons, a row's margin counts no rival farther than the horizon from the row's centre, as if one stood on
    that rim. So the drift of centres beyond it, such as those that chase outliers, shrinks nobody's margin.
    """

    kept: bool  # otherwise every row is stale
    has_horizons: bool
    expiry: Floats  # (n,): its margin when it was last screened, plus its cluster's travel then
    travel: Floats  # (k rounded up to LANES,): the most that a member's margin can have shrunk since the start
    horizons: Floats  # (k rounded up to LANES,)
    drifts: Floats  # (k rounded up to LANES,): how far each centre moved before this pass
    previous: Doubles  # (k, d): where they were


@inlined
def list_expired(lo: int, hi: int, margins: Margins, labels: Ints, stale: Ints) -> int:
    """List the rows that may have changed cluster, as offsets from lo. Returns their count."""
    count = 0
    for first in range(lo, hi, LANES):
        chosen = lane_numbers(LANES) < hi - first
        if margins.kept:
            prefetch(labels, first + 1024)
            prefetch(margins.expiry, first + 1024)
            travel = lookup(margins.travel, load_where(labels, first, chosen))
            chosen = chosen & ~(load_where(margins.expiry, first, chosen) > travel)
        count = append_where(stale, count, lane_numbers(LANES) + (first - lo), chosen)
    return count


@kernel
def any_expired(lo: int, hi: int, margins: Margins, labels: Ints, stale: Ints) -> bool:
    while lo < hi and list_expired(lo, minimum(lo + STRIP, hi), margins, labels, stale) == 0:
        lo += STRIP
    return lo < hi


@inlined
def measure_gaps(centers: HamerlyCenters, c: int, gaps_sq: Floats) -> None:
    """Write the squared distances from centre c to all centres."""
    k, d = centers.exact.shape
    for first in range(0, k, LANES):
        sums = splat(np.float32(0), LANES)
        for j in range(d):
            gap = load(centers.panels, first * d + j * LANES, LANES) - get(centers.points, c * d + j)
            sums = fma(gap, gap, sums)
        store(gaps_sq, first, sums)


@threaded
def place_centers(
    job: Longs, centers: HamerlyCenters, frame: Frame, row_radius: float, cache: RowCache, margins: Margins
) -> None:
    """Write the exact centres in their other forms, and their drifts. This is one item, for one thread.

    Without horizons, each cluster's travel also grows, by its own drift and the largest of all.
    """
    k, d = centers.exact.shape
    largest = 0.0
    for c in range(k):
        for j in range(0, d, 8):
            inside = lane_numbers(8) < d - j
            values = (load_where(centers.exact, c * d + j, inside) - load(frame.origin, j, 8)) * frame.scale
            store_where(centers.points, c * d + j, convert(values, np.float32), inside)
        for j in range(d if centers.exponion or margins.has_horizons else 0):
            put(centers.panels, (c // LANES * d + j) * LANES + c % LANES, get(centers.points, c * d + j))
        put(margins.drifts, c, 0)
        advance(margins.drifts, c, drift(margins.previous, centers.exact, c, frame.scale))
        largest = maximum(largest, get(margins.drifts, c))
    for c in range(0 if margins.has_horizons else k):
        advance(margins.travel, c, np.float64(get(margins.drifts, c)) + largest)
    new_unit, state = centers.grid.used and place_on_grid(centers.points, row_radius, centers.grid), get(cache.state, 0)
    if cache.kept:
        put(cache.state, 0, FILLING if new_unit or state == EMPTY else FILLED)
        for i in range(margins.expiry.size if new_unit and state != EMPTY else 0):
            put(margins.expiry, i, 0)  # every row is stale, and so is written to the cache


@inlined
def _move_horizon(centers: HamerlyCenters, c: int, radius: float, margins: Margins, gaps_sq: Floats) -> float:
    """Set the horizon of cluster c. Returns the most that a centre inside it, or the rim, has come closer."""
    k, d = centers.exact.shape
    measure_gaps(centers, c, gaps_sq)
    nearest = splat(np.float32(OVERFLOW_SQ), LANES)
    for first in range(0, k, LANES):
        nearest = minimum(where(lane_numbers(LANES) == c - first, np.inf, load(gaps_sq, first, LANES)), nearest)
    old = get(margins.horizons, c)
    horizon = np.float32(minimum(sqrt(least(nearest)) + HORIZON_RADII * radius, OVERFLOW))
    put(margins.horizons, c, horizon)
    rim = (horizon + point_norm(centers.points, c) * FRAME_SLACK + UNDERFLOW) * (1 + 2 * difference_slack(d))
    largest = splat(np.float32(0), LANES)
    for first in range(0, k, LANES):
        rivals = ~(load(gaps_sq, first, LANES) > rim * rim) & (lane_numbers(LANES) != c - first)
        largest = maximum(where(rivals, load(margins.drifts, first, LANES), 0.0), largest)
    return maximum(greatest(largest), np.float64(old) - horizon + get(margins.drifts, c))


@threaded
def move_horizons(
    job: Longs, centers: HamerlyCenters, radii: Doubles, scale: float, margins: Margins, gaps_sq: Floats
) -> None:
    """Set horizons from the clusters' radii, and add to each cluster's travel its own drift and that of its rivals."""
    for lo, hi in claim_ranges(job):
        for c in range(lo, hi):
            rival = _move_horizon(centers, c, get(radii, c) * scale, margins, gaps_sq)
            advance(margins.travel, c, np.float64(get(margins.drifts, c)) + rival)
