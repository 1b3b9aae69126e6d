"""How a row comes in and its answer goes out. Between the two it is float64, and of unit length under cosine."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.places import PLACES, Places, new_places
from fastkmeans.dense.ranking import NO_DOUBLES, NO_SINGLES
from fastkmeans.dense.rows import typed_rows
from fastkmeans.rounding import MIN_LENGTH
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.memory import get, load, load_where, put, store, store_where
from fastkmeans.simd.ops import convert, lane_numbers, sqrt

MAX_COUNT = 256  # of nearest centres; a longer ranking is cheaper by a sort


class Call(NamedTuple):
    """The rows in one of two dtypes, and either labels or a ranking to fill. The other arrays are empty."""

    singles: Floats  # (n, d)
    doubles: Doubles
    labels: Ints  # (n,)
    distances: Doubles  # (n, count), or (0, 1)
    indices: Longs


EMPTY_CALL = Call(NO_SINGLES, NO_DOUBLES, np.empty(0, np.int32), np.empty((0, 1)), np.empty((0, 1), np.int64))


class Desk(NamedTuple):
    """One thread's memory for the rows in hand."""

    cosine: bool
    staged: Doubles  # (slots, d rounded up to PLACES)
    lengths: Doubles  # (slots,): of the rows as they came, under cosine; otherwise 1
    zero: Doubles  # (1, d), read-only like the centres, so that one compiled distance serves both
    own: Places  # with room for MAX_COUNT


@inlined
def count_rows(call: Call) -> int:
    return call.singles.shape[0] + call.doubles.shape[0]


@inlined
def _widen(values: Array, i: int, staged: Doubles, slot: int) -> None:
    d, at = values.shape[1], slot * staged.shape[1]
    for j in range(0, d - PLACES, PLACES):
        store(staged, at + j, convert(load(values, i * d + j, PLACES), np.float64))
    j = staged.shape[1] - PLACES
    store(staged, at + j, convert(load_where(values, i * d + j, lane_numbers(PLACES) < d - j), np.float64))


@inlined
def stage(call: Call, i: int, desk: Desk, slot: int) -> None:
    """Put row i in a slot, with the bits that the back ends read."""
    staged = desk.staged
    if call.singles.size:
        _widen(call.singles, i, staged, slot)
    else:
        _widen(call.doubles, i, staged, slot)
    if desk.cosine:
        length = sqrt(squared_distance(typed_rows(staged), slot, desk.zero, 0))
        factor = 1 / length if MIN_LENGTH < length < np.inf else np.nan
        put(desk.lengths, slot, length)
        for at in range(slot * staged.shape[1], (slot + 1) * staged.shape[1] if length else 0, PLACES):
            store(staged, at, load(staged, at, PLACES) * factor)


@inlined
def answer(call: Call, i: int, desk: Desk, slot: int) -> bool:
    """Publish the desk's ranking as that of row i. Returns whether it is finite. A row of zeros needs no ranking."""
    count, own = call.indices.shape[1], desk.own
    directed = get(desk.lengths, slot) != 0
    if call.labels.size:
        put(call.labels, i, get(own.indices, 0) * directed)
    elif not directed:
        for place in range(count):
            put(call.distances, i * count + place, 1)
            put(call.indices, i * count + place, place)
    elif count == 1:
        distance = sqrt(get(own.squares, 0))
        put(call.distances, i, distance * distance / 2 if desk.cosine else distance)
        put(call.indices, i, get(own.indices, 0))
    else:
        for at in range(0, count, PLACES):
            inside, distances = lane_numbers(PLACES) < count - at, sqrt(load(own.squares, at, PLACES))
            store_where(call.distances, i * count + at, distances * distances / 2 if desk.cosine else distances, inside)
            store_where(call.indices, i * count + at, load(own.indices, at, PLACES), inside)
    return get(own.squares, count - 1) < np.inf or not directed


def new_desk(slots: int, d: int, *, cosine: bool) -> Desk:
    staged, lengths = aligned((slots, round_up(d, PLACES)), np.float64), np.ones(slots)
    return Desk(cosine, staged, lengths, read_only(aligned((1, d), np.float64, 0)), new_places(MAX_COUNT))
