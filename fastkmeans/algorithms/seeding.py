"""First centres, with the random draws that scikit-learn makes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs, Random
from fastkmeans.data.protocol import Data
from fastkmeans.data.sampling import Guide, draw_seed
from fastkmeans.data.totals import Totals

ROWS_PER_SEED, MIN_SAMPLE, MAX_SAMPLE_VALUES = 64, 2**16, 2**24  # for seeding streamed data
MISSED = 1.5  # times a sample's mean inertia; centres fitted to 16 rows each do about 1.2 times worse on other rows


class Seeds(NamedTuple):
    centers: Doubles
    indices: Longs | None = None  # the rows that they are
    labels: Any = None  # each row's nearest seed, where seeding found that out


def count_trials(k: int) -> int:
    return 2 + int(math.log(k))


def draw_fractions(k: int, n_trials: int, random: Random) -> Doubles:
    """One for the first seed, and then one for each trial of each other seed."""
    return random.random(1 + (k - 1) * n_trials)


def greedy_plusplus(
    data: Data, k: int, random: Random, n_trials: int | None = None, tick: Callable[[], object] | None = None
) -> Seeds:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): each seed is the best of a few rows drawn by distance."""
    n_trials = n_trials or count_trials(k)
    fractions = draw_fractions(k, n_trials, random)
    if not tick and (indices := data.seed_at_once(k, n_trials, fractions)) is not None:
        return Seeds(data.take(indices), indices)
    seeder, indices = data.seeder(n_trials), np.empty(k, np.int64)
    for c, own in enumerate([fractions[:1], *fractions[1:].reshape(-1, n_trials)]):
        drawn = seeder.draw(own)
        indices[c] = drawn[seeder.adopt_best(data.take(drawn))]
        if tick:
            tick()
    return Seeds(data.take(indices), indices, seeder.labels)


def draw_indices(n: int, weights: Doubles | None, k: int, random: Random) -> Longs:
    """k different rows, drawn by weight."""
    weights = np.ones(n) if weights is None else weights
    if np.count_nonzero(weights) < k:
        raise ValueError(f"init='random' needs n_clusters={k} rows of positive sample_weight.")
    return random.choice(n, size=k, replace=False, p=weights / weights.sum())


def random_rows(data: Data, k: int, random: Random) -> Seeds:
    indices = draw_indices(data.shape[0], data.weights, k, random)
    return Seeds(data.take(indices), indices)


def spawn(random: Random) -> np.random.Generator:
    """A generator for draws that scikit-learn does not make."""
    return np.random.default_rng(draw_seed(random))


def guide_if_missed(centers: Doubles, on_sample: Totals, on_all: Totals) -> Guide | None:
    """A guide to a better sample, if the centres serve all rows so much worse that this one must have missed some."""
    missed = on_all.mean_inertia > MISSED * on_sample.mean_inertia
    return Guide(np.array(centers), on_all.weights, on_all.mean_inertia) if missed else None


def choose_seeds(
    data: Data, k: int, random: Random, init: str, n_trials: int | None = None, tick: Callable[[], object] | None = None
) -> Seeds:
    """Seeds by name. Streamed data is seeded on a sample, which costs a few passes rather than k."""
    if not data.streamed:
        return greedy_plusplus(data, k, random, n_trials, tick) if init == "k-means++" else random_rows(data, k, random)
    generator = spawn(random)
    size = max(2 * k, min(max(ROWS_PER_SEED * k, MIN_SAMPLE), MAX_SAMPLE_VALUES // data.shape[1]))
    seed = partial(_seed_sample, k=k, random=generator, init=init, n_trials=n_trials)
    seeds, totals = data.on_subset(sample := data.sample(size, generator), seed)
    partial_view = init == "k-means++" and size == len(sample.indices) < data.shape[0]
    if partial_view and (guide := guide_if_missed(seeds.centers, totals, data.start().assign(seeds.centers))):
        seeds, _ = data.on_subset(sample := data.sample(size, generator, guide), seed)
    return Seeds(seeds.centers, sample.indices[seeds.indices])


def _seed_sample(data: Data, k: int, random: Random, init: str, n_trials: int | None) -> tuple[Seeds, Totals]:
    seeds = choose_seeds(data, k, random, init, n_trials)
    return seeds._replace(labels=None), data.start(seeds.labels).assign(seeds.centers)
