"""The `sitecustomize` module of the Python that `extended` runs under Wine."""

import ctypes
import site
import sys
import time
from pathlib import Path

TICKS_PER_SECOND = 64


def missing(*args):
    raise OSError("Wine 8 has no GetProcessInformation.")


def coarse_time():
    return time.time_ns() * TICKS_PER_SECOND // 10**9 / TICKS_PER_SECOND


# proclimits looks this function up on import, but calls it only inside a job that has a memory limit.
ctypes.WinDLL.GetProcessInformation = staticmethod(missing)
# Dask spins until five readings of the clock are equal. They are on Windows, but Wine's clock is too fine.
time.time = coarse_time
site.addsitedir(Path(sys.prefix).with_name("packages"))
