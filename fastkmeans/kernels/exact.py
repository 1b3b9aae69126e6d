"""The float64 distance that defines "nearest", and the kernels that use nothing else."""

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import get, load, put
from fastkmeans.kernels.rows import Doubles, Floats, Ints, Longs, Rows, read
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import fma, lane, numpy_total, splat, split, sqrt


@inlined
def squared_distance(rows: Rows, i: int, centers: Doubles, c: int) -> float:
    """Up to 128 columns this adds in NumPy's order, so even ties fall as in `((x - c) ** 2).sum()`."""
    d = centers.shape[1]
    j, result = 0, 0.0
    if d >= 8:
        sums = splat(0.0, 8)
        if d > 128:
            wide = splat(0.0, 32)
            while j + 32 <= d:
                gaps = read(rows, i, j, 32, centers) - load(centers, c * d + j, 32)
                wide = fma(gaps, gaps, wide)
                j += 32
            parts = split(wide, 8)
            sums = (parts[0] + parts[1]) + (parts[2] + parts[3])
        while j + 8 <= d:
            gap = read(rows, i, j, 8, centers) - load(centers, c * d + j, 8)
            sums = sums + gap * gap
            j += 8
        result = numpy_total(sums)
    while j < d:
        last = lane(read(rows, i, j, 1, centers), 0) - get(centers, c * d + j)
        result += last * last
        j += 1
    return result


@inlined
def drift(previous: Rows, centers: Doubles, c: int, scale: float) -> float:
    """How far centre c has moved, in the frame."""
    return sqrt(squared_distance(previous, c, centers, c)) * scale


@inlined
def advance(travel: Floats, at: int, distance: float) -> None:
    """Add to a float32 running total, never by less than the true amount."""
    if distance > 0:
        put(travel, at, (get(travel, at) + distance + 2.0**-100) * (1 + 2.0**-22))


@shared
def assign_directly(share: Longs, rows: Rows, centers: Doubles, labels: Ints) -> int:
    """Label rows by comparing every centre. Returns how many rows have no finite distance."""
    invalid = 0
    for lo, hi in claims(share):
        for i in range(lo, hi):
            nearest, winner = np.inf, 0
            for c in range(centers.shape[0]):
                distance = squared_distance(rows, i, centers, c)
                winner = c if distance < nearest else winner
                nearest = distance if distance < nearest else nearest
            put(labels, i, winner)
            invalid += nearest == np.inf
    return invalid


@shared
def own_distances(share: Longs, rows: Rows, centers: Doubles, labels: Ints, out: Doubles) -> int:
    """Write each row's squared distance to the centre of its label. Returns how many are not finite."""
    invalid = 0
    for lo, hi in claims(share):
        for i in range(lo, hi):
            distance = squared_distance(rows, i, centers, get(labels, i))
            put(out, i, distance)
            invalid += not distance < np.inf
    return invalid


@kernel
def assign_few(centers: Rows, queries: Doubles, labels: Ints, nearest: Doubles) -> bool:
    """`assign_directly` with the roles swapped, so that the centres are read once and in their own dtype.

    Returns whether every distance was finite.
    """
    finite = True
    for c in range(centers.values.shape[0]):
        for i in range(labels.size):
            distance = squared_distance(centers, c, queries, i)
            finite &= distance < np.inf
            if c == 0 or distance < get(nearest, i):
                put(nearest, i, distance)
                put(labels, i, c)
    return finite
