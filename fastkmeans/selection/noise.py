"""What the inertia of data without clusters looks like: the null reference of the gap statistic."""

import numpy as np

from fastkmeans.algorithms.ladder import climb
from fastkmeans.algorithms.lloyd import Settings
from fastkmeans.algorithms.seeding import sample_rows
from fastkmeans.data.base import Access, Data
from fastkmeans.data.dense import Dense
from fastkmeans.kernels.rows import Doubles

SHAPE_ROWS, SHAPE_VALUES = 2000, 2**22  # the most of the data that its shape is measured on
MAX_AXES = 128  # beyond these, more columns only flatten the curve of noise further
ROWS_PER_CENTER, MIN_ROWS = 60, 1500


def _axes(data: Data) -> tuple[Doubles, Doubles]:
    """The standard deviations and the extents of the rows along their principal axes."""
    rows = data.take(np.arange(data.shape[0]))
    shares = np.full(len(rows), 1 / len(rows)) if data.weights is None else data.weights / data.weights.sum()
    rows -= shares @ rows
    _, deviations, axes = np.linalg.svd(rows * np.sqrt(shares)[:, None], full_matrices=False)
    return deviations[:MAX_AXES], np.ptp(rows @ axes[:MAX_AXES].T, axis=0)


class Noise:
    """Sets of noise with the data's shape and, up to a limit, its number of rows."""

    def __init__(self, data: Data, n_jobs: int | None, seed: int) -> None:
        size = max(64, min(SHAPE_ROWS, SHAPE_VALUES // data.shape[1]))
        self._deviations, self._extents = data.on_subset(sample_rows(data, size, np.random.default_rng(seed)), _axes)
        weights = data.weights
        self.n = data.shape[0] if weights is None else int(np.count_nonzero(weights))
        # Uneven weights make the curve as rough as that of fewer rows.
        self._effective = self.n if weights is None else round(1 / ((weights / weights.sum()) ** 2).sum())
        self._access, self._seed = Access(n_jobs), seed

    def inertias(self, kind: str, draw: int, ks: list[int]) -> Doubles:
        """Mean errors of one set: "normal" or "uniform" with the data's variances, or a "box" of its extents."""
        random = np.random.default_rng([self._seed, draw, len(kind)])
        rows = max(2 * ks[-1], min(self._effective, max(MIN_ROWS, ROWS_PER_CENTER * ks[-1])))
        shape = (rows, len(self._deviations))
        widths = self._extents if kind == "box" else 12**0.5 * self._deviations
        X = random.normal(size=shape) * self._deviations if kind == "normal" else random.random(shape) * widths
        settings = Settings(100, 1e-4, np.dtype(np.float64))
        return np.array(
            [found.totals.inertia / rows for found in climb(Dense(X, None, self._access), ks, settings, draw)]
        )
