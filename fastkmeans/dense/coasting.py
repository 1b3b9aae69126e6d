"""Lloyd's ordinary passes, one after another in one compiled call.

Between two passes over many rows, Python finds the caches cold, and the helper threads wait for it. So the calls of one
pass are kept and made again. Whatever is out of the ordinary ends that, and is left to Python.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.descent import Leeway, reason_to_stop
from fastkmeans.data.totals import INERTIAS, SHIFTS, WEIGHTS
from fastkmeans.dense.sums import CANCELLED, RADII
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import FLOAT64_SLACK
from fastkmeans.simd.memory import get, load_where, store_where
from fastkmeans.simd.ops import lane_numbers, minimum
from fastkmeans.threads.native import peek
from fastkmeans.threads.pool import repeat_call
from fastkmeans.threads.task import CALL_COST, Task

MIN_PASSES = 3  # keeping the calls costs as much as two passes through Python
MAX_LOGGED = 2**15  # values
NOT_FINITE = -1


class Tables(NamedTuple):
    """What the kept calls read and write."""

    centers: Doubles  # (k, d)
    radii: Doubles  # (k,)
    means: Doubles  # (k, d)
    summary: Doubles  # (SUMMARY_ROWS, k)


class Allowance(NamedTuple):
    """How many float64 distances close calls may need before the planner wants to look again."""

    counters: Longs  # the address of each thread's count
    by_pass: float
    besides: float  # with those counted so far


@inlined
def _copy(source: Doubles, start: int, target: Doubles, at: int, count: int) -> None:
    for j in range(0, count, 8):
        inside = lane_numbers(8) < minimum(count - j, 8)
        store_where(target, at + j, load_where(source, start + j, inside), inside)


@kernel
def coast(calls: Longs, tables: Tables, leeway: Leeway, allowance: Allowance, log: Doubles) -> tuple[int, int]:
    """The last two calls move the rows and summarise. log[pass] gets the inertias and shifts from before that pass.

    Returns the number of passes, and how many rows moved in the last.
    """
    summary, k, before, moved = tables.summary, tables.radii.size, leeway.before, 1
    for passes in range(leeway.passes):
        inertia = shift = settled = 0.0
        ordinary = True
        for c in range(k):
            inertia, shift = inertia + get(summary, INERTIAS * k + c), shift + get(summary, SHIFTS * k + c)
            ordinary &= get(summary, WEIGHTS * k + c) > 0 and get(summary, CANCELLED * k + c) == 0
        for thread in range(allowance.counters.size):
            settled += peek(get(allowance.counters, thread))
        # Python adds these up in another order, so it is left to decide where that could matter.
        step = inertia * (1 + FLOAT64_SLACK), shift * (1 - FLOAT64_SLACK), moved > 0, False
        ordinary &= settled <= allowance.besides + passes * allowance.by_pass
        if not ordinary or reason_to_stop(step, leeway.tolerance, leeway.stall, before):
            return passes, moved
        before = inertia
        _copy(summary, INERTIAS * k, log, 2 * passes * k, 2 * k)
        _copy(summary, RADII * k, tables.radii, 0, k)
        _copy(tables.means, 0, tables.centers, 0, tables.means.size)
        for call in range(calls.size):
            result = repeat_call(get(calls, call))
            if call == calls.size - 2:
                moved = result
            elif result < 0 or (result > 0 and call < calls.size - 2):
                return passes, NOT_FINITE
    return leeway.passes, moved


def count_passes(tasks: list[Task], k: int, threads: int, leeway: Leeway) -> int:
    """How many may be made in one call, which Ctrl-C must wait for."""
    work = sum(task.last.work / min(threads, len(task.last.items)) for task in tasks)
    passes = min(leeway.passes, int(CALL_COST / work), MAX_LOGGED // k + MIN_PASSES)
    return passes if passes >= MIN_PASSES else 0


def repeat_passes(
    jobs: list[Longs], tables: Tables, leeway: Leeway, allowance: Allowance
) -> tuple[list[tuple[float, float]], int]:
    """Returns the inertia and the shift from before each pass that was made, and how many rows moved in the last."""
    calls, log = np.array([job.ctypes.data for job in jobs]), np.empty((leeway.passes, 2, len(tables.radii)))
    passes, moved = coast(calls, tables, leeway, allowance, log)
    if moved == NOT_FINITE:
        raise NotFiniteError
    return [(inertia, shift) for inertia, shift in np.add.reduce(log[:passes], axis=2).tolist()], moved
