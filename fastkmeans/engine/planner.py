"""Picks the screen for a pass from the shape, the CPU and a sample of rows.

Every screen gives the same labels, so a poor choice costs only time.
"""

from typing import Literal, NamedTuple

import numpy as np

from fastkmeans.engine import narrow, wide
from fastkmeans.engine.distances import all_distances
from fastkmeans.engine.source import Source
from fastkmeans.kernels.rows import Doubles
from fastkmeans.kernels.target import HAS_INT8_DOT, LANES

Kind = Literal["direct", "narrow", "narrow int16", "anchored", "anchored int16", "wide", "wide int8"]

SETUP_COST = 400_000  # of a screen, which takes about 100 us to set up
SAMPLING_COST = 20_000_000  # a fit or a prediction that is cheaper than this is not worth a look at the sample
MAX_INT8_COLUMNS = 2**16  # beyond 2^31 / 127^2 an int32 product overflows


class Plan(NamedTuple):
    kind: Kind
    cost: float  # of a row that no bound skips


def int8_usable(d: int) -> bool:
    return HAS_INT8_DOT and d <= MAX_INT8_COLUMNS


def _observe(source: Source, centers: Doubles, *, labelled: bool) -> tuple[float, float]:
    """For a sampled row: the centres near enough to its anchor to matter, and the exact distances that int8 needs."""
    sample, origin = source.sample[: max(8, source.n // 512)], source.center_frame.origin[: source.d]
    distances = all_distances(Source(sample, 1, reused=False), centers, np.float64)
    anchors = distances if labelled else distances[:, :: len(centers) // narrow.pivot_count(len(centers))]
    nearby = (distances < 2.6 * anchors.min(axis=1, keepdims=True)).sum(axis=1).mean()

    def length_and_residual(points: Doubles) -> tuple[Doubles, Doubles]:
        offsets = points - origin
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets)), np.abs(offsets).max(axis=1) * (
            source.d / 12
        ) ** 0.5 / 127

    (length, residual), (lengths, residuals) = length_and_residual(sample), length_and_residual(centers)
    error, squares = 2 * (np.outer(residual, lengths) + np.outer(length, residuals)), distances**2
    contenders = (squares - error <= (squares + error).min(axis=1, keepdims=True)).sum(axis=1)
    return float(nearby), float(np.where(contenders > 1, contenders, 0).mean())


def plan(source: Source, centers: Doubles, *, passes: int, labelled: bool) -> Plan:
    """The cheapest way through about `passes` passes. `labelled` says whether rows have labels to start from."""
    n, (k, d) = source.n, centers.shape
    direct = Plan("direct", k * source.exact_cost + source.read_cost)
    if n * direct.cost * min(passes, 10) < SETUP_COST + 8 * k * d:
        return direct
    costs: dict[Kind, float] = {"narrow": narrow.tile_cost(d, k) + source.read_cost}
    if k == 1 or n < 8:
        return direct
    # Of the groups that a wide screen would meet, bounds leave about this share over a run.
    met = k if passes == 1 else min(k, 16 + k / 3)
    costs["float32"] = wide.tile_cost(d, met, int8=False) + d / 4 + source.read_cost
    nearby, settled = float(k), 0.5
    if n * passes * min(costs.values()) > SAMPLING_COST and (k >= 24 or d >= 24):
        with np.errstate(all="ignore"):
            nearby, settled = _observe(source, centers, labelled=labelled)
    if k >= 24:
        per_anchor = k * (2 * d + 4) / LANES * max(k / n, 1 / narrow.ROWS_PER_ANCHOR)
        search = 0 if labelled else narrow.tile_cost(d, narrow.pivot_count(k))
        fill = 1 + 2 * LANES * k / n
        costs["anchored"] = 10 + narrow.tile_cost(d, nearby) * fill + k / 256 + per_anchor + search + source.read_cost
    if int8_usable(d):
        encoding = (30 + d / 4 + source.read_cost) / passes + d / 8
        settling = settled * source.exact_cost + min(settled / 2, 1) * (40 + source.read_cost)
        costs["int8"] = wide.tile_cost(d, met, int8=True) + encoding + settling
    kind = min(costs, key=costs.__getitem__)
    return Plan(kind, costs[kind])
