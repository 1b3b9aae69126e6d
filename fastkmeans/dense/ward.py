"""Mergers of clusters by Ward's criterion (1963): the rise in inertia, w w' / (w + w') times the squared distance."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows
from fastkmeans.simd.memory import get, put
from fastkmeans.simd.ops import maximum

GONE = -1.0  # the weight of a cluster that has been merged into another
ALIKE, SLIGHT = 0.25, 1e-4  # fractions of squared distances: a half and a hundredth of the distances


class WardClusters(NamedTuple):
    """The first k have numbers to keep. A later one is a stray while its weight is below `least`."""

    centers: Doubles  # (m, d)
    rows: Rows  # the same memory, as distances read it
    weights: Doubles  # (m,)
    k: int
    least: float


@inlined
def _counts(clusters: WardClusters, c: int) -> bool:
    return get(clusters.weights, c) >= (0.0 if c < clusters.k else clusters.least)


@inlined
def _fraction(part: float, rest: float) -> float:
    return part / (part + rest) if part > 0 else 0.0


@inlined
def _merge(clusters: WardClusters, kept: int, gone: int) -> None:
    centers, weights, d = clusters.centers, clusters.weights, clusters.centers.shape[1]
    fraction = _fraction(get(weights, gone), get(weights, kept))
    for j in range(d):
        here, there = get(centers, kept * d + j), get(centers, gone * d + j)
        put(centers, kept * d + j, here + fraction * (there - here) if fraction < 1 else there)
    put(weights, kept, get(weights, kept) + get(weights, gone))
    put(weights, gone, GONE)


@inlined
def _nearest(clusters: WardClusters, a: int, counted: bool) -> tuple[float, int]:
    """The squared distance to the nearest other cluster that counts, or else to the nearest stray, and its index."""
    nearest, partner = np.inf, 0
    for b in range(clusters.weights.size):
        if b != a and get(clusters.weights, b) > 0 and _counts(clusters, b) == counted:
            square = squared_distance(clusters.rows, a, clusters.centers, b)
            nearest, partner = (square, b) if square < nearest else (nearest, partner)
    return nearest, partner


@inlined
def _is_stray(clusters: WardClusters, c: int) -> bool:
    return get(clusters.weights, c) != GONE and not _counts(clusters, c)


@kernel
def merge_strays(clusters: WardClusters, room: int, cheap: float, harmless: float) -> None:
    """Merge each stray where that costs at most `cheap`, and then the oldest until `room` remain.

    A stray joins another only if the two are far nearer to each other than to any cluster that counts, so a wild row
    cannot ride on the weight of ordinary ones. One that would drag a cluster that counts is dropped: that is, if the
    squared move exceeds both `harmless` and a small fraction of the squared distance to the next cluster.
    """
    weights = clusters.weights
    for crowded in range(2):
        for a in range(clusters.k, weights.size):
            strays = 0
            for b in range(clusters.k, weights.size):
                strays += _is_stray(clusters, b)
            if not _is_stray(clusters, a) or (crowded and strays <= room):
                continue
            (nearest, partner), (beside, fellow) = _nearest(clusters, a, True), _nearest(clusters, a, False)
            alike = beside < ALIKE * nearest
            nearest, partner = (beside, fellow) if alike else (nearest, partner)
            fraction = _fraction(get(weights, a), get(weights, partner))
            if get(weights, a) * (1 - fraction) * nearest <= cheap or (crowded and alike):
                _merge(clusters, partner, a)
            elif crowded:
                if fraction * fraction * nearest > maximum(harmless, SLIGHT * _nearest(clusters, partner, True)[0]):
                    put(weights, a, 0.0)
                _merge(clusters, partner, a)


@kernel
def merge_pairs(clusters: WardClusters, count: int, costs: Doubles, partners: Longs, searches: int) -> int:
    """Make up to `count` of the cheapest mergers among the clusters that count, and return how many are left to make.

    A cluster with a negative partner has only a lower bound for its cost. At most `searches` of those are renewed.
    """
    weights = clusters.weights
    while count > 0 and searches > 0:
        lowest, a = np.inf, -1
        for c in range(weights.size):
            if _counts(clusters, c) and (a < 0 or get(costs, c) < lowest):
                lowest, a = get(costs, c), c
        b = get(partners, a)
        if b < 0:
            lowest, searches = np.inf, searches - 1
            for c in range(weights.size):
                if c != a and _counts(clusters, c):
                    reduced = get(weights, a) * _fraction(get(weights, c), get(weights, a))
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
