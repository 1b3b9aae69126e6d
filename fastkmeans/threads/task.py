"""The choice between running a kernel inline and on threads."""

import functools
import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import joblib
import numpy as np
import sklearn  # noqa: F401  (it loads an OpenMP library)
from threadpoolctl import ThreadpoolController

from fastkmeans._typing import Longs
from fastkmeans.compiler.jit import Specialized
from fastkmeans.threads import pool

# Costs throughout the package are estimates in CPU cycles on one core.
# Two threads broke even with one at about 50 us of work, and at about 20 us while the helper was awake.
THREAD_COST = 170_000
AWAKE_FRACTION = 0.4
# Python sees Ctrl-C only between kernel calls, so a call is kept to about a fifth of a second.
CALL_COST = 600_000_000

# `threadpool_limits` sets the limit of every OpenMP library, so any that allows more threads shows that there is none.
_OPENMP = ThreadpoolController().select(user_api="openmp").lib_controllers


@functools.cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())


def _most_threads() -> int:
    """More threads than cores would only take turns, and wait for each other."""
    return _usable_cores()


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _most_threads())
    cores = _usable_cores()
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        if (limit := os.environ.get(name, "").partition(",")[0].strip()).isdigit():
            cores = min(cores, int(limit) or cores)
    cores = min(cores, max([library.num_threads for library in _OPENMP], default=cores))
    return max(1, cores + 1 + int(n_jobs or -1))


def useful_threads(items: range, work: float, least: float) -> int:
    """How many can share these items, if one repays its part from `least` work on."""
    return min(len(items), 1 + int(work / least))


def interruptible(grain: int, cost: float) -> int:
    """The grain, or fewer items of this cost if so many would keep Ctrl-C waiting."""
    return min(grain, int(CALL_COST / cost) + 1)


_HEAD = struct.Struct("5q")  # of a job; this writes it three times as fast as NumPy does
_open_pool = functools.cache(pool.open_pool)
if hasattr(os, "register_at_fork"):  # a child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_open_pool.cache_clear)
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


class Call(NamedTuple):
    args: tuple[Any, ...]
    items: range
    work: float


NO_CALL = Call((), range(0), 0.0)


class Task:
    """A `threaded` kernel, with working memory for each thread. Its arguments must keep their types."""

    repeatable = False  # if so, it holds on to its `last` call
    last = NO_CALL

    def __init__(
        self, kernel: Callable[..., int], n_jobs: int | None, new_scratch: Callable[[], Any] | None = None
    ) -> None:
        self._kernel = kernel if isinstance(kernel, Specialized) else Specialized(kernel)
        self._n_jobs, self._new_scratch = n_jobs, new_scratch
        self.scratches = [] if new_scratch is None else [new_scratch()]
        self._own, self._available = tuple(self.scratches), 0
        self._job: Any = np.empty(pool.STAGE + 1, np.int64)  # enough for one thread

    def run(self, args: tuple[Any, ...], items: range, cost: float) -> int:
        """Call `kernel(job, *args[, scratch])` until `items` is covered, and add up what the calls return.

        Threads claim `items.step` items at a time. `cost` is that of one item.
        """
        _HEAD.pack_into(job := self._job, 0, items.start, items.stop, items.step, 0, 0)
        # A task that runs again is one of a series, which repays waking the helpers.
        least = THREAD_COST if self._kernel.code is None else THREAD_COST * AWAKE_FRACTION
        code, work = self._kernel.resolve((job, args, self._own)), cost * (items.stop - items.start)
        if self.repeatable:
            self.last = Call(args, items, work)
        if work < least:
            return code(job, args, self._own)
        threads = self._enlist(code, args, useful_threads(items, work, least))
        job, helpers = self._job, self._helpers(threads)
        stride, result = items.step * threads * max(1, int(CALL_COST / (cost * items.step))), 0
        for start in range(items.start, items.stop, stride):
            job[: pool.POOL_SIZE + 1] = start, min(start + stride, items.stop), items.step, *helpers
            result += code(job, args, self._own)
        return result

    def keep_call(self) -> Longs:
        """The last call as a job for `repeat_call`. It is valid until this task runs again."""
        (args, items, work), code = self.last, self._kernel.code
        assert code is not None
        threads = self._enlist(code, args, useful_threads(items, work, THREAD_COST * AWAKE_FRACTION))
        own = pool.HEADER + pool.SLOT * (threads - 1)
        job = self._job[: own + pool.SLOT].copy()
        job[: pool.POOL_SIZE + 1] = items.start, items.stop, items.step, *self._helpers(threads)
        job[pool.START], job[pool.OWN], job[pool.STAGE] = items.start, own, own
        code(job, args, self._own)
        return job

    def _enlist(self, code: Callable[..., int], args: tuple[Any, ...], wanted: int) -> int:
        """Give up to so many threads their working memory, and return their number."""
        self._available = self._available or self._new_job()
        threads = min(self._available, wanted)
        while self._new_scratch and len(self.scratches) < threads:
            self._job[pool.STAGE] = pool.HEADER + pool.SLOT * (len(self.scratches) - 1)
            code(self._job, args, (scratch := self._new_scratch(),))
            self.scratches.append(scratch)
        return threads

    def _helpers(self, threads: int) -> tuple[int, ...]:
        """The words of a job from HELPERS to POOL_SIZE."""
        return (threads - 1, 0, *_open_pool(), self._available - 1) if threads > 1 else (0,) * 5

    def _new_job(self) -> int:
        """Returns the number of threads that it has room for."""
        available = min(count_threads(self._n_jobs), pool.MAX_HELPERS + 1)
        self._job = np.empty(pool.HEADER + pool.SLOT * available, np.int64)
        return available
