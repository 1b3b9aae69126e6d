"""What crosses between the rows and the algorithms in one iteration, which is O(kd) numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.simd.arrays import squared_norms

# The first rows of the table in which a back end's kernels summarise the clusters.
WEIGHTS, WITHIN_SS, INERTIAS, SHIFTS = range(4)


class Totals(NamedTuple):
    """The clusters that one set of centres induces."""

    means: Doubles  # (k, d); an empty cluster has its centre here. A run may reuse this memory two passes later.
    weights: Doubles  # (k,)
    within_ss: Doubles  # (k,): weighted sums of squared distances to the means
    inertias: Doubles  # (k,): the same to the centres
    shifts: Doubles  # (k,): squared distances from the centres to the means
    labels_changed: bool  # since the last pass, for any row of positive weight

    @property
    def inertia(self) -> float:
        return float(np.add.reduce(self.inertias))

    @property
    def mean_inertia(self) -> float:
        """The inertia for each unit of weight."""
        return self.inertia / float(np.add.reduce(self.weights))

    @property
    def variance(self) -> float:
        """The weighted variance of all rows, averaged over the columns."""
        weight = np.add.reduce(self.weights)
        offsets = (means := np.asarray(self.means)) - means[self.weights.argmax()]  # a GPU's are fetched here
        offsets -= np.einsum("c,cj->j", self.weights, offsets) / weight
        between = np.add.reduce(self.weights * squared_norms(offsets))
        return float((np.add.reduce(self.within_ss) + between) / weight) / means.shape[1]


def as_totals(means: Doubles, summary: Doubles, labels_changed: bool) -> Totals:
    return Totals(means, summary[WEIGHTS], summary[WITHIN_SS], summary[INERTIAS], summary[SHIFTS], labels_changed)


def merge_totals(parts: Sequence[Totals], centers: Doubles) -> Totals:
    """The totals of several sets of rows together, for the same centres (Chan, Golub and LeVeque, 1979)."""
    means, weights, within_ss = parts[0][:3]
    for part in parts[1:]:
        joint, gaps = weights + part.weights, part.means - means
        fractions = part.weights / np.where(joint > 0, joint, 1)
        means = np.where(weights[:, None] > 0, means + fractions[:, None] * gaps, part.means)
        within_ss, weights = within_ss + part.within_ss + weights * fractions * squared_norms(gaps), joint
    inertias, changed = np.add.reduce([part.inertias for part in parts]), any(part.labels_changed for part in parts)
    return Totals(means, weights, within_ss, inertias, squared_norms(means - centers), changed)
