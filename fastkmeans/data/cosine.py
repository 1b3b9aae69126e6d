"""Spherical k-means over any rows that are read as unit vectors.

Between unit vectors half the squared distance is 1 - cosine, so the back ends need only centres of unit length.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.descent import Limits, Solution
from fastkmeans.data.protocol import Access, Data, LocalData, Run, Seeder
from fastkmeans.data.sampling import Guide, Sample
from fastkmeans.data.totals import INERTIAS, SHIFTS, WITHIN_SS, Totals, as_totals
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get, load_where, put, store_where
from fastkmeans.simd.ops import convert, fma, lane_numbers, maximum, splat, sqrt, total

SUMMED = 32  # columns at a time, on every CPU
CANCELLED = 1e-12  # a mean of unit vectors that is shorter than this has no direction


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


def mean_directions(means: Doubles) -> Doubles:
    """A mean that has cancelled to nothing points along the first column, until rows give it another direction."""
    measure_lengths(read_only(means), lengths := np.empty(len(means)))
    units = means / np.where(lost := lengths < CANCELLED, np.inf, lengths)[:, None]
    units[lost, 0] = 1
    return units


@inlined
def project(centers: Doubles, means: Doubles, summary: Doubles) -> None:
    """Scale the means to unit length, and make the summary that of cosine distances.

    A mean that cancels to nothing leaves its centre where it is.
    """
    k, d = centers.shape
    for c in range(k):
        length = center_length(means, c)
        lost = length < CANCELLED
        length = 1.0 if lost else length
        for j in range(0, d, 8):
            at, inside = c * d + j, lane_numbers(8) < d - j
            mean = load_where(centers, at, inside) if lost else load_where(means, at, inside) * (1 / length)
            store_where(means, at, mean, inside)
        shift = maximum(get(summary, SHIFTS * k + c) - (1 - length) * (1 - length), 0.0) / length
        put(summary, SHIFTS * k + c, 0.0 if lost else shift)
        put(summary, WITHIN_SS * k + c, get(summary, WITHIN_SS * k + c) / (1 + length))
        put(summary, INERTIAS * k + c, get(summary, INERTIAS * k + c) / 2)


@kernel
def project_means(centers: Doubles, means: Doubles, summary: Doubles) -> None:
    project(centers, means, summary)


class CosineRun:
    def __init__(self, run: Run, zero_rows: Longs) -> None:
        self._run, self._zero_rows = run, zero_rows
        self._means: Doubles | None = None

    @property
    def labels(self) -> Any:
        if not len(self._zero_rows):
            return self._run.labels
        labels = self._run.labels + 0  # a copy, of an array or a tensor
        labels[self._zero_rows] = 0
        return labels

    def assign(self, centers: Doubles, roughly: Callable[[Run, Doubles], Totals] | None = None) -> Totals:
        self._centers = centers if centers is self._means else directions(centers)
        return self._project(roughly(self._run, self._centers) if roughly else self._run.assign(self._centers))

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        totals = self._run.refill(self._centers, empty)
        return totals and self._project(totals)

    def _project(self, totals: Totals) -> Totals:
        self._means, summary = totals.means, np.array(totals[1:-1])
        project_means(read_only(self._centers), totals.means, summary)
        return as_totals(totals.means, summary, totals.labels_changed)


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

    def own_inertias(self, centers: Doubles) -> Doubles:
        return self.rows.own_inertias(directions(centers)) / 2

    def seed_at_once(self, k: int, n_trials: int, fractions: Doubles) -> Longs | None:
        return self.rows.seed_at_once(k, n_trials, fractions)

    def descend_at_once(self, centers: Doubles, limits: Limits, dtype: np.dtype[Any], cosine: bool) -> Solution | None:
        if solution := self.rows.descend_at_once(centers, limits, dtype, True):
            solution.labels[self.zero_rows] = 0
        return solution

    def seeder(self, n_trials: int) -> Seeder:
        return self.rows.seeder(n_trials)

    def start(self, labels: Any = None) -> CosineRun:
        return CosineRun(self.rows.start(labels), self.zero_rows)

    def assign_roughly(self, run: CosineRun, centers: Doubles) -> Totals:
        return run.assign(centers, self.rows.assign_roughly)

    def variance(self, totals: Totals) -> float:
        return self.pool(np.array(totals.means[:1])).variance

    def pool(self, center: Doubles) -> Totals:
        return self.rows.pool(center)

    def predict(self, centers: Doubles) -> Any:
        labels = self.rows.predict(directions(centers))
        labels[self.zero_rows] = 0
        return labels

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        """For mini-batches, whose centres are running means of unit rows. The squares are twice 1 - cosine."""
        labels, squares = cast(LocalData, self.rows).measure(mean_directions(centers))
        labels[self.zero_rows] = 0
        return labels, squares

    def measurer(self) -> Callable[[Doubles], tuple[Ints, Doubles]]:
        return self.measure

    def absorb(self, labels: Ints, centers: Doubles, absorbed: Doubles) -> Totals:
        return cast(LocalData, self.rows).absorb(labels, centers, absorbed)

    def stepper(self, size: int) -> Callable[[Sample, Doubles, Doubles], tuple[Ints, Totals]]:
        def step(drawn: Sample, centers: Doubles, absorbed: Doubles) -> tuple[Ints, Totals]:
            batch = cast(LocalData, self.rows).subset(drawn)
            return (labels := batch.predict(mean_directions(centers))), batch.absorb(labels, centers, absorbed)

        return step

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


def unit_factors(data: Data, weights: Doubles | None) -> tuple[Doubles, Doubles | None, Longs]:
    """What scales each row to unit length, the weights once rows of zeros have none, and those rows."""
    norms = data.row_norms()
    if len(zero_rows := np.flatnonzero(norms == 0)):
        weights = np.where(norms > 0, 1.0 if weights is None else weights, 0.0)
    return np.divide(1, norms, out=norms, where=norms > 0), weights, zero_rows


def open_rows(kind: Callable[..., Data], X: Any, weights: Doubles | None, access: Access) -> Data:
    """Open X with a back end's class, `kind(X, weights, access, factors)`, under either metric."""
    if not access.cosine:
        return kind(X, weights, access)
    factors, weights, zero_rows = unit_factors(kind(X, None, access._replace(reused=False)), weights)
    return CosineData(kind(X, weights, access, factors), zero_rows)
