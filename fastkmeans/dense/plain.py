"""The plain screen, which sums squared differences in a dtype that holds the rows exactly (Lemma 7).

It is slower than Hamerly's and Yinyang's, but it needs no frame and is ready in microseconds.
"""

import math
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.distances import CenterPanels, lay_out, stage_row, tile_squares
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Screen, Usage
from fastkmeans.dense.source import Source
from fastkmeans.rounding import FLOAT64_SLACK, OVERFLOW_SQ, difference_slack
from fastkmeans.simd.arrays import aligned, round_up, squared_norms
from fastkmeans.simd.memory import consecutive, get, put, spread, store
from fastkmeans.simd.ops import convert, lane_numbers, least_of_each, maximum, minimum, repeat, splat, sqrt, where
from fastkmeans.simd.target import LANES, TILE_ROWS
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded


class PlainBounds(NamedTuple):
    kept: bool  # otherwise the arrays are unused
    squares: Doubles  # (n,): the exact squared distance to the nearest centre
    lower: Doubles  # (n,): a lower bound on the distance to any other centre
    filled: bool  # they hold for the centres of the last pass
    drift: float  # the farthest that a centre has moved since


class PlainScratch(NamedTuple):
    staged: Array  # (TILE_ROWS, d rounded up to LANES)
    row_ids: Longs  # (TILE_ROWS,): the rows in those slots
    squares: Array  # one tile for each panel
    lows: Array  # (2 * TILE_ROWS, 1): each slot's lowest square, and then each slot's second lowest
    winners: Ints  # (TILE_ROWS, 1)


@inlined
def plain_lower(square: float, centers: CenterPanels) -> float:
    """A bound on the distance whose square a tile has given, as is the next."""
    root = sqrt(maximum(minimum(square, OVERFLOW_SQ) - centers.smallest_sq, 0.0))
    return root * (1 - difference_slack(centers.exact.shape[1])) - 2 * centers.residual


@inlined
def plain_upper(square: float, centers: CenterPanels) -> float:
    return sqrt(square + centers.smallest_sq) * (1 + difference_slack(centers.exact.shape[1])) + 2 * centers.residual


@inlined
def _rank_tile(centers: CenterPanels, scratch: PlainScratch) -> None:
    """Fill the scratch for the staged rows. A row of NaN gets infinite lows."""
    lows = seconds = repeat(convert(splat(np.inf, LANES), scratch.staged), TILE_ROWS)
    lanes, slots = repeat(lane_numbers(LANES), TILE_ROWS), consecutive(0, TILE_ROWS)
    center_ids = lanes
    for panel in range(centers.panels.shape[0]):
        block = tile_squares(scratch.staged, 0, centers.panels, panel)
        store(scratch.squares, panel * TILE_ROWS * LANES, block)
        seconds = minimum(maximum(lows, block), seconds)
        lows, center_ids = minimum(block, lows), where(block < lows, lanes + panel * LANES, center_ids)
    store(scratch.lows, 0, least_of_each(lows, TILE_ROWS))
    leaders = where(lows == spread(scratch.lows, slots, 0, LANES), center_ids, 2**31 - 1)
    store(scratch.winners, 0, least_of_each(leaders, TILE_ROWS))
    others = where(center_ids == spread(scratch.winners, slots, 0, LANES), seconds, lows)
    store(scratch.lows, TILE_ROWS, least_of_each(others, TILE_ROWS))


@inlined
def _label_tile(
    rows: Rows, count: int, centers: CenterPanels, bounds: PlainBounds, labels: Ints, scratch: PlainScratch
) -> int:
    """Label the first `count` staged rows. Returns how many have no finite distance."""
    (k, d), invalid = centers.exact.shape, 0
    _rank_tile(centers, scratch)
    for slot in range(count):
        i, winner, nearest = get(scratch.row_ids, slot), get(scratch.winners, slot), 0.0
        second = minimum(np.float64(get(scratch.lows, TILE_ROWS + slot)), OVERFLOW_SQ)
        limit = plain_upper(np.float64(get(scratch.lows, slot)), centers) + 2 * centers.residual
        # Above this, `plain_lower` exceeds the winner's upper bound.
        limit_sq = limit * limit * (1 + 4 * difference_slack(d)) + centers.smallest_sq
        if not second > limit_sq:
            winner, nearest, second = 0, np.inf, 0.0
            for c in range(k):
                found = get(scratch.squares, (c - c % LANES) * TILE_ROWS + slot * LANES + c % LANES)
                if not minimum(OVERFLOW_SQ, found) > limit_sq:
                    square = squared_distance(rows, i, centers.exact, c)
                    nearest, winner = (square, c) if square < nearest else (nearest, winner)
            invalid += nearest == np.inf
        elif bounds.kept:
            nearest = squared_distance(rows, i, centers.exact, winner)
        put(labels, i, winner)
        if bounds.kept:
            put(bounds.squares, i, nearest)
            put(bounds.lower, i, plain_lower(second, centers))
    return invalid


@threaded
def assign_plainly(
    job: Longs, rows: Rows, centers: CenterPanels, bounds: PlainBounds, labels: Ints, scratch: PlainScratch
) -> int:
    """Write the labels and the bounds. Returns how many rows have no finite distance."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        count = 0
        for i in range(lo, hi + 1):  # the last turn only empties the tile
            if i < hi and bounds.filled:
                lower = get(bounds.lower, i) - bounds.drift
                square = squared_distance(rows, i, centers.exact, get(labels, i))
                put(bounds.squares, i, square)
                put(bounds.lower, i, lower)
                if lower > 0 and square < lower * lower:
                    continue
            if i < hi:
                stage_row(rows, i, scratch.staged, count)
                put(scratch.row_ids, count, i)
                count += 1
            if count == TILE_ROWS or (count and i == hi):
                invalid += _label_tile(rows, count, centers, bounds, labels, scratch)
                count = 0
    return invalid


def plain_dtype(source: Source) -> type[np.floating]:
    return np.float64 if source.dtype.itemsize == 8 or source.factors is not None else np.float32


def _new_scratch(d: int, k: int, dtype: type[np.floating]) -> PlainScratch:
    return PlainScratch(
        np.zeros((TILE_ROWS, round_up(d, LANES)), dtype),
        np.empty(TILE_ROWS, np.int64),
        aligned((round_up(k, LANES) * TILE_ROWS,), dtype),
        np.empty((2 * TILE_ROWS, 1), dtype),
        np.empty((TILE_ROWS, 1), np.int32),
    )


class PlainScreen(Screen):
    """If its pass is to be repeated, it keeps each row's squared distance in `squares`, and Hamerly's lower bound."""

    def __init__(self, source: Source, k: int, cost: float, usage: Usage) -> None:
        self._source, self._cost, self._dtype = source, cost, (dtype := plain_dtype(source))
        self._kept = usage.repeated or usage.iterated
        self.squares, self._lower = np.empty(source.n * self._kept), np.empty(source.n * self._kept)
        self._assign = source.task(assign_plainly, lambda: _new_scratch(source.d, k, dtype))
        self._previous: Doubles | None = None

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        drift = 0.0
        if self._previous is not None:
            drift = math.sqrt(squared_norms(centers - self._previous).max() + 1e-300) * (1 + FLOAT64_SLACK)
        self._bounds = PlainBounds(self._kept, self.squares, self._lower, self._previous is not None, drift)
        self._centers = lay_out(centers, self._dtype)
        self._previous = centers.copy() if self._kept else None  # a stream moves its centres in place

    def assign(self, rows: Rows, labels: Ints) -> None:
        args = (self._centers, self._bounds, labels)
        self._source.run(self._assign, args, interruptible(64, self._cost), self._cost, rows, checked=True)
