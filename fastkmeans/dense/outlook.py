"""How many close calls each screen will leave, as judged from a few rows."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.dense.costs import COSTS, hamerly_cost
from fastkmeans.dense.distances import all_distances
from fastkmeans.dense.hamerly.screen import count_pivots
from fastkmeans.dense.islands import find_islands
from fastkmeans.dense.source import Source
from fastkmeans.rounding import FRAME_SLACK, GRID_NORM_ERROR, GRID_RADIUS, MAX_CODED_SQ, product_slack
from fastkmeans.simd.arrays import squared_norms

MIN_INTEGER_VALUES = 40  # of the centres; with fewer, float32 is as quick as an integer screen
MIN_GRID_ROWS = 300  # fewer do not repay looking over the centres and rounding them to a grid
MIN_EXPONION_CENTERS = 24  # with fewer, grouping the rows costs more than it can save
MIN_PRODUCT_COLUMNS = 8  # with fewer, Yinyang's screen loses whatever its close calls
MANY_RIVALS = 4  # for each row; with fewer, close calls cost less than splitting the rows into islands could save
FAR_CENTER = 8  # times the size of a typical row
STRIP_BALL = 2.8  # the radius of a ball in distances of a typical row, since a strip uses that of its farthest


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

    offsets = np.vstack([probes, centers]) - source.center_frame.origin[:d]
    lengths, peaks = np.sqrt(squared_norms(offsets)), np.abs(offsets).max(axis=1)
    # Rounding moves a column by 12^-0.5 units in root mean square, and a row is allowed GRID_COLUMN_ERROR.
    on_grid = (
        max(lengths.max(), source.row_radius / source.frame.scale) / GRID_RADIUS * (0.8 * d**0.5 + GRID_NORM_ERROR)
    )
    residuals, rows = peaks * (d / 12) ** 0.5 / 127, len(probes)
    in_codes = 2 * (np.outer(residuals[:rows], lengths[rows:]) + np.outer(lengths[:rows], residuals[rows:]))
    int16, int8 = _count_rivals(gaps, on_grid), _count_rivals(squares := gaps**2, in_codes)
    if max(int16, int8 * (d >= MIN_PRODUCT_COLUMNS)) <= MANY_RIVALS:  # float32 is finer than either
        return Outlook(in_ball, int16, int8)
    norms = np.where((lengths * source.frame.scale) ** 2 < MAX_CODED_SQ, lengths**2, np.inf)
    products = _count_rivals(squares, product_slack.py_func(d) * np.add.outer(norms[:rows], norms[rows:]))  # type: ignore[attr-defined]
    differences = _count_rivals(gaps, FRAME_SLACK * lengths[:rows, None])
    islands = probes[:1] if source.is_island else find_islands(probes, np.median(np.partition(gaps, 1, axis=1)[:, 1]))
    return Outlook(in_ball, int16, int8, products, differences, islands if len(islands) > 1 else None)


def foresee(source: Source, centers: Doubles, passes: int, *, labelled: bool) -> Outlook:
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
