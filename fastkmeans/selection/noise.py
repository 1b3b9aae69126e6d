"""What the inertia of data without clusters looks like: the null reference of the gap statistic."""

from collections.abc import Callable

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.incremental import fit_incrementally
from fastkmeans.algorithms.lloyd import Settings
from fastkmeans.data.protocol import Access, Data
from fastkmeans.dense.data import DenseData

SHAPE_ROWS, SHAPE_VALUES = 2000, 2**22  # the most of the data that its shape is measured on
MAX_AXES = 128  # beyond these, more columns only flatten the curve of noise further
MIN_AXES = 8
NOISE_ROWS_PER_CENTER, MIN_NOISE_ROWS = 60, 1500


def _centred(data: Data) -> tuple[Doubles, Doubles]:
    """The rows about their mean, and the same scaled so that their products are the covariances."""
    rows = data.take(np.arange(data.shape[0]))
    fractions = np.full(len(rows), 1 / len(rows)) if data.weights is None else data.weights / data.weights.sum()
    rows -= fractions @ rows
    return rows, rows * np.sqrt(fractions)[:, None]


def _variances(data: Data) -> Doubles:
    """Along the principal axes, largest first."""
    scaled = _centred(data)[1]
    products = scaled.T @ scaled if len(scaled) > scaled.shape[1] else scaled @ scaled.T
    return np.maximum(np.linalg.eigvalsh(products)[::-1], 0)


def _extents(data: Data) -> Doubles:
    rows, scaled = _centred(data)
    return np.ptp(rows @ np.linalg.svd(scaled, full_matrices=False)[2][:MAX_AXES].T, axis=0)


class Noise:
    """Sets of noise with the data's shape and, up to a limit, its number of rows."""

    def __init__(self, data: Data, n_jobs: int | None, seed: int) -> None:
        self._data, self._access, self._seed, weights = data, Access(n_jobs), seed, data.weights
        self.n = data.shape[0] if weights is None else int(np.count_nonzero(weights))
        # Uneven weights make the curve as rough as that of fewer rows.
        self._effective = self.n if weights is None else round(1 / ((weights / weights.sum()) ** 2).sum())
        self._shapes: dict[Callable[[Data], Doubles], Doubles] = {}

    def _shape(self, measure: Callable[[Data], Doubles]) -> Doubles:
        if measure not in self._shapes:
            size = max(64, min(SHAPE_ROWS, SHAPE_VALUES // self._data.shape[1]))
            sample = self._data.sample(size, np.random.default_rng(self._seed))
            self._shapes[measure] = self._data.on_subset(sample, measure)
        return self._shapes[measure]

    def inertias(self, kind: str, draw: int, ks: list[int]) -> Doubles:
        """Mean inertias of one set: "normal" or "uniform" with the data's variances, or a "box" of its extents."""
        random = np.random.default_rng([self._seed, draw, len(kind)])
        rows = max(2 * ks[-1], min(self._effective, max(MIN_NOISE_ROWS, NOISE_ROWS_PER_CENTER * ks[-1])))
        variances = self._shape(_extents) ** 2 / 12 if kind == "box" else self._shape(_variances)[:MAX_AXES]
        # k means differ along fewer than k axes, so the shorter axes only add their variance.
        shape = (rows, min(len(variances), max(MIN_AXES, ks[-1])))
        X = random.normal(size=shape) if kind == "normal" else random.random(shape) * 12**0.5
        X *= np.sqrt(variances[: shape[1]])
        settings = Settings(100, 1e-4, np.dtype(np.float64))
        solutions = fit_incrementally(DenseData(X, None, self._access), ks, settings, draw)
        return np.array([found.inertia / rows for found in solutions]) + variances[shape[1] :].sum()
