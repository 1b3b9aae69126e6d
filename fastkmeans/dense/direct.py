"""No screen at all: every distance in float64, for work that is too small to repay one."""

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.dense.exact import find_nearest
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Screen
from fastkmeans.dense.source import Source
from fastkmeans.simd.memory import put
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded

FEW_ROWS = 16  # that a thread claims at once


@threaded
def assign_directly(job: Longs, rows: Rows, centers: Doubles, labels: Ints) -> int:
    """Returns how many rows have no finite distance."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            nearest, label = find_nearest(rows, i, centers)
            put(labels, i, label)
            invalid += nearest == np.inf
    return invalid


class DirectScreen(Screen):
    def __init__(self, source: Source, cost: float) -> None:
        self._source, self._cost, self._assign = source, cost, source.task(assign_directly)

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        self._centers = centers

    def assign(self, rows: Rows, labels: Ints) -> None:
        grain = interruptible(FEW_ROWS, self._cost)
        self._source.run(self._assign, (self._centers, labels), grain, self._cost, rows, checked=True)
