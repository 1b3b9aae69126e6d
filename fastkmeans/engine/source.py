"""A dense array of any dtype and layout, presented as blocks that kernels can read."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkmeans import parallel
from fastkmeans.engine.arrays import round_up
from fastkmeans.errors import not_finite
from fastkmeans.kernels.codes import Codes
from fastkmeans.kernels.rows import Array, Doubles, Frame, Longs, Rows
from fastkmeans.kernels.seeding import BLOCK
from fastkmeans.kernels.target import PANEL

NATIVE = tuple(np.dtype(dtype) for dtype in (np.float64, np.float32, np.float16, np.uint8))
MIN_BUDGET = 256 * 2**20
BLOCK_BYTES = 8 * 2**20
SAMPLE_ROWS = 64


def _narrowest_native(X: Array) -> np.dtype[Any]:
    """The smallest dtype that kernels read and that holds X as well as float64 does."""
    if X.dtype.kind == "f":
        return np.dtype(f"f{min(X.dtype.itemsize, 8)}")
    if X.dtype.kind == "b" or X.dtype == np.uint8:
        return np.dtype(np.uint8)
    low, high = int(X.min()), int(X.max())
    if low >= 0 and high <= 255:
        return np.dtype(np.uint8)
    peak = max(-low, high)
    return np.dtype(np.float16 if peak <= 2**11 and X.itemsize <= 2 else np.float32 if peak <= 2**24 else np.float64)


def as_rows(values: Array, first: int = 0, factors: Doubles | None = None) -> Rows:
    """A read-only view, so that X cannot be written and one compiled variant serves every array."""
    view = values.view(np.uint16 if values.dtype == np.float16 else values.dtype, np.ndarray)
    view.flags.writeable = False
    return Rows(view, first, factors)


class Source:
    """X, the threads that may read it, and the memory that may be spent on caches.

    A native array is read in place. Any other is converted once if it is to be read again and that makes it no
    wider, with the copy paid from the budget, and otherwise a block at a time on every pass.
    """

    def __init__(self, X: Array, n_jobs: int | None, *, reused: bool) -> None:
        self.X, self.n_jobs = X, n_jobs
        self.n, self.d = X.shape
        self.budget = max(X.nbytes, MIN_BUDGET)
        self.codes: Codes | None = None  # X in int8, once a screen has asked for it
        self._whole: Rows | None = None
        if X.dtype in NATIVE and X.flags.c_contiguous and X.flags.aligned:
            self.dtype, self._whole = X.dtype, as_rows(X)
            return
        self.dtype = _narrowest_native(X)
        size = X.size * self.dtype.itemsize
        if size <= BLOCK_BYTES or (reused and size <= X.nbytes):
            self._whole = self._convert(0, self.n)
            self.budget -= size

    def _convert(self, start: int, stop: int) -> Rows:
        return as_rows(np.array(self.X[start:stop], self.dtype, order="C"), start)

    def blocks(self) -> Iterator[Rows]:
        if self._whole is not None:
            yield self._whole
            return
        step = round_up(BLOCK_BYTES // (self.d * self.dtype.itemsize) + 1, BLOCK)
        for start in range(0, self.n, step):
            yield self._convert(start, start + step)

    def run(
        self,
        kernel: Callable[..., int],
        args: tuple[Any, ...],
        grain: int,
        cost: float,
        scratches: parallel.Scratches | None = None,
        block: Rows | None = None,
    ) -> int:
        """Run `kernel(share, rows, *args[, scratch])` over one block, or over all. `cost` is that of a row."""
        result = 0
        for rows in self.blocks() if block is None else (block,):
            span = range(rows.first, rows.first + len(rows.values), grain)
            result += parallel.run(kernel, (rows, *args), span, cost, self.n_jobs, scratches)
        return result

    def take(self, indices: Longs) -> Doubles:
        return np.ascontiguousarray(self.X[indices], np.float64)

    @functools.cached_property
    def sample(self) -> Doubles:
        """A few rows from all over X. Steps of the golden ratio fall in with no period of the data."""
        positions = np.arange(min(SAMPLE_ROWS, self.n)) * 0.6180339887498949 % 1
        sample = self.take((positions * self.n).astype(np.int64))
        if not np.abs(sample).max() < 1e154:
            raise not_finite(self.X)
        return sample

    @functools.cached_property
    def frame(self) -> Frame:
        """Centred on the typical row and scaled to its size, whatever a few outliers do."""
        sample = self.sample
        sizes = np.abs(sample - sample.mean(axis=0)).max(axis=1)
        typical = sample[np.argsort(sizes)[: len(sample) - len(sample) // 8]]
        origin = np.zeros(self.d + PANEL, np.float64 if self.dtype == np.float64 else np.float32)
        origin[: self.d] = typical.mean(axis=0)
        size = np.abs(typical - origin[: self.d]).max() or np.abs(origin).max() or 1.0
        limit = 400 if origin.dtype == np.float64 else 120
        return Frame(origin, 2.0 ** min(max(-math.frexp(size)[1], -limit), limit))

    @functools.cached_property
    def center_frame(self) -> Frame:
        """The same frame, for float64 centres."""
        return Frame(self.frame.origin.astype(np.float64), self.frame.scale)

    @functools.cached_property
    def reach(self) -> float:
        """A length in the frame that few rows exceed."""
        offsets = self.sample - self.frame.origin[: self.d]
        lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) * self.frame.scale
        return float(3 * lengths.max() - 2 * lengths.mean())

    @property
    def spare_bytes(self) -> int:
        return self.budget - (0 if self.codes is None else self.codes.words.nbytes)

    @property
    def exact_cost(self) -> float:
        """The cost of one float64 distance to a row that is in the cache."""
        return 8 + self.d / 3

    @property
    def read_cost(self) -> float:
        """The cost of fetching one row from memory, or from the cache if X is small."""
        return float(self.d * self.dtype.itemsize / (8 if self.X.nbytes > 2**24 else 32))
