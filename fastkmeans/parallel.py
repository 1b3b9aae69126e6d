"""The choice between running a kernel inline and on threads."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np

# Costs throughout the package are estimates in CPU cycles on one core.
# Two threads broke even with one at about 200 us of work.
THREAD_COST = 700_000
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


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="fastkmeans")


if hasattr(os, "register_at_fork"):  # a child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


class Scratches(list[Any]):
    """Working memory for a kernel, made on demand, one for each thread."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def first(self, count: int) -> list[Any]:
        while len(self) < count:
            self.append(self._make())
        return self[:count]


def run(
    kernel: Callable[..., int],
    args: tuple[Any, ...],
    span: range,
    cost: float,
    n_jobs: int | None,
    scratches: Scratches | None = None,
) -> int:
    """Call `kernel(share, *args[, scratch])` until `span` is covered, and add up what the calls return.

    Threads claim `span.step` items at a time. `cost` is that of one item.
    """
    work = cost * (span.stop - span.start)
    if work < THREAD_COST:
        share = np.array((span.start, span.stop, span.step), np.int64)
        return kernel(share, *args) if scratches is None else kernel(share, *args, scratches.first(1)[0])
    available = count_threads(n_jobs)
    threads = min(available, len(span), 1 + int(work / THREAD_COST))
    extras = [()] * threads if scratches is None else [(scratch,) for scratch in scratches.first(threads)]
    stride = span.step * threads * max(1, int(ROUND_COST / (cost * span.step)))
    result = 0
    for start in range(span.start, span.stop, stride):
        share = np.array((start, min(start + stride, span.stop), span.step), np.int64)
        helpers: list[Future[int]] = []
        with contextlib.suppress(RuntimeError):  # pools take no work once the main thread has ended
            helpers.extend(_pool(available - 1).submit(kernel, share, *args, *extra) for extra in extras[1:])
        result += kernel(share, *args, *extras[0])
        result += sum(helper.result() for helper in helpers if not helper.cancel())
    return result
