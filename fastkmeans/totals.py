"""What crosses between the rows and the algorithms in one iteration: O(kd) numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Totals(NamedTuple):
    """The clusters that one set of centres induces."""

    means: NDArray[np.float64]  # (k, d); an empty cluster has its centre here
    weights: NDArray[np.float64]  # (k,)
    scatters: NDArray[np.float64]  # (k,): weighted sums of squares about the means
    errors: NDArray[np.float64]  # (k,): the same about the centres
    shifts: NDArray[np.float64]  # (k,): squared distances from the centres to the means
    n_moved: int  # rows of positive weight that changed cluster

    @property
    def inertia(self) -> float:
        return float(self.errors.sum())

    @property
    def variance(self) -> float:
        """The weighted variance of all rows, averaged over the columns."""
        shares = self.weights / self.weights.sum()
        offsets = self.means - self.means[shares.argmax()]
        offsets -= np.einsum("c,cj->j", shares, offsets)
        between = np.einsum("c,cj,cj->", shares, offsets, offsets)
        return float(self.scatters.sum() / self.weights.sum() + between) / self.means.shape[1]
