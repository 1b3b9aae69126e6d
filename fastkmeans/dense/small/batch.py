"""Small problems, one or thousands, through one kernel. Threads claim whole problems."""

from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import Specialized, inlined
from fastkmeans.data.descent import Limits, Solution
from fastkmeans.data.totals import as_totals
from fastkmeans.data.weights import Multipliers
from fastkmeans.dense.rows import typed_rows
from fastkmeans.dense.small.memory import (
    MAX_STRIP_COLUMNS,
    STRIP,
    TILE_HEIGHT,
    Problem,
    count_values,
    cut_for_descent,
    cut_for_seeding,
)
from fastkmeans.dense.small.seeds import seed
from fastkmeans.dense.small.stack import Stack, as_stack, copy_rows, stackable
from fastkmeans.dense.small.steps import GAVE_UP, Fit, descend, normalize
from fastkmeans.dense.small.tiles import fill_tiles, label_tiles
from fastkmeans.dense.sums import SUMMARY_ROWS
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get, part, put
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded

MAX_ITER = 1000  # a longer run is left to the general engine, which Ctrl-C can interrupt
MAX_VALUES = 2**18  # of one problem, which is copied to float64 and to its tiles
MAX_PASS_COST = 150_000  # beyond this, bounds, integer screens and threads win back what Python costs in each step
AMONG_MANY = 16  # times as much, where threads take whole problems
EXPECTED_ITERATIONS = 100  # more than is usual, since this also decides how often Ctrl-C is seen
NO_WEIGHTS = Multipliers(read_only(np.empty(0)), given=False)
NO_LIMITS, NO_FRACTIONS = Limits(0, 0.0, 0.0), np.empty(0)
NO_CENTERS = np.empty((0, 1))


class Batch(NamedTuple):
    """Problems, one after another or stacked."""

    values: Array  # (rows, d) or (problems, rows, d), and `stackable`
    weights: Multipliers  # by row
    starts: Longs  # (problems + 1,): the first row of each


class Stacked(NamedTuple):
    """A batch as the kernel reads it."""

    values: Stack
    joined: bool  # the problems lie one after another in a single table
    weights: Multipliers
    starts: Longs


class Work(NamedTuple):
    """Seeding, then a descent, or either alone. With neither, the rows are labelled."""

    n_trials: int  # 0 for no seeding
    fractions: Doubles  # (1 + (k - 1) * n_trials,), for every problem alike
    limits: Limits  # with max_iter=0 for no descent
    float32: bool  # the centres are published so
    cosine: bool = False  # the rows have unit length, and the centres keep it


class Results(NamedTuple):
    centers: Doubles  # (problems, k, d), if there is a descent
    labels: Ints  # by row
    summaries: Doubles  # (problems, SUMMARY_ROWS, k)
    counts: Longs  # (problems, 1 + k): the iterations or GAVE_UP, and then the rows of the seeds


@inlined
def _solve(batch: Stacked, init: Stack, p: int, work: Work, results: Results, memory: Doubles) -> int:
    """`memory` begins with the history and the means, which a caller with one problem reads."""
    first, (_, k, d) = get(batch.starts, p), results.centers.shape
    n, history = get(batch.starts, p + 1) - first, part(memory, 0, (MAX_ITER,), np.float64)
    means, centers = part(memory, MAX_ITER, (k, d), np.float64), part(memory, MAX_ITER + k * d, (k, d), np.float64)
    rows = typed_rows(part(memory, MAX_ITER + 2 * k * d, (n, d), np.float64))
    copy_rows(batch.values, p, first if batch.joined else 0, rows.values)
    at = MAX_ITER + (2 * k + n) * d
    at += -(np.int64(memory.ctypes.data) // 8 + at) & 7  # to a cache line
    given = batch.weights.given
    weights = Multipliers(part(batch.weights.values, first, (n * given,), np.float64), given)
    problem = Problem(rows, weights, part(results.labels, first, (n,), np.int32))
    if work.n_trials:
        seeds = part(results.counts, p * (1 + k) + 1, (k,), np.int64)
        if not seed(problem, cut_for_seeding(memory, at, problem, work.n_trials), work.fractions, seeds):
            return GAVE_UP
        for c in range(k):
            for j in range(d):
                put(centers, c * d + j, get(rows.values, get(seeds, c) * d + j))
    else:
        copy_rows(init, p, 0, centers)
    if n == 0 or (work.n_trials and work.limits.max_iter == 0):
        return 0
    if work.cosine:
        normalize(centers)
    scratch = cut_for_descent(memory, at, problem, k)
    fill_tiles(problem, scratch.tiles)
    if work.limits.max_iter == 0:
        return 0 if label_tiles(problem, scratch.tiles, centers) else GAVE_UP
    summary = part(results.summaries, p * SUMMARY_ROWS * k, (SUMMARY_ROWS, k), np.float64)
    fit = Fit(problem, scratch, work.cosine, centers, means, summary, history)
    return descend(fit, work.limits, work.float32, part(results.centers, p * k * d, (k, d), np.float64))


@threaded
def solve_batch(job: Longs, batch: Stacked, init: Stack, work: Work, results: Results, memory: Doubles) -> None:
    for lo, hi in claim_ranges(job):
        for p in range(lo, hi):
            put(results.counts, p * results.counts.shape[1], _solve(batch, init, p, work, results, memory))


_SOLVE = Specialized(solve_batch)


def pass_cost(n: Any, d: int, k: int) -> Any:
    return (n + TILE_HEIGHT // 2) * ((k + 2) * (3 + d) / TILE_HEIGHT + 1)


def trial_cost(n: int, d: int) -> float:
    return n * (7 + d / 4.5 if d > MAX_STRIP_COLUMNS else (6 + 2.5 * d) / STRIP)


def is_small(n: Any, d: int, k: int, times: int = 1) -> Any:
    """For one number of rows, or an array of them."""
    return (n * d <= MAX_VALUES) & (pass_cost(n, d, k) <= MAX_PASS_COST * times)


def is_small_to_seed(n: int, d: int, n_trials: int) -> bool:
    return n * d <= MAX_VALUES and n_trials * trial_cost(n, d) <= MAX_PASS_COST


def solve(batch: Batch, most_rows: int, k: int, init: Array, work: Work, n_jobs: int | None) -> tuple[Results, Doubles]:
    """`init` has the first centres, unless they are seeded. Also returns the calling thread's memory."""
    values, weights, starts = batch
    count, n, d, init = len(starts) - 1, starts.item(-1), values.shape[-1], stackable(init)
    size = MAX_ITER + (2 * k + most_rows) * d + 8 + count_values(most_rows, d, k, work.n_trials)
    fitted = count if work.limits.max_iter else 0
    centers, summaries = np.empty((fitted, k, d)), np.empty((fitted, SUMMARY_ROWS, k))
    results = Results(centers, np.empty(n, np.int32), summaries, np.empty((count, 1 + k), np.int64))
    args = Stacked(as_stack(values), values.ndim == 2, weights, starts), as_stack(init), work, results
    task = Task(_SOLVE, n_jobs, lambda: np.empty(size))
    if count == 1:
        task.run(args, range(1), 0)
    else:
        passes, rows = 1 + min(work.limits.max_iter, EXPECTED_ITERATIONS), n // count
        cost = passes * pass_cost(rows, d, k) + k * work.n_trials * trial_cost(rows, d) + (4 * rows + 10 * k) * d + 500
        task.run(args, range(0, count, 1 + int(20_000 / cost)), cost)
    return results, task.scratches[0]


def label(batch: Batch, most_rows: int, centers: Array, n_jobs: int | None, *, cosine: bool = False) -> Results:
    return solve(batch, most_rows, centers.shape[-2], centers, Work(0, NO_FRACTIONS, NO_LIMITS, False, cosine), n_jobs)[
        0
    ]


def as_batch(values: Array, weights: Doubles | None, starts: Longs) -> Batch:
    return Batch(stackable(values), NO_WEIGHTS if weights is None else Multipliers(read_only(weights), True), starts)


def one_problem(values: Array, weights: Doubles | None) -> Batch:
    return as_batch(values, weights, np.array((0, len(values))))


def seed_one(batch: Batch, k: int, n_trials: int, fractions: Doubles) -> Longs | None:
    work = Work(int(n_trials), fractions, NO_LIMITS, False)
    counts = solve(batch, len(batch.values), k, NO_CENTERS, work, 1)[0].counts[0]
    return None if counts[0] == GAVE_UP else counts[1:]


def descend_one(batch: Batch, centers: Doubles, limits: Limits, dtype: np.dtype[Any], cosine: bool) -> Solution | None:
    work = Work(0, NO_FRACTIONS, limits, dtype.itemsize == 4, cosine)
    results, memory = solve(batch, len(batch.values), len(centers), centers, work, 1)
    if (n_iter := results.counts.item(0)) == GAVE_UP:
        return None
    means = memory[MAX_ITER : MAX_ITER + centers.size].reshape(centers.shape).copy()
    totals = as_totals(means, results.summaries[0], labels_changed=True)
    return Solution(results.centers[0], results.labels, totals, n_iter, [*memory[:n_iter].tolist(), totals.inertia])
