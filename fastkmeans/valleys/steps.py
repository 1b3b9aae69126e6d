"""How much a profile must be blurred so that the gaps between discrete values are no valleys."""

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.data.protocol import LocalData
from fastkmeans.simd.arrays import squared_norms

LEADING_COLUMNS = 3  # of each link, whose ties are looked at


def find_blurs(data: LocalData, centers: Doubles, labels: Ints, others: Longs, ends: Longs) -> Doubles:
    """Half a step of the coarsest column that leads each link. As a standard deviation, it makes two spikes one mode.

    A column's step is the gap between the two centres, times the chance that a row ties in it with another of its
    cluster. It is at most the column's range without its widest gap, so that a far value such as -9999 stays apart.
    """
    gaps, k = np.abs(centers[ends[:, 0]] - centers[ends[:, 1]]), len(centers)
    leading = gaps.argpartition(-min(LEADING_COLUMNS, gaps.shape[1]))[:, -LEADING_COLUMNS:]
    columns = np.array(sorted(set(leading.ravel().tolist())))
    values = data.take_columns(columns)
    tied = values.take(others, axis=1) == values
    if not tied.any():
        return np.zeros(len(ends))
    ties, slots = np.array([np.bincount(labels, row, k) for row in tied]), columns.searchsorted(leading)
    chances = (ties / np.maximum(np.bincount(labels, minlength=k), 1))[slots, ends.T[..., None]].max(axis=0)
    spacings = np.diff(np.sort(values))
    spacings[np.arange(len(columns)), spacings.argmax(axis=1)] = 0
    ranges, leading_gaps = spacings.sum(axis=1)[slots], np.take_along_axis(gaps, leading, axis=1)
    steps = np.minimum(chances * leading_gaps, np.where(ranges > 0, ranges, np.inf))
    return (steps * leading_gaps).max(axis=1) / (2 * squared_norms(gaps))
