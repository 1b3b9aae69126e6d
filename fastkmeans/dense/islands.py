"""Rows that lie in groups far apart, as when -9999 stands for a missing value.

A screen's error grows with the distance from its origin, so no one origin suits all such islands. Each is copied out,
a block at a time, and gets a screen of its own with only the centres that can be nearest to one of its rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.data.frame import FAR_ROW
from fastkmeans.dense.distances import all_distances
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Screen
from fastkmeans.dense.shards import as_readable
from fastkmeans.dense.source import Source
from fastkmeans.rounding import FLOAT64_SLACK

MAX_ISLANDS = 8
COPIED_BYTES = 2**25  # of rows at a time


def find_islands(probes: Doubles, typical: float) -> Doubles:
    """One row of each of the largest islands among the probes, given a typical row's distance to its centre."""
    linked = all_distances(Source(probes, 1, reused=False), probes, np.float64) <= FAR_ROW * typical
    sizes = np.bincount(linked.argmax(axis=1))
    return probes[np.argsort(-sizes, kind="stable")[: min(MAX_ISLANDS, np.count_nonzero(sizes))]]


class IslandScreen(Screen):
    """`new_assigner` is the class `Assigner`, which imports this one."""

    def __init__(self, source: Source, islands: Doubles, new_assigner: Callable[[Source], Any]) -> None:
        self._source, self._islands, self._new_assigner = source, islands, new_assigner

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        self._centers = centers
        self._gaps = all_distances(Source(centers, 1, reused=False), self._islands, np.float64).T

    def assign(self, rows: Rows, labels: Ints) -> None:
        values, step = rows.values.view(self._source.dtype), COPIED_BYTES // rows.values[0].nbytes + 1
        factors = self._source.factors
        for start in range(0, len(values), step):
            block = slice(rows.first + start, rows.first + min(start + step, len(values)))
            whole = self._open(values[start : start + step], None if factors is None else factors[block])
            island_ids, squares = self._new_assigner(whole).measure(self._islands)
            for island, gaps in enumerate(self._gaps):
                if len(members := np.flatnonzero(island_ids == island)):
                    radius = (gaps.min() + 2 * squares[members].max() ** 0.5) * (1 + FLOAT64_SLACK) + 1e-150  # Lemma 10
                    near = np.flatnonzero(gaps <= radius)
                    part = self._open(whole.gather(members), None if whole.factors is None else whole.factors[members])
                    labels[block][members] = near[self._new_assigner(part).label(self._centers[near])]

    def _open(self, values: Doubles, factors: Doubles | None) -> Source:
        part = Source(as_readable(values), self._source.n_jobs, reused=False, factors=factors)
        part.is_island = True
        return part
