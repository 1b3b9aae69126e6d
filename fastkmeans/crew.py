"""Helper threads that stay awake between the passes of a fit.

Waking a thread takes up to 100 us, and so does a collision over the GIL. So helpers wait in a kernel for a quarter of
a millisecond before they sleep, and each side signals the other as it gives the GIL up.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from fastkmeans.kernels.rows import Longs
from fastkmeans.kernels.signals import GRACE, signal_and_watch


class _Round(NamedTuple):
    function: Callable[..., int]
    unclaimed: list[tuple[Any, ...]]  # arguments, for one call each
    results: SimpleQueue[int | BaseException]
    finished: Longs


def _claim(calls: list[Any]) -> Any:
    """One of the calls or None. No other thread gets the same."""
    try:
        return calls.pop() if calls else None
    except IndexError:
        return None


class Crew:
    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="fastkmeans")
        self._posted, self._unread = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._round = _Round(int, [], SimpleQueue(), self._unread)
        self._shifts: list[Future[None]] = []  # one for each helper that is awake
        signal_and_watch(self._unread, self._unread, 0, 0)  # a helper must not be the one to compile it

    def share(self, function: Callable[..., int], calls: list[tuple[Any, ...]]) -> int:
        """Make the first call here, and the others on whichever helpers turn up before it ends. Returns their sum."""
        work = self._round = _Round(function, calls[1:], SimpleQueue(), np.zeros(1, np.int64))
        taken = len(calls) - 1
        try:
            self._wake(taken)
            self._posted[0] += 1
            total = function(*calls[0])
        finally:
            while _claim(work.unclaimed):
                taken -= 1
        signal_and_watch(self._unread, work.finished, taken, 0)
        for _ in range(taken):
            if isinstance(result := work.results.get(), BaseException):
                raise result
            total += result
        return total

    def _wake(self, count: int) -> None:
        shifts = self._shifts = [shift for shift in self._shifts if not shift.done()]
        if len(shifts) < count:
            with contextlib.suppress(RuntimeError):  # pools take no work once the main thread has ended
                shifts.extend([self._pool.submit(self._help) for _ in range(count - len(shifts))])

    def _help(self) -> None:
        while True:
            seen = int(self._posted[0])
            # A round that is posted just as the wait runs out still counts on this helper.
            if not signal_and_watch(self._take_turn(), self._posted, seen + 1, GRACE) and not self._round.unclaimed:
                return

    def _take_turn(self) -> Longs:
        """Make a call of the latest round, if one is left. Returns the counter to raise."""
        work = self._round
        if (args := _claim(work.unclaimed)) is None:
            return self._unread
        try:
            work.results.put(work.function(*args))
        except BaseException as error:
            work.results.put(error)
        return work.finished
