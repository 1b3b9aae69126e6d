"""The clusters' running totals, and their repair when a cluster outgrows its units or leaves its anchor."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch

from fastkmeans.data.cuda import sums as kernels
from fastkmeans.data.cuda import tiles
from fastkmeans.data.cuda.card import Card
from fastkmeans.data.cuda.exact import UNFUSED
from fastkmeans.data.cuda.launch import Launch
from fastkmeans.data.cuda.lists import Listing, runs
from fastkmeans.data.cuda.moves import UNCOUNTED, Moves, count_moves, group_moves, lay_out
from fastkmeans.data.cuda.source import Block, Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels.rows import Doubles
from fastkmeans.totals import Totals

HEADROOM = 2.0**8  # of a first unit over a typical square
REPAIR_HEADROOM = 2.0**4
COARSE = 2.0**20  # a unit this far above its total wastes too many bits
ADRIFT = 2.0**16  # squares about the anchor this far above the scatter lose 16 of 53 bits to cancellation
MIN_UNIT, MAX_UNIT = 2.0**-1000, 2.0**1022
MAX_REPAIRS = 80  # each gains at least 26 bits on a total, and float64 spans 2,100


class Means:
    """Means that stay on the card unless NumPy asks for them."""

    def __init__(self, tensor: torch.Tensor, card: Card) -> None:
        self.tensor, self._card = tensor, card

    def __len__(self) -> int:
        return len(self.tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Doubles:
        return np.asarray(self._card.download(self.tensor)(), dtype)


def _units_above(values: Doubles) -> Doubles:
    """Powers of four, whose square roots are exact."""
    exponents = np.frexp(np.clip(values, MIN_UNIT / 2, MAX_UNIT / 2))[1]
    return np.ldexp(1.0, exponents + exponents % 2)


class Grouper:
    """Sorts a block's moves by cluster, in tiles of `tile_rows`."""

    def __init__(self, source: Source, k: int, tile_rows: int) -> None:
        self._card, self._k, card, stripes = source.card, k, source.card, tiles.stripes(k)
        n_tiles = 2 * source.block_rows // tile_rows + k
        self._listed = card.empty(source.block_rows, torch.int32)
        sizes = (stripes * k, k, 1, n_tiles, n_tiles * tile_rows)
        self.moves = Moves(card.full(stripes * k, 0, torch.int32), *(card.empty(size, torch.int32) for size in sizes))
        self._count = Launch(count_moves, card, STRIPES=stripes, **tiles.listing())
        self._lay_out = Launch(lay_out, card, STRIPES=stripes, M=tile_rows, num_warps=8)
        self._group = Launch(group_moves, card, STRIPES=stripes, M=tile_rows, ROWS=128, num_warps=4)

    def group(
        self, labels: torch.Tensor, counted: torch.Tensor, weights: torch.Tensor | None, n_moved: torch.Tensor
    ) -> None:
        n, movers = labels.shape[0], Listing(self._listed, self._card.counters())
        self._count(runs(n), labels, counted, weights, n, self._k, movers, self.moves)
        self._lay_out(1, self.moves, self._k, movers, n_moved)
        self._group.striding(n, labels, counted, self._k, movers, self.moves)


class Ledger:
    """Totals that follow labels. The first centres are the first anchors."""

    def __init__(self, source: Source, weights: torch.Tensor | None, heaviest: float, centers: torch.Tensor) -> None:
        self._source, self._weights, card = source, weights, source.card
        k, d = centers.shape
        # Few different widths mean few compilations.
        bits = 38 if source.n <= 2**24 else 62 - (source.n - 1).bit_length()
        radius = source.frame.radius
        self._units = _units_above(np.array([[heaviest], [heaviest * radius * radius * HEADROOM]])).repeat(k, axis=1)
        self._books = kernels.Books(
            card.full((k, 2, d), 0, torch.int64),
            card.full((k, 2, 2), 0, torch.int64),
            centers.clone(),
            card.upload(1 / np.sqrt(self._units.T)),
            card.full((k, 2), 0, torch.int64),
            card.full(1, 0, torch.int64),
        )
        self.counted = card.full(source.n, UNCOUNTED, torch.int32)  # the labels that were last followed
        self._moves, tile = 0, tiles.booking(d)
        self._grouper = Grouper(source, k, tile["M"])
        self._book = Launch(kernels.book_moves, card, BITS=bits, **tile)
        self._add_up = Launch(kernels.summarise, card, D=d, STEP=128, BITS=bits, **UNFUSED)

    def follow(self, block: Block, labels: torch.Tensor) -> None:
        """Apply the moves of one block."""
        weights = block.part(self._weights)
        self._grouper.group(block.part(labels), block.part(self.counted), weights, self._books.n_moved)
        self._book.striding(block.n, block.rows, weights, self._grouper.moves, self._books)

    def totals(
        self, centers: torch.Tensor, faults: torch.Tensor, meanwhile: Callable[[torch.Tensor], None] | None = None
    ) -> Totals:
        """The totals after all blocks have been followed.

        `meanwhile` may give the card work on the means before the host has seen whether they need repair.
        """
        means, summary, moves = self._summarise(centers, faults, meanwhile)
        moved = moves - self._moves
        for _ in range(MAX_REPAIRS):
            if not self._repair(summary, means):
                break
            means, summary, moves = self._summarise(centers, faults, None)
        self._moves = moves
        weights, _, scatters, errors, shifts = summary[: kernels.PEAK_WEIGHTS].copy()
        # Cosine scales the means on the host.
        found = Means(means, self._source.card) if self._source.factors is None else means.cpu().numpy()
        return Totals(cast(Doubles, found), weights, scatters, errors, shifts, moved)

    def _summarise(
        self, centers: torch.Tensor, faults: torch.Tensor, meanwhile: Callable[[torch.Tensor], None] | None
    ) -> tuple[torch.Tensor, Doubles, int]:
        k, card = centers.shape[0], self._source.card
        means, out = torch.empty_like(centers), card.empty((kernels.NOTES + 1, k + 1), torch.float64)
        self._add_up(k, self._books, centers, k, faults, means, out)
        wait = card.download(out)
        if meanwhile:
            meanwhile(means)
        summary = wait()
        moves, fault = summary[kernels.NOTES, :2]
        if fault or not summary[kernels.PEAK_WEIGHTS : kernels.NOTES, :k].max() < MAX_UNIT:
            raise NotFiniteError
        return means, summary[: kernels.NOTES, :k], int(moves)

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
        books.anchors[moving] = means[moving]
        worn = card.upload(np.flatnonzero(adrift | resized))
        books.offsets.index_fill_(0, worn, 0)
        books.tallies.index_fill_(0, worn, 0)
        books.peaks.zero_()
        flags, labels = card.upload(adrift | resized).view(torch.bool), self.counted.clone()
        self.counted.masked_fill_(flags.index_select(0, labels), UNCOUNTED)
        for block in self._source.blocks():
            self.follow(block, labels)
        return True
