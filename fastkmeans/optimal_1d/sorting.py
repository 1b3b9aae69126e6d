"""From each problem's values to its line.

NumPy sorts integers three times as fast as it finds the order of floats. So a value becomes an integer key that sorts
as it does, and if it has a weight, its index takes the place of the lowest bits.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.weights import Multipliers
from fastkmeans.errors import NotFiniteError
from fastkmeans.optimal_1d.runs import FIRST, WIDTH, Line, lanes_before
from fastkmeans.rounding import MAX_VALUE
from fastkmeans.simd.memory import get, load_where, put, store_where
from fastkmeans.simd.ops import (
    absolute,
    any_lane,
    convert,
    greatest,
    highest_bit,
    lane,
    lane_numbers,
    maximum,
    minimum,
    reinterpret,
    splat,
    where,
)
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded

# Values are scaled to 2**PEAK and weights to 1, with this floor, so that no product in the kernels leaves float64.
PEAK = 400
LEAST_WEIGHT = 2.0**-200
MAX_EXPONENT = 1023
MAGNITUDE = 2**63 - 1  # the bits of a float64 but for its sign
FLOAT32_LONGEST = 2**29  # up to this length, an index displaces no bit of a float32
MAX_MOVES = 4  # for each key on average, which keeps insertion linear
CLAIM_VALUES = 8192  # a thread claims about this many at once
KEY_COST, MEND_COST = 2, 5  # cycles


class Problems(NamedTuple):
    values: Array  # float32 or float64
    weights: Multipliers
    starts: Longs  # (problems + 1,)
    keys: Longs  # one for each value


@inlined
def _flip_negative(words: Any) -> Any:
    """Between the bits of floats and integers in the same order, either way. Both zeros become 0."""
    return where(words < 0, (-MAGNITUDE - 1) - words, words)


@inlined
def _index_mask(length: int) -> int:
    return (2 << highest_bit((length - 1) | 1)) - 1


@threaded
def write_keys(job: Longs, problems: Problems) -> int:
    """Returns more than 0 if a value is too large or not a number."""
    bad = 0
    for lo, hi in claim_ranges(job):
        for p in range(lo, hi):
            start, stop = get(problems.starts, p), get(problems.starts, p + 1)
            mask = _index_mask(stop - start) if problems.weights.given else 0
            for at in range(start, stop, WIDTH):
                inside = lanes_before(at, stop)
                values = convert(load_where(problems.values, at, inside), np.float64)
                bad += any_lane(~(absolute(values) < MAX_VALUE))
                indices = convert(lane_numbers(WIDTH), np.int64) + (at - start)
                keys = (_flip_negative(reinterpret(values, np.int64)) & ~mask) | (indices & mask)
                store_where(problems.keys, at, keys, inside)
    return bad


@inlined
def _mend(problems: Problems, start: int, stop: int) -> bool:
    """Order by insertion the values that differ only in displaced bits, unless that takes too long."""
    values, keys, mask, moves = problems.values, problems.keys, _index_mask(stop - start), MAX_MOVES * (stop - start)
    for i in range(start + 1, stop):
        key, at = get(keys, i), i
        while at > start and get(keys, at - 1) | mask == key | mask:
            if get(values, start + (get(keys, at - 1) & mask)) <= get(values, start + (key & mask)):
                break
            put(keys, at, get(keys, at - 1))
            at -= 1
        put(keys, at, key)
        moves -= i - at
        if moves < 0:
            return False
    return True


@threaded
def mend_keys(job: Longs, problems: Problems, mended: Array) -> None:
    """Writes for each problem whether its sorted keys are now in the order of its values."""
    for lo, hi in claim_ranges(job):
        for p in range(lo, hi):
            mended[p] = _mend(problems, get(problems.starts, p), get(problems.starts, p + 1))


def claims(starts: Longs) -> range:
    """The problems, as the items of a `Task`."""
    count = len(starts) - 1
    return range(0, count, 1 + CLAIM_VALUES * count // int(starts[-1]))


def sort_problems(values: Array, weights: Multipliers, starts: Longs, n_jobs: int | None) -> Problems:
    """The problems, each with its keys in the order of its values."""
    problems, count = Problems(values, weights, starts, keys := np.empty(len(values), np.int64)), len(starts) - 1
    longest = int((starts[1:] - starts[:-1]).max())
    items, length = claims(starts), len(values) / count
    if Task(write_keys, n_jobs).run((problems,), items, KEY_COST * length):
        raise NotFiniteError
    if longest * count == len(values):
        keys.reshape(count, longest).sort()
    else:
        for start, stop in itertools.pairwise(starts.tolist()):
            keys[start:stop].sort()
    if weights.given and (values.dtype != np.float32 or longest > FLOAT32_LONGEST):
        Task(mend_keys, n_jobs).run((problems, mended := np.empty(count, np.bool_)), items, MEND_COST * length)
        for p in np.flatnonzero(~mended):
            keys[starts[p] : starts[p + 1]] = values[starts[p] : starts[p + 1]].argsort()
    return problems


@inlined
def _scale_to(exponent: int, peak: float) -> float:
    return math.ldexp(1.0, minimum(exponent - math.frexp(peak)[1], MAX_EXPONENT))


@inlined
def _heaviest(weights: Doubles, start: int, stop: int) -> float:
    peaks = splat(0.0, WIDTH)
    for at in range(start, stop, WIDTH):
        peaks = maximum(peaks, load_where(weights, at, lanes_before(at, stop)))
    return greatest(peaks)


@inlined
def write_line(problems: Problems, p: int, values: Doubles, weights: Doubles) -> Line:
    """Write the distinct values of positive weight, and the relative weight of each."""
    start, stop, given = get(problems.starts, p), get(problems.starts, p + 1), problems.weights.given
    unit = _scale_to(0, _heaviest(problems.weights.values, start, stop)) if given else 1.0
    mask, at, previous, mass = _index_mask(stop - start), FIRST - 1, math.inf, 0.0
    for i in range(start, stop):
        key = get(problems.keys, i)
        if given:
            value, weight = (
                get(problems.values, start + (key & mask)),
                get(problems.weights.values, start + (key & mask)),
            )
        else:
            value, weight = lane(reinterpret(_flip_negative(splat(key, 1)), np.float64), 0), 1.0
        if weight > 0:
            at += value != previous
            mass, previous = mass * (value == previous) + maximum(weight * unit, LEAST_WEIGHT), value
            put(values, at, value + 0.0)
            put(weights, at, mass)
    return Line(values, weights, at + 1, _scale_to(PEAK, maximum(-get(values, FIRST), previous)))
