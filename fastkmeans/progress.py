"""The optional progress bar."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator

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
        yield bar.update
        bar.total = bar.n
