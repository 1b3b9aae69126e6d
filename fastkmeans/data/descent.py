"""Lloyd's loop and its rule for stopping. Python runs this function as it stands, and small fits compile it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.totals import Totals

AT_LIMIT, UNCHANGED, AT_REST, STALLED = range(4)  # why the loop ended


class Limits(NamedTuple):
    max_iter: int
    tol: float  # the centres rest when their squared shifts sum to this fraction of the variance of the data
    stall: float  # if positive, also stop when an iteration lowers the inertia by less than this fraction


class Solution(NamedTuple):
    """A whole run of Lloyd's algorithm."""

    centers: Doubles  # exactly representable in the published dtype
    labels: Any
    totals: Totals
    n_iter: int
    history: list[float]  # the inertia at the start of each iteration, then the final one

    @property
    def inertia(self) -> float:
        return self.totals.inertia


@inlined
def iterate(
    step: Callable[[Any, int], tuple[float, float, bool, bool]],
    variance: Callable[[Any], float],
    state: Any,
    limits: Limits,
) -> tuple[int, int, float]:
    """Returns the number of iterations, why they ended, and the tolerance.

    A step assigns the rows and moves the centres to the means. It returns the inertia before the move, the sum of the
    squared shifts, whether a label changed, and whether an empty cluster was refilled.
    """
    tolerance, before = 0.0, np.inf
    for iteration in range(limits.max_iter):
        inertia, shift, changed, refilled = step(state, iteration)
        if iteration == 0 and limits.tol > 0:
            tolerance = limits.tol * variance(state)
        if not changed and not refilled:
            return iteration + 1, UNCHANGED, tolerance
        if shift <= tolerance:
            return iteration + 1, AT_REST, tolerance
        if limits.stall > 0 and not refilled and inertia > before * (1 - limits.stall):
            return iteration + 1, STALLED, tolerance
        before = inertia
    return limits.max_iter, AT_LIMIT, tolerance
