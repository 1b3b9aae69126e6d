"""No screen at all: every distance in float64, for work that is too small to repay one."""

from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.dense.costs import COSTS, exact_cost
from fastkmeans.dense.dtypes import NATIVE
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Screen
from fastkmeans.dense.source import Source
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get, put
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


@kernel
def assign_few(queries: Doubles, centers: Array, labels: Ints, nearest: Doubles) -> bool:
    """The centres are read once, a few at a time and in their own dtype. Returns whether every distance is finite."""
    finite, rows, k = True, Rows(queries, 0, None), centers.shape[0]
    for first in range(0, k, FEW_ROWS):
        for i in range(labels.size):
            span, before = range(first, minimum(first + FEW_ROWS, k)), get(nearest, i) if first else np.inf
            found, label, sum_sq = _find_nearest(rows, i, centers, span, before, get(labels, i))
            put(nearest, i, found)
            put(labels, i, label)
            finite &= sum_sq < np.inf
    return finite


class DirectScreen(Screen):
    def __init__(self, source: Source, cost: float) -> None:
        self._source, self._cost, self._assign = source, cost, source.task(assign_directly)

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        self._centers = centers

    def assign(self, rows: Rows, labels: Ints) -> None:
        grain = interruptible(FEW_ROWS, self._cost)
        self._source.run(self._assign, (self._centers, labels), grain, self._cost, rows, checked=True)


def label_few(X: Array, centers: Any) -> Ints | None:
    """The same labels for a few rows, where copying and checking the centres would be most of the work.

    Returns None if the work would repay a screen, or if the centres or the distances need a closer look.
    """
    if type(centers) is not np.ndarray or centers.ndim != 2 or not centers.size or centers.shape[1] != X.shape[1]:
        return None
    if len(X) > FEW_ROWS and len(X) * len(centers) * exact_cost(X.shape[1]) > COSTS.plain_setup:
        return None
    if centers.dtype not in NATIVE[:2] or not (centers.flags.c_contiguous and centers.flags.aligned):
        return None
    queries, labels = np.array(X, np.float64, order="C"), np.empty(len(X), np.int32)
    return labels if assign_few(queries, read_only(centers), labels, np.empty(len(X))) else None
