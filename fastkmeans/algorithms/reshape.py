"""Changes to the number of centres that need only their totals, and so suit every kind of data."""

import numpy as np

from fastkmeans.data.base import Access
from fastkmeans.data.dense import Dense
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.totals import Totals

NUDGE = 0.01  # of a cluster's radius
NEIGHBOURS = 8  # among which a centre looks for its cheapest merger


def split_worst(centers: Doubles, totals: Totals, count: int, random: np.random.Generator) -> Doubles:
    """Add `count` centres, each just beside one of those with the largest error. Lloyd then pulls them apart."""
    worst = np.resize(np.argsort(-totals.errors, kind="stable"), count)
    radii = np.sqrt(totals.errors[worst] / np.where(totals.weights > 0, totals.weights, 1)[worst] / centers.shape[1])
    return np.vstack([centers, centers[worst] + NUDGE * radii[:, None] * random.normal(size=(count, centers.shape[1]))])


def merge_cheapest(centers: Doubles, weights: Doubles, k: int) -> tuple[Doubles, Doubles]:
    """Merge clusters by Ward's criterion until k remain. Those among the first k that remain keep their places."""
    centers, weights, alive = centers.copy(), weights.copy(), np.ones(len(centers), bool)
    while (excess := int(alive.sum()) - k) > 0:
        names = np.flatnonzero(alive)
        for a, b in names[_cheap_pairs(centers[names], weights[names], excess)]:
            together = weights[a] + weights[b]
            centers[a] += (centers[b] - centers[a]) * (weights[b] / together if together else 0)
            weights[a], alive[b] = together, False
    order = np.arange(k)
    order[~alive[:k]] = k + np.flatnonzero(alive[k:])
    return centers[order], weights[order]


def _cheap_pairs(centers: Doubles, weights: Doubles, most: int) -> Longs:
    """Disjoint pairs, lower index first, none dearer than the `most` cheapest that exist."""
    distances, others = Dense(centers, None, Access(1, reused=False)).nearest(centers, min(NEIGHBOURS, len(centers)))
    own = np.arange(len(centers))
    costs = distances**2 * weights[others] * (weights[:, None] / np.maximum(weights[others] + weights[:, None], 1e-300))
    costs[others == own[:, None]] = np.inf
    partners, costs = others[own, costs.argmin(axis=1)], costs.min(axis=1)
    pairs, used = [], set()
    for a in np.argsort(costs, kind="stable")[:most]:
        if a not in used and partners[a] not in used:
            pairs.append(sorted((a, partners[a])))
            used.update(pairs[-1])
    return np.array(pairs)
