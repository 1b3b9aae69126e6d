"""Picks the screen for a pass from the shape, the CPU and a sample of rows.

Every screen gives the same labels, so a poor choice costs only time.
"""

from typing import Literal, NamedTuple

import numpy as np

from fastkmeans.engine import distances, narrow, plain, wide
from fastkmeans.engine.islands import find_islands
from fastkmeans.engine.source import Source
from fastkmeans.kernels.codes import WILD, slack
from fastkmeans.kernels.rows import Doubles
from fastkmeans.kernels.target import HAS_INT8_DOT, LANES, PANEL
from fastkmeans.kernels.tiles import GRID_RADIUS, OFFSET_SLACK

Kind = Literal[
    "direct", "plain", "narrow", "narrow int16", "anchored", "anchored int16", "wide", "wide int8", "islands"
]

SETUP_COST = 300_000  # of a screen, which takes about 80 us to set up
PLAIN_SETUP_COST = 40_000
SAMPLING_COST = 10_000_000  # a fit or a prediction that is cheaper than this is not worth a look at the sample
SAMPLING_COST_PER_VALUE = 2000  # of the centres, which that look lays out and measures
MANY_CONTENDERS = 4  # for each row; with fewer, close calls cost less than splitting the rows could save
MIN_PRODUCT_COLUMNS = 8  # with fewer, the wide screen loses whatever its close calls
SWITCH_GAIN = 1.5
FAR_CENTER = 8  # times the size of a typical row
MIN_INTEGER_WORK = 40  # k * d
MIN_GRID_ROWS = 300  # fewer do not repay looking over the centres and rounding them to a grid
MIN_ANCHORED = 24  # centres
ANCHOR_REACH = 2.8  # row distances; a tile lists the centres for its farthest row
MAX_INTEGER_COLUMNS = 2**16  # beyond 2^31 / 127^2 an int32 product overflows


class Plan(NamedTuple):
    kind: Kind
    cost: float  # of a row that no bound skips
    islands: Doubles | None = None  # a row of each, for that kind


def int8_usable(d: int) -> bool:
    return HAS_INT8_DOT and d <= MAX_INTEGER_COLUMNS


class Outlook(NamedTuple):
    """What a row will need, on average."""

    nearby: float  # centres near enough to its anchor to matter
    int16: float  # float64 distances after each coarse screen
    int8: float
    products: float = 0.0  # the same after float32 products, which are coarse for rows far from the origin
    differences: float = 0.0  # and after float32 differences, which are coarse only much farther out
    islands: Doubles | None = None  # a row of each, if there are several and the screens leave many close calls


def _contenders(values: Doubles, error: Doubles | float) -> float:
    counts = (values - error <= (values + error).min(axis=1, keepdims=True)).sum(axis=1)
    return float(np.where(counts > 1, counts, 0).mean())


def _observe(source: Source, centers: Doubles, *, labelled: bool) -> Outlook:
    (k, d), sample = centers.shape, source.sample
    gaps = distances.all_distances(Source(sample, 1, reused=False), centers, np.float64)
    anchors = gaps if labelled else gaps[:, :: k // narrow.pivot_count(k) or 1]
    nearby = (gaps < ANCHOR_REACH * anchors.min(axis=1, keepdims=True)).sum(axis=1).mean()

    offsets = np.vstack([sample, centers]) - source.center_frame.origin[:d]
    lengths, peaks = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)), np.abs(offsets).max(axis=1)
    on_grid = max(lengths.max(), source.reach / source.frame.scale) / GRID_RADIUS * (0.8 * d**0.5 + 2)
    residuals, rows = peaks * (d / 12) ** 0.5 / 127, len(sample)
    in_codes = 2 * (np.outer(residuals[:rows], lengths[rows:]) + np.outer(lengths[:rows], residuals[rows:]))
    int16, int8 = _contenders(gaps, on_grid), _contenders(squares := gaps**2, in_codes)
    if max(int16, int8 * (d >= MIN_PRODUCT_COLUMNS)) <= MANY_CONTENDERS:  # float32 is finer than either
        return Outlook(float(nearby), int16, int8)
    norms = np.where((lengths * source.frame.scale) ** 2 < WILD, lengths**2, np.inf)
    products = _contenders(squares, slack.py_func(d) * np.add.outer(norms[:rows], norms[rows:]))  # type: ignore[attr-defined]
    differences = _contenders(gaps, OFFSET_SLACK * lengths[:rows, None])
    islands = sample[:1] if source.is_island else find_islands(sample, np.median(np.partition(gaps, 1, axis=1)[:, 1]))
    return Outlook(float(nearby), int16, int8, products, differences, islands if len(islands) > 1 else None)


def _has_far_centers(source: Source, centers: Doubles) -> bool:
    """Centres that chase outliers make an integer grid too coarse for the other rows."""
    return bool(np.abs(centers - source.frame.origin[: source.d]).max() * source.frame.scale > FAR_CENTER)


def _foresee(source: Source, centers: Doubles, passes: int, *, labelled: bool) -> Outlook:
    """The more work lies ahead, the closer a look it repays."""
    k, d = centers.shape
    work = source.n * passes * narrow.tile_cost(d, k)
    if k * d <= MIN_INTEGER_WORK or work <= SETUP_COST:
        return Outlook(nearby=k, int16=np.inf, int8=np.inf)
    if source.n * passes < MIN_GRID_ROWS:
        return Outlook(nearby=k, int16=np.inf, int8=1.0)
    if work <= SAMPLING_COST * (1 if k >= MIN_ANCHORED else 10) + SAMPLING_COST_PER_VALUE * k * d:
        far = _has_far_centers(source, centers)
        # Far centres may mean islands, which can make a pass ten times slower, so they get a closer look sooner.
        if not far or work <= 3 * SAMPLING_COST + SAMPLING_COST_PER_VALUE / 10 * k * d:
            return Outlook(nearby=k, int16=np.inf if far else 0.2, int8=1.0)
    with np.errstate(all="ignore"):
        return _observe(source, centers, labelled=labelled)


def _least_screening_cost(source: Source, k: int, *, labelled: bool, prepared: bool) -> float:
    """Of a row, with its share of setting up. Bounds skip about half of the rows that have labels."""
    setup = (SETUP_COST + 4 * k * source.d) / (source.n * (5 if labelled or prepared else 1))
    tile = narrow.tile_cost(source.d, min(k, PANEL), int16=True) + source.read_cost
    return setup + tile * (0.5 if labelled else 1)


def _costs(source: Source, k: int, outlook: Outlook, passes: int, *, labelled: bool) -> dict[Kind, float]:
    d, read = source.d, source.read_cost
    due = 1.0 if passes == 1 else 0.75  # the share of rows that one margin does not clear, over 20 iterations
    met = k if passes == 1 else min(k, 16 + k / 3)  # the centres that bounds by group do not
    cached = labelled and passes > 1 and narrow.caches_words(source, int16=True)

    def narrow_costs(count: float) -> tuple[float, float]:
        rescan = min(1.0, outlook.int16 * LANES) * count * 2.5 / LANES
        settling = rescan + outlook.int16 * (20 + source.exact_cost + 100 * cached)
        fetching = read * 2 / source.dtype.itemsize + (read + d) / passes if cached else read
        on_grid = narrow.tile_cost(d, count, int16=True, cached=cached) + 4 + settling + fetching
        scans = 1 + min(1.0, outlook.differences * LANES)  # a tile with a close call is scored again
        return scans * narrow.tile_cost(d, count) + read + outlook.differences * (20 + source.exact_cost), on_grid

    costs: dict[Kind, float] = {}
    costs["narrow"], costs["narrow int16"] = (due * cost for cost in narrow_costs(k))
    if k >= MIN_ANCHORED:
        search = 0 if labelled else narrow.tile_cost(d, narrow.pivot_count(k))
        float32, int16 = narrow_costs(outlook.nearby)
        anchors = k / narrow.anchored_grain(source, k, min(float32, int16))  # for each row
        grouping = 12 + search + k * (1.5 * (d + 3) * anchors + 1.5 / LANES) / LANES
        fill = 1 + 1.5 * LANES * anchors / due  # the last tile of each anchor is part empty
        costs["anchored"], costs["anchored int16"] = due * (float32 * fill + grouping), due * (int16 * fill + grouping)
    costs["wide"] = (
        due * (d / 4 + read) + wide.tile_cost(d, met, int8=False) + outlook.products * wide.settling_cost(source)
    )
    if int8_usable(d):
        coded = (40 + d / 6 + read) / passes + read / source.dtype.itemsize * (passes > 1)
        settling = (
            outlook.int8 * (20 + source.exact_cost)
            + outlook.products * wide.settling_cost(source)
            + min(outlook.int8 / 2, 1) * (60 + read * (passes > 1))
        )
        by_center = 0.5 if k <= PANEL and passes > 1 else 1  # bounds for each centre clear more rows
        costs["wide int8"] = by_center * (wide.tile_cost(d, met, int8=True) + coded + settling)
    if outlook.islands is not None:  # each gets a screen that has no bounds, but most of the time fewer centres
        inner, count = Outlook(k, int16=0.2, int8=1.0), len(outlook.islands)
        splitting = 60 + 3 * read + plain.tile_cost(source, count) + 4 * count * SETUP_COST / source.n
        costs["islands"] = splitting + min(_costs(source, k * 3 // 4 + 1, inner, 1, labelled=False).values())
    if d > MAX_INTEGER_COLUMNS:
        return {kind: cost for kind, cost in costs.items() if "int" not in kind}
    return costs


def plan(
    source: Source,
    centers: Doubles,
    *,
    passes: int,
    labelled: bool,
    prepared: bool = False,
    twice: bool = False,
    current: Kind | None = None,
) -> Plan:
    """The cheapest way through about `passes` passes.

    `labelled` says that rows have labels to start from, and `prepared` that setting up is paid for many times over.
    `twice` says that a second pass follows with centres that have hardly moved, which the plain screen mostly skips.
    The `current` kind is kept unless another is far cheaper, since a change loses the bounds.
    """
    k = len(centers)
    simple = Plan("direct", k * source.exact_cost + source.read_cost)
    if k == 1 or source.n < 8:
        return simple
    once, least = passes == 1 and not labelled and not prepared, simple.cost  # of a row, with its share of setting up
    if once:
        tile = plain.tile_cost(source, k)
        if (whole := tile * (0.6 if twice else 1) + (PLAIN_SETUP_COST + 4 * k * source.d) / source.n) < least:
            simple, least = Plan("plain", tile), whole
    if least < _least_screening_cost(source, k, labelled=labelled, prepared=prepared):
        return simple
    # Looking at the rows is much of setting a screen up, so first see whether any could win at its best.
    setup = (SETUP_COST + 12 * k * source.d) / source.n
    if once and least < setup + min(_costs(source, k, Outlook(k / 4, 0, 0), passes, labelled=False).values()):
        return simple
    outlook = _foresee(source, centers, 10 if prepared else passes, labelled=labelled)
    costs = _costs(source, k, outlook, passes, labelled=labelled)
    kind = min(costs, key=costs.__getitem__)
    kind = current if current in costs and costs[current] < SWITCH_GAIN * costs[kind] else kind
    return simple if once and least < costs[kind] + setup / 2 else Plan(kind, costs[kind], outlook.islands)
