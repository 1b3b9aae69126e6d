"""The choice of a screen, from the shape, the CPU's costs and the outlook for close calls.

Every screen gives the same labels, so a poor choice costs only time. Costs here are those of one row in one pass.
"""

import math

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.dense.costs import COSTS, hamerly_cost, plain_cost, yinyang_cost
from fastkmeans.dense.hamerly.screen import caches_rows, count_pivots, exponion_grain
from fastkmeans.dense.hamerly.tiles import STRIP
from fastkmeans.dense.outlook import MIN_EXPONION_CENTERS, Outlook, foresee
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
from fastkmeans.dense.yinyang.coder import int8_usable
from fastkmeans.rounding import MAX_INTEGER_COLUMNS, MAX_SCREENED_COLUMNS
from fastkmeans.simd.target import LANES, PANEL

# What bounds typically leave to do, averaged over 20 iterations.
STALE_FRACTION = 0.75  # of the rows, after Hamerly's bounds
BY_CENTER_FRACTION = 0.5  # of the rows, after a bound for each centre
MET_FRACTION = 1 / 3  # of the centres beyond the first panel, after Yinyang's bounds
REPEATED_FRACTION = 0.6  # of the plain screen's work, over two passes
BATCHES = 10  # over which a batched screen's setting up is spread
SWITCH_GAIN = 1.5  # by which another screen must be cheaper, since a change loses the bounds


def _plain_cost(source: Source, k: int) -> float:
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
        splitting = COSTS.island_row + 3 * read + _plain_cost(source, count) + 4 * count * COSTS.setup / source.n
        costs[ISLANDS] = splitting + min(estimate(source, k * 3 // 4 + 1, Outlook(k), Usage()).values())
    return {kind: cost for kind, cost in costs.items() if not kind.quantized} if d > MAX_INTEGER_COLUMNS else costs


def plan(source: Source, centers: Doubles, usage: Usage, current: Kind | None = None) -> Plan:
    """The cheapest screen for this usage. The `current` one is kept unless another is far cheaper."""
    n, (k, d) = source.n, centers.shape
    simple = Plan(DIRECT, k * source.exact_cost + source.read_cost)
    if k == 1 or n < 8 or d > MAX_SCREENED_COLUMNS:
        return simple
    once, least = (
        usage.passes == 1 and not (usage.iterated or usage.batched),
        simple.cost,
    )  # with its part of the set-up
    if once:
        tile = _plain_cost(source, k)
        whole = (
            tile * (REPEATED_FRACTION if usage.repeated else 1) + (COSTS.plain_setup + COSTS.setup_value * k * d) / n
        )
        simple, least = (Plan(PLAIN, tile), whole) if whole < least else (simple, least)
    # Looking at the rows is much of setting a screen up, so first see whether any could win at its best.
    setup = (COSTS.setup + COSTS.setup_value * k * d) / (n * (BATCHES / 2 if usage.iterated or usage.batched else 1))
    tile = hamerly_cost(d, min(k, PANEL), int16=True) + source.read_cost
    if least < setup + tile * (BY_CENTER_FRACTION if usage.iterated else 1):
        return simple
    setup = (COSTS.setup + COSTS.coded_setup_value * k * d) / n
    if once and least < setup + min(estimate(source, k, Outlook(k / 4, 0, 0), usage).values()):
        return simple
    outlook = foresee(source, centers, BATCHES if usage.batched else usage.passes, labelled=usage.iterated)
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
