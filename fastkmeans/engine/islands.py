"""Rows that lie in groups far apart, as when -9999 stands for a missing value.

A screen's error grows with the distance from its origin, so no one origin suits them all. Each island is copied out, a
block at a time, and gets a screen of its own with only the centres that can reach it.
"""

from collections.abc import Callable

import numpy as np

from fastkmeans.engine.distances import all_distances
from fastkmeans.engine.source import FAR_ROW, Source
from fastkmeans.kernels.rows import Doubles, Ints, Rows

MAX_ISLANDS = 8
COPIED_BYTES = 2**25  # of rows at a time
ROUNDING = 1 + 2.0**-30  # covers that of a few float64 distances


def find_islands(sample: Doubles, typical: float) -> Doubles:
    """One row of each of the largest islands in a sample, given a typical row's distance to its centre."""
    linked = all_distances(Source(sample, 1, reused=False), sample, np.float64) <= FAR_ROW * typical
    sizes = np.bincount(linked.argmax(axis=1))
    return sample[np.argsort(-sizes, kind="stable")[: min(MAX_ISLANDS, np.count_nonzero(sizes))]]


class IslandScreen:
    """`measure` gives a source's nearest centres and squared distances, and `label` only the first."""

    settled = 0

    def __init__(
        self,
        source: Source,
        islands: Doubles,
        measure: Callable[[Source, Doubles], tuple[Ints, Doubles]],
        label: Callable[[Source, Doubles], Ints],
    ) -> None:
        self._source, self._islands, self._measure, self._label = source, islands, measure, label

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        self._centers = centers
        self._gaps = all_distances(Source(centers, 1, reused=False), self._islands, np.float64).T

    def is_due(self, rows: slice, labels: Ints) -> bool:
        return True

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        values, step = rows.values.view(self._source.dtype), COPIED_BYTES // rows.values[0].nbytes + 1
        for start in range(0, len(values), step):
            block = slice(rows.first + start, rows.first + min(start + step, len(values)))
            whole = self._open(values[start : start + step], None if rows.factors is None else rows.factors[block])
            homes, squares = self._measure(whole, self._islands)
            for home, gaps in enumerate(self._gaps):
                if len(members := np.flatnonzero(homes == home)):
                    # By the triangle inequality, no other centre is as near to a member as the island's nearest is.
                    near = np.flatnonzero(gaps <= (gaps.min() + 2 * squares[members].max() ** 0.5) * ROUNDING + 1e-150)
                    part = self._open(whole.gather(members), None if whole.factors is None else whole.factors[members])
                    labels[block][members] = near[self._label(part, self._centers[near])]
        return 0

    def _open(self, values: Doubles, factors: Doubles | None) -> Source:
        part = Source(values, self._source.n_jobs, reused=False, factors=factors)
        part.is_island = True
        return part
