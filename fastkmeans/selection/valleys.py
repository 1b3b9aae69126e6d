"""Whether the rows thin out between neighbouring clusters, which they do not in noise of any shape."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Solution
from fastkmeans.data.cosine import CosineData
from fastkmeans.data.protocol import Data
from fastkmeans.data.sampling import Guide
from fastkmeans.selection.profiles import POSITIONS, Profiles, link, profile

MIN_ROWS = 5  # a smaller cluster cannot show a valley, and counts as outliers
ROWS_PER_CENTER, MIN_SAMPLE = 200, 4096
FEW_DRAWN = 30  # rows of a cluster in a plain sample, below which a guided one is drawn
WIDTHS = np.array([0.1, 0.2])  # of the smoothing, where the centres are 1 apart
DEPTH = 0.9  # a valley must lie below this much of both peaks, so that no ripple counts however many rows show it
BETWEEN = np.flatnonzero((POSITIONS > 0) & (POSITIONS < 1))
CLEAR = 3.0  # standard errors: a valley that is beyond doubt


class Valleys(NamedTuple):
    """Those of one clustering, along a tree that joins all its clusters but the outliers."""

    weakest: float  # its depth in standard errors, or 0 if there is none
    n_clusters: int  # that the tree joins
    n_groups: int  # of those, that clear valleys part


def find_valleys(data: Data, solution: Solution, random: np.random.Generator) -> Valleys:
    centers, totals = solution.centers, solution.totals
    size, examine = max(MIN_SAMPLE, ROWS_PER_CENTER * len(centers)), partial(_examine, centers=centers, random=random)
    if np.count_nonzero(totals.weights) < 2:
        return Valleys(0.0, 1, 1)
    if size >= data.shape[0] and not data.is_weighted and not data.streamed:
        return examine(data)
    rare = size < data.shape[0] and size * totals.weights[totals.weights > 0].min() < FEW_DRAWN * totals.weights.sum()
    guide = Guide(centers, totals.weights, totals.mean_inertia or 1.0) if rare else None
    return data.on_subset(data.sample(size, random, guide), examine)


def _examine(data: Any, centers: Doubles, random: np.random.Generator) -> Valleys:
    rows: Any = data.rows if (spherical := isinstance(data, CosineData)) else data
    labels = rows.predict(centers)
    clusters = np.flatnonzero(np.bincount(labels) >= MIN_ROWS)
    if len(clusters) < 2:
        return Valleys(0.0, len(clusters), 1)
    found = depths(profile(rows, centers, labels, link(centers, clusters), random, spherical=spherical))
    return Valleys(float(found.min()), len(clusters), 1 + int(np.count_nonzero(found > CLEAR)))


def depths(profiles: Profiles) -> Doubles:
    """By how many standard errors each profile falls, somewhere between the centres, below a peak on either side.

    The smoothing is scaled so that a count's variance is its mean. The root of such a count then has a standard error
    of a half (Anscombe, 1948). Weighted rows count as fewer, by the evenness of their weights (Kish, 1965).
    """
    blurred = np.hypot(WIDTHS, profiles.blurs[:, None])[..., None, None]
    kernels = np.exp(-0.5 * (np.subtract.outer(POSITIONS, POSITIONS) / blurred) ** 2)
    kernels *= np.sqrt(2) * WIDTHS[:, None, None] / blurred
    weights, weights_sq = (np.einsum("lwij,lj->lwi", kernels, sums)[:, :, None] for sums in profiles[:2])
    floors, floors_sq = weights[..., BETWEEN].mT, weights_sq[..., BETWEEN].mT
    rows_per_weight = (weights + floors) / np.maximum(weights_sq + floors_sq, 1e-300)
    falls = np.sqrt(DEPTH * (weights * rows_per_weight + 0.375)) - np.sqrt(floors * rows_per_weight + 0.375)
    before = np.arange(len(POSITIONS)) <= BETWEEN[:, None]
    left, right = (falls.max(axis=3, where=side, initial=-np.inf) for side in (before, ~before))
    return np.sqrt(2) * np.minimum(left, right).max(axis=(1, 2))
