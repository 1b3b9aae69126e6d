"""The optional progress bar."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event

_NO_BAR = contextlib.nullcontext()


def progress_bar(
    shown: bool, title: str, steps: int
) -> contextlib.AbstractContextManager[Callable[..., object] | None]:
    """Gives a function that counts one, or a given number, of at most `steps` steps, or None if no bar is wanted."""
    return _bar(title, steps) if shown else _NO_BAR


@contextlib.contextmanager
def _bar(title: str, steps: int) -> Iterator[Callable[..., object]]:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: install it, or the `progress` extra.") from error
    # Ctrl-C or a fork can strand the lock that tqdm's bars share with its monitor thread, so this bar has its own.
    apart = {"_lock": threading.RLock(), "_instances": weakref.WeakSet(tqdm._instances), "monitor_interval": 0}
    with type("Bar", (tqdm,), apart)(total=steps, desc=title, unit="step", miniters=1) as bar:
        with event.install_listener("numba:compile", _CompileNotice(bar)):
            yield bar.update
        bar.total = bar.n


class _CompileNotice(event.Listener):
    """Says why a bar stands still. A kernel's callees are compiled inside its own compilation."""

    def __init__(self, bar: Any) -> None:
        self._bar, self._depth = bar, 0

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        if self._depth == 1:
            self._bar.set_postfix_str("compiling")

    def on_end(self, _: event.Event) -> None:
        self._depth = max(self._depth - 1, 0)  # another thread may have begun before the bar did
        if self._depth == 0:
            self._bar.set_postfix_str("")
