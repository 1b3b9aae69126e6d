"""The few nearest centres of each row: float32 floors from the wide tile, then float64 for those that may qualify."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import ROW_ZERO, TINY, Codes, Panels, encode, tile_floors
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import consecutive, get, load, put, store
from fastkmeans.kernels.rows import Doubles, Floats, Frame, Longs, Rows
from fastkmeans.kernels.simd import bits, least, lowest_bit, minimum, split, sqrt, where
from fastkmeans.kernels.target import PANEL, TILE_ROWS


class Ranking(NamedTuple):
    distances: Doubles  # (n, count), ascending
    indices: Longs  # (n, count)


class Scratch(NamedTuple):
    codes: Codes  # of a batch, which is a multiple of TILE_ROWS
    buffer: Floats
    floors: Floats  # (batch, centres rounded up to PANEL)


@inlined
def _insert(ranking: Ranking, i: int, square: float, c: int) -> float:
    """Rank centre c for row i, if it qualifies. Returns the squared distance that is now last."""
    distances, indices, count = ranking.distances, ranking.indices, ranking.indices.shape[1]
    first, end = i * count, (i + 1) * count
    at = end
    while at > first and (
        square < get(distances, at - 1) or (square == get(distances, at - 1) and c < get(indices, at - 1))
    ):
        if at < end:
            put(distances, at, get(distances, at - 1))
            put(indices, at, get(indices, at - 1))
        at -= 1
    if at < end:
        put(distances, at, square)
        put(indices, at, c)
    return get(distances, end - 1)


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
def _rank_row(rows: Rows, i: int, scale: float, centers: Doubles, floors: Floats, at: int, ranking: Ranking) -> bool:
    """Measure the centres of the lowest floors, then any other whose floor lies below the last ranked distance."""
    count, last = ranking.indices.shape[1], np.inf
    for p in range(i * count, (i + 1) * count):
        put(ranking.distances, p, np.inf)
        put(ranking.indices, p, 0)
    guess, limit = _guess_limit(floors, at, count), np.float32(np.inf)
    for sweep in range(2):
        for offset in range(0, floors.shape[1], PANEL):
            values = load(floors, at + offset, PANEL)
            due = bits(((values <= guess) if sweep == 0 else (values > guess)) & (values < limit))
            while due:
                c = offset + lowest_bit(due)
                due &= due - 1
                last = _insert(ranking, i, squared_distance(rows, i, centers, c), c)
                limit = np.float32((last * scale * scale + TINY) * (1 + 2.0**-22))
    for p in range(i * count, (i + 1) * count):
        put(ranking.distances, p, sqrt(get(ranking.distances, p)))
    return last < np.inf


@kernel
def rank(
    share: Longs, rows: Rows, frame: Frame, centers: Doubles, panels: Panels, ranking: Ranking, scratch: Scratch
) -> int:
    """Fill the ranking. Returns how many rows have too few finite distances."""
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
                invalid += not _rank_row(
                    rows, first + slot, frame.scale, centers, scratch.floors, slot * width, ranking
                )
    return invalid
