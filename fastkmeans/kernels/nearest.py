"""The few nearest centres of each row: float32 floors from the wide tile, then float64 for those that may qualify."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import ROW_ZERO, TINY, Codes, Panels, encode, tile_floors
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import consecutive, get, load, put, store, store_where
from fastkmeans.kernels.rows import Doubles, Floats, Frame, Longs, Rows
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import bits, lane_numbers, least, lowest_bit, minimum, shift_up, splat, split, sqrt, where
from fastkmeans.kernels.target import PANEL, TILE_ROWS

PLACES = 8  # of a ranking, in one vector


class Ranking(NamedTuple):
    """Ascending. A row's own, while it is being made, holds squares and is padded to PLACES."""

    distances: Doubles  # (n, count)
    indices: Longs  # (n, count)


class Scratch(NamedTuple):
    codes: Codes  # of a batch, which is a multiple of TILE_ROWS
    buffer: Floats
    floors: Floats  # (batch, centres rounded up to PANEL)
    own: Ranking


@inlined
def _clear(own: Ranking) -> None:
    for at in range(0, own.indices.size, PLACES):
        store(own.distances, at, splat(np.inf, PLACES))
        store(own.indices, at, splat(0, PLACES))


@inlined
def _insert(own: Ranking, square: float, c: int) -> None:
    """Give centre c its place, without a branch that the CPU could mispredict."""
    below, below_names = splat(-np.inf, PLACES), splat(0, PLACES)
    for at in range(0, own.indices.size, PLACES):
        squares, names = load(own.distances, at, PLACES), load(own.indices, at, PLACES)
        lower, lower_names = shift_up(below, squares), shift_up(below_names, names)
        displaced = (squares > square) | ((squares == square) & (names > c))
        pushed = (lower > square) | ((lower == square) & (lower_names > c))
        store(own.distances, at, where(pushed, lower, where(displaced, square, squares)))
        store(own.indices, at, where(pushed, lower_names, where(displaced, c, names)))
        below, below_names = squares, names


@inlined
def _publish(own: Ranking, ranking: Ranking, i: int) -> bool:
    """Returns whether the row's distances are finite."""
    count = ranking.indices.shape[1]
    for at in range(0, count, PLACES):
        inside = lane_numbers(PLACES) < count - at
        store_where(ranking.distances, i * count + at, sqrt(load(own.distances, at, PLACES)), inside)
        store_where(ranking.indices, i * count + at, load(own.indices, at, PLACES), inside)
    return get(own.distances, count - 1) < np.inf


@shared
def rank_directly(share: Longs, rows: Rows, centers: Doubles, ranking: Ranking, own: Ranking) -> int:
    """Fill the ranking by measuring every centre. Returns how many rows have too few finite distances."""
    invalid = 0
    for lo, hi in claims(share):
        for i in range(lo, hi):
            _clear(own)
            for c in range(centers.shape[0]):
                _insert(own, squared_distance(rows, i, centers, c), c)
            invalid += not _publish(own, ranking, i)
    return invalid


@shared
def measure_all(share: Longs, rows: Rows, centers: Doubles, first: int, out: Doubles) -> int:
    """Write the squared distances out[row - first, centre], for a sort. Returns how many are not finite."""
    k, invalid = centers.shape[0], 0
    for lo, hi in claims(share):
        for c in range(k):
            for i in range(lo, hi):
                square = squared_distance(rows, i, centers, c)
                put(out, (i - first) * k + c, square)
                invalid += not square < np.inf
    return invalid


@inlined
def _guess_limit(floors: Floats, at: int, count: int) -> np.float32:
    """A value that about `count` of the row's floors do not exceed: the count-th lowest of the lanes' minima."""
    lows = load(floors, at, PANEL)
    for offset in range(PANEL, floors.shape[1], PANEL):
        lows = minimum(load(floors, at + offset, PANEL), lows)
    for _ in range(minimum(count, PANEL) - 1):
        lows = where(lows == least(lows), np.inf, lows)
    return least(lows)


@inlined
def _rank_row(rows: Rows, i: int, scale: float, centers: Doubles, count: int, at: int, scratch: Scratch) -> None:
    """Measure the centres of the lowest floors, then any other whose floor lies below the last ranked distance."""
    floors, own = scratch.floors, scratch.own
    _clear(own)
    guess, limit = _guess_limit(floors, at, count), np.float32(np.inf)
    for sweep in range(2):
        for offset in range(0, floors.shape[1], PANEL):
            values = load(floors, at + offset, PANEL)
            due = bits(((values <= guess) if sweep == 0 else (values > guess)) & (values < limit))
            renew = due if sweep else offset + PANEL == floors.shape[1]
            while due:
                c = offset + lowest_bit(due)
                due &= due - 1
                _insert(own, squared_distance(rows, i, centers, c), c)
            if renew:
                limit = np.float32((get(own.distances, count - 1) * scale * scale + TINY) * (1 + 2.0**-22))


@shared
def rank(
    share: Longs, rows: Rows, frame: Frame, centers: Doubles, panels: Panels, ranking: Ranking, scratch: Scratch
) -> int:
    """The same through the screen."""
    (batch, width), invalid = scratch.floors.shape, 0
    for lo, hi in claims(share):
        for first in range(lo, hi, batch):
            size = minimum(batch, hi - first)
            for slot in range(size):
                encode(rows, first + slot, frame, ROW_ZERO, scratch.codes, slot, scratch.buffer)
            for panel in range(width // PANEL):
                for slot in range(0, size, TILE_ROWS):
                    at = slot * width + panel * PANEL
                    for floors in split(tile_floors(scratch.codes, consecutive(slot, TILE_ROWS), panels, panel), PANEL):
                        store(scratch.floors, at, floors)
                        at += width
            for slot in range(size):
                _rank_row(rows, first + slot, frame.scale, centers, ranking.indices.shape[1], slot * width, scratch)
                invalid += not _publish(scratch.own, ranking, first + slot)
    return invalid
