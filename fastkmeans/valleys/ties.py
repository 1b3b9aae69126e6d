"""Equal values, whose gaps are no valleys, and copies of rows, which are no more evidence than one of them."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.data.protocol import LocalData
from fastkmeans.data.sampling import Sample
from fastkmeans.simd.arrays import squared_norms

LEADING_COLUMNS = 3  # of each link, whose ties are looked at
COPIED = 1.5  # times the equal rows that chance would make


class Ties(NamedTuple):
    """Those in the columns where the linked centres differ most."""

    gaps: Doubles  # (links, d): between the centres
    leading: Longs  # (links, LEADING_COLUMNS)
    columns: Longs  # all of those, ascending
    values: Doubles  # (columns, n)
    chances: Doubles  # (columns, k): that a row ties with another of its cluster


def find_ties(data: LocalData, centers: Doubles, labels: Ints, others: Longs, ends: Longs) -> Ties | None:
    gaps, k = np.abs(centers[ends[:, 0]] - centers[ends[:, 1]]), len(centers)
    leading = gaps.argpartition(-min(LEADING_COLUMNS, gaps.shape[1]))[:, -LEADING_COLUMNS:]
    columns = np.array(sorted(set(leading.ravel().tolist())))
    values = data.take_columns(columns)
    tied = values.take(others, axis=1) == values
    if not (tied.any(axis=0) & (others != np.arange(len(others)))).any():  # a row that is alone is its own other
        return None
    chances = np.array([np.bincount(labels, row, k) for row in tied]) / np.maximum(np.bincount(labels, minlength=k), 1)
    return Ties(gaps, leading, columns, values, chances)


def merge_copies(data: LocalData, centers: Doubles, ties: Ties) -> Sample | None:
    """The distinct rows with their total weights, unless columns of few values explain the equal ones."""
    labels, squares = data.measure(centers)
    keys = squares.view(np.int64) + labels  # two rows of a cluster are hardly ever as far from its mean by chance
    if np.diff(np.sort(keys)).all():
        return None
    _, firsts, originals, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    by_chance = 1 + (np.bincount(labels, minlength=len(centers)) - 1) * ties.chances.prod(axis=0)
    if np.mean(counts[originals] / by_chance[labels]) < COPIED:
        return None
    order = firsts.argsort()
    return Sample(firsts[order], np.bincount(originals, data.weights).astype(np.float64)[order])


def find_blurs(ties: Ties, labels: Ints, ends: Longs) -> Doubles:
    """Half a step of the coarsest column that leads each link. As a standard deviation, it makes two spikes one mode.

    A column's step is the gap between the two centres, times the chance of a tie. So that a far value such as -9999
    stays apart, it is at most the column's range without its widest gap, and twice its widest range in a cluster.
    """
    slots, spacings = ties.columns.searchsorted(ties.leading), np.diff(np.sort(ties.values))
    spacings[np.arange(len(spacings)), spacings.argmax(axis=1)] = 0
    sizes, by_cluster = np.bincount(labels), ties.values.take(labels.argsort(), axis=1)
    starts = np.cumsum(sizes) - sizes
    ranges = np.maximum.reduceat(by_cluster, starts, axis=1) - np.minimum.reduceat(by_cluster, starts, axis=1)
    gaps = np.take_along_axis(ties.gaps, ties.leading, axis=1)
    steps = ties.chances[slots, ends.T[..., None]].max(axis=0) * gaps
    for limit in (spacings.sum(axis=1)[slots], 2 * ranges.max(axis=1)[slots]):
        np.minimum(steps, limit, out=steps, where=limit > 0)
    return (steps * gaps).max(axis=1) / (2 * squared_norms(ties.gaps))
