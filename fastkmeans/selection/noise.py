"""What the inertia of data without clusters looks like: the null reference of the gap statistic."""

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.series import fit_series
from fastkmeans.data.protocol import Access, Data
from fastkmeans.dense.data import DenseData

SHAPE_ROWS, SHAPE_VALUES = 2000, 2**22  # the most of the data that its shape is measured on
MAX_AXES = 128  # beyond these, more columns only flatten the curve of noise further
MIN_AXES = 8
NOISE_ROWS_PER_CENTER, MIN_NOISE_ROWS = 60, 1500
DRAWS = 5


def _extents(data: Data) -> Doubles:
    """Along the principal axes, longest first."""
    rows = data.take(np.arange(data.shape[0]))
    fractions = np.full(len(rows), 1 / len(rows)) if data.weights is None else data.weights / data.weights.sum()
    rows -= fractions @ rows
    axes = np.linalg.svd(rows * np.sqrt(fractions)[:, None], full_matrices=False)[2][:MAX_AXES]
    return np.ptp(rows @ axes.T, axis=0)


def box_inertias(data: Data, ks: list[int], access: Access, seed: int) -> Doubles:
    """Mean inertias of rows that fill the data's box evenly: a row for each draw, and a column for each k."""
    random, weights = np.random.default_rng(seed), data.weights
    sample = data.sample(max(64, min(SHAPE_ROWS, SHAPE_VALUES // data.shape[1])), random)
    extents = data.on_subset(sample, _extents)
    # Uneven weights make the curve as rough as that of fewer rows.
    effective = data.shape[0] if weights is None else round(1 / ((weights / weights.sum()) ** 2).sum())
    n = max(2 * ks[-1], min(effective, max(MIN_NOISE_ROWS, NOISE_ROWS_PER_CENTER * ks[-1])))
    # k means differ along fewer than k axes, so the shorter axes only add their variance.
    long, short = np.split(extents, [max(MIN_AXES, ks[-1])])
    inertias = np.empty((DRAWS, len(ks)))
    for draw, row in enumerate(inertias):
        noise = DenseData(random.random((n, len(long))) * long, None, Access(access.n_jobs))
        row[:] = [found.inertia / n for found in fit_series(noise, ks, np.dtype(np.float64), draw)]
    return (inertias + (short**2).sum() / 12) / (2 if access.cosine else 1)
