"""No screen at all: every distance in float64, for work that is too small to repay one."""

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Screen
from fastkmeans.dense.source import Source
from fastkmeans.simd.memory import put
from fastkmeans.simd.ops import minimum
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded

FEW_ROWS = 16  # this many rows and as many centres stay in the cache together


@inlined
def _find_nearest(
    rows: Rows, i: int, centers: Array, span: range, nearest: float, label: int
) -> tuple[float, int, float]:
    """Let these centres challenge the nearest so far. The sum of their squared distances comes last."""
    sum_sq = 0.0
    for c in span:
        square = squared_distance(rows, i, centers, c)
        nearest, label, sum_sq = minimum(square, nearest), c if square < nearest else label, sum_sq + square
    return nearest, label, sum_sq


@threaded
def assign_directly(job: Longs, rows: Rows, centers: Doubles, labels: Ints) -> int:
    """Returns how many rows have no finite distance."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for i in range(lo, hi):
            nearest, label, _ = _find_nearest(rows, i, centers, range(centers.shape[0]), np.inf, 0)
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
