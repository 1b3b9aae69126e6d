"""Labels that follow the centres, and the tile shapes that suit the card."""

import torch
import triton

from fastkmeans.data.cuda import screen as kernels
from fastkmeans.data.cuda.codes import ABSENT, PANEL, Codes, code_width, coding_tile, encode_centers
from fastkmeans.data.cuda.exact import UNFUSED, Rows
from fastkmeans.data.cuda.lists import runs
from fastkmeans.data.cuda.source import Block, Source

ROOMY_SHARED_BYTES = 200_000  # what the largest tile needs


def screen_tile(width: int, k: int, shared_bytes: int) -> dict[str, int]:
    """The fastest shapes of a sweep on an H100."""
    if width <= 128:
        return {"M": 128, "N": 64, "STEP": width, "num_warps": 4, "num_stages": 3 if k > 64 else 1}
    if k > 128 and shared_bytes >= ROOMY_SHARED_BYTES:
        return {"M": 128, "N": 256, "STEP": 64, "num_warps": 8, "num_stages": 3}
    return {"M": 128, "N": 64, "STEP": 64, "num_warps": 4, "num_stages": 3}


def settle_tile(width: int, k: int) -> dict[str, int]:
    return {"M": 64, "STEP": width if width <= 128 else 64, "WORDS": 1 if k <= 64 else 16, "num_warps": 4}


class CodedCenters:
    """Up to k centres in float64 and as codes, with their drifts since the last ones."""

    exact: torch.Tensor
    peaks: torch.Tensor  # the bits of the largest residual and the largest drift

    def __init__(self, source: Source, k: int) -> None:
        self._source, self._tile, card = source, coding_tile(source.d, 512), source.card
        padded = triton.cdiv(k, PANEL) * PANEL
        words = card.full((padded, code_width(source.d)), 0, torch.float16)
        self.codes = Codes(words, card.full(padded, ABSENT, torch.float32), card.empty(padded, torch.float32))
        self.drifts = card.empty(k, torch.float32)

    def update(self, centers: torch.Tensor, previous: torch.Tensor) -> None:
        self.exact, self.peaks, k = centers, self._source.card.counters(), len(centers)
        encode_centers[(triton.cdiv(k, self._tile["M"]),)](
            Rows(centers),
            Rows(previous),
            k,
            self._source.frame.values,
            self.codes,
            self.drifts,
            self.peaks,
            **self._tile,
        )


class Labeler:
    """Call `aim` with new centres, then `label` for every block. Nothing here waits for the card."""

    def __init__(self, source: Source, k: int) -> None:
        self._source, self._k, self._width, card = source, k, code_width(source.d), source.card
        self._centers = CodedCenters(source, k)
        self._previous: torch.Tensor | None = None
        self.labels, self._leads = card.full(source.n, 0, torch.int32), card.full(source.n, 0, torch.float32)
        self.faults = card.counters()  # the first is set once a row has no finite distance
        self._screen_tile = screen_tile(self._width, k, card.shared_bytes)
        self._settle_tile = settle_tile(self._width, k) | UNFUSED

    def aim(self, centers: torch.Tensor) -> None:
        self._centers.update(centers, centers if self._previous is None else self._previous)
        self._previous = centers

    def label(self, block: Block) -> None:
        source, centers, k, n = self._source, self._centers, self._k, block.n
        standing = kernels.Standing(block.part(self.labels), block.part(self._leads))
        due = source.new_listing()
        kernels.list_due[runs(n)](standing, n, centers.drifts, centers.peaks, due)
        kernels.screen[(triton.cdiv(n, self._screen_tile["M"]),)](
            block.codes, due, centers.codes, k, centers.peaks, standing, self._width, **self._screen_tile
        )
        close = source.new_listing()
        kernels.list_close[runs(n)](standing, n, close)
        args = (block.rows, block.codes, close, centers.exact, centers.codes, k, standing, self.faults)
        kernels.settle[source.resident_grid(n, self._settle_tile["M"])](
            *args, source.d, self._width, **self._settle_tile
        )
