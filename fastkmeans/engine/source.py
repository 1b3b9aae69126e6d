"""A dense array of any dtype and layout, presented as blocks that kernels can read."""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkmeans.engine.arrays import read_only, round_up
from fastkmeans.engine.capacity import usable_memory
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import layout
from fastkmeans.kernels.codes import Codes
from fastkmeans.kernels.rows import Array, Doubles, Frame, Longs, Rows
from fastkmeans.kernels.seeding import BLOCK
from fastkmeans.kernels.target import PANEL
from fastkmeans.lazy import lazy
from fastkmeans.parallel import Task

NATIVE = tuple(np.dtype(dtype) for dtype in (np.float64, np.float32, np.float16, np.uint8))
MIN_BUDGET = 256 * 2**20
BLOCK_BYTES = 8 * 2**20
MIN_SAMPLE = 16
FAR_ROW = 32  # times the median distance; an origin between such rows and the rest would cost both 10 bits of a square
GOLDEN_STEPS = np.arange(64) * 0.6180339887498949 % 1


def _narrowest_native(X: Any) -> np.dtype[Any]:
    """The smallest dtype that kernels read and that holds X as well as float64 does."""
    if X.dtype.kind == "f":
        return np.dtype(f"f{min(X.dtype.itemsize, 8)}")
    if X.dtype.kind == "b" or X.dtype == np.uint8:
        return np.dtype(np.uint8)
    if not isinstance(X, np.ndarray) or _is_mapped(X):  # its range is not worth a pass over a disk
        return np.promote_types(X.dtype, np.float32).newbyteorder("=")
    low, high = int(X.min()), int(X.max())
    if low >= 0 and high <= 255:
        return np.dtype(np.uint8)
    peak = max(-low, high)
    return np.dtype(np.float16 if peak <= 2**11 and X.itemsize <= 2 else np.float32 if peak <= 2**24 else np.float64)


def as_rows(values: Array, first: int = 0, factors: Doubles | None = None) -> Rows:
    return Rows(read_only(values, np.uint16 if values.dtype.char == "e" else None), first, factors)


def native_dtypes(dtype: np.dtype[Any]) -> set[np.dtype[Any]]:
    """Those in which kernels may read an array of this dtype: for integers, it depends on their range."""
    peaks = [0]
    if dtype.kind in "iu":
        peaks += [min(peak, np.iinfo(dtype).max) * sign for peak in (2**8, 2**12, 2**25) for sign in (1, -1)]
    found = {_narrowest_native(np.array(peak, dtype)) for peak in peaks if peak >= 0 or dtype.kind == "i"}
    return (
        found | {np.promote_types(dtype, np.float32).newbyteorder("=")}
        if dtype.kind in "iu" and dtype != np.uint8
        else found
    )


def _is_mapped(X: Any) -> bool:
    return isinstance(X, np.memmap | mmap.mmap) or (isinstance(X, np.ndarray) and _is_mapped(X.base))


class Source:
    """X, the threads that may read it, and the memory that may be spent on caches.

    A native array is read in place. Any other is converted once if it is to be read again and that makes it no
    wider, with the copy paid from the budget, and otherwise a block at a time on every pass. Zarr and HDF5 arrays,
    and memory maps that do not fit in memory, are streamed: always read a block at a time.
    """

    def __init__(
        self, X: Any, n_jobs: int | None, *, reused: bool, memory: int | None = None, factors: Doubles | None = None
    ) -> None:
        self.X, self.n_jobs, self.factors = X, n_jobs, factors
        self.n, self.d = X.shape
        self.nbytes, in_numpy = self.n * self.d * X.dtype.itemsize, isinstance(X, np.ndarray)
        self.streamed = not in_numpy or (
            self.nbytes > BLOCK_BYTES and _is_mapped(X) and self.nbytes > usable_memory() / 2
        )
        self.budget = (
            min(max(self.nbytes // 2, MIN_BUDGET), usable_memory() // 8)
            if self.streamed
            else max(self.nbytes, MIN_BUDGET)
        )
        self.budget = self.budget if memory is None else memory
        self.codes: Codes | None = None  # X in int8, once a screen has asked for it
        self.is_island = False  # and so is not to be split again
        self._whole: Rows | None = None
        self.in_place = in_numpy and X.dtype in NATIVE and X.flags.c_contiguous and X.flags.aligned
        self.dtype = X.dtype if self.in_place else _narrowest_native(X)
        size = 0 if self.in_place else self.n * self.d * self.dtype.itemsize
        if not self.streamed and (size <= BLOCK_BYTES or (reused and size <= min(self.nbytes, self.budget))):
            self._whole = self._read(slice(0, self.n))
            self.budget -= size

    @property
    def in_one_block(self) -> bool:
        return self._whole is not None

    def _read(self, rows: slice) -> Rows:
        X = self.X
        if self.in_place:
            values = X[rows]
        elif isinstance(X, np.ndarray) and X.dtype in NATIVE and X.flags.f_contiguous and X.flags.aligned:
            values, bits = np.empty((rows.stop - rows.start, self.d), X.dtype), f"u{X.itemsize}"
            args = (read_only(X.T, bits), rows.start, values.view(bits))
            self.task(layout.transpose).run(args, range(0, len(values), 512), 2 * self.d)
        else:
            values = np.require(X[rows], self.dtype, ("C", "A"))
        return as_rows(values, rows.start, self.factors)

    def _slices(self) -> Iterator[slice]:
        """Blocks end where the file's chunks do, if memory allows, so that no chunk is decoded twice."""
        row_bytes = self.d * self.dtype.itemsize
        step = round_up(BLOCK_BYTES * (4 if self.streamed else 1) // row_bytes + 1, BLOCK)
        if chunks := getattr(self.X, "chunks", None):
            step = min(round_up(step, chunks[0]), max(step, self.budget // 2 // row_bytes))
        return (slice(start, min(start + step, self.n)) for start in range(0, self.n, step))

    def blocks(self, wanted: Callable[[slice], bool] | None = None) -> Iterator[Rows]:
        """All rows, but for blocks that are not `wanted` and would have to be fetched."""
        if self._whole is not None:
            return iter((self._whole,))
        return map(self._read, filter(wanted, self._slices()))

    def gather(self, indices: Longs) -> Array:
        """A copy of these rows, in X's dtype."""
        if isinstance(self.X, np.ndarray):
            return np.asarray(self.X.take(indices, axis=0) if self.in_place else self.X[indices])
        out = np.empty((len(indices), self.d), self.X.dtype)
        for rows in self._slices():
            if len(inside := np.flatnonzero((indices >= rows.start) & (indices < rows.stop))):
                first, last = int(indices[inside].min()), int(indices[inside].max())
                out[inside] = self.X[first : last + 1][indices[inside] - first]
        return out

    def gather_into(self, indices: Longs, out: Array) -> None:
        """The same for many rows of an X that is `in_place`, into memory that the caller reuses."""
        width = self.d * self.dtype.itemsize
        if width < layout.LINE:
            self.X.take(indices, axis=0, out=out, mode="clip")
        else:
            args = (read_only(self.X, np.uint8), np.ascontiguousarray(indices, np.int64), out.view(np.uint8))
            self._gather.run(args, range(0, len(indices), 2**16 // width + 1), 30 + width / 2)

    @lazy
    def _gather(self) -> Task:
        return self.task(layout.gather)

    def task(self, kernel: Callable[..., int], new_scratch: Callable[[], Any] | None = None) -> Task:
        return Task(kernel, self.n_jobs, new_scratch)

    def run(self, task: Task, args: tuple[Any, ...], grain: int, cost: float, block: Rows | None = None) -> int:
        """Run `kernel(share, rows, *args[, scratch])` over one block, or over all. `cost` is that of a row."""
        result, block = 0, block or self._whole
        for rows in self.blocks() if block is None else (block,):
            result += task.run((rows, *args), range(rows.first, rows.first + len(rows.values), grain), cost)
        return result

    def take(self, indices: Longs) -> Doubles:
        rows = np.ascontiguousarray(self.gather(indices), np.float64)
        return rows if self.factors is None else rows * self.factors[indices, None]

    @lazy
    def sample(self) -> Doubles:
        """A few rows from all over X. Steps of the golden ratio fall in with no period of the data."""
        positions = GOLDEN_STEPS[: min(self.n, max(MIN_SAMPLE, self.n // 512))]
        sample = self.take((positions * self.n).astype(np.int64))
        if not np.abs(sample).max() < 1e154:
            raise NotFiniteError
        return sample

    @lazy
    def frame(self) -> Frame:
        """Centred on the typical row and scaled to its size, whatever outliers or a minority of far rows do."""
        sample, count = self.sample, len(self.sample)
        middle = sample[np.abs(sample - sample.sum(axis=0) / count).max(axis=1).argmin()]
        sizes = np.abs(sample - middle).max(axis=1)
        order = sizes.argsort()[: count - count // 8]
        if sizes[order[-1]] > FAR_ROW * sizes[order[(count - 1) // 2]] > 0:
            order = order[sizes[order] <= FAR_ROW * sizes[order[(count - 1) // 2]]]
        typical = sample[order]
        origin = np.zeros(
            self.d + PANEL, np.float64 if self.dtype == np.float64 or self.factors is not None else np.float32
        )
        origin[: self.d] = typical.sum(axis=0) / len(typical)
        size = np.abs(typical - origin[: self.d]).max() or np.abs(origin).max() or 1.0
        limit = 400 if origin.dtype == np.float64 else 120
        return Frame(origin, 2.0 ** min(max(-math.frexp(size)[1], -limit), limit))

    @lazy
    def center_frame(self) -> Frame:
        """The same frame, for float64 centres."""
        return Frame(self.frame.origin.astype(np.float64), self.frame.scale)

    @lazy
    def reach(self) -> float:
        """A length in the frame that few rows exceed."""
        offsets = self.sample - self.frame.origin[: self.d]
        lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) * self.frame.scale
        return float(3 * lengths.max() - 2 * lengths.sum() / len(lengths))

    @property
    def spare_bytes(self) -> int:
        return self.budget - (0 if self.codes is None else self.codes.words.nbytes)

    @property
    def exact_cost(self) -> float:
        """The cost of one float64 distance to a row that is in the cache."""
        return 7 + self.d / 4.5

    @property
    def read_cost(self) -> float:
        """The cost of fetching one row from memory, or from the cache if X is small."""
        return float(self.d * self.dtype.itemsize / (8 if self.nbytes > 2**24 else 32))
