"""The screen of a small fit: float32 dot products for a tile of rows and centres, and no bounds (Lemma 16)."""

import numpy as np

from fastkmeans._typing import Doubles, Floats
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import find_nearest
from fastkmeans.dense.rows import read, typed_rows
from fastkmeans.dense.small.memory import TILE_CENTERS, TILE_HEIGHT, Problem, Tiles
from fastkmeans.rounding import MAX_CODED_SQ, SMALL_SLACKS, SMALL_WIDTH, UNDERFLOW_SQ, product_slack
from fastkmeans.simd.memory import consecutive, get, load, load_where, put, spread, store, store_where
from fastkmeans.simd.ops import (
    bits,
    convert,
    fma,
    lane_numbers,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    splat,
    split,
    total,
    total_of_each,
    where,
)
from fastkmeans.simd.vector import Vec


@inlined
def fill_tiles(problem: Problem, tiles: Tiles) -> None:
    """The origin is the median of three rows, so that one outlier cannot be it. The last row fills up the last tile."""
    values, (n, d) = problem.rows.values, problem.rows.values.shape
    for j in range(d):
        a, b, c = get(values, j), get(values, n // 2 * d + j), get(values, (n - 1) * d + j)
        put(tiles.origin, j, maximum(minimum(a, b), minimum(maximum(a, b), c)))
    for i in range(tiles.norms_sq.size):
        row, at = minimum(i, n - 1) * d, (i & -TILE_HEIGHT) * d + (i & TILE_HEIGHT - 1)
        for j in range(d):
            put(tiles.rows, at + j * TILE_HEIGHT, get(values, row + j) - get(tiles.origin, j))
    for first in range(0, n, TILE_HEIGHT):
        norms_sq = splat(np.float32(0), TILE_HEIGHT)
        for at in range(first * d, (first + TILE_HEIGHT) * d, TILE_HEIGHT):
            norms_sq = fma(load(tiles.rows, at, TILE_HEIGHT), load(tiles.rows, at, TILE_HEIGHT), norms_sq)
        store(tiles.norms_sq, first, norms_sq)


@inlined
def _fill_centers(centers: Doubles, tiles: Tiles) -> float:
    """Returns the sum of their squared norms."""
    (k, d), width, sums_sq = centers.shape, tiles.centers.shape[1], splat(0.0, TILE_CENTERS)
    for first in range(0, k, TILE_CENTERS):
        picked = (first, minimum(first + 1, k - 1), minimum(first + 2, k - 1), minimum(first + 3, k - 1))
        squares = repeat(splat(0.0, 8), TILE_CENTERS)
        for j in range(0, d, 8):
            inside, at = lane_numbers(8) < d - j, first * width + j
            origin = repeat(load_where(tiles.origin, j, inside), TILE_CENTERS)
            offsets = read(typed_rows(centers), picked, j, inside, centers) - origin
            squares = fma(offsets, offsets, squares)
            for own in split(convert(offsets * -2.0, np.float32), 8):
                store(tiles.centers, at, own)
                at += width
        norms_sq, real = total_of_each(squares, TILE_CENTERS), lane_numbers(TILE_CENTERS) < k - first
        bases = where(real, norms_sq * (1 - SMALL_SLACKS * product_slack(d)), np.inf)
        store(tiles.bases, first, convert(bases, np.float32))
        sums_sq = sums_sq + norms_sq
    return total(sums_sq)


@inlined
def _enter(scores: Vec, c: int, lowest: Vec, labels: Vec, second: Vec) -> tuple[Vec, Vec, Vec]:
    return minimum(scores, lowest), where(scores < lowest, c, labels), minimum(maximum(scores, lowest), second)


@inlined
def rank_tile(tiles: Tiles, first: int, d: int) -> tuple[Vec, Vec, Vec]:
    """For each row from `first`: its lowest score, the centre that has it unless two do, and the second lowest.

    The centres form a table, TILE_CENTERS wide, and only the least of each of its lines and columns is ranked. The
    runner-up differs from the winner in one of the two, and so is found there.
    """
    lowest = second = none = splat(np.float32(np.inf), TILE_HEIGHT)
    lines = columns = splat(np.int32(0), TILE_HEIGHT)
    by_column = repeat(none, TILE_CENTERS)
    for start in range(0, tiles.centers.shape[0], TILE_CENTERS):
        picked = consecutive(start, TILE_CENTERS)
        scores = spread(tiles.bases, picked, 0, TILE_HEIGHT)
        for j in range(d):
            values = repeat(load(tiles.rows, first * d + j * TILE_HEIGHT, TILE_HEIGHT), TILE_CENTERS)
            scores = fma(values, spread(tiles.centers, picked, j, TILE_HEIGHT), scores)
        by_column, line = minimum(scores, by_column), split(scores, TILE_HEIGHT)
        least = minimum(minimum(line[0], line[1]), minimum(line[2], line[3]))
        lowest, lines, second = _enter(least, start, lowest, lines, second)
    lowest, c = none, 0
    for least in split(by_column, TILE_HEIGHT):
        (lowest, columns, second), c = _enter(least, c, lowest, columns, second), c + 1
    return lowest, lines + columns, second


@inlined
def tile_width(lowest: Vec, norms_sq: Floats, first: int, d: int) -> Vec:
    """A score that is higher than the lowest by more than this belongs to a farther centre."""
    own_sq = load(norms_sq, first, TILE_HEIGHT)
    width = fma(fma(own_sq, 5.0, 2.0 * lowest), SMALL_WIDTH * product_slack(d), UNDERFLOW_SQ)
    return where(own_sq < MAX_CODED_SQ, width, np.inf)


@inlined
def label_tiles(problem: Problem, tiles: Tiles, centers: Doubles) -> bool:
    """Give every row its nearest centre. Returns whether the centres and those distances are finite."""
    (n, d), sum_sq = problem.rows.values.shape, _fill_centers(centers, tiles)
    finite = sum_sq < np.inf
    for first in range(0, n, TILE_HEIGHT):
        inside = lane_numbers(TILE_HEIGHT) < n - first
        close = bits(inside)
        if sum_sq < MAX_CODED_SQ:
            lowest, labels, second = rank_tile(tiles, first, d)
            store_where(problem.labels, first, labels, inside)
            close &= ~bits(second - lowest > tile_width(lowest, tiles.norms_sq, first, d))
        while close:
            i = first + lowest_bit(close)
            close &= close - 1
            nearest, label = find_nearest(problem.rows, i, centers)
            put(problem.labels, i, label)
            finite &= nearest < np.inf
    return finite
