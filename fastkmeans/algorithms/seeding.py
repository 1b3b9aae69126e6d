"""First centres, with the random draws that scikit-learn makes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastkmeans.data.base import Data
from fastkmeans.kernels.rows import Doubles, Longs

Random = np.random.RandomState | np.random.Generator
ROWS_PER_SEED, MIN_SAMPLE, MAX_SAMPLE_VALUES = 64, 2**16, 2**24  # for seeding streamed data


class Seeds(NamedTuple):
    centers: Doubles
    indices: Longs | None = None  # the rows that they are
    labels: Any = None  # each row's nearest seed, where seeding found that out


def greedy_plusplus(
    data: Data, k: int, random: Random, n_trials: int | None = None, tick: Callable[[], object] | None = None
) -> Seeds:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): each seed is the best of a few rows drawn by distance."""
    n_trials = n_trials or 2 + int(math.log(k))
    seeder, indices = data.seeder(n_trials), np.empty(k, np.int64)
    for c, fractions in enumerate([random.random(1), *random.random((k - 1, n_trials))]):
        drawn = seeder.draw(fractions)
        indices[c] = drawn[seeder.adopt_best(data.take(drawn))]
        if tick:
            tick()
    return Seeds(data.take(indices), indices, seeder.labels)


def random_rows(data: Data, k: int, random: Random) -> Seeds:
    """k different rows, drawn by weight."""
    weights = np.ones(data.shape[0]) if data.weights is None else data.weights
    if np.count_nonzero(weights) < k:
        raise ValueError(f"init='random' needs n_clusters={k} rows of positive sample_weight.")
    indices = random.choice(len(weights), size=k, replace=False, p=weights / weights.sum())
    return Seeds(data.take(indices), indices)


def spawn(random: Random) -> np.random.Generator:
    """A generator for draws that scikit-learn does not make."""
    return np.random.default_rng(int(random.random() * 2**53))


def choose_seeds(
    data: Data, k: int, random: Random, init: str, n_trials: int | None = None, tick: Callable[[], object] | None = None
) -> Seeds:
    """Seeds by name. Streamed data is seeded on a sample, which costs one pass rather than k."""
    if not data.streamed:
        return greedy_plusplus(data, k, random, n_trials, tick) if init == "k-means++" else random_rows(data, k, random)
    generator = spawn(random)
    size = max(2 * k, min(max(ROWS_PER_SEED * k, MIN_SAMPLE), MAX_SAMPLE_VALUES // data.shape[1]))
    sample = data.sample(size, generator)
    seeds = data.on_subset(sample, partial(_seed_sample, k=k, random=generator, init=init, n_trials=n_trials))
    return Seeds(seeds.centers, sample.indices[seeds.indices])


def _seed_sample(data: Data, k: int, random: Random, init: str, n_trials: int | None) -> Seeds:
    return choose_seeds(data, k, random, init, n_trials)._replace(labels=None)
