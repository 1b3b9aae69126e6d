"""A first penalty, and bins on which the search can improve it for a fraction of a sweep.

By the formula of Panter and Dite (1951), each gap between neighbouring values earns a share of the clusters. Nothing
here affects the inertia that the search reaches.
"""

import math
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.optimal_1d.runs import FIRST, WIDTH, Line, lanes_before, pool
from fastkmeans.simd.memory import get, load, put, store
from fastkmeans.simd.ops import bits, convert, count_bits, maximum, reinterpret, splat, total, where

# The penalty over the cube of one cluster's shares. Of 1/9, 1/11 and 1/13, this took the fewest sweeps at k=256.
PENALTY_FACTOR = 1 / 11
MAX_ROUNDS = 8  # bounds the time; a guess need not have converged
# At k=16, the bins' penalty then suits the values of 9 rows in 10. Bins of two values gained nothing.
BINS_PER_CLUSTER, MIN_VALUES_PER_BIN = 12, 3
BITS_OF_ONE = float(np.float64(1).view(np.int64))


@inlined
def _rough_cube_roots(values: Any) -> Any:
    """To within 6%, since the bits of a float are nearly its logarithm."""
    logarithms = convert(reinterpret(values, np.int64), np.float64)
    return reinterpret(convert(logarithms * (1 / 3) + BITS_OF_ONE * (2 / 3), np.int64), np.float64)


@inlined
def write_shares(line: Line, shares: Doubles, k: int) -> float:
    """Write the share of the gap after each value, and return the sum of those in one cluster.

    No gap can use more than one cluster, so the widest are set aside in a few rounds.
    """
    for at in range(FIRST, line.end, WIDTH):
        gaps = (load(line.values, at + 1, WIDTH) - load(line.values, at, WIDTH)) * line.scale
        roots = _rough_cube_roots(gaps * gaps * (load(line.weights, at + 1, WIDTH) + load(line.weights, at, WIDTH)))
        store(shares, at, where(lanes_before(at, line.end - 1), roots, 0.0))
    quota, known = math.inf, -1
    for _ in range(MAX_ROUNDS):
        sums, wide = splat(0.0, WIDTH), 0
        for at in range(FIRST, line.end, WIDTH):
            roots = load(shares, at, WIDTH)
            sums, wide = sums + where(roots > quota, 0.0, roots), wide + count_bits(bits(roots > quota))
        if wide == known:
            break
        quota, known = total(sums) / maximum(k - wide, 1), wide
    return quota


@inlined
def first_penalty(quota: float) -> float:
    return PENALTY_FACTOR * quota * quota * quota


@inlined
def write_bins(line: Line, shares: Doubles, quota: float, k: int, means: Doubles, weights: Doubles) -> int:
    """Pool the values into a line of bins, and return its end. It is empty if the values are too few to gain by it.

    The bins have equal shares, since bins of equal count would hide the sparse values, which matter most.
    """
    if line.end - FIRST < k * BINS_PER_CLUSTER * MIN_VALUES_PER_BIN:
        return FIRST
    start, end = FIRST, FIRST
    while start < line.end:
        stop, share = start + 1, get(shares, start)
        while stop < line.end and share < quota / BINS_PER_CLUSTER:
            stop, share = stop + 1, share + get(shares, stop)
        mean, weight, _ = pool(line, start, stop)
        put(means, end, mean)
        put(weights, end, weight)
        start, end = stop, end + 1
    return end
