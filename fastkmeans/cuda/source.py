"""An array or a tensor, presented as blocks on the GPU with their codes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.cuda.codes import Codes, encode_rows
from fastkmeans.cuda.exact import Rows
from fastkmeans.cuda.gpu import Gpu, tensor_dtype
from fastkmeans.cuda.tiles import code_width, row_coding
from fastkmeans.data.frame import locate, scale_for, take_probes
from fastkmeans.data.protocol import Access
from fastkmeans.lazy import lazy

GPU_BLOCK_BYTES = 256 * 2**20
ROW_MULTIPLE = 16  # keeps every block aligned like the first, so that one compiled kernel serves all
MAX_BLOCK_ROWS = 2**29  # kernels count two moves a row in int32
STATE_BYTES = 48  # a row's labels, bounds, weight and distance, with temporaries
LISTED_BYTES = 56  # a row's norm, residual, ranks and places in lists
CODE_SIZE = 2**5  # typical codes lie below this, which leaves 11 bits of range above and 19 to the subnormals


class CudaFrame(NamedTuple):
    """Codes are of (x - origin) * scale, so that float16 suits data of any offset and size."""

    values: torch.Tensor  # float64: the origin, then the scale, which is a power of two
    radius: float  # a typical row's distance from the middle of the data
    is_identity: bool


class Block(NamedTuple):
    first: int
    n: int
    rows: Rows
    codes: Codes

    def part(self, by_row: Any) -> Any:
        """This block's part of a tensor with an entry for each row of X, if there is one."""
        return by_row if by_row is None or by_row.shape[0] == self.n else by_row[self.first : self.first + self.n]


class CudaSource:
    """Blocks stay on the GPU as far as the budget goes; the others are fetched and encoded on every pass."""

    def __init__(self, X: Any, gpu: Gpu, access: Access, factors: Doubles | None) -> None:
        self.gpu, self.factors, self._is_tensor = gpu, factors, isinstance(X, torch.Tensor)
        if self._is_tensor and (X.is_complex() or X.is_quantized or X.layout != torch.strided):
            raise TypeError(f"Input X must be a dense tensor of real numbers, not {X.layout} of {X.dtype}.")
        self.X = X.detach() if self._is_tensor else X
        self.n, self.d = X.shape
        self.dtype = tensor_dtype(X.dtype)
        in_place = self._is_tensor and X.device == gpu.device and X.is_contiguous()
        row_bytes = 2 * code_width(self.d) + LISTED_BYTES + (0 if in_place else self.d * self.dtype.itemsize)
        budget, state = access.memory, self.n * STATE_BYTES
        if budget is None:
            budget = gpu.room(self.n * row_bytes + state) - state
        if access.reused and self.n * row_bytes <= budget and self.n <= MAX_BLOCK_ROWS:
            self._step, self._n_kept = self.n, 1
        else:
            # A pass holds one block while it fetches the next, and a repair within it one more.
            self._step = max(1, min(GPU_BLOCK_BYTES, budget // 8) // row_bytes // ROW_MULTIPLE) * ROW_MULTIPLE
            self._n_kept = budget // (self._step * row_bytes) - 3 if access.reused else 0
        self._kept: list[Block] = []
        self.block_rows = min(self._step, self.n)

    @property
    def is_resident(self) -> bool:
        return self._n_kept * self._step >= self.n

    def blocks(self) -> Iterator[Block]:
        yield from self._kept
        for first in range(len(self._kept) * self._step, self.n, self._step):
            block = self._encode(first, self._fetch(slice(first, first + self._step)))
            if len(self._kept) < self._n_kept:
                self._kept.append(block)
            yield block

    def _fetch(self, span: slice) -> Rows:
        part = self.X[span]
        values = part.to(self.gpu.device).contiguous() if self._is_tensor else self.gpu.upload(part)
        values = values.view(torch.uint8) if values.dtype == torch.bool else values
        return Rows(values, None if self.factors is None else self.gpu.upload(self.factors[span]))

    def _encode(self, first: int, rows: Rows) -> Block:
        gpu, n, tile = self.gpu, len(rows.entries), row_coding(self.d)
        is_code = self.frame.is_identity and rows.entries.data_ptr() % 16 == 0
        entries = rows.entries if is_code else gpu.empty((n, tile["WIDTH"]), torch.float16)
        codes = Codes(entries, gpu.empty(n, torch.float32), gpu.empty(n, torch.float32))
        encode_rows[(triton.cdiv(n, tile["M"]),)](rows, n, self.frame.values, codes, WRITE=not is_code, **tile)
        return Block(first, n, rows, codes)

    def gather(self, indices: Longs) -> Array:
        """These rows on the host."""
        if not self._is_tensor:
            return self.X[indices]
        part = self.X[torch.tensor(indices, device=self.X.device)].cpu()
        return (part.float() if part.dtype == torch.bfloat16 else part).numpy()

    def take(self, indices: Longs) -> Doubles:
        rows = np.ascontiguousarray(self.gather(indices), np.float64)
        return rows if self.factors is None else rows * self.factors[indices, None]

    @lazy
    def frame(self) -> CudaFrame:
        probes = take_probes(self.take, self.n)
        origin, size = locate(probes, np.float64)
        radius = float(np.median(np.hypot.reduce(probes - origin, axis=1, initial=0))) or size
        scale = scale_for(size, 400) * CODE_SIZE
        # float16 rows near zero are their own codes, with no residual and no copy.
        is_identity = self.dtype == torch.float16 and self.factors is None and self.d == code_width(self.d)
        is_identity = is_identity and math.hypot(*origin) <= 2 * radius and 2**-6 <= size <= 2**10
        values = np.append(origin * 0, 1.0) if is_identity else np.append(origin, scale)
        return CudaFrame(self.gpu.upload(values), radius, bool(is_identity))

    def deliver(self, result: torch.Tensor) -> Any:
        """A result in the kind and place of X."""
        return result.to(self.X.device) if self._is_tensor else result.cpu().numpy()

    def new_result(self, columns: int, dtype: torch.dtype) -> torch.Tensor:
        """A table for `deliver`, already in X's place, as it may not fit on the GPU."""
        return torch.empty((self.n, columns), dtype=dtype, device=self.X.device if self._is_tensor else "cpu")
