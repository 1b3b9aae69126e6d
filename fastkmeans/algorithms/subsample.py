"""Centres from a sample, for when a good answer soon beats the exact run."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Settings, best_of, conclude, lloyd
from fastkmeans.algorithms.refine import Depth, refine
from fastkmeans.algorithms.seeding import Seeds, greedy_plusplus, guide_if_missed
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.dense.swaps import trial_cost

TRAINING_ROWS_PER_CENTER, MIN_TRAINING_ROWS = 384, 4096  # faiss trains on 256
SEEDING_ROWS_PER_CENTER = 16
MAX_FLAT = 48  # centres that are seeded in one go
SWAP_COST = 1e7  # in cycles: where swaps are this cheap, they take a few clusters out of a poor optimum
SWAP_COST_PER_ROW = 16  # of all rows; a search takes about three times its estimate, and should cost a few passes
STALL = 2e-4  # of the inertia: an iteration that gains less is the last


class _Training(NamedTuple):
    k: int
    start: Doubles | None
    settings: Settings
    random: np.random.Generator
    swap_cost: float


def training_rows(k: int) -> int:
    return max(MIN_TRAINING_ROWS, TRAINING_ROWS_PER_CENTER * k)


def fit_on_subsample(
    data: Data, k: int, start: Doubles | None, settings: Settings, random: np.random.Generator
) -> Solution:
    """Train on a sample, from `start` or else coarse to fine, then label every row."""
    size = training_rows(k)
    settings = settings._replace(stall=STALL if settings.tol else 0.0)
    plan = _Training(k, start, settings, random, min(SWAP_COST, SWAP_COST_PER_ROW * data.shape[0]))
    if size >= data.shape[0] and not data.streamed:
        return _train(plan, data)
    plan = plan._replace(settings=settings._replace(tick=None))
    trained = data.on_subset(data.sample(size, random), partial(_without_labels, _train, plan))
    solution = conclude(data.start(), trained.centers, trained.history[:-1])
    if guide := guide_if_missed(trained.centers, trained.totals, solution.totals):
        trained = data.on_subset(data.sample(size, random, guide), partial(_without_labels, _train_slowly, plan))
        return best_of([solution, conclude(data.start(), trained.centers, trained.history[:-1])])
    return solution


def _train(plan: _Training, data: Data) -> Solution:
    k, start, settings, random, swap_cost = plan
    if start is not None:
        return _train_slowly(plan, data)
    size = max(MIN_TRAINING_ROWS // 2, SEEDING_ROWS_PER_CENTER * k)
    swapping = k > 1 and 4 * k * trial_cost(min(size, data.shape[0]), data.shape[1], k) < swap_cost
    if k <= MAX_FLAT and data.shape[0] < MIN_TRAINING_ROWS and not swapping:
        return _train_slowly(plan, data)
    few, short = data.subset(data.sample(size, random)), Settings(2, 0.0, settings.dtype)
    start = _coarse_to_fine(few, k, short, random)
    if swapping:
        start = refine(few, lloyd(few, Seeds(start), short), short, random, Depth(0, swap_cost / 4, 0, 20)).centers
    solution = lloyd(data, Seeds(start), settings)
    if few.shape[0] < data.shape[0] and guide_if_missed(start, few.start().assign(start), solution.totals):
        return best_of([solution, _train_slowly(plan, data)])
    return solution


def _train_slowly(plan: _Training, data: Data) -> Solution:
    """From the given start, or from seeds that have seen every row."""
    seeds = greedy_plusplus(data, plan.k, plan.random) if plan.start is None else Seeds(plan.start)
    return lloyd(data, seeds, plan.settings)


def _without_labels(train: Callable[[_Training, Data], Solution], plan: _Training, data: Data) -> Solution:
    return train(plan, data)._replace(labels=None)


def _coarse_to_fine(data: Data, k: int, settings: Settings, random: np.random.Generator) -> Doubles:
    """Split the rows into about sqrt(k) parts, and cluster each part with a number of the centres."""
    n_parts = k if k <= MAX_FLAT else math.isqrt(k)
    coarse = lloyd(data, greedy_plusplus(data, n_parts, random), settings)
    counts = np.bincount(coarse.labels, minlength=n_parts)
    if n_parts == k or np.count_nonzero(coarse.totals.inertias) < 2:
        return coarse.centers if n_parts == k else greedy_plusplus(data, k, random).centers
    allotted = np.ones(n_parts, np.int64)
    # Centres go by the geometric mean of weight and inertia, between the best rules for many columns and for few.
    priorities = np.sqrt(coarse.totals.weights * coarse.totals.inertias)
    for _ in range(k - n_parts):
        allotted[np.where(allotted < counts, priorities / allotted, -1).argmax()] += 1

    def cluster(c: int, count: int) -> Doubles:
        return _coarse_to_fine(data.subset(data.part(np.flatnonzero(coarse.labels == c))), count, settings, random)

    return np.vstack([cluster(c, m) if m > 1 else coarse.centers[[c]] for c, m in enumerate(allotted.tolist())])
