"""The float64 distance that defines "nearest"."""

import numpy as np

from fastkmeans._typing import Array, Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.rows import Rows, by_storage, read, typed_rows
from fastkmeans.dense.source import Source
from fastkmeans.rounding import UNDERFLOW_SQ, UP
from fastkmeans.simd.memory import get, load, load_where, put, store_where
from fastkmeans.simd.ops import convert, fma, lane, lane_numbers, minimum, numpy_total, splat, split, sqrt
from fastkmeans.threads.threaded import claim_ranges, threaded


@by_storage
def squared_distance(rows: Rows, i: int, centers: Array, c: int) -> float:
    """From row i to centre c, which is float64 or float32.

    Up to 128 columns this adds in NumPy's order, so that even ties fall as in `((x - c) ** 2).sum()`.
    """
    d = centers.shape[1]
    j, result = 0, 0.0
    if d >= 8:
        sums = splat(0.0, 8)
        if d > 128:
            long_sums = splat(0.0, 32)
            while j + 32 <= d:
                gaps = read(rows, i, j, 32, np.float64) - convert(load(centers, c * d + j, 32), np.float64)
                long_sums = fma(gaps, gaps, long_sums)
                j += 32
            parts = split(long_sums, 8)
            sums = (parts[0] + parts[1]) + (parts[2] + parts[3])
        while j + 8 <= d:
            gap = read(rows, i, j, 8, np.float64) - convert(load(centers, c * d + j, 8), np.float64)
            sums = sums + gap * gap
            j += 8
        result = numpy_total(sums)
    while j < d:
        last = lane(read(rows, i, j, 1, np.float64), 0) - get(centers, c * d + j)
        result += last * last
        j += 1
    return result


@inlined
def find_nearest(rows: Rows, i: int, centers: Doubles) -> tuple[float, int]:
    """Row i's least squared distance, which is infinite if none is finite, and the first centre that has it."""
    nearest, label = np.inf, 0
    for c in range(centers.shape[0]):
        square = squared_distance(rows, i, centers, c)
        nearest, label = minimum(square, nearest), c if square < nearest else label
    return nearest, label


@inlined
def drift(previous: Doubles, centers: Doubles, c: int, scale: float) -> float:
    """How far centre c has moved, in the frame. `previous` then catches up."""
    d, distance = centers.shape[1], sqrt(squared_distance(typed_rows(previous), c, centers, c)) * scale
    for j in range(0, d, 8):
        inside = lane_numbers(8) < d - j
        store_where(previous, c * d + j, load_where(centers, c * d + j, inside), inside)
    return distance


@inlined
def advance(travel: Floats, at: int, distance: float) -> None:
    """Add to a float32 running total, never by less than the true amount (Lemma 2)."""
    if distance > 0:
        put(travel, at, (get(travel, at) + distance + UNDERFLOW_SQ) * UP)


@threaded
def own_distances(job: Longs, rows: Rows, centers: Doubles, labels: Ints, out: Doubles) -> int:
    """Write each row's squared distance to the centre of its label. Returns how many are not finite."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            distance = squared_distance(rows, i, centers, get(labels, i))
            put(out, i, distance)
            invalid += not distance < np.inf
    return invalid


def measure_own(source: Source, centers: Doubles, labels: Ints, squares: Doubles, block: Rows | None = None) -> None:
    """Run `own_distances` on one block, or on all."""
    cost = source.exact_cost + source.read_cost
    source.run(source.task(own_distances), (centers, labels, squares), 1024, cost, block)
