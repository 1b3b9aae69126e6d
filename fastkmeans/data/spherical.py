"""Spherical k-means over any rows that are read as unit vectors.

Between unit vectors half the squared distance is 1 - cosine, so the engine needs only centres of unit length.
"""

from typing import Any

import numpy as np

from fastkmeans.data.base import Data, Run, Seeder
from fastkmeans.data.sampling import Guide, Sample
from fastkmeans.kernels.rows import Doubles, Longs
from fastkmeans.totals import Totals


def _lengths(points: Doubles) -> Doubles:
    return np.sqrt(np.einsum("cj,cj->c", points, points))


def directions(centers: Doubles) -> Doubles:
    lengths = _lengths(centers)
    if not lengths.all():
        raise ValueError(f"Centre {lengths.argmin()} is zero, and metric='cosine' needs a direction.")
    return centers / lengths[:, None]


class SphericalRun:
    def __init__(self, run: Run, blank: Longs) -> None:
        self._run, self._blank = run, blank
        self._means: Doubles | None = None

    @property
    def labels(self) -> Any:
        labels = self._run.labels + 0  # a copy, of an array or a tensor
        labels[self._blank] = 0
        return labels

    def assign(self, centers: Doubles) -> Totals:
        self._centers = centers if centers is self._means else directions(centers)
        return self._project(self._run.assign(self._centers))

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        totals = self._run.refill(self._centers, empty)
        return totals and self._project(totals)

    def _project(self, totals: Totals) -> Totals:
        """Scale the means to unit length. One that cancels to nothing leaves its centre where it is."""
        means, lengths = totals.means, _lengths(totals.means)
        lost = lengths < 1e-12
        means[lost], lengths[lost] = self._centers[lost], 1
        means *= 1 / lengths[:, None]
        self._means = means
        shifts = np.where(lost, 0, np.maximum(totals.shifts - (1 - lengths) ** 2, 0) / lengths)
        return Totals(means, totals.weights, totals.scatters / (1 + lengths), totals.errors / 2, shifts, totals.n_moved)


class Spherical(Data):
    """`blank` lists the rows of zeros. They have no direction, so `rows` must give them no weight."""

    def __init__(self, rows: Data, blank: Longs) -> None:
        self._rows, self._blank = rows, blank
        self.shape, self.weights, self.streamed = rows.shape, rows.weights, rows.streamed

    def take(self, indices: Longs) -> Doubles:
        return self._rows.take(indices)

    def subset(self, sample: Sample) -> Data:
        return Spherical(self._rows.subset(sample), np.flatnonzero(np.isin(sample.indices, self._blank)))

    def boosts(self, guide: Guide) -> Doubles:
        return self._rows.boosts(Guide(directions(guide.centers), guide.weights, 2 * guide.mean_error))

    def seeder(self, n_trials: int) -> Seeder:
        return self._rows.seeder(n_trials)

    def start(self, labels: Any = None) -> SphericalRun:
        return SphericalRun(self._rows.start(labels), self._blank)

    def variance(self, totals: Totals) -> float:
        return self._rows.variance(self._rows.start().assign(np.array(totals.means[:1])))

    def predict(self, centers: Doubles) -> Any:
        labels = self._rows.predict(directions(centers))
        labels[self._blank] = 0
        return labels

    def distances(self, centers: Doubles, dtype: Any) -> Any:
        return self._as_cosine(self._rows.distances(directions(centers), dtype))

    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        distances, indices = self._rows.nearest(directions(centers), count)
        for c in range(count if len(self._blank) else 0):
            indices[self._blank, c] = c
        return self._as_cosine(distances), indices

    def _as_cosine(self, distances: Doubles) -> Doubles:
        distances *= distances
        distances /= 2
        distances[self._blank] = 1
        return distances
