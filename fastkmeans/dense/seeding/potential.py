"""The potential, the draw of trial rows by it, and the exact measure of what a trial would gain.

A trial's gain is the amount by which it would lower the potential. Only the pairs of a row and a trial that a screen
has marked are measured, in float64 and in row order, so the seeds depend on neither the screen nor the threads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.data.weights import Multipliers, multiplier
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows
from fastkmeans.rounding import OVERFLOW_SQ, UNDERFLOW_SQ, UP
from fastkmeans.simd.memory import get, load, load_where, prefetch, prefetch_row, put, rows_ahead
from fastkmeans.simd.ops import bits, lane_numbers, lowest_bit, maximum, minimum, splat, total
from fastkmeans.threads.threaded import claim_ranges, threaded

MARKS = 16  # trials that a screen can tell apart


class Potential(NamedTuple):
    """Each row's distance to the nearest seed so far. The first three arrays are padded to POTENTIAL_BLOCK."""

    squares: Doubles
    upper_sq: Floats  # the same in the frame, rounded up; infinite on overflow, and minus infinity in the padding
    marks: NDArray[np.uint16]  # the bit set of the trials that may be nearer
    labels: Ints  # (n,)
    weights: Multipliers
    sums: Doubles  # (blocks,) of weight * square


class Trials(NamedTuple):
    centers: Doubles  # of which the first MARKS count
    chosen: int  # the bit set of those to measure
    adopted: bool  # the one chosen trial becomes a seed
    label: int  # and has this number


@inlined
def draw_rows(potential: Potential, fractions: Doubles, running: Doubles, drawn: Longs) -> None:
    """Find the first row at which the running sum of the potential passes each fraction of the whole."""
    sums, weights, whole = potential.sums, potential.weights, 0.0
    for block in range(sums.size):
        whole += get(sums, block)
        put(running, block, whole)
    for t in range(fractions.size):
        goal = minimum(get(fractions, t), 1 - 2.0**-50) * whole
        block, last = 0, sums.size - 1
        while block < last:
            middle = (block + last) // 2
            block, last = (middle + 1, last) if get(running, middle) <= goal else (block, middle)
        reached = get(running, block - 1) if block else 0.0
        put(drawn, t, -1)
        for i in range(block * POTENTIAL_BLOCK, minimum((block + 1) * POTENTIAL_BLOCK, potential.labels.size)):
            term = get(potential.squares, i) * multiplier(weights, i)
            reached += term
            if term > 0:
                put(drawn, t, i)
                if reached > goal:
                    break


@kernel
def draw(potential: Potential, fractions: Doubles, running: Doubles, drawn: Longs) -> None:
    draw_rows(potential, fractions, running, drawn)


@inlined
def block_sum(potential: Potential, first: int) -> float:
    sums, n = splat(0.0, 32), potential.labels.size
    for at in range(first, first + POTENTIAL_BLOCK, 32):
        terms = load(potential.squares, at, 32)
        if potential.weights.given:
            terms = terms * load_where(potential.weights.values, at, lane_numbers(32) < minimum(n - at, 32))
        sums = sums + terms
    return total(sums)


@inlined
def _list_marked(potential: Potential, t: int, lo: int, hi: int, marked: Longs) -> int:
    count = 0
    for first in range(lo, hi, 64):
        found = bits((load(potential.marks, first, 64) & (1 << t)) != 0)
        found &= -1 if hi - first >= 64 else (1 << (hi - first)) - 1
        while found:
            put(marked, count, first + lowest_bit(found))
            found &= found - 1
            count += 1
    return count


@threaded
def measure_trials(
    job: Longs, rows: Rows, scale: float, trials: Trials, potential: Potential, gains: Doubles, marked: Longs
) -> int:
    """Measure the marked rows against the chosen trials. Returns how many distances that took.

    An adopted trial takes the rows to which it is nearer. Other trials write their gains[trial, block]. `marked` has
    room for the rows of one range.
    """
    measured, ahead = 0, rows_ahead(rows.values)
    for lo, hi in claim_ranges(job):
        for t in range(minimum(trials.centers.shape[0], MARKS)):
            count, gain = _list_marked(potential, t, lo, hi, marked) if trials.chosen >> t & 1 else 0, 0.0
            measured += count
            for p in range(count):
                i, later = get(marked, p), get(marked, minimum(p + ahead, count - 1))
                prefetch_row(rows.values, later - rows.first)
                prefetch(potential.squares, later)
                square, before = squared_distance(rows, i, trials.centers, t), get(potential.squares, i)
                if not trials.adopted:
                    gain += maximum(before - square, 0.0) * multiplier(potential.weights, i)
                elif square < before or trials.label == 0:
                    scaled = square * scale * scale + UNDERFLOW_SQ
                    put(potential.squares, i, square)
                    put(potential.upper_sq, i, scaled * UP if scaled < OVERFLOW_SQ else np.inf)
                    put(potential.labels, i, trials.label)
                block = i // POTENTIAL_BLOCK
                if p + 1 == count or get(marked, p + 1) // POTENTIAL_BLOCK != block:
                    if trials.adopted:
                        put(potential.sums, block, block_sum(potential, block * POTENTIAL_BLOCK))
                    else:
                        put(gains, t * potential.sums.size + block, gain)
                    gain = 0.0
    return measured
