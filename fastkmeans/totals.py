"""What crosses between the rows and the algorithms in one iteration: O(kd) numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Totals(NamedTuple):
    """The clusters that one set of centres induces."""

    means: NDArray[
        np.float64
    ]  # (k, d); an empty cluster has its centre here. A run may reuse the memory two passes later.
    weights: NDArray[np.float64]  # (k,)
    scatters: NDArray[np.float64]  # (k,): weighted sums of squares about the means
    errors: NDArray[np.float64]  # (k,): the same about the centres
    shifts: NDArray[np.float64]  # (k,): squared distances from the centres to the means
    n_moved: int  # rows of positive weight that changed cluster

    @property
    def inertia(self) -> float:
        return float(np.add.reduce(self.errors))

    @property
    def mean_error(self) -> float:
        return self.inertia / float(np.add.reduce(self.weights))

    def merge(self, other: "Totals") -> "Totals":
        """The totals of two sets of rows together (Chan, Golub and LeVeque, 1979). `shifts` are not kept up."""
        weights = self.weights + other.weights
        shares, gaps = other.weights / np.where(weights > 0, weights, 1), other.means - self.means
        means = np.where(self.weights[:, None] > 0, self.means + shares[:, None] * gaps, other.means)
        scatters = self.scatters + other.scatters + self.weights * shares * np.einsum("cj,cj->c", gaps, gaps)
        return Totals(means, weights, scatters, self.errors + other.errors, self.shifts, self.n_moved + other.n_moved)

    @property
    def variance(self) -> float:
        """The weighted variance of all rows, averaged over the columns."""
        weight = np.add.reduce(self.weights)
        offsets = self.means - self.means[self.weights.argmax()]
        offsets -= np.einsum("c,cj->j", self.weights, offsets) / weight
        between = np.add.reduce(self.weights * np.einsum("cj,cj->c", offsets, offsets))
        return float((np.add.reduce(self.scatters) + between) / weight) / self.means.shape[1]
