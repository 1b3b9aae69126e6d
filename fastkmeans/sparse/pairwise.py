"""Mean distances from sparse rows to runs of sparse points, with no table of distances."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.errors import NotFiniteError
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.memory import get, load, put, store
from fastkmeans.simd.ops import any_lane, bits, fma, lane, lane_numbers, lowest_bit, minimum, splat, sqrt, where
from fastkmeans.simd.vector import Vec
from fastkmeans.sparse.matrix import used_columns
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded

TILE = 8  # rows side by side
LEAST_TRUSTED = 2.0**-20  # of two squared norms: a smaller squared distance has cancelled over 20 bits


class Lists(NamedTuple):
    """The arrays of a CSR or CSC matrix."""

    starts: Longs
    indices: Longs  # ascending within each list
    values: Doubles


class Side(NamedTuple):
    """The rows or the points."""

    given: Lists  # by row
    shifted: Lists  # less an origin that both sides share: the rows by row, and the points by column
    norms_sq: Doubles  # of the shifted ones, padded to whole tiles


class Runs(NamedTuple):
    ends: Longs  # the point at which each run ends
    own: Longs  # the run of each row, padded to whole tiles
    squared: bool  # the mean is that of the squared distances
    lifts_sq: Doubles  # if so, each point's amount is added to those


@inlined
def _merged_square(rows: Lists, i: int, points: Lists, p: int) -> float:
    """The squared distance from row i to point p, as a sum of squared differences."""
    a, a_end = get(rows.starts, i), get(rows.starts, i + 1)
    b, b_end = get(points.starts, p), get(points.starts, p + 1)
    square = 0.0
    while a < a_end or b < b_end:
        in_row = b == b_end or (a < a_end and get(rows.indices, a) <= get(points.indices, b))
        in_point = a == a_end or (b < b_end and get(points.indices, b) <= get(rows.indices, a))
        gap = (get(rows.values, a) if in_row else 0.0) - (get(points.values, b) if in_point else 0.0)
        square, a, b = square + gap * gap, a + in_row, b + in_point
    return square


@inlined
def _add_dots(rows: Lists, first: int, stop: int, columns: Lists, staged: Doubles, dots: Doubles) -> None:
    """Add the tile's dot products with every point. A column is walked once, however many of the rows have it."""
    for i in range(first, stop):
        for at in range(get(rows.starts, i), get(rows.starts, i + 1)):
            put(staged, get(rows.indices, at) * TILE + i - first, get(rows.values, at))
    for at in range(get(rows.starts, first), get(rows.starts, stop)):
        j = get(rows.indices, at)
        values = load(staged, j * TILE, TILE)
        if any_lane(values != 0.0):
            store(staged, j * TILE, splat(0.0, TILE))
            for entry in range(get(columns.starts, j), get(columns.starts, j + 1)):
                slot = get(columns.indices, entry) * TILE
                store(dots, slot, fma(values, get(columns.values, entry), load(dots, slot, TILE)))


@inlined
def _take_squares(rows: Side, first: int, stop: int, points: Side, p: int, dots: Doubles) -> Vec:
    """The tile's squared distances to point p, whose dot products are cleared."""
    norms_sq = load(rows.norms_sq, first, TILE) + get(points.norms_sq, p)
    squares = fma(load(dots, p * TILE, TILE), -2.0, norms_sq)
    store(dots, p * TILE, splat(0.0, TILE))
    doubtful = bits(squares < norms_sq * LEAST_TRUSTED) & ((1 << (stop - first)) - 1)
    while doubtful:
        r = lowest_bit(doubtful)
        squares = where(lane_numbers(TILE) == r, _merged_square(rows.given, first + r, points.given, p), squares)
        doubtful &= doubtful - 1
    return squares


@threaded
def average_distances(
    job: Longs, rows: Side, points: Side, runs: Runs, out: Doubles, scratch: tuple[Doubles, Doubles]
) -> None:
    """Write out[0, row], the mean distance to the row's own run, and out[1, row], the least to another.

    `scratch` is a tile of zeros for each column and for each point, and is left so.
    """
    staged, dots = scratch
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, TILE):
            stop = minimum(first + TILE, hi)
            _add_dots(rows.shifted, first, stop, points.shifted, staged, dots)
            inside, outside, start = splat(0.0, TILE), splat(np.inf, TILE), 0
            for run in range(runs.ends.size):
                sums, end = splat(0.0, TILE), get(runs.ends, run)
                for p in range(start, end):
                    squares = _take_squares(rows, first, stop, points, p, dots)
                    sums = sums + (squares + get(runs.lifts_sq, p) if runs.squared else sqrt(squares))
                means, is_own = sums * (1 / (end - start)), load(runs.own, first, TILE) == run
                inside, outside = where(is_own, means, inside), where(is_own, outside, minimum(means, outside))
                start = end
            for i in range(first, stop):
                put(out, i, lane(inside, i - first))
                put(out, out.shape[1] + i, lane(outside, i - first))


def _lists(X: Any) -> Lists:
    starts, indices = (read_only(part.astype(np.int64, copy=False)) for part in (X.indptr, X.indices))
    return Lists(starts, indices, read_only(X.data.astype(np.float64, copy=False)))


def squared_lengths(X: Any) -> Doubles:
    """Of each row of a CSR matrix, in float64."""
    lengths_sq, filled = np.zeros(X.shape[0]), X.indptr[:-1] < X.indptr[1:]
    with np.errstate(over="ignore"):
        lengths_sq[filled] = np.add.reduceat(np.square(X.data, dtype=np.float64), X.indptr[:-1][filled])
    if not lengths_sq.max() < np.finfo(np.float64).max / 8:  # which leaves room for any squared distance
        raise NotFiniteError
    return lengths_sq


def without_empty_columns(X: Any) -> Any:
    """The same distances, from a matrix that has no more columns than values."""
    if X.shape[1] <= X.nnz:
        return X
    kept, indices = used_columns(X)
    return type(X)((X.data, indices, X.indptr), shape=(X.shape[0], max(len(kept), 1)))


def _origin(X: Any, norms_sq: Doubles) -> Any:
    """The means of the columns that most rows have, as one sparse row, if they make up most of the rows' norms.

    Without that shift, an offset would send every pair to the slow `_merged_square`. It at most doubles the values.
    """
    counts = np.bincount(X.indices)
    means = np.bincount(X.indices, X.data) * (counts > X.shape[0] / 2) / np.maximum(counts, 1)
    if np.square(means).sum() <= (norms_sq / X.shape[0]).sum() / 2:
        return None
    return sparse.csr_array(np.pad(means, (0, X.shape[1] - len(means)))[None])


def _side(X: Any, norms_sq: Doubles, origin: Any, layout: str) -> Side:
    shifted = X if origin is None else X - origin[np.zeros(X.shape[0], np.int64)]
    norms_sq = norms_sq if origin is None else squared_lengths(shifted)
    return Side(_lists(X), _lists(shifted.asformat(layout)), _in_whole_tiles(norms_sq))


def _in_whole_tiles(values: Any) -> Any:
    return np.concatenate([values, np.zeros(round_up(len(values), TILE) - len(values), values.dtype)])


def mean_distances(
    X: Any, own: Longs, points: Any, sizes: Longs, n_jobs: int | None, lifts_sq: Doubles | None = None
) -> Doubles:
    """Each row's mean distance to its `own` run of points, and its least to another, as an array of shape (2, n).

    Both matrices are canonical, and the runs have these `sizes`. With `lifts_sq`, the distances are squared, and each
    point's amount is added to them.
    """
    (n, d), m, norms_sq = X.shape, points.shape[0], squared_lengths(X)
    origin = _origin(X, norms_sq)
    sides = _side(X, norms_sq, origin, "csr"), _side(points, squared_lengths(points), origin, "csc")
    squared, out = lifts_sq is not None, np.empty((2, n))
    runs = Runs(np.cumsum(sizes), _in_whole_tiles(own), squared, np.empty(0) if lifts_sq is None else lifts_sq)
    task = Task(average_distances, n_jobs, lambda: (aligned((d, TILE), float, 0), aligned((m, TILE), float, 0)))
    products = np.diff(sides[1].shifted.starts)[sides[0].shifted.indices].sum() / n
    task.run((*sides, runs, out), range(0, n, 2 * TILE), 3 * m + products + 10 * X.nnz / n)
    return out
