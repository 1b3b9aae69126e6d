"""One row's nearest centres so far, in order, with the lower index first on a tie."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import append_where, get, load, put, store
from fastkmeans.simd.ops import (
    any_lane,
    bits,
    convert,
    highest_bit,
    lane,
    lane_numbers,
    lowest_bit,
    merge_lowest,
    minimum,
    reinterpret,
    shift_up,
    sort_lanes,
    splat,
    where,
)
from fastkmeans.simd.target import LANES, PANEL

PLACES = 8  # of a ranking, in one vector
MAX_POOL = 24 * PANEL
LAST_KEY = np.iinfo(np.int32).max


class Places(NamedTuple):
    """The ranking, and a pool of candidates for it."""

    squares: Doubles  # (count rounded up to PLACES,)
    indices: Longs
    pool_squares: Doubles  # (MAX_POOL,)
    pool: Ints  # their centres
    keys: Ints  # for sorting them


@inlined
def clear(own: Places, count: int) -> None:
    for at in range(0, count, PLACES):
        store(own.squares, at, splat(np.inf, PLACES))
        store(own.indices, at, splat(0, PLACES))


@inlined
def insert(own: Places, count: int, square: float, c: int) -> None:
    """Give centre c its place, without a branch that the CPU could mispredict."""
    below, below_ids = splat(-np.inf, PLACES), splat(0, PLACES)
    for at in range(0, count, PLACES):
        squares, ids = load(own.squares, at, PLACES), load(own.indices, at, PLACES)
        shifted, shifted_ids = shift_up(below, squares), shift_up(below_ids, ids)
        displaced = (squares > square) | ((squares == square) & (ids > c))
        pushed = (shifted > square) | ((shifted == square) & (shifted_ids > c))
        store(own.squares, at, where(pushed, shifted, where(displaced, square, squares)))
        store(own.indices, at, where(pushed, shifted_ids, where(displaced, c, ids)))
        below, below_ids = squares, ids


@inlined
def insert_if_nearer(own: Places, square: float, c: int) -> None:
    """`insert` for a ranking of which only the first place matters."""
    nearest, leader = get(own.squares, 0), get(own.indices, 0)
    nearer = (square < nearest) | ((square == nearest) & (c < leader))
    put(own.squares, 0, square if nearer else nearest)
    put(own.indices, 0, c if nearer else leader)


@inlined
def _sort_pool(own: Places, count: int, size: int) -> float:
    """Fill a clear ranking from the pool, unless there is a tie. Returns a limit on the squares still to enter.

    A key is a square in float32, with its place in the pool for its last bits. Rounding may tie two squares but cannot
    swap them, so the order is exact unless a ranked key ties with the next. One vector must hold all of those.
    """
    lanes, last_bits = lane_numbers(PANEL), (2 << highest_bit(size | 1)) - 1
    lowest, kept = splat(np.int32(LAST_KEY), PANEL), size
    for at in range(0, size, PANEL):
        rounded = reinterpret(convert(load(own.pool_squares, at, PANEL), np.float32), np.int32)
        keys = where(lanes < size - at, (rounded & ~last_bits) | (lanes + at), LAST_KEY)
        store(own.keys, at, keys)
        lowest = minimum(keys, lowest)
    if size > 2 * PANEL:  # more than `count` keys are within this limit, and few others
        limit, kept = lane(sort_lanes(lowest), count), 0
        for at in range(0, size, LANES):
            register = load(own.keys, at, LANES)
            kept = append_where(own.keys, kept, register, register <= limit)
    for at in range(0, kept, PANEL):
        keys = sort_lanes(where(lanes < kept - at, load(own.keys, at, PANEL), LAST_KEY))
        lowest = merge_lowest(lowest, keys) if at else keys
    rounded, ranked = lowest | last_bits, minimum(count, size)
    if any_lane((rounded == shift_up(lanes * 0, rounded)) & (lanes <= minimum(count, size - 1))):
        return lane(reinterpret(rounded + 1, np.float32), ranked - 1)  # NaN beyond float32
    store(own.keys, 0, lowest & last_bits)
    for place in range(ranked):
        put(own.squares, place, get(own.pool_squares, get(own.keys, place)))
        put(own.indices, place, get(own.pool, get(own.keys, place)))
    return -1.0


@inlined
def rank_pool(own: Places, count: int, size: int) -> None:
    """Let the first `size` candidates into the ranking. No square may be NaN."""
    sortable = (count < PANEL or size <= PANEL) and get(own.squares, 0) == np.inf
    limit = _sort_pool(own, count, size) if sortable else np.inf
    for first in range(0, 0 if limit < 0 else size, PANEL):
        near = load(own.pool_squares, first, PANEL) <= minimum(limit, get(own.squares, count - 1))
        chosen = bits(near & (lane_numbers(PANEL) < size - first))
        while chosen:
            at = first + lowest_bit(chosen)
            chosen &= chosen - 1
            insert(own, count, get(own.pool_squares, at), get(own.pool, at))


def new_places(count: int) -> Places:
    ranked = (round_up(count, PLACES),)
    pool = aligned((MAX_POOL,), np.float64, 0), aligned((MAX_POOL,), np.int32), aligned((MAX_POOL,), np.int32)
    return Places(aligned(ranked, np.float64), aligned(ranked, np.int64), *pool)
