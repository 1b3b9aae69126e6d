"""The clusters' running totals, and their repair when a cluster outgrows its units or leaves its anchor."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch

from fastkmeans._typing import Doubles
from fastkmeans.cuda import fixed_point, tiles
from fastkmeans.cuda.exact import UNFUSED
from fastkmeans.cuda.gpu import Gpu, Launch
from fastkmeans.cuda.lists import Listing, runs
from fastkmeans.cuda.moves import UNCOUNTED, Moves, count_moves, group_moves, place_moves
from fastkmeans.cuda.source import Block, CudaSource
from fastkmeans.data.totals import WEIGHTS, WITHIN_SS, Totals, as_totals
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import CANCELLATION

FIRST_HEADROOM = 2.0**8  # of a first unit over a typical square
REPAIR_HEADROOM = 2.0**4
COARSE = 2.0**20  # a unit this far above its total wastes too many bits
MIN_UNIT, MAX_UNIT = 2.0**-1000, 2.0**1022
MAX_REPAIRS = 80  # each gains at least 26 bits on a total, and float64 spans 2,100


class Means:
    """Means that stay on the GPU unless NumPy asks for them."""

    def __init__(self, tensor: torch.Tensor, gpu: Gpu) -> None:
        self.tensor, self._gpu = tensor, gpu

    def __len__(self) -> int:
        return len(self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Doubles:
        return np.asarray(self._gpu.download(self.tensor)(), dtype)


def _units_above(values: Doubles) -> Doubles:
    """Powers of four, whose square roots are exact."""
    exponents = np.frexp(np.clip(values, MIN_UNIT / 2, MAX_UNIT / 2))[1]
    return np.ldexp(1.0, exponents + exponents % 2)


class Grouper:
    """Sorts a block's moves by cluster, in tiles of `tile_rows`."""

    def __init__(self, source: CudaSource, k: int, tile_rows: int) -> None:
        self._gpu, self._k, gpu, stripes = source.gpu, k, source.gpu, tiles.stripes(k)
        n_tiles = 2 * source.block_rows // tile_rows + k
        self._listed = gpu.empty(source.block_rows, torch.int32)
        sizes = (stripes * k, k, 1, n_tiles, n_tiles * tile_rows)
        self.moves = Moves(gpu.full(stripes * k, 0, torch.int32), *(gpu.empty(size, torch.int32) for size in sizes))
        self._count = Launch(count_moves, gpu, STRIPES=stripes, num_warps=4)
        self._place = Launch(place_moves, gpu, STRIPES=stripes, M=tile_rows, num_warps=8)
        self._group = Launch(group_moves, gpu, STRIPES=stripes, M=tile_rows, ROWS=128, num_warps=4)

    def group(
        self, labels: torch.Tensor, counted: torch.Tensor, weights: torch.Tensor | None, n_moved: torch.Tensor
    ) -> None:
        n, movers = labels.shape[0], Listing(self._listed, self._gpu.counters())
        self._count(runs(n), labels, counted, weights, n, self._k, movers, self.moves)
        self._place(1, self.moves, self._k, movers, n_moved)
        self._group.striding(n, labels, counted, self._k, movers, self.moves)


class CudaSums:
    """Sums that keep up with labels. The first centres are the first anchors."""

    def __init__(
        self, source: CudaSource, weights: torch.Tensor | None, heaviest: float, centers: torch.Tensor
    ) -> None:
        self._source, self._weights, gpu = source, weights, source.gpu
        k, d = centers.shape
        # Few different widths mean few compilations.
        bits = 38 if source.n <= 2**24 else 62 - (source.n - 1).bit_length()
        radius = source.frame.radius
        typical = np.array([[heaviest], [heaviest * radius * radius * FIRST_HEADROOM]])
        self._units = _units_above(typical).repeat(k, axis=1)
        self._fixed = fixed_point.FixedPointSums(
            gpu.full((k, 2, d), 0, torch.int64),
            gpu.full((k, 2, 2), 0, torch.int64),
            centers.clone(),
            gpu.upload(1 / np.sqrt(self._units.T)),
            gpu.full((k, 2), 0, torch.int64),
            gpu.full(1, 0, torch.int64),
        )
        self.counted = gpu.full(source.n, UNCOUNTED, torch.int32)  # the labels that were last counted
        self._moves, tile = 0, tiles.applying(d)
        self._grouper = Grouper(source, k, tile["M"])
        self._apply = Launch(fixed_point.apply_moves, gpu, BITS=bits, **tile)
        self._add_up = Launch(fixed_point.summarise, gpu, D=d, STEP=128, BITS=bits, **UNFUSED)

    def update(self, block: Block, labels: torch.Tensor) -> None:
        """Apply the moves of one block."""
        weights = block.part(self._weights)
        self._grouper.group(block.part(labels), block.part(self.counted), weights, self._fixed.n_moved)
        self._apply.striding(block.n, block.rows, weights, self._grouper.moves, self._fixed)

    def totals(
        self, centers: torch.Tensor, faults: torch.Tensor, meanwhile: Callable[[torch.Tensor], None] | None = None
    ) -> Totals:
        """The totals after all blocks have been updated.

        `meanwhile` may give the GPU work on the means before the host has seen whether they need repair.
        """
        means, summary, moves = self._summarise(centers, faults, meanwhile)
        moved = moves - self._moves
        for _ in range(MAX_REPAIRS):
            if not self._repair(summary, means):
                break
            means, summary, moves = self._summarise(centers, faults, None)
        self._moves = moves
        # Cosine scales the means on the host.
        found = Means(means, self._source.gpu) if self._source.factors is None else means.cpu().numpy()
        return as_totals(cast(Doubles, found), summary.copy(), moved > 0)

    def _summarise(
        self, centers: torch.Tensor, faults: torch.Tensor, meanwhile: Callable[[torch.Tensor], None] | None
    ) -> tuple[torch.Tensor, Doubles, int]:
        k, gpu = centers.shape[0], self._source.gpu
        means, out = torch.empty_like(centers), gpu.empty((fixed_point.COUNTERS + 1, k + 1), torch.float64)
        self._add_up(k, self._fixed, centers, k, faults, means, out)
        wait = gpu.download(out)
        if meanwhile:
            meanwhile(means)
        summary = wait()
        moves, fault = summary[fixed_point.COUNTERS, :2]
        if fault or not summary[fixed_point.PEAK_WEIGHTS : fixed_point.COUNTERS, :k].max() < MAX_UNIT:
            raise NotFiniteError
        return means, summary[: fixed_point.COUNTERS, :k], int(moves)

    def _repair(self, summary: Doubles, means: torch.Tensor) -> bool:
        """Sum afresh the clusters whose totals are wrong or short of digits. Returns False if there are none."""
        totals, peaks = summary[[WEIGHTS, fixed_point.SQUARES]], summary[fixed_point.PEAK_WEIGHTS :]
        coarse = (totals > 0) & (self._units / COARSE > totals) & (self._units > MIN_UNIT)
        unfit = coarse | (peaks > 0)
        adrift = summary[fixed_point.SQUARES] / CANCELLATION > summary[WITHIN_SS]
        if not (unfit.any() or adrift.any()):
            return False
        sums, gpu = self._fixed, self._source.gpu
        needed = np.minimum(np.where(peaks > 0, peaks, totals), MAX_UNIT / REPAIR_HEADROOM)
        self._units = np.where(unfit, _units_above(needed * REPAIR_HEADROOM), self._units)
        sums.scales.copy_(gpu.upload(1 / np.sqrt(self._units.T)))
        # A mean makes a good anchor only once its units are right.
        resized = unfit.any(axis=0)
        moving = gpu.upload(np.flatnonzero(adrift & ~resized))
        sums.anchors[moving] = means[moving]
        inaccurate = gpu.upload(np.flatnonzero(adrift | resized))
        sums.offsets.index_fill_(0, inaccurate, 0)
        sums.tallies.index_fill_(0, inaccurate, 0)
        sums.peaks.zero_()
        flags, labels = gpu.upload(adrift | resized).view(torch.bool), self.counted.clone()
        self.counted.masked_fill_(flags.index_select(0, labels), UNCOUNTED)
        for block in self._source.blocks():
            self.update(block, labels)
        return True
