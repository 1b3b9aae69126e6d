"""The choice of a screen, from the shape, the CPU's costs and the close calls that a few rows foretell.

Every screen gives the same labels, so a poor choice costs only time. Costs here are those of one row in one pass.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.dense.costs import COSTS, hamerly_cost, plain_cost, yinyang_cost
from fastkmeans.dense.distances import all_distances
from fastkmeans.dense.hamerly.screen import caches_rows, count_pivots, exponion_grain
from fastkmeans.dense.hamerly.tiles import STRIP
from fastkmeans.dense.islands import find_islands
from fastkmeans.dense.plain import plain_dtype
from fastkmeans.dense.screen import (
    DIRECT,
    EXPONION,
    EXPONION_INT16,
    HAMERLY,
    HAMERLY_INT16,
    ISLANDS,
    PLAIN,
    YINYANG,
    YINYANG_INT8,
    Kind,
    Plan,
    Usage,
)
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import int8_usable, typical_units
from fastkmeans.rounding import (
    FRAME_SLACK,
    GRID_NORM_ERROR,
    GRID_RADIUS,
    MAX_CODED_SQ,
    MAX_INTEGER_COLUMNS,
    MAX_SCREENED_COLUMNS,
    product_slack,
)
from fastkmeans.simd.arrays import squared_norms
from fastkmeans.simd.target import LANES, PANEL

MIN_INTEGER_VALUES = 40  # of the centres; with fewer, float32 is as quick as an integer screen
MIN_GRID_ROWS = 300  # fewer do not repay looking over the centres and rounding them to a grid
MIN_EXPONION_CENTERS = 24  # with fewer, grouping the rows costs more than it can save
MIN_PRODUCT_COLUMNS = 8  # with fewer, Yinyang's screen loses whatever its close calls
MANY_RIVALS = 4  # for each row; with fewer, close calls cost less than splitting the rows into islands could save
FAR_CENTER = 8  # times the size of a typical row
SAMPLED_CENTERS = 1024  # by which codes are chosen before any rows are known
STRIP_BALL = 2.8  # the radius of a ball in distances of a typical row, since a strip uses that of its farthest

# What bounds typically leave to do, averaged over 20 iterations.
STALE_FRACTION = 0.75  # of the rows, after Hamerly's bounds
BY_CENTER_FRACTION = 0.5  # of the rows, after a bound for each centre
MET_FRACTION = 1 / 3  # of the centres beyond the first panel, after Yinyang's bounds
REPEATED_FRACTION = 0.6  # of the plain screen's work, over two passes
BATCHES = 10  # over which a batched screen's setting up is spread
SWITCH_GAIN = 1.5  # by which another screen must be cheaper, since a change loses the bounds


class Outlook(NamedTuple):
    """What a row will need, on average. The defaults are typical of well-behaved data."""

    in_ball: float  # the centres that Exponion must meet
    int16: float = 0.2  # the float64 distances after each integer screen
    int8: float = 1.0
    products: float = 0.0  # the same after float32 products, which are coarse for rows far from the origin
    differences: float = 0.0  # and after float32 differences, which are coarse only much farther out
    islands: Doubles | None = None  # a row of each, if there are several and the screens leave many close calls


def _count_rivals(values: Doubles, error: Doubles | float) -> float:
    counts = (values - error <= (values + error).min(axis=1, keepdims=True)).sum(axis=1)
    return float(np.where(counts > 1, counts, 0).mean())


def _observe(source: Source, centers: Doubles, *, labelled: bool) -> Outlook:
    """Apply typical sizes of each screen's errors to the true distances of the probes."""
    (k, d), probes = centers.shape, source.probes
    gaps = all_distances(Source(probes, 1, reused=False), centers, np.float64)
    to_own = (gaps if labelled else gaps[:, :: k // count_pivots(k) or 1]).min(axis=1, keepdims=True)
    in_ball = float((gaps < STRIP_BALL * to_own).sum(axis=1).mean())

    offsets = np.vstack([probes, centers]) - source.frame.origin[:d]
    lengths, peaks = np.sqrt(squared_norms(offsets)), np.abs(offsets).max(axis=1)
    # Rounding moves a column by 12^-0.5 units in root mean square, and a row is allowed GRID_COLUMN_ERROR.
    unit = max(lengths.max(), source.row_radius / source.frame.scale) / GRID_RADIUS
    residuals, rows = typical_units(peaks, lengths, d) * (d / 12) ** 0.5, len(probes)
    int16, int8 = _count_rivals(gaps, unit * (0.8 * d**0.5 + GRID_NORM_ERROR)), float(k)
    if d >= MIN_PRODUCT_COLUMNS:
        in_codes = 2 * (np.outer(residuals[:rows], lengths[rows:]) + np.outer(lengths[:rows], residuals[rows:]))
        int8 = _count_rivals(gaps**2, in_codes)
    if max(int16, int8 * (d >= MIN_PRODUCT_COLUMNS)) <= MANY_RIVALS:  # float32 is finer than either
        return Outlook(in_ball, int16, int8)
    norms = np.where((lengths * source.frame.scale) ** 2 < MAX_CODED_SQ, lengths**2, np.inf)
    products = _count_rivals(gaps**2, product_slack.py_func(d) * np.add.outer(norms[:rows], norms[rows:]))  # type: ignore[attr-defined]
    differences = _count_rivals(gaps, FRAME_SLACK * lengths[:rows, None])
    islands = probes[:1] if source.is_island else find_islands(probes, np.median(np.partition(gaps, 1, axis=1)[:, 1]))
    return Outlook(in_ball, int16, int8, products, differences, islands if len(islands) > 1 else None)


def _foresee(source: Source, centers: Doubles, passes: int, *, labelled: bool) -> Outlook:
    """The more work lies ahead, the closer a look it repays."""
    k, d = centers.shape
    work = source.n * passes * hamerly_cost(d, k)
    if k * d <= MIN_INTEGER_VALUES or work <= COSTS.setup:
        return Outlook(k, int16=np.inf, int8=np.inf)
    if source.n * passes < MIN_GRID_ROWS:
        return Outlook(k, int16=np.inf)
    if work <= COSTS.probing * (1 if k >= MIN_EXPONION_CENTERS else 10) + COSTS.probing_value * k * d:
        # Centres that chase outliers make a grid too coarse for the other rows. They may also mean islands, which can
        # make a pass ten times slower, so they get a closer look sooner.
        far = np.abs(centers - source.frame.origin[:d]).max() * source.frame.scale > FAR_CENTER
        if not far or work <= 3 * COSTS.probing + COSTS.probing_value / 10 * k * d:
            return Outlook(k, int16=np.inf) if far else Outlook(k)
    with np.errstate(all="ignore"):
        return _observe(source, centers, labelled=labelled)


def estimate_plain(source: Source, k: int) -> float:
    return plain_cost(source.d, k, float64=plain_dtype(source) is np.float64) + source.read_cost


def _strip_costs(source: Source, count: float, outlook: Outlook, usage: Usage) -> tuple[float, float]:
    """Of meeting `count` centres in a strip, with its close calls: in float32, and in int16."""
    d, read, rival = source.d, source.read_cost, COSTS.rival + source.exact_cost
    scans = 1 + min(1.0, outlook.differences * LANES)  # a strip with a close call is scored again
    cached = usage.iterated and usage.passes > 1 and caches_rows(source, int16=True)
    rescan = min(1.0, outlook.int16 * LANES) * count * COSTS.rescan / LANES
    fetching = read * 2 / source.dtype.itemsize + (read + d) / usage.passes if cached else read
    on_grid = hamerly_cost(d, count, int16=True, cached=cached) + COSTS.grid_row + rescan + fetching
    in_float32 = scans * hamerly_cost(d, count) + read + outlook.differences * rival
    return in_float32, on_grid + outlook.int16 * (rival + COSTS.refetch * cached)


def estimate(source: Source, k: int, outlook: Outlook, usage: Usage) -> dict[Kind, float]:
    """The cost of each screen that needs a frame and suits these rows."""
    d, read, many, rival = source.d, source.read_cost, usage.passes > 1, COSTS.rival + source.exact_cost
    stale, met = (STALE_FRACTION, min(k, PANEL + k * MET_FRACTION)) if many else (1.0, k)
    costs: dict[Kind, float] = {}
    costs[HAMERLY], costs[HAMERLY_INT16] = (stale * cost for cost in _strip_costs(source, k, outlook, usage))
    if k >= MIN_EXPONION_CENTERS:
        strips = _strip_costs(source, outlook.in_ball, outlook, usage)
        balls = k / exponion_grain(source, k, min(strips))  # for each row
        grouping = COSTS.exponion_row + k * COSTS.ball * ((d + 3) * balls + 1 / LANES) / LANES
        grouping += 0 if usage.iterated else hamerly_cost(d, count_pivots(k))
        fill = 1 + 0.75 * STRIP * balls / stale  # the last strip of each ball is part empty
        costs[EXPONION], costs[EXPONION_INT16] = (stale * (cost * fill + grouping) for cost in strips)
    far_out = 2 * outlook.products * rival
    costs[YINYANG] = stale * (d * COSTS.encode_float32 + read) + yinyang_cost(d, met, int8=False) + far_out
    if int8_usable(d):
        coding = (COSTS.encode_row + d * COSTS.encode_int8 + read) / usage.passes + read / source.dtype.itemsize * many
        settling = outlook.int8 * rival + far_out + min(outlook.int8 / 2, 1) * (COSTS.yinyang_close_call + read * many)
        fraction = BY_CENTER_FRACTION if k <= PANEL and many else 1
        costs[YINYANG_INT8] = fraction * (yinyang_cost(d, met, int8=True) + coding + settling)
    if outlook.islands is not None:  # each gets a screen that has no bounds, but most of the time fewer centres
        count = len(outlook.islands)
        splitting = COSTS.island_row + 3 * read + estimate_plain(source, count) + 4 * count * COSTS.setup / source.n
        costs[ISLANDS] = splitting + min(estimate(source, k * 3 // 4 + 1, Outlook(k), Usage()).values())
    return {kind: cost for kind, cost in costs.items() if not kind.quantized} if d > MAX_INTEGER_COLUMNS else costs


def plan(source: Source, centers: Doubles, usage: Usage, current: Kind | None = None) -> Plan:
    """The cheapest screen for this usage. The `current` one is kept unless another is far cheaper."""
    n, (k, d), laying_out = source.n, centers.shape, COSTS.setup_value * centers.size
    simple = Plan(DIRECT, k * source.exact_cost + source.read_cost)
    if k == 1 or n < 8 or d > MAX_SCREENED_COLUMNS:
        return simple
    once = usage.passes == 1 and not (usage.iterated or usage.batched)
    least = simple.cost  # with its part of the setting up
    if once:
        tile = estimate_plain(source, k)
        whole = tile * (REPEATED_FRACTION if usage.repeated else 1) + (COSTS.plain_setup + laying_out) / n
        simple, least = (Plan(PLAIN, tile), whole) if whole < least else (simple, least)
    # Looking at the rows is much of setting a screen up, so first see whether any could win at its best.
    setup = (COSTS.setup + laying_out) / (n * (BATCHES / 2 if usage.iterated or usage.batched else 1))
    tile = hamerly_cost(d, min(k, PANEL), int16=True) + source.read_cost
    if least < setup + tile * (BY_CENTER_FRACTION if usage.iterated else 1):
        return simple
    setup = (COSTS.setup + COSTS.coded_setup_value * k * d) / n
    if once and least < setup + min(estimate(source, k, Outlook(k / 4, 0, 0), usage).values()):
        return simple
    outlook = _foresee(source, centers, BATCHES if usage.batched else usage.passes, labelled=usage.iterated)
    costs = estimate(source, k, outlook, usage)
    kind = min(costs, key=costs.__getitem__)
    kind = current if current in costs and costs[current] < SWITCH_GAIN * costs[kind] else kind
    return simple if once and least < costs[kind] + setup / 2 else Plan(kind, costs[kind], outlook.islands)


def _ranking_cost(source: Source, count: int) -> float:
    """Of measuring one centre and giving it its place among `count`."""
    return source.exact_cost + COSTS.rival + count


def sorting_is_cheaper(source: Source, k: int, count: int) -> bool:
    """Keeping a ranking costs `count` for each centre that enters it, and so grows with the square of that."""
    entering = count * (1 + math.log(k / count))
    return entering * _ranking_cost(source, count) > k * (_ranking_cost(source, 0) + COSTS.sorting * math.log2(k))


def plan_ranking(source: Source, centers: Doubles, count: int) -> Plan:
    """The screen for each row's `count` nearest centres. Only the direct one and Yinyang's can rank more than one."""
    (k, d), ranking = centers.shape, _ranking_cost(source, count)
    encoding = COSTS.yinyang_close_call + 2 * d * COSTS.encode_float32 + (COSTS.setup + k * d) / source.n
    if d > MAX_SCREENED_COLUMNS or (count > 1 and (k - count) * ranking < yinyang_cost(d, k, int8=False) + encoding):
        return Plan(DIRECT, k * ranking + source.read_cost)
    kind = plan(source, centers, Usage()).kind if 8 * count <= k or count == 1 else YINYANG
    kind = kind if count == 1 or kind == YINYANG_INT8 else YINYANG
    return Plan(kind, yinyang_cost(d, k, int8=kind.quantized) + count * (ranking + count))


def int8_suits(centers: Doubles) -> bool:
    """Whether int8 codes will rank rows more cheaply than float32 ones, if the rows lie about as these centres do."""
    k, d = centers.shape
    if not int8_usable(d):
        return False
    source = Source(sample := np.ascontiguousarray(centers[:: k // SAMPLED_CENTERS + 1]), 1, reused=False)
    with np.errstate(all="ignore"):
        outlook = _observe(source, sample, labelled=True)
    settling = (outlook.int8 - outlook.products) * k / len(sample) * _ranking_cost(source, 1)
    return yinyang_cost(d, k, int8=True) + settling < yinyang_cost(d, k, int8=False)
