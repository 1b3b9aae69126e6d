"""How much memory this process may use."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def usable_memory() -> int:
    """The least of the machine's memory, the container's limit and the process's own. Windows reports no limit."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_DATA)[0]]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def require_room(shape: tuple[int, int], dtype: DTypeLike, what: str) -> None:
    """The system may grant an array that is too large, and then kill the process that fills it."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    if size > 2**28 and size > usable_memory():
        raise MemoryError(
            f"{shape[0]:,} x {shape[1]:,} {what} need {size / 1e9:,.1f} GB, and this process may use "
            f"{usable_memory() / 1e9:,.1f} GB. Ask for less at a time."
        )


def new_distances(n: int, count: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    require_room((n, count), dtype, "distances")
    return np.empty((n, count), dtype)
