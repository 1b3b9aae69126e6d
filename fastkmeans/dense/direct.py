"""No screen at all: every distance in float64, for work that is too small to repay one."""

from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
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

FEW_ROWS = 16  # these stay in the cache while the centres pass by once


@inlined
def _assign_range(rows: Rows, lo: int, hi: int, centers: Array, labels: Ints, nearest: Doubles) -> int:
    """Label the rows from lo to hi, with room for them in `nearest`. Returns how many distances are not finite."""
    invalid = 0
    for c in range(centers.shape[0]):
        for i in range(lo, hi):
            square, before = squared_distance(rows, i, centers, c), get(nearest, i - lo) if c else np.inf
            invalid += not square < np.inf
            put(labels, i, get(labels, i) + (c - get(labels, i)) * (square < before))  # a branch would be mispredicted
            put(nearest, i - lo, minimum(square, before))
    return invalid


@threaded
def assign_directly(job: Longs, rows: Rows, centers: Doubles, labels: Ints, nearest: Doubles) -> int:
    """Returns how many rows have no finite distance."""
    invalid = 0
    for lo, hi in claim_ranges(job):
        for slot in range(hi - lo if _assign_range(rows, lo, hi, centers, labels, nearest) else 0):
            invalid += get(nearest, slot) == np.inf
    return invalid


@kernel
def assign_few(queries: Doubles, centers: Array, labels: Ints, nearest: Doubles) -> int:
    return _assign_range(Rows(queries, 0, None), 0, labels.size, centers, labels, nearest)


class DirectScreen(Screen):
    def __init__(self, source: Source, cost: float) -> None:
        self._source, self._cost = source, cost
        self._assign = source.task(assign_directly, lambda: np.empty(2 * FEW_ROWS))  # threads share no cache line

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        self._centers = centers

    def assign(self, rows: Rows, labels: Ints) -> None:
        grain = interruptible(FEW_ROWS, self._cost)
        self._source.run_checked(self._assign, (self._centers, labels), grain, self._cost, rows)


def label_few(X: Array, centers: Any) -> Ints | None:
    """The same labels for a few rows, where copying and checking the centres would be most of the work.

    Returns None if the rows are too many, or if anything about the centres or the distances needs a closer look.
    """
    if len(X) > FEW_ROWS or type(centers) is not np.ndarray or centers.shape[1:] != X.shape[1:] or not len(centers):
        return None
    if centers.dtype not in NATIVE[:2] or not (centers.flags.c_contiguous and centers.flags.aligned):
        return None
    queries, labels = np.array(X, np.float64, order="C"), np.empty(len(X), np.int32)
    return None if assign_few(queries, read_only(centers), labels, np.empty(len(X))) else labels
