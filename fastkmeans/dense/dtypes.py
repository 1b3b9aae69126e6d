"""The dtypes that kernels read, and the choice among them for an array of any other."""

import mmap
from typing import Any

import numpy as np

NATIVE = tuple(np.dtype(dtype) for dtype in (np.float64, np.float32, np.float16, np.uint8, np.int8))
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # NumPy has none, so only `Shards` hold this, and give out float32
STORED = (*NATIVE, BFLOAT16)


def is_mapped(X: Any) -> bool:
    return isinstance(X, np.memmap | mmap.mmap) or (isinstance(X, np.ndarray) and is_mapped(X.base))


def narrowest_native(X: Any) -> np.dtype[Any]:
    """The smallest dtype that kernels read and that holds X as well as float64 does."""
    if X.dtype.kind == "f":
        return np.dtype(f"f{min(X.dtype.itemsize, 8)}")
    if X.dtype.itemsize == 1:
        return np.dtype(np.int8 if X.dtype.kind == "i" else np.uint8)
    if not isinstance(X, np.ndarray) or is_mapped(X):  # its range is not worth a pass over a disk
        return np.promote_types(X.dtype, np.float32).newbyteorder("=")
    low, high = int(X.min()), int(X.max())
    if low >= 0 and high <= 255:
        return np.dtype(np.uint8)
    if low >= -128 and high <= 127:
        return np.dtype(np.int8)
    peak = max(-low, high)
    return np.dtype(np.float16 if peak <= 2**11 and X.itemsize <= 2 else np.float32 if peak <= 2**24 else np.float64)


def native_dtypes(dtype: np.dtype[Any]) -> set[np.dtype[Any]]:
    """All those that `narrowest_native` may give for this dtype. For integers that depends on their range."""
    if dtype.kind not in "iu" or dtype.itemsize == 1:
        return {narrowest_native(np.zeros(1, dtype))}
    examples = np.array([0, -1, 2**8, 2**12, 2**25]).clip(np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**25))
    return {*map(narrowest_native, examples.astype(dtype)[:, None]), np.promote_types(dtype, np.float32)}
