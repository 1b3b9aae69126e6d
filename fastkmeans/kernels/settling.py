"""The wide screen's close calls: each is measured in float32 and, if that leaves it open, in float64."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.codes import LENGTH, STATS, TINY, UNKNOWN, Codes, slack, to_frame
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.groups import DOWN, FAR, UP, WORD, Centers, group_end
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import get, load, put
from fastkmeans.kernels.rows import Floats, Frame, Ints, Longs, Rows
from fastkmeans.kernels.simd import bits, fma, lane_numbers, lowest_bit, minimum, splat, total
from fastkmeans.kernels.target import PANEL


class Batch(NamedTuple):
    """The rows in hand, by slot, in order of their own groups."""

    numbers: Longs  # the row in each slot
    homes: Longs  # where its codes are
    limits: Floats  # (slots, 1): a strict ceiling on its squared distance to the nearest centre
    lows: Floats  # its lowest floor so far
    leaders: Ints  # the position of that floor
    doubts: Ints  # 1 if another floor is below the limit too
    marks: Ints  # (words, slots): bit sets of the other groups that it must meet
    kept: Ints  # (words, slots): bit sets of the groups whose floors it has kept
    floors: Floats  # (slots, positions or more)


@inlined
def _measure(
    rows: Rows, i: int, scale: float, length: float, centers: Centers, position: int, buffer: Floats
) -> tuple[float, np.float32, np.float32]:
    """A squared distance to compare by, with a floor and a strict ceiling on it in the frame.

    With a negative `length` it is exact. Otherwise the row is in `buffer` and is no longer than that, and the sum of
    squared differences rounds less than the product for which `slack` allows.
    """
    if length < 0:
        square = squared_distance(rows, i, centers.exact, get(centers.names, position))
        scaled = square * scale * scale
        return square, np.float32(minimum(scaled, FAR) - TINY) * DOWN, np.float32(scaled + TINY) * UP
    sums = others = splat(np.float32(0), PANEL)
    for j in range(0, buffer.size, PANEL):
        gaps = load(buffer, j, PANEL) - load(centers.panels.points, position * buffer.size + j, PANEL)
        sums, others = others, fma(gaps, gaps, sums)
    square, reach = np.float64(total(sums + others)), get(centers.panels.codes.stats, position * STATS + LENGTH)
    error = slack(rows.values.shape[1]) * (length * length + reach * reach) + TINY
    return square, np.float32(square - error), np.float32(square + error)


@inlined
def _challenge(
    rows: Rows, scale: float, length: float, slot: int, centers: Centers, batch: Batch, buffer: Floats
) -> tuple[float, bool]:
    """Measure the leader and its contenders, raise their floors, and let the nearest lead.

    Returns its squared distance, and whether a loser's floor is still below the limit.
    """
    i, row, leader = get(batch.numbers, slot), slot * batch.floors.shape[1], get(batch.leaders, slot)
    nearest, low, ceiling = _measure(rows, i, scale, length, centers, leader, buffer)
    put(batch.floors, row + leader, low)
    winner, limit, runner_up = leader, minimum(ceiling, get(batch.limits, slot)), np.float32(np.inf)
    for first in range(0, centers.n_groups, WORD):
        kept = get(batch.kept, first // WORD * batch.numbers.size + slot)
        while kept:
            group = first + lowest_bit(kept)
            kept &= kept - 1
            for start in range(group * centers.span, group_end(group, centers), PANEL):
                rivals = bits(
                    (load(batch.floors, row + start, PANEL) < limit) & (lane_numbers(PANEL) != leader - start)
                )
                while rivals:
                    rival = start + lowest_bit(rivals)
                    rivals &= rivals - 1
                    square, floor, ceiling = _measure(rows, i, scale, length, centers, rival, buffer)
                    put(batch.floors, row + rival, floor)
                    if square < nearest or (
                        square == nearest and get(centers.names, rival) < get(centers.names, winner)
                    ):
                        winner, nearest, low, floor = rival, square, floor, low
                    limit, runner_up = minimum(ceiling, limit), minimum(floor, runner_up)
    put(batch.leaders, slot, winner)
    put(batch.limits, slot, limit)
    return nearest, runner_up < limit


@inlined
def settle(rows: Rows, frame: Frame, slot: int, codes: Codes, centers: Centers, batch: Batch, buffer: Floats) -> bool:
    """Make the nearest centre the row's leader. Returns whether its distance is finite."""
    length = -1.0
    if centers.panels.points.size and get(batch.lows, slot) > UNKNOWN / 2:
        to_frame(rows, get(batch.numbers, slot), frame, buffer)
        length = np.float64(get(codes.stats, get(batch.homes, slot) * STATS + LENGTH))
    while True:
        nearest, doubtful = _challenge(rows, frame.scale, length, slot, centers, batch, buffer)
        if length < 0 or not doubtful:
            return nearest < np.inf
        length = -1.0
