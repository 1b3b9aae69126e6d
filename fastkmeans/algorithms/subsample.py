"""Centres from a sample, for when a good answer soon beats the exact run."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Settings, best_of, conclude, lloyd
from fastkmeans.algorithms.minibatch import finish
from fastkmeans.algorithms.momentum import hurry
from fastkmeans.algorithms.refine import Depth, refine
from fastkmeans.algorithms.seeding import MISSED, Seeds, greedy_plusplus, guide_if_missed
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.data.sampling import Sample
from fastkmeans.dense.swaps import trial_cost

TRAINING_ROWS_PER_CENTER, MIN_TRAINING_ROWS = 256, 4096  # as in faiss
CHEAP_ROWS = 2**15  # up to so many, there are half as many again
SEEDING_ROWS_PER_CENTER = 16
MAX_FLAT = 48  # centres that are seeded in one go
PROBED_ROWS = 1024
MIN_EVEN_CENTERS, MIN_EVEN_COLUMNS = 32, 16  # with fewer, seeding by distance costs little
# Of the squared distances to random centres: their deviation over their mean. Embeddings have about 0.2 to 0.3, images
# 0.5, and clusters that random centres miss well over 1.
EVEN_SPREAD = 0.6
WARM_FRACTION, WARM_ROWS_PER_CENTER, WARM_PASSES = 4, 48, 4  # random centres first move on so small a part of the rows
SWAP_COST = 1e7  # in cycles: where swaps are this cheap, they take a few clusters out of a poor optimum
SWAP_COST_PER_ROW = 16  # of all rows; a search takes about three times its estimate, and should cost a few passes
STALL = 3e-4  # of the inertia: an iteration that gains less is the last


class _Training(NamedTuple):
    k: int
    start: Doubles | None
    settings: Settings
    random: np.random.Generator
    swap_cost: float
    exact: bool  # these are all the rows, so they get their labels


def training_rows(k: int) -> int:
    return max(MIN_TRAINING_ROWS, TRAINING_ROWS_PER_CENTER * k, min(TRAINING_ROWS_PER_CENTER * k * 3 // 2, CHEAP_ROWS))


def trains_on_all(n: int, k: int) -> bool:
    """A sample that leaves out few rows does not repay its copy."""
    return n <= 1.5 * training_rows(k)


def fit_on_subsample(
    data: Data, k: int, start: Doubles | None, settings: Settings, random: np.random.Generator
) -> Solution:
    """Train on a sample, from `start` or else from seeds that suit the rows, then label every row."""
    n, settings = data.shape[0], settings._replace(stall=STALL if settings.tol else 0.0)
    whole, size = trains_on_all(n, k), n if trains_on_all(n, k) else training_rows(k)
    plan = _Training(k, start, settings, random, min(SWAP_COST, SWAP_COST_PER_ROW * n), whole and not data.streamed)
    if plan.exact:
        return _fill_empty(data, _train(plan, data), settings)
    plan = plan._replace(settings=settings._replace(tick=None))
    trained = data.on_subset(data.sample(size, random), partial(_without_labels, _train, plan))
    solution = conclude(data.start(), trained.centers, trained.history[:-1])
    if guide := guide_if_missed(trained.centers, trained.totals, solution.totals):
        trained = data.on_subset(data.sample(size, random, guide), partial(_without_labels, _train_slowly, plan))
        solution = best_of([solution, conclude(data.start(), trained.centers, trained.history[:-1])])
    return _fill_empty(data, solution, settings)


def _fill_empty(data: Data, solution: Solution, settings: Settings) -> Solution:
    """A centre that had rows by rough labels, or in the sample, may have none by exact ones."""
    if solution.totals.weights.all():
        return solution
    filled = finish(data, solution.centers, settings.dtype)
    return filled._replace(n_iter=solution.n_iter, history=[*solution.history[:-1], filled.inertia])


def _train(plan: _Training, data: Data) -> Solution:
    if plan.start is not None:
        return _train_slowly(plan, data)
    seeding = _seed_evenly(plan, data) or _seed_by_distance(plan, data)
    if seeding is None:
        return _train_slowly(plan, data)
    solution = hurry(data, Seeds(seeding[0]), plan.settings, exact=plan.exact)
    return best_of([solution, _train_slowly(plan, data)]) if solution.totals.mean_inertia > seeding[1] else solution


def _seed_evenly(plan: _Training, data: Data) -> tuple[Doubles, float] | None:
    """Random rows, if all others are about equally far from them. k-means++ would only add a taste for outliers.

    Like the next, this also gives the mean inertia above which the seeds must have missed some far rows.
    """
    k, random, short = plan.k, plan.random, Settings(WARM_PASSES, 0.0, plan.settings.dtype)
    if k < MIN_EVEN_CENTERS or data.shape[1] < MIN_EVEN_COLUMNS:
        return None
    if len((drawn := data.sample(k + PROBED_ROWS, random)).indices) < k + PROBED_ROWS // 4:
        return None
    order = random.permutation(len(drawn.indices))
    start, rest = data.take(drawn.indices[order[:k]]), np.sort(order[k:])
    weights = None if drawn.weights is None else drawn.weights[rest]
    probes = data.subset(Sample(drawn.indices[rest], weights))
    squares = probes.own_inertias(start)
    mean = np.average(squares, weights=weights)
    if not np.average((squares / (mean or 1) - 1) ** 2, weights=weights) < EVEN_SPREAD**2:
        return None
    if (size := data.shape[0] // WARM_FRACTION) >= WARM_ROWS_PER_CENTER * k:
        start = hurry(data.subset(data.sample(size, random)), Seeds(start), short, exact=False).centers
    return start, float(mean)


def _seed_by_distance(plan: _Training, data: Data) -> tuple[Doubles, float] | None:
    k, random, short = plan.k, plan.random, Settings(2, 0.0, plan.settings.dtype)
    size = max(MIN_TRAINING_ROWS // 2, SEEDING_ROWS_PER_CENTER * k)
    swapping = k > 1 and 4 * k * trial_cost(min(size, data.shape[0]), data.shape[1], k) < plan.swap_cost
    if k <= MAX_FLAT and data.shape[0] < MIN_TRAINING_ROWS and not swapping:
        return None
    few = data.subset(data.sample(size, random))
    start = _coarse_to_fine(few, k, short, random)
    if swapping:
        depth = Depth(0, plan.swap_cost / 4, 0, 20)
        start = refine(few, lloyd(few, Seeds(start), short), short, random, depth).centers
    return start, MISSED * few.start().assign(start).mean_inertia if few.shape[0] < data.shape[0] else np.inf


def _train_slowly(plan: _Training, data: Data) -> Solution:
    """From the given start, or from seeds that have seen every row."""
    seeds = greedy_plusplus(data, plan.k, plan.random) if plan.start is None else Seeds(plan.start)
    return hurry(data, seeds, plan.settings, exact=plan.exact)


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
