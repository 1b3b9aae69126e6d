"""Good solutions for a rising series of k, each grown from the one before."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Settings, Solution, conclude, lloyd
from fastkmeans.algorithms.refine import LIGHT, refine
from fastkmeans.algorithms.seeding import Seeds, choose_seeds
from fastkmeans.algorithms.split_merge import split_worst
from fastkmeans.data.protocol import Data

SEARCH_ROWS_PER_CENTER, MIN_SEARCH_ROWS = 200, 8192  # larger data is searched on a sample of this size
MAX_ITER = 300
STALL = 0.01  # of the inertia in one cluster and column, of which splitting a round cluster gains 64%


def fit_incrementally(data: Data, ks: Iterable[int], dtype: np.dtype[Any], seed: int) -> Iterator[Solution]:
    """One solution for each k, none worse than the last. None depends on the ks that follow it."""
    last: Solution | None = None
    for k in ks:
        random = np.random.default_rng([seed, k])
        # A tolerance by the variance would stop at once beside a few far rows.
        settings = Settings(MAX_ITER, 0.0, dtype, stall=STALL / (k * data.shape[1]))
        if last is None:
            start = choose_seeds(data, k, random, "k-means++").centers
        else:
            start = split_worst(last.centers, last.totals, k - len(last.centers), random)
        size = max(MIN_SEARCH_ROWS, SEARCH_ROWS_PER_CENTER * k)
        if k > 1 and (data.streamed or data.shape[0] > 2 * size):
            search = partial(_search_sample, start=start, settings=settings, random=random)
            solution = lloyd(data, Seeds(data.on_subset(data.sample(size, random), search)), settings)
            # A sample can miss the few far rows that a centre of the last solution serves.
            if last is not None and not _splits_as_well(last, solution):
                solution = min(solution, lloyd(data, Seeds(start), settings), key=lambda found: found.inertia)
        else:
            solution = _search(data, start, settings, random)
        if last is not None and solution.inertia > last.inertia:  # by rounding alone
            solution = conclude(data.start(), start.astype(settings.dtype), [])
        yield (last := solution)


def _splits_as_well(last: Solution, solution: Solution) -> bool:
    """Whether the solution gains what splitting a round cluster would: 2 / pi of its inertia in one of d columns."""
    return bool(last.inertia - solution.inertia > 0.6 * last.totals.inertias.max() / last.centers.shape[1])


def _search(data: Data, start: Doubles, settings: Settings, random: np.random.Generator) -> Solution:
    return refine(data, lloyd(data, Seeds(start), settings), settings, random, LIGHT)


def _search_sample(data: Data, start: Doubles, settings: Settings, random: np.random.Generator) -> Doubles:
    return _search(data, start, settings, random).centers
