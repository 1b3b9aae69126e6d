"""The clusters' running totals, and their repair when a cluster outgrows its units or leaves its anchor."""

from typing import Any, cast

import numpy as np
import torch
import triton

from fastkmeans.data.cuda import sums as kernels
from fastkmeans.data.cuda.exact import UNFUSED
from fastkmeans.data.cuda.lists import runs
from fastkmeans.data.cuda.source import Block, Source
from fastkmeans.kernels.rows import Doubles
from fastkmeans.totals import Totals

MAX_STRIPES = 32
MAX_STRIPED_VALUES = 2**18  # together the stripes stay within the cache
HEADROOM = 2.0**8  # of a first unit over a typical square
REPAIR_HEADROOM = 2.0**4
COARSE = 2.0**20  # a unit this far above its total wastes too many bits
ADRIFT = 2.0**16  # squares about the anchor this far above the scatter lose 16 of 53 bits to cancellation
MIN_UNIT, MAX_UNIT = 2.0**-1000, 2.0**1022
MAX_REPAIRS = 80  # each gains at least 26 bits on a total, and float64 spans 2,100


class Means:
    """Means that stay on the card unless NumPy asks for them."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return len(self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Doubles:
        return np.asarray(self.tensor.cpu().numpy(), dtype)


def _units_above(values: Doubles) -> Doubles:
    """Powers of four, whose square roots are exact."""
    exponents = np.frexp(np.clip(values, MIN_UNIT / 2, MAX_UNIT / 2))[1]
    return np.ldexp(1.0, exponents + exponents % 2)


def move_tile(d: int) -> dict[str, int]:
    step = min(triton.next_power_of_2(d), 128)
    return {"M": min(512 // step, 128), "STEP": step, "num_warps": 4}


class Ledger:
    """Totals that follow `labels`. The first centres are the first anchors."""

    def __init__(
        self, source: Source, weights: torch.Tensor | None, heaviest: float, labels: torch.Tensor, centers: torch.Tensor
    ) -> None:
        self._source, self._weights, self._labels, card = source, weights, labels, source.card
        k, d = centers.shape
        self._stripes = max(1, min(MAX_STRIPES, MAX_STRIPED_VALUES // (k * d)))
        # Few different widths mean few compilations.
        self._bits = 38 if source.n <= 2**24 else 62 - (source.n - 1).bit_length()
        radius = source.frame.radius
        self._units = _units_above(np.array([[heaviest], [heaviest * radius * radius * HEADROOM]])).repeat(k, axis=1)
        self._books = kernels.Books(
            card.full((self._stripes, k, 2, d), 0, torch.int64),
            card.full((self._stripes, k, 2, 2), 0, torch.int64),
            self._anchors_near(centers),
            card.upload(1 / np.sqrt(self._units.T)),
            card.full((k, 2), 0, torch.int64),
            card.full(1, 0, torch.int64),
        )
        self._counted = card.full(source.n, kernels.UNCOUNTED, torch.int32)
        self._moves, self._tile = 0, move_tile(d) | UNFUSED

    def _anchors_near(self, points: torch.Tensor) -> torch.Tensor:
        """Anchors with no more digits than the rows leave most low parts zero, and those are not written."""
        if not self._source.is_narrow:
            return points.clone()
        largest = torch.finfo(torch.float32).max
        return points.clamp(-largest, largest).float().double()

    def follow(self, block: Block) -> None:
        """Apply the moves of one block."""
        source, k = self._source, self._units.shape[1]
        weights, labels, counted = block.part(self._weights), block.part(self._labels), block.part(self._counted)
        movers = source.new_listing()
        kernels.list_movers[runs(block.n)](labels, counted, weights, block.n, movers)
        args = (block.rows, weights, labels, counted, movers, self._books, k, self._stripes, source.d)
        kernels.move_rows[source.resident_grid(block.n, self._tile["M"])](*args, BITS=self._bits, **self._tile)

    def totals(self, centers: torch.Tensor, faults: torch.Tensor) -> Totals:
        """The totals after all blocks have been followed."""
        means = torch.empty_like(centers)
        summary, moves = self._summarise(centers, faults, means)
        moved = moves - self._moves
        for _ in range(MAX_REPAIRS):
            if not self._repair(summary, means):
                break
            summary, moves = self._summarise(centers, faults, means)
        self._moves = moves
        weights, _, scatters, errors, shifts = summary[: kernels.PEAK_WEIGHTS]
        # Cosine scales the means on the host.
        found = cast(Doubles, Means(means)) if self._source.factors is None else means.cpu().numpy()
        return Totals(found, weights, scatters, errors, shifts, moved)

    def _summarise(self, centers: torch.Tensor, faults: torch.Tensor, means: torch.Tensor) -> tuple[Doubles, int]:
        k, d = centers.shape
        out = self._source.card.empty((kernels.NOTES + 1, k + 1), torch.float64)
        stripes, step = (1, 512) if self._stripes == 1 else (MAX_STRIPES, 64)
        kernels.summarise[(k,)](
            self._books, centers, k, self._stripes, faults, means, out, d, stripes, step, self._bits, **UNFUSED
        )
        summary = out.cpu().numpy()
        moves, fault = summary[kernels.NOTES, :2]
        if fault or not summary[kernels.PEAK_WEIGHTS : kernels.NOTES, :k].max() < MAX_UNIT:
            raise self._source.not_finite()
        return summary[: kernels.NOTES, :k], int(moves)

    def _repair(self, summary: Doubles, means: torch.Tensor) -> bool:
        """Sum afresh the clusters whose totals are wrong or short of digits. Returns False if there are none."""
        totals, peaks = summary[: kernels.SCATTERS], summary[kernels.PEAK_WEIGHTS :]
        coarse = (totals > 0) & (self._units / COARSE > totals) & (self._units > MIN_UNIT)
        unfit = coarse | (peaks > 0)
        adrift = summary[kernels.SQUARES] / ADRIFT > summary[kernels.SCATTERS]
        if not (unfit.any() or adrift.any()):
            return False
        books, card = self._books, self._source.card
        needed = np.minimum(np.where(peaks > 0, peaks, totals), MAX_UNIT / REPAIR_HEADROOM)
        self._units = np.where(unfit, _units_above(needed * REPAIR_HEADROOM), self._units)
        books.gains.copy_(card.upload(1 / np.sqrt(self._units.T)))
        # A mean makes a good anchor only once its units are right.
        resized = unfit.any(axis=0)
        moving = card.upload(np.flatnonzero(adrift & ~resized))
        books.anchors[moving] = self._anchors_near(means[moving])
        worn = card.upload(np.flatnonzero(adrift | resized))
        books.offsets.index_fill_(1, worn, 0)
        books.tallies.index_fill_(1, worn, 0)
        books.peaks.zero_()
        flags = card.upload(adrift | resized).view(torch.bool)
        self._counted.masked_fill_(flags.index_select(0, self._labels), kernels.UNCOUNTED)
        for block in self._source.blocks():
            self.follow(block)
        return True
