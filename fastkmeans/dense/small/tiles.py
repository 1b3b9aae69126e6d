"""The screen of a small fit: float32 dot products for a tile of rows and centres, and no bounds (Lemma 16)."""

import numpy as np

from fastkmeans._typing import Doubles, Floats
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import find_nearest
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
    (k, d), width, sum_sq = centers.shape, tiles.centers.shape[1], 0.0
    for c in range(tiles.centers.shape[0]):
        squares = splat(0.0, 8)
        for j in range(0, d, 8):
            inside = lane_numbers(8) < d - j
            offsets = load_where(centers, minimum(c, k - 1) * d + j, inside) - load_where(tiles.origin, j, inside)
            squares = fma(offsets, offsets, squares)
            store(tiles.centers, c * width + j, convert(offsets * -2.0, np.float32))
        put(tiles.bases, c, total(squares) * (1 - SMALL_SLACKS * product_slack(d)) if c < k else np.inf)
        sum_sq += total(squares)
    return sum_sq


@inlined
def rank_tile(tiles: Tiles, first: int, d: int) -> tuple[Vec, Vec, Vec]:
    """For each row from `first`: its lowest score, the centre that has it, and the second lowest."""
    lowest = second = splat(np.float32(np.inf), TILE_HEIGHT)
    labels, rows = splat(np.int32(0), TILE_HEIGHT), tiles.rows
    for start in range(0, tiles.centers.shape[0], TILE_CENTERS):
        picked, c = consecutive(start, TILE_CENTERS), start
        scores = spread(tiles.bases, picked, 0, TILE_HEIGHT)
        for j in range(d):
            column = repeat(load(rows, first * d + j * TILE_HEIGHT, TILE_HEIGHT), TILE_CENTERS)
            scores = fma(column, spread(tiles.centers, picked, j, TILE_HEIGHT), scores)
        for own in split(scores, TILE_HEIGHT):
            second, labels = minimum(maximum(own, lowest), second), where(own < lowest, c, labels)
            lowest, c = minimum(own, lowest), c + 1
    return lowest, labels, second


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
