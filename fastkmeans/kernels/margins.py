"""The narrow screen's centres, and the margins by which it skips rows while they move."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.exact import advance, drift
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import (
    append_where,
    get,
    load,
    load_where,
    lookup,
    prefetch,
    put,
    store,
    store_where,
)
from fastkmeans.kernels.rows import Doubles, Floats, Frame, Ints, Longs, Rows
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    convert,
    fma,
    greatest,
    lane_numbers,
    least,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from fastkmeans.kernels.target import LANES
from fastkmeans.kernels.tiles import (
    OFFSET_SLACK,
    TILE,
    TINY,
    Grid,
    length,
    place_on_grid,
    slack,
)

FAR = 1e18  # a distance whose square overflows is at least this
HORIZON = 3.0  # cluster radii beyond the nearest other centre


class Centers(NamedTuple):
    exact: Doubles  # (k, d)
    points: Floats  # (k + 1, d) in the frame; the last row is infinite and pads lists of centres
    columns: Floats  # (k / LANES rounded up, d, LANES), padded with infinity; only for anchors and horizons
    grid: Grid
    reach: float  # the length in the frame that few rows exceed
    listed: Ints  # the centres that all rows meet, padded to STEP; empty to group the rows by anchor


class Margins(NamedTuple):
    """A row keeps its label while expiry[row] > travel[label]. With no `expiry`, every row is due.

    A row's lead counts no rival farther than the horizon from the row's centre, as if one stood on that rim. So the
    drift of centres beyond it, such as those that chase outliers, wears down nobody's lead.
    """

    expiry: Floats  # (n,): its lead over the runner-up when last screened, plus its cluster's travel then
    travel: Floats  # (k rounded up to LANES,): the most that a member's lead can have shrunk since the start
    horizons: Floats  # (k rounded up to LANES,)
    drifts: Floats  # (k rounded up to LANES,): how far each centre moved before this pass


@inlined
def collect_due(lo: int, hi: int, margins: Margins, labels: Ints, due: Ints) -> int:
    """List the rows that may have changed cluster, as offsets from lo."""
    count = 0
    for first in range(lo, hi, LANES):
        chosen = lane_numbers(LANES) < hi - first
        if margins.expiry.size:
            prefetch(labels, first + 1024)
            prefetch(margins.expiry, first + 1024)
            travel = lookup(margins.travel, load_where(labels, first, chosen))
            chosen = chosen & ~(load_where(margins.expiry, first, chosen) > travel)
        count = append_where(due, count, lane_numbers(LANES) + (first - lo), chosen)
    return count


@kernel
def is_due(lo: int, hi: int, margins: Margins, labels: Ints, due: Ints) -> bool:
    while lo < hi and collect_due(lo, minimum(lo + TILE, hi), margins, labels, due) == 0:
        lo += TILE
    return lo < hi


@inlined
def measure_gaps(centers: Centers, anchor: int, gaps: Floats) -> None:
    k, d = centers.exact.shape
    for first in range(0, k, LANES):
        sums = splat(np.float32(0), LANES)
        for j in range(d):
            gap = load(centers.columns, first * d + j * LANES, LANES) - get(centers.points, anchor * d + j)
            sums = fma(gap, gap, sums)
        store(gaps, first, sums)


@kernel
def aim(previous: Rows, centers: Centers, frame: Frame, margins: Margins, everywhere: bool) -> None:
    """Write the centres in the frame, and their drifts.

    Where rivals count from `everywhere`, add to each cluster's travel its own drift and the largest of all.
    """
    k, d = centers.exact.shape
    largest = 0.0
    for c in range(k):
        for j in range(0, d, 8):
            inside = lane_numbers(8) < d - j
            values = (load_where(centers.exact, c * d + j, inside) - load(frame.origin, j, 8)) * frame.scale
            store_where(centers.points, c * d + j, convert(values, np.float32), inside)
        for j in range(d if centers.columns.size else 0):
            put(centers.columns, (c // LANES * d + j) * LANES + c % LANES, get(centers.points, c * d + j))
        put(margins.drifts, c, 0)
        advance(margins.drifts, c, drift(previous, centers.exact, c, frame.scale))
        largest = maximum(largest, get(margins.drifts, c))
    if centers.grid.words.size:
        place_on_grid(centers.points, centers.reach, centers.grid)
    for c in range(k if everywhere else 0):
        advance(margins.travel, c, np.float64(get(margins.drifts, c)) + largest)


@shared
def move_horizons(share: Longs, centers: Centers, radii: Doubles, scale: float, margins: Margins, gaps: Floats) -> int:
    """Set horizons from the clusters' typical sizes, and add to each one's travel its own drift and its rivals'."""
    for lo, hi in claims(share):
        for c in range(lo, hi):
            rival = _move_horizon(centers, c, get(radii, c) * scale, margins, gaps)
            advance(margins.travel, c, np.float64(get(margins.drifts, c)) + rival)
    return 0


@inlined
def _move_horizon(centers: Centers, c: int, radius: float, margins: Margins, gaps: Floats) -> float:
    """Set the horizon of cluster c. Returns the most that a centre inside it, or the rim, has come closer."""
    k, d = centers.exact.shape
    measure_gaps(centers, c, gaps)
    nearest = splat(np.float32(FAR * FAR), LANES)
    for first in range(0, k, LANES):
        nearest = minimum(where(lane_numbers(LANES) == c - first, np.inf, load(gaps, first, LANES)), nearest)
    old, horizon = get(margins.horizons, c), np.float32(minimum(sqrt(least(nearest)) + HORIZON * radius, FAR))
    put(margins.horizons, c, horizon)
    rim = (horizon + length(centers.points, c) * OFFSET_SLACK + TINY) * (1 + 2 * slack(d))
    largest = splat(np.float32(0), LANES)
    for first in range(0, k, LANES):
        rivals = ~(load(gaps, first, LANES) > rim * rim) & (lane_numbers(LANES) != c - first)
        largest = maximum(where(rivals, load(margins.drifts, first, LANES), 0.0), largest)
    return maximum(greatest(largest), np.float64(old) - horizon + get(margins.drifts, c))
