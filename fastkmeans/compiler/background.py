"""Work that Ctrl-C must not land in, such as Numba's compiler, which it would leave locked or half updated."""

import _thread
import atexit
import os
import threading
from collections.abc import Callable
from typing import Any

from fastkmeans._typing import Result

POLL_SECONDS = 0.1  # on Windows, a wait without a time limit is deaf to Ctrl-C

_running: set[Any] = set()  # a held lock for each call under way


def in_background(function: Callable[..., Result], *args: Any) -> Result:
    """Call the function where no signal handler runs. An interrupt ends the wait at once, and the call goes on.

    `threading` and `concurrent.futures` take locks in Python code, where an interrupt can strand them.
    """
    main = threading.main_thread()
    if threading.get_ident() != main.ident or not main.is_alive():
        return function(*args)
    results: list[Result] = []
    errors: list[BaseException] = []
    done = _thread.allocate_lock()

    def work() -> None:
        _running.add(done)
        try:
            results.append(function(*args))
        except BaseException as error:
            errors.append(error)
        _running.discard(done)
        done.release()

    done.acquire()
    _thread.start_new_thread(work, ())
    while not done.acquire(timeout=POLL_SECONDS):
        pass
    if errors:
        raise errors.pop()
    return results[0]


@atexit.register
def _wait_for_abandoned_calls() -> None:
    """They would crash as the libraries that they run in are unloaded."""
    while calls := list(_running):
        calls[0].acquire(timeout=POLL_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
