"""First centres, with the random draws that scikit-learn makes."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastkmeans.data.base import Data
from fastkmeans.kernels.rows import Doubles, Longs

Random = np.random.RandomState | np.random.Generator


class Seeds(NamedTuple):
    centers: Doubles
    indices: Longs | None = None  # the rows that they are
    labels: Any = None  # each row's nearest seed, where seeding found that out


def greedy_plusplus(data: Data, k: int, random: Random, n_trials: int | None = None) -> Seeds:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): each seed is the best of a few rows drawn by distance."""
    n_trials = n_trials or 2 + int(math.log(k))
    seeder, indices = data.seeder(n_trials), np.empty(k, np.int64)
    for c, fractions in enumerate([random.random(1), *random.random((k - 1, n_trials))]):
        drawn = seeder.draw(fractions)
        indices[c] = drawn[seeder.adopt_best(data.take(drawn))]
    return Seeds(data.take(indices), indices, seeder.labels)


def random_rows(data: Data, k: int, random: Random) -> Seeds:
    """k different rows, drawn by weight."""
    weights = np.ones(data.shape[0]) if data.weights is None else data.weights
    if np.count_nonzero(weights) < k:
        raise ValueError(f"init='random' needs n_clusters={k} rows of positive sample_weight.")
    indices = random.choice(len(weights), size=k, replace=False, p=weights / weights.sum())
    return Seeds(data.take(indices), indices)
