"""Lloyd's loop and its rule for stopping. Python runs this function as it stands, and small fits compile it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.totals import Totals

AT_LIMIT, UNCHANGED, AT_REST, STALLED = range(4)  # why the loop ended; until its limit, it goes on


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


class Leeway(NamedTuple):
    """What lets a back end make passes ahead of the loop, for as long as that is certain to go on."""

    passes: int
    tolerance: float
    stall: float
    before: float  # the inertia of the pass before the last


class Coasted(NamedTuple):
    """After such passes."""

    steps: list[tuple[float, float]]  # the inertia and the shift of those before the last
    centers: Doubles  # of the last
    totals: Totals


@inlined
def reason_to_stop(step: tuple[float, float, bool, bool], tolerance: float, stall: float, before: float) -> int:
    inertia, shift, changed, refilled = step
    if not changed and not refilled:
        return UNCHANGED
    if shift <= tolerance:
        return AT_REST
    return STALLED if stall > 0 and not refilled and inertia > before * (1 - stall) else AT_LIMIT


@inlined
def iterate(
    step: Callable[[Any, int], tuple[float, float, bool, bool]],
    variance: Callable[[Any], float],
    judge: Callable[..., int],
    state: Any,
    limits: Limits,
) -> tuple[int, int, float]:
    """Returns the number of iterations, why they ended, and the tolerance.

    A step assigns the rows and moves the centres to the means. It returns the inertia before the move, the sum of the
    squared shifts, whether a label changed, and whether an empty cluster was refilled. The judge is
    `reason_to_stop`, compiled or not.
    """
    tolerance, before = 0.0, np.inf
    for iteration in range(limits.max_iter):
        made = step(state, iteration)
        if iteration == 0 and limits.tol > 0:
            tolerance = limits.tol * variance(state)
        reason = judge(made, tolerance, limits.stall, before)
        if reason != AT_LIMIT:
            return iteration + 1, reason, tolerance
        before = made[0]
    return limits.max_iter, AT_LIMIT, tolerance
