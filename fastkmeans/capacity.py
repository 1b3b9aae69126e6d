"""How much memory this process may use, and the refusal of calls that need more."""

import sys
from typing import Any

import numpy as np
import proclimits
from numpy.typing import DTypeLike, NDArray

SMALL = 2**26  # bytes that are not worth a look at the limits


def usable_memory() -> int:
    """The least of the machine's memory, the limit of the container or job, and the process's own limits."""
    container = proclimits.get_memory_budget()
    limits = [sys.maxsize, proclimits.get_machine_memory_bytes(), container and container.limit]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    return min(limit for limit in limits if limit and limit > 0)


def require_room(size: float, what: str, remedy: str = "Ask for less at a time.") -> None:
    """The system may grant arrays that are too large, and then kill the process that fills them."""
    if size > SMALL and size > (usable := usable_memory()):
        raise MemoryError(
            f"{what} need {size / 1e9:,.1f} GB, and this process may use {usable / 1e9:,.1f} GB. {remedy}"
        )


def require_tables(count: float, k: int, d: int, more: float = 0) -> None:
    """Room for `count` float64 tables of the centres' size, and `more` bytes."""
    if (size := count * 8 * int(k) * d + more) > SMALL:
        require_room(size, f"{k:,} centres of {d:,} columns and their working memory", "Use fewer of either.")


def new_distances(n: int, count: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    require_room(n * count * np.dtype(dtype).itemsize, f"{n:,} x {count:,} distances")
    return np.empty((n, count), dtype)


def new_ranking(n: int, count: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    require_room(n * count * 16, f"{n:,} x {count:,} distances and their indices")
    return np.empty((n, count)), np.empty((n, count), np.int64)
