"""Rows in this process that are not one NumPy array, and are read where they lie."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastkmeans._typing import Array, Longs
from fastkmeans.capacity import require_room
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.dense.dtypes import BFLOAT16, NATIVE, is_mapped

MIN_VIEWED_BYTES = 2**19  # smaller shards are joined, a block at a time, since a block costs some Python in every pass


def _widen(values: Array) -> Array:
    if values.dtype != BFLOAT16:
        return values
    return np.left_shift(values["bfloat16"], 16, dtype=np.uint32).view(np.float32)


def as_readable(values: Array) -> Any:
    """Rows that `Shards.stored` has given, in a form that the rest of the package can use."""
    return Shards([values]) if values.dtype == BFLOAT16 else values


class Shards:
    """Arrays of equal width, one after another. Indexing by a slice or by row numbers gives a NumPy array."""

    ndim = 2

    def __init__(self, parts: Sequence[Array]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.shape, dtypes = (int(self._starts[-1]), parts[0].shape[1]), {part.dtype for part in parts}
        self.dtype = np.result_type(*(np.float32 if dtype == BFLOAT16 else dtype for dtype in dtypes))
        self.stored_dtype = BFLOAT16 if dtypes == {BFLOAT16} else self.dtype
        self.mapped = any(map(is_mapped, parts))
        # Kernels can read every shard as it is.
        self.in_place = len(dtypes) == 1 and self.stored_dtype in (*NATIVE, BFLOAT16)
        self.in_place &= all(part.flags.c_contiguous and part.flags.aligned for part in parts)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Longs) -> Array:
        return _widen(self.stored(rows))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        require_room(self.shape[0] * self.shape[1] * self.dtype.itemsize, "The rows of X, as one array,")
        return np.asarray(self[:], dtype)

    def stored(self, rows: slice | Longs) -> Array:
        """In `stored_dtype`. A slice within one shard is a view."""
        starts = self._starts
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            touched = range(starts.searchsorted(start, "right") - 1, starts.searchsorted(stop))
            pieces = [self._cast(self._parts[p][max(start - starts[p], 0) : stop - starts[p]]) for p in touched]
            return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        owners, out = starts.searchsorted(rows, "right") - 1, np.empty((len(rows), self.shape[1]), self.stored_dtype)
        order, step = np.argsort(owners, kind="stable"), MIN_VIEWED_BYTES // out.strides[0] + 1
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            for some in (places[at : at + step] for at in range(0, len(places), step)):  # no second copy of them all
                out[some] = self._cast(self._parts[p := owners[some[0]]][rows[some] - starts[p]])
        return out

    def _cast(self, values: Array) -> Array:
        return values if values.dtype == self.stored_dtype else _widen(values).astype(self.dtype, copy=False)

    def spans(self) -> list[tuple[int, int, bool]]:
        """Stretches that cover the rows, and whether each can be read in place. They end where seeding's blocks do."""
        least, n = MIN_VIEWED_BYTES // (self.shape[1] * self.stored_dtype.itemsize), len(self)
        spans, done = list[tuple[int, int, bool]](), 0
        for first, end in itertools.pairwise(self._starts.tolist()):
            start, stop = first + -first % POTENTIAL_BLOCK, end - end % POTENTIAL_BLOCK * (end < n)
            if self.in_place and stop - start > least:
                spans, done = [*spans, (done, start, False), (start, stop, True)], stop
        return [span for span in (*spans, (done, n, False)) if span[0] < span[1]]


class Vectors(Shards):
    """An array of objects, each of which is one row."""

    mapped = in_place = False

    def __init__(self, cells: Array, dtype: np.dtype[Any]) -> None:
        self._cells, self.shape = cells, (len(cells), len(cells[0]))
        self.dtype = self.stored_dtype = dtype

    def stored(self, rows: slice | Longs) -> Array:
        return np.array(self._cells[rows].tolist(), self.dtype).reshape(-1, self.shape[1])

    def spans(self) -> list[tuple[int, int, bool]]:
        return [(0, len(self), False)]
