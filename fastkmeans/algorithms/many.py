"""The starts of many small problems, each with the draws that it would make alone."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs, Random
from fastkmeans.algorithms.lloyd import is_better
from fastkmeans.algorithms.seeding import count_trials, draw_fractions, draw_indices
from fastkmeans.data.totals import INERTIAS, WITHIN_SS
from fastkmeans.dense.small.batch import NO_CENTERS, Batch, Results, Work, solve
from fastkmeans.dense.small.steps import GAVE_UP


def fit_batch(
    batch: Batch,
    init: Any,
    k: int,
    n_starts: int,
    work: Work,
    new_random: Callable[[], Random],
    n_jobs: int | None,
) -> Results:
    """The best start of each problem. `init` is a name or (problems, k, d), and `new_random` starts the draws over."""
    sizes = np.diff(batch.starts)
    starts: Iterator[tuple[Array, Work]]
    if not isinstance(init, str):
        starts = iter([(init, work)])
    elif init == "random":
        starts = ((_take(batch, rows), work) for rows in _draw_rows(batch, k, n_starts, new_random))
    else:
        random, n_trials = new_random(), count_trials(k)
        draws = (draw_fractions(k, n_trials, random) for _ in range(n_starts))
        starts = ((NO_CENTERS, work._replace(n_trials=n_trials, fractions=fractions)) for fractions in draws)
    runs = (solve(batch, int(sizes.max()), k, first, own, n_jobs)[0] for first, own in starts)
    return functools.reduce(functools.partial(_keep_better, sizes), runs)


def _draw_rows(batch: Batch, k: int, n_starts: int, new_random: Callable[[], Random]) -> Longs:
    """(starts, problems, k). A problem with too few weighted rows gets equal centres, and so is given up."""

    def draw(n: int, weights: Doubles | None = None) -> Any:
        if weights is not None and np.count_nonzero(weights) < k:
            return np.zeros((n_starts, k), np.int64)
        random = new_random()
        return [draw_indices(n, weights, k, random) for _ in range(n_starts)]

    if batch.weights.given:
        drawn = np.array([draw(len(own), own) for own in np.split(batch.weights.values, batch.starts[1:-1])])
    else:
        sizes, kinds = np.unique(np.diff(batch.starts), return_inverse=True)
        drawn = np.array([draw(n) for n in sizes.tolist()])[kinds]
    return drawn.swapaxes(0, 1)


def _take(batch: Batch, rows: Longs) -> Array:
    """These rows of each problem."""
    if batch.values.ndim == 3:
        return np.take_along_axis(batch.values, rows[:, :, None], axis=1)
    return batch.values[rows + batch.starts[:-1, None]]


def _keep_better(sizes: Longs, best: Results, new: Results) -> Results:
    """A problem is given up if any of its starts is."""
    lost = (best.counts[:, 0] == GAVE_UP) | (new.counts[:, 0] == GAVE_UP)
    best.summaries[lost] = new.summaries[lost] = 0
    ours, theirs = new.summaries, best.summaries
    won = is_better(inertias(new), ours[:, WITHIN_SS], inertias(best), theirs[:, WITHIN_SS])
    for kept, found in ((best.centers, new.centers), (theirs, ours), (best.counts, new.counts)):
        kept[won] = found[won]
    np.copyto(best.labels, new.labels, where=won.repeat(sizes))
    best.counts[lost, 0] = GAVE_UP
    return best


def inertias(results: Results) -> Doubles:
    return np.add.reduce(results.summaries[:, INERTIAS], axis=1)
