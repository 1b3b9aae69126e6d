"""Spherical k-means over any rows that are read as unit vectors.

Between unit vectors half the squared distance is 1 - cosine, so the back ends need only centres of unit length.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.protocol import Access, Data, Run, Seeder
from fastkmeans.data.sampling import Guide, Sample
from fastkmeans.data.totals import Totals
from fastkmeans.simd.arrays import read_only, squared_norms
from fastkmeans.simd.memory import load_where, put
from fastkmeans.simd.ops import convert, fma, lane_numbers, splat, sqrt, total

SUMMED = 32  # columns at a time, on every CPU


def _lengths(points: Doubles) -> Doubles:
    return np.sqrt(squared_norms(points))


@inlined
def center_length(centers: Array, c: int) -> float:
    """What a centre is divided by. Kernels that scale only a few centres get the bits of `directions` from it."""
    d, sums = centers.shape[1], splat(0.0, SUMMED)
    for j in range(0, d, SUMMED):
        values = convert(load_where(centers, c * d + j, lane_numbers(SUMMED) < d - j), np.float64)
        sums = fma(values, values, sums)
    return sqrt(total(sums))


@kernel
def measure_lengths(centers: Doubles, lengths: Doubles) -> None:
    for c in range(lengths.size):
        put(lengths, c, center_length(centers, c))


def directions(centers: Doubles) -> Doubles:
    measure_lengths(read_only(np.asarray(centers, np.float64)), lengths := np.empty(len(centers)))
    if not lengths.all():
        raise ValueError(f"Centre {lengths.argmin()} is zero, and metric='cosine' needs a direction.")
    return centers / lengths[:, None]


class CosineRun:
    def __init__(self, run: Run, zero_rows: Longs) -> None:
        self._run, self._zero_rows = run, zero_rows
        self._means: Doubles | None = None

    @property
    def labels(self) -> Any:
        labels = self._run.labels + 0  # a copy, of an array or a tensor
        labels[self._zero_rows] = 0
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
        return totals._replace(within_ss=totals.within_ss / (1 + lengths), inertias=totals.inertias / 2, shifts=shifts)


class CosineData(Data):
    """`zero_rows` lists the rows of zeros. They have no direction, so `rows` must give them no weight."""

    def __init__(self, rows: Data, zero_rows: Longs) -> None:
        self.rows, self.zero_rows = rows, zero_rows
        self.shape, self.weights, self.streamed = rows.shape, rows.weights, rows.streamed

    def take(self, indices: Longs) -> Doubles:
        return self.rows.take(indices)

    def subset(self, sample: Sample) -> Data:
        return CosineData(self.rows.subset(sample), np.flatnonzero(np.isin(sample.indices, self.zero_rows)))

    def boosts(self, guide: Guide) -> Doubles:
        return self.rows.boosts(Guide(directions(guide.centers), guide.weights, 2 * guide.mean_inertia))

    def seed_at_once(self, k: int, n_trials: int, fractions: Doubles) -> Longs | None:
        return self.rows.seed_at_once(k, n_trials, fractions)

    def seeder(self, n_trials: int) -> Seeder:
        return self.rows.seeder(n_trials)

    def start(self, labels: Any = None) -> CosineRun:
        return CosineRun(self.rows.start(labels), self.zero_rows)

    def variance(self, totals: Totals) -> float:
        return self.pool(np.array(totals.means[:1])).variance

    def pool(self, center: Doubles) -> Totals:
        return self.rows.pool(center)

    def predict(self, centers: Doubles) -> Any:
        labels = self.rows.predict(directions(centers))
        labels[self.zero_rows] = 0
        return labels

    def distances(self, centers: Doubles, dtype: Any) -> Any:
        return self._as_cosine(self.rows.distances(directions(centers), dtype))

    def nearest(self, centers: Doubles, count: int) -> tuple[Any, Any]:
        distances, indices = self.rows.nearest(directions(centers), count)
        for c in range(count if len(self.zero_rows) else 0):
            indices[self.zero_rows, c] = c
        return self._as_cosine(distances), indices

    def _as_cosine(self, distances: Doubles) -> Doubles:
        distances *= distances
        distances /= 2
        distances[self.zero_rows] = 1
        return distances


def open_rows(kind: Callable[..., Data], X: Any, weights: Doubles | None, access: Access) -> Data:
    """Open X with a back end's class, `kind(X, weights, access, factors)`, under either metric."""
    if not access.cosine:
        return kind(X, weights, access)
    norms = kind(X, None, access._replace(reused=False)).row_norms()
    zero_rows = np.flatnonzero(norms == 0)
    if len(zero_rows):
        weights = np.where(norms > 0, 1.0 if weights is None else weights, 0.0)
    return CosineData(kind(X, weights, access, np.divide(1, norms, out=norms, where=norms > 0)), zero_rows)
