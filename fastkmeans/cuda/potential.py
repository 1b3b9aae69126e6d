"""One step of greedy k-means++: draw trial rows, mark the rows that each may take, and measure only those.

A trial's gain is the weighted sum by which it would lower the rows' squared distances.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from fastkmeans.cuda.codes import UP, Codes, Motion, cutoff_sq, hold, tile_lower_sq
from fastkmeans.cuda.exact import Rows, squared_distances
from fastkmeans.cuda.lists import PROGRAM_ROWS, Listing, append, lowest_bit, own_run, pick

MARKS = tl.constexpr(16)  # trials that one screen tells apart
WHOLE = tl.constexpr(2.0**61)  # the potential, in the fixed point of gains


class Potential(NamedTuple):
    """Each row's nearest seed so far."""

    distances: torch.Tensor  # float64, squared
    labels: torch.Tensor  # int32
    marks: torch.Tensor  # int32: a bit for each trial that may be nearer
    weights: torch.Tensor | None


@triton.jit
def _weighted(potential: Potential, i: tl.tensor, live: tl.tensor, values: tl.tensor) -> tl.tensor:
    if potential.weights is not None:
        values *= tl.load(potential.weights + i, live, 0.0)
    return values


@triton.jit
def _run_terms(potential: Potential, run: tl.tensor, n: tl.tensor) -> tl.tensor:
    i = run.to(tl.int64) * PROGRAM_ROWS + tl.arange(0, PROGRAM_ROWS)
    return _weighted(potential, i, i < n, tl.load(potential.distances + i, i < n, 0.0))


@triton.jit(do_not_specialize=["n"])
def sum_runs(potential: Potential, n: tl.tensor, sums: tl.tensor) -> None:
    tl.store(sums + tl.program_id(0), tl.sum(_run_terms(potential, tl.program_id(0), n), 0))


@triton.jit
def _passing(terms: tl.tensor, goal: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The first positive term at which the running sum passes the goal, else the last; and what it has to cover."""
    places = tl.arange(0, PROGRAM_ROWS)
    first = tl.min(tl.where((terms > 0) & (tl.cumsum(terms, 0) > goal), places, PROGRAM_ROWS), 0)
    place = tl.minimum(first, tl.max(tl.where(terms > 0, places, 0), 0))
    return place, goal - tl.sum(tl.where(places < place, terms, 0.0), 0)


@triton.jit(do_not_specialize=["n"])
def draw(
    potential: Potential, n: tl.tensor, sums: tl.tensor, total: tl.tensor, fractions: tl.tensor, drawn: tl.tensor
) -> None:
    """Find the row at which the running sum of weight * distance passes a fraction of the total; -1 if that is 0."""
    goal, n_runs = tl.load(fractions + tl.program_id(0)) * tl.load(total), tl.cdiv(n, PROGRAM_ROWS).to(tl.int32)
    run, rest = -1, goal
    for start in range(0, n_runs, PROGRAM_ROWS):
        terms = tl.load(sums + start + tl.arange(0, PROGRAM_ROWS), start + tl.arange(0, PROGRAM_ROWS) < n_runs, 0.0)
        place, left = _passing(terms, goal)
        reached = (tl.max(terms, 0) > 0) & (goal >= 0)
        run, rest = tl.where(reached, start + place, run), tl.where(reached, left, rest)
        goal -= tl.sum(terms, 0)
    place, _ = _passing(_run_terms(potential, tl.maximum(run, 0), n), rest)
    tl.store(drawn + tl.program_id(0), tl.where(run < 0, -1, run.to(tl.int64) * PROGRAM_ROWS + place))  # type: ignore[attr-defined]


@triton.jit(do_not_specialize=["n", "count"])
def mark(
    codes: Codes,
    n: tl.tensor,
    trials: Codes,
    count: tl.tensor,
    motion: Motion,
    scale: tl.tensor,
    potential: Potential,
    WIDTH: tl.constexpr,
    M: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    i = tl.minimum(tl.program_id(0) * M + tl.arange(0, M), n - 1)
    norms_sq, bits = tl.load(codes.norms_sq + i), tl.arange(0, MARKS)[None, :]
    distances = (tl.sqrt(tl.load(potential.distances + i)) * tl.load(scale)).to(tl.float32) * UP
    cutoffs_sq = cutoff_sq(norms_sq, tl.load(codes.residuals + i), distances, motion, WIDTH)
    lower_sq = tile_lower_sq(hold(codes, i, WIDTH, STEP), norms_sq, trials, 0, count, MARKS, WIDTH)
    tl.store(potential.marks + i, tl.sum(tl.where(~(lower_sq > cutoffs_sq[:, None]) & (bits < count), 1 << bits, 0), 1))


@triton.jit(do_not_specialize=["n", "wanted"])
def list_marked(marks: tl.tensor, n: tl.tensor, wanted: tl.tensor, marked: Listing) -> None:
    i = own_run()
    append(marked, i, (tl.load(marks + i, i < n, 0) & wanted) != 0)


@triton.jit
def add_gains(
    rows: Rows,
    marked: Listing,
    trials: tl.tensor,
    potential: Potential,
    total: tl.tensor,
    gains: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """Add to the trials' int64 gains. Each row's term is rounded down by less than one."""
    count, bits = tl.load(marked.count), tl.arange(0, MARKS)
    sums = tl.zeros((M, MARKS), tl.int64)
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(marked, start, count, M)
        marks, before = tl.load(potential.marks + i, live, 0), tl.load(potential.distances + i)
        while tl.max(marks, 0) > 0:
            t = lowest_bit(marks)
            gain = _weighted(potential, i, live, before - squared_distances(rows, i, trials, t, marks > 0, D))
            fixed = tl.where(gain > 0, gain / tl.load(total) * WHOLE, 0.0).to(tl.int64)
            sums += tl.where(bits[None, :] == t[:, None], fixed[:, None], 0)
            marks &= marks - 1
    found = tl.sum(sums, 0)
    tl.atomic_add(gains + bits, found, found > 0, sem="relaxed")


@triton.jit(do_not_specialize=["t", "label"])
def adopt(
    rows: Rows,
    marked: Listing,
    trials: tl.tensor,
    t: tl.tensor,
    label: tl.tensor,
    potential: Potential,
    D: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """Make trial t the seed `label` of the listed rows to which it is nearer. The first seed takes them all."""
    count = tl.load(marked.count)
    for start in range(tl.program_id(0) * M, count, tl.num_programs(0) * M):
        i, live = pick(marked, start, count, M)
        distances = squared_distances(rows, i, trials, tl.zeros_like(i) + t, live, D)
        nearer = live & ((distances < tl.load(potential.distances + i)) | (label == 0))
        tl.debug_barrier()  # several warps may have to read the same old distance
        tl.store(potential.distances + i, distances, nearer)
        tl.store(potential.labels + i, label, nearer)
