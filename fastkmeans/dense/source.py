"""A dense array of any dtype and layout, presented as blocks that kernels can read."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.capacity import usable_memory
from fastkmeans.data.frame import locate, scale_for, take_probes
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.dense import layout
from fastkmeans.dense.costs import COSTS, exact_cost
from fastkmeans.dense.dtypes import BFLOAT16, NATIVE, is_mapped, narrowest_native
from fastkmeans.dense.rows import Frame, Rows, as_rows
from fastkmeans.dense.shards import Shards, as_readable
from fastkmeans.dense.yinyang.codes import Codes
from fastkmeans.errors import NotFiniteError
from fastkmeans.lazy import lazy
from fastkmeans.simd.arrays import aligned, read_only, round_up, squared_norms
from fastkmeans.simd.target import PANEL
from fastkmeans.threads.task import THREAD_COST, Task, count_threads

MIN_BUDGET = 256 * 2**20
BLOCK_BYTES = 8 * 2**20
FILLED_ALONE = 2**18  # values
MIN_PROBES, ROWS_PER_PROBE = 16, 512


class Source:
    """X, the threads that may read it, and the memory that may be spent on caches.

    A native array is read in place. Any other is converted once if it is to be read again and that makes it no
    wider, with the copy paid from the budget, and otherwise a block at a time on every pass. Zarr and HDF5 arrays,
    and memory maps that do not fit in memory, are streamed: always read a block at a time. `Shards` count as arrays.
    """

    def __init__(
        self, X: Any, n_jobs: int | None, *, reused: bool, memory: int | None = None, factors: Doubles | None = None
    ) -> None:
        self.X, self.n_jobs, self.factors = X, n_jobs, factors
        self.n, self.d = X.shape
        in_numpy, self._shards = isinstance(X, np.ndarray), X if isinstance(X, Shards) else None
        stored = X.stored_dtype if self._shards else X.dtype
        self.nbytes = self.n * self.d * stored.itemsize
        large_map = self.nbytes > BLOCK_BYTES and (X.mapped if self._shards else is_mapped(X))
        self.streamed = not (in_numpy or self._shards) or (large_map and self.nbytes > usable_memory() / 2)
        if memory is None and self.streamed:
            memory = min(max(self.nbytes // 2, MIN_BUDGET), usable_memory() // 8)
        self.budget = max(self.nbytes, MIN_BUDGET) if memory is None else memory
        self.codes: Codes | None = None  # X in int8, once a screen has asked for it
        self.is_island = False  # if so, it is not split into islands again
        self._whole: Rows | None = None
        self.in_place = in_numpy and X.dtype in NATIVE and X.flags.c_contiguous and X.flags.aligned
        self.dtype = stored if self.in_place or stored == BFLOAT16 else narrowest_native(X)
        byte_cost = COSTS.memory_byte if self.nbytes > COSTS.cached_bytes else COSTS.cached_byte
        self.exact_cost, self.read_cost = exact_cost(self.d), self.d * self.dtype.itemsize * byte_cost  # of one row
        spans = X.spans() if self._shards else [(0, self.n, self.in_place)]
        self._spans, size = spans, 0 if spans == [(0, self.n, True)] else self.n * self.d * self.dtype.itemsize
        converted = reused and size <= min(self.nbytes, self.budget) and not any(viewed for *_, viewed in spans)
        if not self.streamed and (size <= BLOCK_BYTES or converted):
            self._whole = self._read(slice(0, self.n))
            self.budget -= size

    def _read(self, rows: slice) -> Rows:
        X = self.X
        if self.in_place:
            values = X[rows]
        elif isinstance(X, np.ndarray) and X.dtype in NATIVE and X.flags.f_contiguous and X.flags.aligned:
            values, bits = np.empty((rows.stop - rows.start, self.d), X.dtype), f"u{X.itemsize}"
            args = (read_only(X.T, bits), rows.start, values.view(bits))
            self.task(layout.copy_transposed).run(args, range(0, len(values), 512), 2 * self.d)
        else:
            values = np.require(X.stored(rows) if self._shards else X[rows], self.dtype, ("C", "A"))
        return as_rows(values, rows.start, self.factors)

    def slices(self) -> Iterator[slice]:
        """Blocks end where the file's chunks do, if memory allows, so that no chunk is decoded twice."""
        row_bytes = self.d * self.dtype.itemsize
        step = round_up(BLOCK_BYTES * (4 if self.streamed else 1) // row_bytes + 1, POTENTIAL_BLOCK)
        if chunks := getattr(self.X, "chunks", None):
            step = min(round_up(step, chunks[0]), max(step, self.budget // 2 // row_bytes))
        for first, end, viewed in self._spans:
            size = end - first if viewed and not self.streamed else step
            yield from (slice(start, min(start + size, end)) for start in range(first, end, size))

    def blocks(self, wanted: Callable[[slice], bool] | None = None) -> Iterator[Rows]:
        """All rows, but for blocks that are not `wanted` and would have to be fetched."""
        if self._whole is not None:
            return iter((self._whole,))
        return map(self._read, filter(wanted, self.slices()))

    def gather(self, indices: Longs) -> Array:
        """A copy of these rows, in X's dtype."""
        if self._shards:
            return as_readable(self._shards.stored(indices))
        if isinstance(self.X, np.ndarray):
            return np.asarray(self.X.take(indices, axis=0) if self.in_place else self.X[indices])
        out = np.empty((len(indices), self.d), self.X.dtype)
        for rows in self.slices():
            if len(inside := np.flatnonzero((indices >= rows.start) & (indices < rows.stop))):
                first, last = int(indices[inside].min()), int(indices[inside].max())
                out[inside] = self.X[first : last + 1][indices[inside] - first]
        return out

    def gather_into(self, indices: Longs, out: Array) -> None:
        """The same for many rows of an X that is `in_place`, into memory that the caller reuses."""
        width = self.d * self.dtype.itemsize
        args = (read_only(self.X, np.uint8), np.ascontiguousarray(indices, np.int64), out.view(np.uint8))
        self._gather.run(args, range(0, len(indices), 2**16 // width + 1), 30 + width / 2)

    def filled(self, count: int, value: np.int32 | np.float32) -> Array:
        """An aligned array. Fresh memory is slow to touch, so a large one is left to the threads."""
        if count < FILLED_ALONE:
            return aligned((count,), value.dtype, value)
        out = aligned((count,), np.int32)
        self.task(layout.fill).run((out, int(value.view(np.int32))), range(0, count, FILLED_ALONE // 4), 2)
        return out.view(value.dtype)

    @lazy
    def threads(self) -> int:
        return count_threads(self.n_jobs)

    def even_grain(self, most: int, cost: float, multiple: int) -> int:
        """A `multiple`, of up to about `most` rows of this cost, that gives every thread as many turns."""
        turns = round_up(-(-self.n // most), self.threads if self.n * cost > THREAD_COST else 1)
        return round_up(-(-self.n // turns), multiple)

    @lazy
    def _gather(self) -> Task:
        return self.task(layout.copy_rows)

    def task(
        self, kernel: Callable[..., int], new_scratch: Callable[[], Any] | None = None, *, repeatable: bool = False
    ) -> Task:
        """A pass can be repeated only if it is over one block."""
        task = Task(kernel, self.n_jobs, new_scratch)
        task.repeatable = repeatable and self._whole is not None
        return task

    def run(
        self,
        task: Task,
        args: tuple[Any, ...],
        grain: int,
        cost: float,
        block: Rows | None = None,
        *,
        checked: bool = False,
    ) -> int:
        """Run `kernel(job, rows, *args[, scratch])` over one block, or over all. `cost` is that of a row.

        A `checked` kernel returns how many rows are not finite, and any such row is an error.
        """
        result, block = 0, block or self._whole
        for rows in self.blocks() if block is None else (block,):
            result += task.run((rows, *args), range(rows.first, rows.first + len(rows.values), grain), cost)
        if checked and result:
            raise NotFiniteError
        return result

    def take(self, indices: Longs) -> Doubles:
        rows = np.ascontiguousarray(self.gather(indices), np.float64)
        return rows if self.factors is None else rows * self.factors[indices, None]

    @lazy
    def probes(self) -> Doubles:
        """A few rows, by which the frame and the screen are chosen."""
        return take_probes(self.take, self.n, max(MIN_PROBES, self.n // ROWS_PER_PROBE))

    @lazy
    def frame(self) -> Frame:
        """The limits on the scale keep it, and its square in float64, within range."""
        in_float64 = self.factors is not None
        if self.dtype == np.float64:  # narrower values get the frame of their own dtype, and so the same codes
            with np.errstate(over="ignore"):
                in_float64 |= not np.array_equal(self.probes, self.probes.astype(np.float32))
        origin, narrow_origin = np.zeros(self.d + PANEL), np.zeros(self.d + PANEL, np.float32)
        origin[: self.d], size = locate(self.probes, np.float64 if in_float64 else np.float32)
        if not in_float64:
            narrow_origin[:] = origin
        return Frame(origin, narrow_origin, scale_for(size, 400 if in_float64 else 120))

    @lazy
    def row_radius(self) -> float:
        """A length in the frame that few rows exceed."""
        offsets = self.probes - self.frame.origin[: self.d]
        lengths = np.sqrt(squared_norms(offsets)) * self.frame.scale
        return float(3 * lengths.max() - 2 * lengths.sum() / len(lengths))

    @property
    def spare_bytes(self) -> int:
        return self.budget - (0 if self.codes is None else self.codes.entries.nbytes)
