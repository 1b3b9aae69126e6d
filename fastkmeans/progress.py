"""The optional progress bar."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(shown: bool, title: str, steps: int) -> Iterator[Callable[[], object] | None]:
    """Yield a function that counts one of at most `steps` steps, or None if no bar is wanted."""
    if not shown:
        yield None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: install it, or the `progress` extra.") from error
    with tqdm(total=steps, desc=title, unit="step") as bar:
        yield bar.update
        bar.total = bar.n
