"""Labels that follow the centres."""

import torch
import triton

from fastkmeans.data.cuda import tiles
from fastkmeans.data.cuda.bounds import Doubts, Standing, judge, list_due
from fastkmeans.data.cuda.codes import Codes, Motion, encode_centers
from fastkmeans.data.cuda.exact import Rows
from fastkmeans.data.cuda.launch import Launch
from fastkmeans.data.cuda.lists import Listing, runs
from fastkmeans.data.cuda.screen import Ranks, screen, screen_one_tile
from fastkmeans.data.cuda.settle import settle, settle_pairs
from fastkmeans.data.cuda.source import Block, Source

MIN_PARTED_TILES = 4  # with fewer, a screen of the moving centres alone saves too little


class CodedCenters:
    """Up to k centres in float64 and as codes, and how they differ from the last ones."""

    exact: torch.Tensor
    motion: Motion

    def __init__(self, source: Source, k: int) -> None:
        self._source, card = source, source.card
        self._encode = Launch(encode_centers, card, **tiles.center_coding(source.d))
        self.codes, self.moving = self._new_codes(k), self._new_codes(k + 1)
        self._drifts, self._names = card.empty(k, torch.float32), card.empty(k + 1, torch.int32)

    def _new_codes(self, count: int) -> Codes:
        card, padded = self._source.card, triton.cdiv(count, tiles.PANEL) * tiles.PANEL
        words = card.full((padded, tiles.code_width(self._source.d)), 0, torch.float16)
        return Codes(words, card.empty(padded, torch.float32), card.empty(padded, torch.float32))

    def update(self, centers: torch.Tensor, previous: torch.Tensor) -> None:
        source, k = self._source, centers.shape[0]
        self.exact, self.motion = centers, Motion(self._drifts, self._names, source.card.counters())
        self._encode.over(
            k, Rows(centers), Rows(previous), k, source.frame.values, self.codes, self.moving, self.motion
        )


class Labeler:
    """Call `aim` with new centres, then `label` for every block. Nothing here waits for the card."""

    def __init__(self, source: Source, k: int) -> None:
        self._card, self._k, card, (n, d) = source.card, k, source.card, (source.n, source.d)
        self._centers, self._n_centers = CodedCenters(source, k), card.full(1, k, torch.int32)
        self.aimed_at: torch.Tensor | None = None
        self.labels = card.full(n, 0, torch.int32)
        self._uppers, self._lowers = card.full(n, torch.inf, torch.float32), card.full(n, 0, torch.float32)
        self.faults = card.counters()  # the first is set once a row has no finite distance
        self._is_one_tile, tile = tiles.is_one_tile(d, k), tiles.screen(d, k, card.shared_bytes)
        self._lists = [card.empty(source.block_rows, torch.int32) for _ in range(4)]
        self._ranks = Ranks(*(card.empty(source.block_rows, torch.int32) for _ in range(2 if self._is_one_tile else 5)))
        # The most moving centres that get a screen of their own: now, and once there are labels.
        self._few, self._few_later = -1, k // 2 if k >= MIN_PARTED_TILES * tile["N"] else 0
        self._list_due = Launch(list_due, card, **tiles.listing())
        self._screen = (
            Launch(screen_one_tile, card, **tile).striding if self._is_one_tile else Launch(screen, card, **tile).over
        )
        self._judge_partly, self._judge_fully = (
            Launch(judge, card, WIDTH=tile["WIDTH"], N=tile["N"], PARTLY=partly, **tiles.judging())
            for partly in (True, False)
        )
        self._settle_pairs = Launch(settle_pairs, card, **tiles.pairs(d))
        self._settle = Launch(settle, card, **tiles.settle(d, k))

    def aim(self, centers: torch.Tensor) -> None:
        if self.aimed_at is not None:
            self._few = self._few_later
        self._centers.update(centers, centers if self.aimed_at is None else self.aimed_at)
        self.aimed_at = centers

    def label(self, block: Block) -> None:
        centers, motion, n = self._centers, self._centers.motion, block.n
        standing = Standing(block.part(self.labels), block.part(self._uppers), block.part(self._lowers))
        # The close rows take the place of the first list, which is done with by then.
        partly, fully, pairs, close = (Listing(self._lists[at], self._card.counters()) for at in (0, 1, 2, 0))
        doubts = Doubts(pairs, self._lists[3], close)
        self._list_due(runs(n), standing, n, motion, self._few, partly, fully)
        if self._few > 0:
            moving = (block.codes, partly, centers.moving, motion.notes, self._ranks)
            self._screen(n, *moving)
            self._judge_partly(runs(n), *moving, motion, standing, doubts._replace(others=fully))
        every = (block.codes, fully, centers.codes, self._n_centers, self._ranks)
        self._screen(n, *every)
        self._judge_fully(runs(n), *every, motion, standing, doubts)
        if not self._is_one_tile:
            self._settle_pairs.striding(n, block.rows, doubts, centers.exact, standing.labels)
        self._settle.striding(
            n, block.rows, block.codes, close, centers.exact, centers.codes, self._k, motion, standing, self.faults
        )
