"""The working memory of a small fit, cut from one array, since Python takes longer to make a dozen than the fit."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.data.weights import Multipliers
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.seeding.potential import Potential
from fastkmeans.dense.sums import MAX_STRIPES, STRIPE_RUN, TALLIES, Records, count_stripes
from fastkmeans.simd.memory import part
from fastkmeans.simd.target import LANES

STRIP = LANES  # float64 rows, which fill two registers
MAX_STRIP_COLUMNS = 128  # wider rows are measured one by one, which is then about as quick
TILE_HEIGHT, TILE_CENTERS = 2 * LANES, 4  # their float32 scores fill eight registers


class Problem(NamedTuple):
    rows: Rows
    weights: Multipliers
    labels: Ints  # (n,)


class SeedingScratch(NamedTuple):
    strips: Doubles  # (strips, d, STRIP): the rows side by side
    potential: Potential
    running: Doubles  # (blocks,)
    drawn: Longs  # (trials,)
    squares: Doubles  # (trials, n rounded up to POTENTIAL_BLOCK): to each trial


class Tiles(NamedTuple):
    origin: Doubles  # (d,), which is taken from the rows and the centres
    rows: Floats  # (tiles, d, TILE_HEIGHT)
    norms_sq: Floats  # (n rounded up to TILE_HEIGHT,)
    centers: Floats  # (k rounded up to TILE_CENTERS, d rounded up to 8), times -2
    bases: Floats  # (as many, 1): a little less than their squared norms, and infinite in the padding


class DescentScratch(NamedTuple):
    tiles: Tiles
    sums: Records
    movers: Longs  # (n,)


def count_values(n: int, d: int, k: int, n_trials: int) -> int:
    """Enough float64 values for either scratch."""
    stripes = min(MAX_STRIPES, 1 + n // STRIPE_RUN)
    by_row = (n + TILE_HEIGHT) * d + (n_trials + 3) * (n + POTENTIAL_BLOCK)
    return by_row + (stripes + 2) * (k + TILE_CENTERS) * (d + 7 + TALLIES)


@inlined
def cut_for_seeding(memory: Doubles, at: int, problem: Problem, n_trials: int) -> SeedingScratch:
    n, d = problem.rows.values.shape
    blocks = -(-n // POTENTIAL_BLOCK)
    padded = blocks * POTENTIAL_BLOCK
    strips = part(memory, at, (STRIP if d > MAX_STRIP_COLUMNS else (n + STRIP - 1 & -STRIP) * d,), np.float64)
    squares = part(memory, at + strips.size, (padded,), np.float64)
    by_trial = part(memory, at + strips.size + padded, (n_trials, padded), np.float64)
    at += strips.size + padded + by_trial.size
    sums, running = part(memory, at, (blocks,), np.float64), part(memory, at + blocks, (blocks,), np.float64)
    assert at + 2 * blocks + n_trials <= memory.size
    no_bounds, no_marks = part(memory, 0, (0,), np.float32), part(memory, 0, (0,), np.uint16)
    potential = Potential(squares, no_bounds, no_marks, problem.labels, problem.weights, sums)
    return SeedingScratch(strips, potential, running, part(memory, at + 2 * blocks, (n_trials,), np.int64), by_trial)


@inlined
def cut_for_descent(memory: Doubles, at: int, problem: Problem, k: int) -> DescentScratch:
    n, d = problem.rows.values.shape
    width, height, count = d + 7 & -8, n + TILE_HEIGHT - 1 & -TILE_HEIGHT, k + TILE_CENTERS - 1 & -TILE_CENTERS
    entries = part(memory, at, (count_stripes(n, k, width), k, width + TALLIES), np.float64)
    anchors = part(memory, at + entries.size, (k, width), np.float64)
    at += entries.size + anchors.size
    rows, norms_sq = (
        part(memory, at, (height * d,), np.float32),
        part(memory, at + height * d // 2, (height,), np.float32),
    )
    at += height * (d + 1) // 2
    centers, bases = part(memory, at + count, (count, width), np.float32), part(memory, at, (count, 1), np.float32)
    at += count + centers.size // 2
    assert at + d + 2 * n <= memory.size
    tiles = Tiles(part(memory, at, (d,), np.float64), rows, norms_sq, centers, bases)
    sums = Records(entries, anchors, part(memory, at + d, (n,), np.int32))
    return DescentScratch(tiles, sums, part(memory, at + d + n, (n,), np.int64))
