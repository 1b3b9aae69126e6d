"""The choice between running a kernel inline and on threads."""

import functools
import os
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np

from fastkmeans.crew import Crew
from fastkmeans.kernels.jit import Pinned

# Costs throughout the package are estimates in CPU cycles on one core.
# Two threads broke even with one at about 200 us of work, and at about 30 us while the helper was awake.
THREAD_COST = 700_000
AWAKE_SHARE = 0.15
# Python sees Ctrl-C only between kernel calls, so a call is kept to about a fifth of a second.
ROUND_COST = 600_000_000


@functools.cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    limits = (os.environ.get(name, "").split(",")[0].strip() for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    cores = min([_usable_cores(), *(int(limit) for limit in limits if limit.isdigit() and int(limit) > 0)])
    return max(1, cores + 1 + int(n_jobs or -1))


_crew = functools.cache(Crew)
if hasattr(os, "register_at_fork"):  # a child inherits the crew but not its threads
    os.register_at_fork(after_in_child=_crew.cache_clear)
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


class Task:
    """A kernel that covers a range, with working memory for each thread. Its arguments must keep their types."""

    def __init__(
        self, kernel: Callable[..., int], n_jobs: int | None, new_scratch: Callable[[], Any] | None = None
    ) -> None:
        self._kernel, self._n_jobs, self._new_scratch = Pinned(kernel), n_jobs, new_scratch
        self.scratches = [] if new_scratch is None else [new_scratch()]

    @functools.cached_property
    def _available(self) -> int:
        return count_threads(self._n_jobs)

    def run(self, args: tuple[Any, ...], span: range, cost: float) -> int:
        """Call `kernel(share, *args[, scratch])` until `span` is covered, and add up what the calls return.

        Threads claim `span.step` items at a time. `cost` is that of one item.
        """
        share = np.array((span.start, span.stop, span.step), np.int64)
        # A task that runs again is one of a series, which repays waking the helpers.
        least = THREAD_COST if self._kernel.code is None else THREAD_COST * AWAKE_SHARE
        first = (share, *args, *self.scratches[:1])
        code, work = self._kernel.resolve(first), cost * (span.stop - span.start)
        if work < least:
            return code(*first)
        threads = min(self._available, len(span), 1 + int(work / least))
        while self._new_scratch and len(self.scratches) < threads:
            self.scratches.append(self._new_scratch())
        stride, result = span.step * threads * max(1, int(ROUND_COST / (cost * span.step))), 0
        for start in range(span.start, span.stop, stride):
            share[0], share[1] = start, min(start + stride, span.stop)
            calls = [(share, *args, *self.scratches[at : at + 1]) for at in range(threads)]
            result += code(*first) if threads == 1 else _crew(self._available - 1).share(code, calls)
        return result
