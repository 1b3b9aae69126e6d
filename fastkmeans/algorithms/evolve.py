"""A genetic search for small problems (Fränti, 2000): children of a few good solutions, each improved by swaps."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.lloyd import Settings, lloyd
from fastkmeans.algorithms.seeding import Seeds, greedy_plusplus
from fastkmeans.algorithms.split_merge import merge_cheapest
from fastkmeans.data.protocol import Data, LocalSearch

FOUNDERS, CHILDREN = 4, 18
FOUNDER_SWAPS, CHILD_SWAPS, LAST_SWAPS = 2, 1, 3  # failures in a row that end a search, for each centre
AGREEING, AGREEMENT = 3, 1e-5  # if so many founders end at one inertia, to this fraction, the problem is easy
SAME = 1e-7  # of the inertia: solutions this close are copies, which would crowd the others out
LLOYD_PASSES = 5  # before Hartigan's method takes over


class _Member(NamedTuple):
    inertia: float
    centers: Doubles


def evolve(data: Data, first: LocalSearch, settings: Settings, random: np.random.Generator, more_swaps: int) -> Doubles:
    """The best centres that turn up. `first` is the search of the first founder."""
    k, short = len(first.centers), settings._replace(max_iter=min(LLOYD_PASSES, settings.max_iter), tick=None)

    def improve(start: Seeds | None, failures: int) -> _Member:
        solution = start and lloyd(data, start, short)
        search = data.swap_search(solution.labels, solution.totals) if solution else first
        assert search is not None
        return _Member(search.search(failures, random), search.centers)

    members: list[_Member] = []
    for number in range(FOUNDERS):
        members.append(improve(greedy_plusplus(data, k, random) if number else None, FOUNDER_SWAPS * k + more_swaps))
        members.sort(key=lambda member: member.inertia)
        if len(members) >= AGREEING and members[AGREEING - 1].inertia <= members[0].inertia * (1 + AGREEMENT):
            return members[0].centers
    for _ in range(CHILDREN):
        mother, father = (members[at].centers for at in random.choice(FOUNDERS, 2, replace=False))
        totals = data.start().assign(np.vstack([mother, father]))
        if np.count_nonzero(used := totals.weights > 0) >= k:
            child = improve(Seeds(merge_cheapest(totals.means[used], totals.weights[used], k)), CHILD_SWAPS * k)
            if all(abs(child.inertia - member.inertia) > SAME * member.inertia for member in members):
                members = sorted([*members, child], key=lambda member: member.inertia)[:FOUNDERS]
    return improve(Seeds(members[0].centers), LAST_SWAPS * k).centers
