"""An array or a tensor, presented as blocks on the card with their codes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from fastkmeans.data.base import Access
from fastkmeans.data.cuda.card import Card, tensor_dtype
from fastkmeans.data.cuda.codes import Codes, encode_rows
from fastkmeans.data.cuda.exact import Rows
from fastkmeans.data.cuda.tiles import code_width, row_coding
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels.rows import Array, Doubles, Longs
from fastkmeans.lazy import lazy

BLOCK_BYTES = 256 * 2**20
ROW_MULTIPLE = 16  # keeps every block aligned like the first, so that one compiled kernel serves all
MAX_BLOCK_ROWS = 2**29  # kernels count two moves a row in int32
STATE_BYTES = 48  # a row's labels, bounds, weight and distance, with temporaries
LISTED_BYTES = 56  # a row's norm, residual, ranks and places in lists
SAMPLE_ROWS = 64
TYPICAL_EXPONENT = 4  # a typical row's largest code is near 2^4: 12 bits of range above, and 18 to the subnormals


class Frame(NamedTuple):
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
        """This block's share of a tensor with an entry for each row of X, if there is one."""
        return by_row if by_row is None or by_row.shape[0] == self.n else by_row[self.first : self.first + self.n]


class Source:
    """Blocks stay on the card as far as the budget goes; the others are fetched and encoded on every pass."""

    def __init__(self, X: Any, card: Card, access: Access, factors: Doubles | None) -> None:
        self.card, self.factors, self._is_tensor = card, factors, isinstance(X, torch.Tensor)
        if self._is_tensor and (X.is_complex() or X.is_quantized or X.layout != torch.strided):
            raise TypeError(f"Input X must be a dense tensor of real numbers, not {X.layout} of {X.dtype}.")
        self.X = X.detach() if self._is_tensor else X
        self.n, self.d = X.shape
        self.dtype = tensor_dtype(X.dtype)
        in_place = self._is_tensor and X.device == card.device and X.is_contiguous()
        row_bytes = 2 * code_width(self.d) + LISTED_BYTES + (0 if in_place else self.d * self.dtype.itemsize)
        budget, state = access.memory, self.n * STATE_BYTES
        if budget is None:
            budget = card.room(self.n * row_bytes + state) - state
        if access.reused and self.n * row_bytes <= budget and self.n <= MAX_BLOCK_ROWS:
            self._step, self._n_kept = self.n, 1
        else:
            # A pass holds one block while it fetches the next, and a repair within it one more.
            self._step = max(1, min(BLOCK_BYTES, budget // 8) // row_bytes // ROW_MULTIPLE) * ROW_MULTIPLE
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
        values = part.to(self.card.device).contiguous() if self._is_tensor else self.card.upload(part)
        values = values.view(torch.uint8) if values.dtype == torch.bool else values
        return Rows(values, None if self.factors is None else self.card.upload(self.factors[span]))

    def _encode(self, first: int, rows: Rows) -> Block:
        card, n, tile = self.card, len(rows.entries), row_coding(self.d)
        is_code = self.frame.is_identity and rows.entries.data_ptr() % 16 == 0
        words = rows.entries if is_code else card.empty((n, tile["WIDTH"]), torch.float16)
        codes = Codes(words, card.empty(n, torch.float32), card.empty(n, torch.float32))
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
    def frame(self) -> Frame:
        """Medians of a few rows from all over X, so that outliers have no say."""
        positions = np.arange(min(SAMPLE_ROWS, self.n)) * 0.6180339887498949 % 1
        sample = self.take((positions * self.n).astype(np.int64))
        if not np.abs(sample).max() < 1e154:
            raise NotFiniteError
        origin = np.sort(sample, axis=0)[len(sample) // 2]
        sizes = np.abs(sample - origin).max(axis=1)
        typical = np.argsort(sizes)[(len(sizes) + np.count_nonzero(sizes == 0) - 1) // 2]
        size = sizes[typical] or np.abs(origin).max() or 1.0
        radius = math.hypot(*(sample[typical] - origin)) or size
        scale = 2.0 ** min(max(TYPICAL_EXPONENT - math.frexp(size)[1], -400), 400)
        # float16 rows near zero are their own codes, with no residual and no copy.
        is_identity = self.dtype == torch.float16 and self.factors is None and self.d == code_width(self.d)
        is_identity = is_identity and math.hypot(*origin) <= 2 * radius and 2**-6 <= size <= 2**10
        values = np.append(origin * 0, 1.0) if is_identity else np.append(origin, scale)
        return Frame(self.card.upload(values), radius, bool(is_identity))

    def deliver(self, result: torch.Tensor) -> Any:
        """A result in the kind and place of X."""
        return result.to(self.X.device) if self._is_tensor else result.cpu().numpy()

    def new_result(self, columns: int, dtype: torch.dtype) -> torch.Tensor:
        """A table for `deliver`, already in X's place, as it may not fit on the card."""
        return torch.empty((self.n, columns), dtype=dtype, device=self.X.device if self._is_tensor else "cpu")
