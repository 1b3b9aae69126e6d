"""The optimal clusterings of many columns, each of which one thread solves."""

import math
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.weights import ONES, Multipliers
from fastkmeans.errors import NotFiniteError
from fastkmeans.optimal_1d.labels import write_labels
from fastkmeans.optimal_1d.runs import FIRST, pool
from fastkmeans.optimal_1d.search import VALUES, Search, advance, begin, new_search
from fastkmeans.optimal_1d.sorting import Problems, claims, sort_problems, write_line
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get, put
from fastkmeans.simd.ops import minimum
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded

VALUE_COST = 200  # cycles
# A longer problem returns to Python, and so to Ctrl-C, after every step. One sweeps this many values, in about 20 ms.
LONG = 2**20
NEW, SEARCHING, CENTERED, DONE = range(4)  # the stages of a problem


class Solutions(NamedTuple):
    centers: Doubles  # (problems, k), ascending; if there are too few distinct values, the last is repeated
    labels: Ints  # one for each value
    inertias: Doubles  # (problems,)
    sizes: Doubles  # (problems, k): the clusters' total weights
    sweeps: Longs  # (problems,)


def solve(values: Array, weights: Doubles | None, starts: Longs, k: int, n_jobs: int | None) -> Solutions:
    """The optimal k clusters of each `values[starts[p]:starts[p + 1]]`, whose bits depend on no other problem.

    The values are float32 or float64, and `starts` runs from 0 to their number. Each problem needs a positive weight.
    """
    multipliers = Multipliers(read_only(ONES.values if weights is None else weights), weights is not None)
    problems = sort_problems(read_only(values), multipliers, read_only(starts), n_jobs)
    count, lengths = len(starts) - 1, starts[1:] - starts[:-1]
    labels, sweeps, stages = np.empty(len(values), np.int32), np.zeros(count, np.int64), np.full(count, NEW)
    solutions = Solutions(np.empty((count, k)), labels, np.empty(count), np.zeros((count, k)), sweeps)
    distinct = longest = int(lengths.max())
    if longest > LONG and weights is None:  # a huge column may have few values, which equal keys then show
        distinct = min(longest, 1 + int(np.count_nonzero(problems.keys[1:] != problems.keys[:-1])))
    task, args = Task(solve_problems, n_jobs, lambda: new_search(distinct)), (problems, solutions, stages, LONG)
    if longest > LONG:
        for p in np.flatnonzero(lengths > LONG).tolist():
            while stages[p] != DONE:  # a single item stays on this thread, which holds its search
                task.run(args, range(p, p + 1), VALUE_COST * LONG)
    task.run(args, claims(starts), VALUE_COST * len(values) / count)
    if not (solutions.inertias.max() < math.inf and solutions.sizes.max() < math.inf):
        raise NotFiniteError
    return solutions


@inlined
def _start(problems: Problems, p: int, centers: Doubles, search: Search) -> int:
    """Write the line, and begin the search if it needs one. Returns the next stage."""
    line, k = write_line(problems, p, search.values[VALUES], search.weights[VALUES]), len(centers)
    if line.end - FIRST <= k:
        for c in range(k):
            put(centers, c, get(line.values, minimum(FIRST + c, line.end - 1)))
        return CENTERED
    if k == 1:
        put(centers, 0, pool(line, FIRST, line.end)[0])
        return CENTERED
    begin(search, line, k)
    return SEARCHING


@inlined
def _step(problems: Problems, p: int, stage: int, solutions: Solutions, stride: int, search: Search) -> int:
    """Returns the next stage."""
    centers = solutions.centers[p]
    if stage == NEW:
        return _start(problems, p, centers, search)
    if stage == CENTERED:
        put(solutions.inertias, p, write_labels(problems, p, centers, solutions.labels, solutions.sizes[p]))
        return DONE
    if not advance(search, centers, stride):
        return SEARCHING
    put(solutions.sweeps, p, search.progress[0].sweeps)
    return CENTERED


@threaded
def solve_problems(
    job: Longs, problems: Problems, solutions: Solutions, stages: Longs, long: int, search: Search
) -> None:
    """Take each claimed problem to its end, or one step on if it is long. Sizes and sweeps start as zeros."""
    for lo, hi in claim_ranges(job):
        for p in range(lo, hi):
            while get(stages, p) != DONE:
                put(stages, p, _step(problems, p, get(stages, p), solutions, long, search))
                if get(problems.starts, p + 1) - get(problems.starts, p) > long:
                    break
