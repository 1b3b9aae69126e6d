"""Where dense rows lie and how large they are, as judged from a few of them.

Screens work in a narrow dtype, so they first subtract an origin and scale the result. That frame decides only how
many close calls they leave, never a label.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import MAX_VALUE

MAX_PROBES = 64
GOLDEN_STEPS = np.arange(MAX_PROBES) * 0.6180339887498949 % 1
FAR_ROW = 32  # times the median distance; an origin between such rows and the rest would cost both 10 bits of a square


def take_probes(take: Callable[[Longs], Doubles], n: int, count: int = MAX_PROBES) -> Doubles:
    """Up to `count` of n rows from all over X. Steps of the golden ratio fall in with no period of the data."""
    probes = take((GOLDEN_STEPS[: min(n, count)] * n).astype(np.int64))
    if not np.abs(probes).max() < MAX_VALUE:
        raise NotFiniteError
    return probes


def locate(probes: Doubles, dtype: DTypeLike) -> tuple[Array, float]:
    """An origin of this dtype amid the typical rows, and their largest offset from it in any column.

    The farthest eighth of the probes has no say, and neither has a minority that lies far from the rest.
    """
    count = len(probes)
    middle = probes[np.abs(probes - probes.sum(axis=0) / count).max(axis=1).argmin()]
    sizes = np.abs(probes - middle).max(axis=1)
    order = sizes.argsort()[: count - count // 8]
    if sizes[order[-1]] > (limit := FAR_ROW * sizes[order[(count - 1) // 2]]) > 0:
        order = order[sizes[order] <= limit]
    typical = probes[order]
    origin = (typical.sum(axis=0) / len(typical)).astype(dtype)
    return origin, float(np.abs(typical - origin).max() or np.abs(origin).max() or 1.0)


def scale_for(size: float, limit: int) -> float:
    """The power of two, from 2^-limit to 2^limit, that brings this size just below 1."""
    return 2.0 ** min(max(-math.frexp(size)[1], -limit), limit)
