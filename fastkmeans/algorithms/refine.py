"""The search for a better optimum than the one at which Lloyd's algorithm stopped."""

from typing import NamedTuple

import numpy as np

from fastkmeans.algorithms.evolve import evolve
from fastkmeans.algorithms.lloyd import Settings, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.algorithms.split_merge import merge_cheapest, split_worst
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.dense.swaps import trial_cost


class Depth(NamedTuple):
    breath: int  # centres added and removed in the first cycle
    swap_cost: float  # what the last run of failed swaps may cost, in cycles
    swaps_per_center: int  # and how long that run need be at most, for each centre
    more_swaps: int = 0  # and beyond those, but for very few centres
    evolving: bool = False  # where swaps are that cheap, several solutions are searched and crossed


THOROUGH = Depth(breath=5, swap_cost=4e7, swaps_per_center=7, more_swaps=20, evolving=True)
WORTHWHILE = 1e-4  # of the inertia: a cycle that gains less counts as failed


def refine(data: Data, solution: Solution, settings: Settings, random: np.random.Generator, depth: Depth) -> Solution:
    """A solution that is at least as good, with `history` continued by each improvement."""
    k, settings = len(solution.centers), settings._replace(verbose=False)
    if k == 1 or solution.inertia == 0:
        return solution
    wanted = depth.swaps_per_center * (k - 1) + min(depth.more_swaps, 4 * k)
    affordable = min(wanted, int(depth.swap_cost / trial_cost(*data.shape, k)))
    search = data.swap_search(solution.labels, solution.totals) if affordable >= wanted / 3 else None
    if search is not None and depth.evolving:
        centers = evolve(data, search, settings, random, min(depth.more_swaps // 2, 2 * k))
        return _improved(solution, lloyd(data, Seeds(centers), settings))
    if search is None:  # too costly for enough swaps, or not possible on these rows
        solution = _breathe(data, solution, settings, random, min(depth.breath, k, data.shape[0] - k))
        search = data.swap_search(solution.labels, solution.totals)
    if search is None:
        return solution
    if affordable:
        search.search(affordable, random)
    return _improved(solution, lloyd(data, Seeds(search.centers), settings))


def _breathe(data: Data, best: Solution, settings: Settings, random: np.random.Generator, breath: int) -> Solution:
    """Breathing k-means (Fritzke, 2020): add centres where the inertia is largest, then drop those that help least."""
    k, current = len(best.centers), best
    while breath > 0:
        wider = lloyd(data, Seeds(split_worst(current.centers, current.totals, breath, random)), settings)
        current = lloyd(data, Seeds(merge_cheapest(wider.centers, wider.totals.weights, k)), settings)
        breath -= current.inertia >= best.inertia * (1 - WORTHWHILE)
        best = _improved(best, current)
    return best


def _improved(old: Solution, new: Solution) -> Solution:
    if new.inertia >= old.inertia:
        return old
    return new._replace(n_iter=old.n_iter, history=[*old.history, new.inertia])
