"""Good solutions for a rising series of k, each merged from one much finer clustering.

With over twice as many centres as clusters, k-means leaves hardly any cluster without one, and Ward's mergers then join
the pieces of each. That finds the best optimum as often as a search by swaps, for the price of one fit.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Settings, conclude, lloyd
from fastkmeans.algorithms.seeding import Seeds, greedy_plusplus
from fastkmeans.algorithms.split_merge import merge_cheapest, split_worst
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.data.sampling import Guide, Sample

FEWEST_PIECES = 24
ROWS_PER_PIECE, MIN_SAMPLE = 100, 8192  # larger data is searched on a sample of this size
ROUGHLY = Settings(4, 0.0, np.dtype(np.float64))  # the pieces were as good after 2 iterations as after 20
MAX_ITER = 300
STALL = 0.01  # of the inertia in one cluster and column, of which splitting a round cluster gains 64%


class Pieces(NamedTuple):
    means: Doubles
    weights: Doubles
    sample: Sample | None  # the rows that they were fitted on, unless that was all


def count_pieces(k: int) -> int:
    """It goes up in steps, so that one set serves many k."""
    return FEWEST_PIECES << ((2 * k + 3) // FEWEST_PIECES).bit_length()


def fit_series(data: Data, ks: Iterable[int], dtype: np.dtype[Any], seed: int) -> Iterator[Solution]:
    """One solution for each k, none worse than the last. None depends on the ks that follow it."""
    random, count = np.random.default_rng([seed, 0]), 0
    last: Solution | None = None
    for k in ks:
        if count != (count := max(k, min(count_pieces(k), data.shape[0] // 2))):
            pieces = _cut(data, count, random)
        # A tolerance by the variance would stop at once beside a few far rows.
        settings = Settings(MAX_ITER, 0.0, dtype, stall=STALL / (k * data.shape[1]))
        start = merge_cheapest(pieces.means, pieces.weights, k)
        if pieces.sample is not None and k > 1:
            start = data.on_subset(pieces.sample, partial(_descend, start=start, settings=settings))
        solution = lloyd(data, Seeds(start), settings)
        if last is not None and solution.inertia >= last.inertia:
            start = split_worst(last.centers, last.totals, k - len(last.centers), random)
            solution = lloyd(data, Seeds(start), settings)
            if solution.inertia > last.inertia:  # by rounding alone
                solution = conclude(data.start(), start.astype(dtype), [])
        yield (last := solution)


def fit_roughly(data: Data, k: int, random: np.random.Generator) -> Solution:
    """A few iterations, on a sample if the data is large."""
    size = max(MIN_SAMPLE, ROWS_PER_PIECE * k)
    if _needs_no_sample(data, size):
        return lloyd(data, greedy_plusplus(data, k, random), ROUGHLY)
    pieces = data.on_subset(data.sample(size, random), partial(_cut_all, count=k, random=random))
    return conclude(data.start(), pieces.means, [])


def _needs_no_sample(data: Data, size: int) -> bool:
    return data.shape[0] <= 2 * size and not data.streamed


def _cut(data: Data, count: int, random: np.random.Generator) -> Pieces:
    """A first sample can miss a few far rows, so it only guides a second."""
    size, cut = max(MIN_SAMPLE, ROWS_PER_PIECE * count), partial(_cut_all, count=count, random=random)
    if _needs_no_sample(data, size):
        return cut(data)
    rough = fit_roughly(data, count, random)
    sample = data.sample(size, random, Guide(rough.centers, rough.totals.weights, rough.totals.mean_inertia or 1.0))
    return data.on_subset(sample, cut)._replace(sample=sample)


def _cut_all(data: Data, count: int, random: np.random.Generator) -> Pieces:
    totals = lloyd(data, greedy_plusplus(data, count, random), ROUGHLY).totals
    return Pieces(totals.means.copy(), totals.weights.copy(), None)


def _descend(data: Data, start: Doubles, settings: Settings) -> Doubles:
    return lloyd(data, Seeds(start), settings).centers
