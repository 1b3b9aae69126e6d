"""Greedy k-means++ for one small problem. Every distance is computed in float64, for a strip of rows at a time."""

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.data.weights import multiplier
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.seeding.potential import block_sum, draw_rows
from fastkmeans.dense.small.memory import MAX_STRIP_COLUMNS, STRIP, Problem, SeedingScratch
from fastkmeans.rounding import FLOAT64_SLACK
from fastkmeans.simd.memory import consecutive, get, load, load_where, part, put, spread, store
from fastkmeans.simd.ops import lane_numbers, maximum, minimum, splat, split, total, where
from fastkmeans.simd.vector import Vec

EIGHT_COLUMNS = 8 * STRIP


@inlined
def _fill_strips(problem: Problem, strips: Doubles) -> None:
    """The last row fills up the last strip."""
    values, (n, d) = problem.rows.values, problem.rows.values.shape
    for i in range(strips.size // d if d <= MAX_STRIP_COLUMNS else 0):
        row, at = minimum(i, n - 1) * d, (i & -STRIP) * d + (i & STRIP - 1)
        for j in range(d):
            put(strips, at + j * STRIP, get(values, row + j))


@inlined
def strip_squares(problem: Problem, strips: Doubles, first: int, centers: Doubles, c: int) -> Vec:
    """From the STRIP rows that begin at `first` to centre c, with the bits of `squared_distance`."""
    n, d = problem.rows.values.shape
    if d > MAX_STRIP_COLUMNS:
        for i in range(first, minimum(first + STRIP, n)):
            put(strips, i - first, squared_distance(problem.rows, i, centers, c))
        return where(lane_numbers(STRIP) < n - first, load(strips, 0, STRIP), 0.0)
    squares = splat(0.0, STRIP)
    if d >= 8:
        sums, column = splat(0.0, EIGHT_COLUMNS), part(centers, c * d, (d, 1), np.float64)
        for j in range(0, d - 7, 8):
            gaps = load(strips, first * d + j * STRIP, EIGHT_COLUMNS) - spread(column, consecutive(j, 8), 0, STRIP)
            sums = sums + gaps * gaps
        by = split(sums, STRIP)
        squares = ((by[0] + by[1]) + (by[2] + by[3])) + ((by[4] + by[5]) + (by[6] + by[7]))
    for j in range(d & -8, d):
        gap = load(strips, first * d + j * STRIP, STRIP) - get(centers, c * d + j)
        squares = squares + gap * gap
    return squares


@inlined
def _gain(problem: Problem, scratch: SeedingScratch, t: int) -> float:
    """Measure trial t. Returns by how much it would lower the potential."""
    n, gains = problem.labels.size, splat(0.0, STRIP)
    for first in range(0, n, STRIP):
        squares = strip_squares(problem, scratch.strips, first, problem.rows.values, get(scratch.drawn, t))
        store(scratch.squares, t * scratch.squares.shape[1] + first, squares)
        terms = maximum(load(scratch.potential.squares, first, STRIP) - squares, 0.0)
        if problem.weights.given:
            terms = terms * load_where(problem.weights.values, first, lane_numbers(STRIP) < n - first)
        gains = gains + terms
    return total(gains)


@inlined
def _gain_in_order(problem: Problem, scratch: SeedingScratch, t: int) -> float:
    """The same, added up as `measure_trials` does it, so that a tie falls the same way."""
    n, gain = problem.labels.size, 0.0
    for first in range(0, n, POTENTIAL_BLOCK):
        own = 0.0
        for i in range(first, minimum(first + POTENTIAL_BLOCK, n)):
            fall = get(scratch.potential.squares, i) - get(scratch.squares, t * scratch.squares.shape[1] + i)
            own += maximum(fall, 0.0) * multiplier(problem.weights, i)
        gain += own
    return gain


@inlined
def _best_trial(problem: Problem, scratch: SeedingScratch, count: int) -> int:
    best, most = 0, _gain(problem, scratch, 0)
    for t in range(1, count):
        gain = _gain(problem, scratch, t)
        wins = gain > most
        if abs(gain - most) < FLOAT64_SLACK * most and get(scratch.drawn, t) != get(scratch.drawn, best):
            wins = _gain_in_order(problem, scratch, t) > _gain_in_order(problem, scratch, best)
        best, most = (t, gain) if wins else (best, most)
    return best


@inlined
def seed(problem: Problem, scratch: SeedingScratch, fractions: Doubles, seeds: Longs) -> bool:
    """Write the rows that are chosen. It gives up if every row sits on a seed, or the potential is not finite."""
    n, potential, used = problem.labels.size, scratch.potential, 0
    _fill_strips(problem, scratch.strips)
    for first in range(0, potential.squares.size, STRIP):
        store(potential.squares, first, where(lane_numbers(STRIP) < n - first, splat(1.0, STRIP), 0.0))
    for c in range(seeds.size):
        drawn = part(scratch.drawn, 0, (scratch.drawn.size if c else 1,), np.int64)
        for block in range(potential.sums.size):
            put(potential.sums, block, block_sum(potential, block * POTENTIAL_BLOCK))
        draw_rows(potential, part(fractions, used, drawn.shape, np.float64), scratch.running, drawn)
        found = 0 < get(scratch.running, scratch.running.size - 1) < np.inf
        for t in range(drawn.size):
            found &= get(drawn, t) >= 0
        if not found:
            return False
        best, used = _best_trial(problem, scratch, drawn.size), used + drawn.size
        put(seeds, c, get(drawn, best))
        for first in range(0, n, STRIP):
            before = load(potential.squares, first, STRIP)
            squares = load(scratch.squares, best * scratch.squares.shape[1] + first, STRIP)
            store(potential.squares, first, minimum(before, squares) if c else where(before > 0.0, squares, 0.0))
    return True
