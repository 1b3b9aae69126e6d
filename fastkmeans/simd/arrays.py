"""NumPy arrays as kernels want them."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastkmeans._typing import Array

CACHE_LINE = 64  # bytes


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: DTypeLike, fill: ArrayLike | None = None) -> Array:
    """An array that starts on a cache line: a vector load that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: Any = np.empty(size + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # NumPy's own ways take four times as long
    array = np.ndarray(shape, dtype, memory, -address % CACHE_LINE)
    if fill is not None:
        array[...] = fill
    return array


def read_only(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A contiguous view that kernels cannot write to. One compiled variant then serves every array of its dtype."""
    view = np.ascontiguousarray(array).view(dtype or array.dtype)
    view.setflags(write=False)
    return view


def squared_norms(rows: Array) -> Array:
    """Of each row. BLAS would start its own threads, and its bits can depend on their number."""
    return np.einsum("ij,ij->i", rows, rows)
