"""How much memory this process may use."""

import contextlib
import os
import sys
from pathlib import Path


def usable_memory() -> int:
    """The least of the machine's memory, the container's limit and the process's own. Windows reports no limit."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_DATA)[0]]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
