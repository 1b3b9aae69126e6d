"""The form that a CSR matrix must have for the kernels, and the columns of it that hold a value."""

from typing import Any, NamedTuple

import numpy as np

from fastkmeans._typing import Array, Longs
from fastkmeans.compiler.jit import kernel
from fastkmeans.simd.arrays import read_only
from fastkmeans.simd.memory import get, load_where
from fastkmeans.simd.ops import lane_numbers, minimum, splat, total, where

MIN_DROPPED, KEPT_FRACTION = 4096, 0.8  # narrower or fuller matrices do not repay a copy of their indices
VALUES_AT_ONCE = 16


@kernel
def is_canonical(starts: Array, indices: Array, d: int) -> bool:
    """Whether the rows follow one another, with indices that ascend within each and lie in range."""
    size, descents = get(starts, starts.size - 1), 0
    if get(starts, 0) != 0 or size != indices.size:
        return False
    for i in range(starts.size - 1):
        start, stop = get(starts, i), get(starts, i + 1)
        if not start <= stop <= size or (start < stop and (get(indices, start) < 0 or get(indices, stop - 1) >= d)):
            return False
        if 0 < start < stop:
            descents += get(indices, start) <= get(indices, start - 1)
    found = splat(0, VALUES_AT_ONCE)
    for p in range(1, size, VALUES_AT_ONCE):
        inside = lane_numbers(VALUES_AT_ONCE) < minimum(size - p, VALUES_AT_ONCE)
        falls = inside & (load_where(indices, p, inside) <= load_where(indices, p - 1, inside))
        found = where(falls, found + 1, found)
    return total(found) == descents


def canonical(X: Any) -> Any:
    """float32 or float64 CSR that kernels can trust. It is X itself if that is fit."""
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64)
    starts, indices = X.indptr, X.indices
    sound = starts.shape == (X.shape[0] + 1,) and indices.shape == X.data.shape and indices.ndim == 1
    sound = sound and starts.dtype == indices.dtype and indices.dtype in (np.int32, np.int64)
    if not (sound and is_canonical(read_only(starts), read_only(indices), X.shape[1])):
        X = type(X)((X.data, indices, starts), shape=X.shape, copy=True)
        X.check_format(full_check=True)
        X.sum_duplicates()
    return X


def used_columns(X: Any) -> tuple[Longs, Array]:
    """The columns that hold a value, and X's indices counted among those alone."""
    used, slots = np.zeros(X.shape[1], bool), np.empty(X.shape[1], X.indices.dtype)
    used[X.indices] = True
    columns = np.flatnonzero(used)
    slots[columns] = np.arange(len(columns))
    return columns, slots.take(X.indices)


class Columns(NamedTuple):
    """Those that a fit works on, out of `width`."""

    kept: Longs | None  # None for all
    width: int

    @property
    def fraction(self) -> float:
        return 1.0 if self.kept is None else len(self.kept) / self.width

    def widen(self, centers: Array) -> Array:
        if self.kept is None:
            return centers
        wide = np.zeros((len(centers), self.width), centers.dtype)
        wide[:, self.kept] = centers
        return wide


def drop_empty_columns(X: Any) -> tuple[Any, Columns]:
    """Hashed features leave most columns empty, and those would fill most of every table of centres."""
    if not isinstance(X, np.ndarray) and hasattr(X, "indptr") and X.shape[1] >= MIN_DROPPED:
        kept, indices = used_columns(X)
        if 0 < len(kept) < KEPT_FRACTION * X.shape[1]:
            return type(X)((X.data, indices, X.indptr), shape=(X.shape[0], len(kept))), Columns(kept, X.shape[1])
    return X, Columns(None, X.shape[1])
