"""This screen's close calls. Each is measured in float32 where that pays, and in float64 if it is still open."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Frame, Rows
from fastkmeans.dense.yinyang.bounds import GROUP_BITS, Groups, group_end
from fastkmeans.dense.yinyang.codes import LENGTH, STATS, Codes, Panels, to_frame
from fastkmeans.rounding import DOWN, OVERFLOW_SQ, UNCODED_SQ, UNDERFLOW_SQ, UP, product_slack
from fastkmeans.simd.memory import get, load, put
from fastkmeans.simd.ops import bits, fma, lane_numbers, lowest_bit, minimum, splat, total
from fastkmeans.simd.target import PANEL


class Batch(NamedTuple):
    """The rows in hand. Each has a slot, in the order of their own groups."""

    row_ids: Longs
    code_rows: Longs  # where its code is
    upper_sq: Floats  # (slots, 1): a strict upper bound on its squared distance to the nearest centre
    lowest_sq: Floats  # its lowest lower bound so far
    leaders: Ints  # the position of the centre that has that bound
    close: Ints  # 1 if another lower bound is below the upper one too
    pending: Ints  # (bit sets, slots): the other groups that it must meet
    saved: Ints  # (bit sets, slots): the groups for which `lower_sq` holds its bounds
    lower_sq: Floats  # (slots, positions or more)


@inlined
def bit_set_at(group: int, slot: int, batch: Batch) -> int:
    """Where a slot's `pending` and `saved` have the bit of this group."""
    return group // GROUP_BITS * batch.row_ids.size + slot


@inlined
def measure_in_float32(
    row: Floats, length: float, panels: Panels, position: int, d: int
) -> tuple[float, np.float32, np.float32]:
    """The squared distance from a row in the frame, of at most this length, and bounds on it (Lemma 6)."""
    sums = others = splat(np.float32(0), PANEL)
    for j in range(0, row.size, PANEL):
        gaps = load(row, j, PANEL) - load(panels.points, position * row.size + j, PANEL)
        sums, others = others, fma(gaps, gaps, sums)
    square, center_length = np.float64(total(sums + others)), get(panels.codes.stats, position * STATS + LENGTH)
    error = product_slack(d) * (length * length + center_length * center_length) + UNDERFLOW_SQ
    return square, np.float32(square - error), np.float32(square + error)


@inlined
def _measure(
    rows: Rows, i: int, scale: float, exactly: bool, length: float, groups: Groups, position: int, buffer: Floats
) -> tuple[float, np.float32, np.float32]:
    """A squared distance to compare by, with a lower and a strict upper bound on it in the frame."""
    if not exactly:
        return measure_in_float32(buffer, length, groups.panels, position, rows.d)
    square = squared_distance(rows, i, groups.exact, get(groups.center_ids, position))
    scaled = square * scale * scale
    lower_sq = np.float32(minimum(scaled, OVERFLOW_SQ) - UNDERFLOW_SQ) * DOWN
    return square, lower_sq, np.float32(scaled + UNDERFLOW_SQ) * UP


@inlined
def _challenge(
    rows: Rows, scale: float, exactly: bool, length: float, slot: int, groups: Groups, batch: Batch, buffer: Floats
) -> tuple[float, bool]:
    """Measure the leader and its rivals, tighten their bounds, and let the nearest lead.

    Returns its squared distance, and whether a loser may still be nearer.
    """
    i, at, leader = get(batch.row_ids, slot), slot * batch.lower_sq.shape[1], get(batch.leaders, slot)
    nearest, winner_lower_sq, upper_sq = _measure(rows, i, scale, exactly, length, groups, leader, buffer)
    put(batch.lower_sq, at + leader, winner_lower_sq)
    winner, limit, runner_up = leader, minimum(upper_sq, get(batch.upper_sq, slot)), np.float32(np.inf)
    for first in range(0, groups.n_groups, GROUP_BITS):
        saved = get(batch.saved, bit_set_at(first, slot, batch))
        while saved:
            group = first + lowest_bit(saved)
            saved &= saved - 1
            for start in range(group * groups.size, group_end(group, groups), PANEL):
                near = load(batch.lower_sq, at + start, PANEL) < limit
                rivals = bits(near & (lane_numbers(PANEL) != leader - start))
                while rivals:
                    rival = start + lowest_bit(rivals)
                    rivals &= rivals - 1
                    square, lower_sq, upper_sq = _measure(rows, i, scale, exactly, length, groups, rival, buffer)
                    put(batch.lower_sq, at + rival, lower_sq)
                    wins_tie = square == nearest and get(groups.center_ids, rival) < get(groups.center_ids, winner)
                    if square < nearest or wins_tie:
                        winner, nearest, winner_lower_sq, lower_sq = rival, square, lower_sq, winner_lower_sq
                    limit, runner_up = minimum(upper_sq, limit), minimum(lower_sq, runner_up)
    put(batch.leaders, slot, winner)
    put(batch.upper_sq, slot, limit)
    return nearest, runner_up < limit


@inlined
def settle(rows: Rows, frame: Frame, slot: int, codes: Codes, groups: Groups, batch: Batch, buffer: Floats) -> bool:
    """Make the nearest centre the row's leader. Returns whether its distance is finite."""
    exactly = not (groups.panels.has_points and get(batch.lowest_sq, slot) > UNCODED_SQ / 2)
    length = np.float64(get(codes.stats, get(batch.code_rows, slot) * STATS + LENGTH))
    if not exactly:
        to_frame(rows, get(batch.row_ids, slot), frame, buffer)
    while True:
        nearest, still_close = _challenge(rows, frame.scale, exactly, length, slot, groups, batch, buffer)
        if exactly or not still_close:
            return nearest < np.inf
        exactly = True
