"""The plain screen: every squared distance as a sum of squared differences, in a dtype that holds the rows exactly.

Such a sum is off by d + 3 roundings, so a distance is off by less than slack(d) of itself, plus the distance by which
the panels' dtype has moved the centre.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import slack
from fastkmeans.kernels.distances import Columns, stage_row, tile_squares
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import consecutive, get, put, spread, store
from fastkmeans.kernels.rows import Array, Doubles, Ints, Longs, Rows
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import convert, lane_numbers, least_of_each, maximum, minimum, repeat, splat, sqrt, where
from fastkmeans.kernels.target import LANES, TILE_ROWS

LARGEST = 1e38  # a square that overflows float32 is at least this


class Results(NamedTuple):
    """By row. The last two are empty if only labels are wanted."""

    labels: Ints
    squares: Doubles  # the exact squared distance to the nearest centre
    lower: Doubles  # a lower bound on the distance to any other


class Scratch(NamedTuple):
    staged: Array  # (TILE_ROWS, d rounded up to LANES)
    numbers: Longs  # (TILE_ROWS,): the rows in those slots
    squares: Array  # a tile for each panel
    lows: Array  # (2 * TILE_ROWS, 1): each slot's lowest square, then each one's second lowest
    winners: Ints  # (TILE_ROWS, 1)


@inlined
def _rank_tile(columns: Columns, scratch: Scratch) -> None:
    """Fill the scratch for the staged rows. A row of NaN gets infinite lows."""
    lows = seconds = repeat(convert(splat(np.inf, LANES), scratch.staged), TILE_ROWS)
    lanes, slots = repeat(lane_numbers(LANES), TILE_ROWS), consecutive(0, TILE_ROWS)
    names = lanes
    for panel in range(columns.panels.shape[0]):
        block = tile_squares(scratch.staged, 0, columns.panels, panel)
        store(scratch.squares, panel * TILE_ROWS * LANES, block)
        seconds, names = minimum(maximum(lows, block), seconds), where(block < lows, lanes + panel * LANES, names)
        lows = minimum(block, lows)
    store(scratch.lows, 0, least_of_each(lows, TILE_ROWS))
    store(
        scratch.winners,
        0,
        least_of_each(where(lows == spread(scratch.lows, slots, 0, LANES), names, 2**31 - 1), TILE_ROWS),
    )
    others = where(names == spread(scratch.winners, slots, 0, LANES), seconds, lows)
    store(scratch.lows, TILE_ROWS, least_of_each(others, TILE_ROWS))


@inlined
def _label_tile(rows: Rows, count: int, columns: Columns, error: float, results: Results, scratch: Scratch) -> int:
    """Label the first `count` staged rows. Returns how many have no finite distance."""
    (k, d), invalid = columns.exact.shape, 0
    _rank_tile(columns, scratch)
    for slot in range(count):
        i, winner, nearest = get(scratch.numbers, slot), get(scratch.winners, slot), 0.0
        reach = sqrt(get(scratch.lows, slot) + columns.smallest) * (1 + 2 * slack(d)) + 3 * error
        second = minimum(np.float64(get(scratch.lows, TILE_ROWS + slot)), LARGEST)
        if not second > reach * reach:
            winner, nearest, second = 0, np.inf, 0.0
            for c in range(k):
                if (
                    not minimum(LARGEST, get(scratch.squares, (c - c % LANES) * TILE_ROWS + slot * LANES + c % LANES))
                    > reach * reach
                ):
                    square = squared_distance(rows, i, columns.exact, c)
                    nearest, winner = (square, c) if square < nearest else (nearest, winner)
            invalid += nearest == np.inf
        elif results.squares.size:
            nearest = squared_distance(rows, i, columns.exact, winner)
        put(results.labels, i, winner)
        if results.squares.size:
            put(results.squares, i, nearest)
            put(results.lower, i, sqrt(second) * (1 - slack(d)) - 2 * error)
    return invalid


@shared
def assign(
    share: Longs, rows: Rows, columns: Columns, error: float, drift: float, results: Results, scratch: Scratch
) -> int:
    """Fill the results, and return how many rows have no finite distance.

    A finite `drift` says that they hold those for centres that were no farther than that from these.
    """
    invalid = 0
    for lo, hi in claims(share):
        count = 0
        for i in range(lo, hi + 1):
            if i < hi and drift < np.inf:
                lower = get(results.lower, i) - drift
                square = squared_distance(rows, i, columns.exact, get(results.labels, i))
                put(results.squares, i, square)
                put(results.lower, i, lower)
                if lower > 0 and square < lower * lower:
                    continue
            if i < hi:
                stage_row(rows, i, scratch.staged, count)
                put(scratch.numbers, count, i)
                count += 1
            if count == TILE_ROWS or (count and i == hi):
                invalid += _label_tile(rows, count, columns, error, results, scratch)
                count = 0
    return invalid
