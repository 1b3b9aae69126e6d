"""Mergers of clusters by Ward's criterion (1963): the rise in inertia, w w' / (w + w') times the squared distance."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import get, put
from fastkmeans.kernels.rows import Doubles, Longs, Rows

GONE = -1.0  # the weight of a cluster that has been merged into another


class Clusters(NamedTuple):
    """The first k have numbers to keep. A later one is a stray while its weight is below `least`."""

    centers: Doubles  # (m, d)
    rows: Rows  # the same memory, as distances read it
    weights: Doubles  # (m,)
    k: int
    least: float


@inlined
def _counts(clusters: Clusters, c: int) -> bool:
    return get(clusters.weights, c) >= (0.0 if c < clusters.k else clusters.least)


@inlined
def _share(part: float, rest: float) -> float:
    return part / (part + rest) if part > 0 else 0.0


@inlined
def _merge(clusters: Clusters, kept: int, gone: int) -> None:
    centers, weights, d = clusters.centers, clusters.weights, clusters.centers.shape[1]
    share = _share(get(weights, gone), get(weights, kept))
    for j in range(d):
        here, there = get(centers, kept * d + j), get(centers, gone * d + j)
        put(centers, kept * d + j, here + share * (there - here) if share < 1 else there)
    put(weights, kept, get(weights, kept) + get(weights, gone))
    put(weights, gone, GONE)


@kernel
def settle_strays(clusters: Clusters, room: int, cheap: float, harmless: float) -> None:
    """Merge each stray into the nearest cluster if that costs at most `cheap`, and the oldest until `room` remain.

    One that would move a counted cluster by a squared distance of more than `harmless` is dropped instead.
    """
    weights, strays = clusters.weights, 0
    for crowded in range(2):
        for a in range(clusters.k, weights.size):
            weight = get(weights, a)
            if weight == GONE or _counts(clusters, a) or (crowded and strays <= room):
                continue
            nearest, partner = np.inf, 0
            for b in range(weights.size):
                if b != a and get(weights, b) > 0:
                    square = squared_distance(clusters.rows, a, clusters.centers, b)
                    nearest, partner = (square, b) if square < nearest else (nearest, partner)
            share = _share(weight, get(weights, partner))
            if weight * (1 - share) * nearest <= cheap:
                _merge(clusters, partner, a)
            elif crowded and _counts(clusters, partner) and share * share * nearest > harmless:
                put(weights, a, GONE)
            elif crowded:
                _merge(clusters, partner, a)
            strays = 0
            for b in range(clusters.k, weights.size):
                strays += get(weights, b) != GONE and not _counts(clusters, b)


@kernel
def merge_cheapest(clusters: Clusters, count: int, costs: Doubles, partners: Longs, searches: int) -> int:
    """Make up to `count` of the cheapest mergers among the clusters that count, and return how many are left to make.

    A cluster with a negative partner has only a lower bound for its cost. At most `searches` of those are renewed.
    """
    weights = clusters.weights
    while count > 0 and searches > 0:
        lowest, a = np.inf, -1
        for c in range(weights.size):
            lowest, a = (
                (get(costs, c), c) if _counts(clusters, c) and (a < 0 or get(costs, c) < lowest) else (lowest, a)
            )
        b = get(partners, a)
        if b < 0:
            lowest, searches = np.inf, searches - 1
            for c in range(weights.size):
                if c != a and _counts(clusters, c):
                    reduced = get(weights, a) * _share(get(weights, c), get(weights, a))
                    cost = reduced * squared_distance(clusters.rows, a, clusters.centers, c)
                    lowest, b = (cost, c) if b < 0 or cost < lowest else (lowest, b)
            put(costs, a, lowest)
            put(partners, a, b)
            continue
        a, b = (a, b) if a < b else (b, a)
        a, b = (b, a) if b < clusters.k and get(weights, b) > get(weights, a) else (a, b)
        _merge(clusters, a, b)
        for c in range(weights.size):  # merging the cheapest pair makes no other merger cheaper
            if c == a or get(partners, c) == a or get(partners, c) == b:
                put(partners, c, -1)
        count -= 1
    return count
