"""Changes to the number of centres that need only their totals, and so suit every kind of data."""

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.data.protocol import Access
from fastkmeans.data.totals import Totals
from fastkmeans.dense import ward
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.rows import as_rows
from fastkmeans.threads.task import interruptible

NUDGE = 0.01  # of a cluster's radius
SEARCH_WORK = 2e6  # k * k * (d + 30), beyond which the screens find neighbours sooner than a search of all pairs


def split_worst(centers: Doubles, totals: Totals, count: int, random: np.random.Generator) -> Doubles:
    """Add `count` centres, each just beside one of those with the largest inertia. Lloyd then pulls them apart."""
    worst = np.resize(np.argsort(-totals.inertias, kind="stable"), count)
    radii = np.sqrt(totals.inertias[worst] / np.where(totals.weights > 0, totals.weights, 1)[worst] / centers.shape[1])
    return np.vstack([centers, centers[worst] + NUDGE * radii[:, None] * random.normal(size=(count, centers.shape[1]))])


def merge_cheapest(centers: Doubles, weights: Doubles, k: int) -> Doubles:
    """Merge clusters by Ward's criterion until k remain."""
    clusters = open_clusters(centers.copy(), weights.copy(), k, 0.0)
    return clusters.centers[reduce_to_k(clusters, None)]


def open_clusters(centers: Doubles, weights: Doubles, k: int, least: float) -> ward.WardClusters:
    """Mergers are made in these arrays."""
    return ward.WardClusters(centers, as_rows(centers), weights, k, least)


def merger_bounds(centers: Doubles, weights: Doubles, chosen: Longs, n_jobs: int | None) -> tuple[Doubles, Doubles]:
    """Lower and upper bounds on what the cheapest merger of each chosen cluster costs."""
    distances, others = DenseData(centers[chosen], None, Access(n_jobs, reused=False)).nearest(centers, 2)
    own, inertias = weights[chosen], weights[chosen] * distances[:, 1] ** 2
    joining = weights.min(), weights[others[:, 1]]
    lower, upper = (inertias * other / np.maximum(own + other, 1e-300) for other in joining)
    return lower, upper


def reduce_to_k(clusters: ward.WardClusters, n_jobs: int | None) -> Longs:
    """Make the cheapest mergers until k clusters count, and list those. Any of the first k keep their places."""
    (centers, _, weights, k, least), (m, d) = clusters, clusters.centers.shape
    order, excess = np.arange(k), int(np.count_nonzero(weights[k:] >= least))
    costs, partners = np.zeros(m), np.full(m, -1)
    if excess and k > 1 and k * k * (d + 30) > SEARCH_WORK:  # a pair with a later cluster is found from that one
        costs[:k] = merger_bounds(centers[:k], weights[:k], order, n_jobs)[0]
    while excess:
        excess = ward.merge_pairs(clusters, excess, costs, partners, interruptible(2 * m * m, m * (d / 4 + 20)))
    order[weights[:k] == ward.GONE] = k + np.flatnonzero(weights[k:] >= least)
    return order
