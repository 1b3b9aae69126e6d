"""The route from rows on a GPU to their nearest centres."""

import torch
import triton

from fastkmeans.cuda import tiles
from fastkmeans.cuda.bounds import Bounds, CloseCalls, judge, list_stale
from fastkmeans.cuda.codes import Codes, Motion, encode_centers
from fastkmeans.cuda.exact import Rows
from fastkmeans.cuda.gpu import Launch
from fastkmeans.cuda.lists import Listing, runs
from fastkmeans.cuda.screen import Ranks, screen, screen_one_tile
from fastkmeans.cuda.settle import settle, settle_pairs
from fastkmeans.cuda.source import Block, CudaSource

MIN_PARTED_TILES = 4  # with fewer, a screen of the moving centres alone saves too little


class CodedCenters:
    """Up to k centres in float64 and as codes, and how they differ from the last ones."""

    exact: torch.Tensor
    motion: Motion

    def __init__(self, source: CudaSource, k: int) -> None:
        self._source, gpu = source, source.gpu
        self._encode = Launch(encode_centers, gpu, **tiles.center_coding(source.d))
        self.codes, self.moving = self._new_codes(k), self._new_codes(k + 1)
        self._drifts, self._center_ids = gpu.empty(k, torch.float32), gpu.empty(k + 1, torch.int32)

    def _new_codes(self, count: int) -> Codes:
        gpu, padded = self._source.gpu, triton.cdiv(count, tiles.CENTER_PADDING) * tiles.CENTER_PADDING
        entries = gpu.full((padded, tiles.code_width(self._source.d)), 0, torch.float16)
        return Codes(entries, gpu.empty(padded, torch.float32), gpu.empty(padded, torch.float32))

    def update(self, centers: torch.Tensor, previous: torch.Tensor) -> None:
        source, k = self._source, centers.shape[0]
        self.exact, self.motion = centers, Motion(self._drifts, self._center_ids, source.gpu.counters())
        coded = (self.codes, self.moving, self.motion)
        self._encode.over(k, Rows(centers), Rows(previous), k, source.frame.values, *coded)


class CudaAssigner:
    """Call `set_centers` with new centres, then `label` for every block. Nothing here waits for the GPU."""

    def __init__(self, source: CudaSource, k: int) -> None:
        self._gpu, self._k, gpu, (n, d) = source.gpu, k, source.gpu, (source.n, source.d)
        self._centers, self._n_centers = CodedCenters(source, k), gpu.full(1, k, torch.int32)
        self.current_centers: torch.Tensor | None = None
        self.labels = gpu.full(n, 0, torch.int32)
        self._upper, self._lower = gpu.full(n, torch.inf, torch.float32), gpu.full(n, 0, torch.float32)
        self.faults = gpu.counters()  # the first is set once a row has no finite distance
        self._is_one_tile, tile = tiles.is_one_tile(d, k), tiles.screen(d, k, gpu.shared_bytes)
        self._lists = [gpu.empty(source.block_rows, torch.int32) for _ in range(4)]
        self._ranks = Ranks(*(gpu.empty(source.block_rows, torch.int32) for _ in range(2 if self._is_one_tile else 5)))
        # The most moving centres that get a screen of their own: now, and once there are labels.
        self._few, self._few_later = -1, k // 2 if k >= MIN_PARTED_TILES * tile["N"] else 0
        self._list_stale = Launch(list_stale, gpu, num_warps=4)
        launch = Launch(screen_one_tile if self._is_one_tile else screen, gpu, **tile)
        self._screen = launch.striding if self._is_one_tile else launch.over
        self._judge_partly, self._judge_fully = (
            Launch(judge, gpu, WIDTH=tile["WIDTH"], N=tile["N"], PARTLY=partly, num_warps=8) for partly in (True, False)
        )
        self._settle_pairs = Launch(settle_pairs, gpu, **tiles.pairs(d))
        self._settle = Launch(settle, gpu, **tiles.settle(d, k))

    def set_centers(self, centers: torch.Tensor) -> None:
        if self.current_centers is not None:
            self._few = self._few_later
        self._centers.update(centers, centers if self.current_centers is None else self.current_centers)
        self.current_centers = centers

    def label(self, block: Block) -> None:
        centers, motion, n = self._centers, self._centers.motion, block.n
        bounds = Bounds(block.part(self.labels), block.part(self._upper), block.part(self._lower))
        # The close rows take the place of the first list, which is done with by then.
        partly, fully, pairs, close = (Listing(self._lists[at], self._gpu.counters()) for at in (0, 1, 2, 0))
        close_calls = CloseCalls(pairs, self._lists[3], close)
        self._list_stale(runs(n), bounds, n, motion, self._few, partly, fully)
        if self._few > 0:
            moving = (block.codes, partly, centers.moving, motion.counters, self._ranks)
            self._screen(n, *moving)
            self._judge_partly(runs(n), *moving, motion, bounds, close_calls._replace(others=fully))
        every = (block.codes, fully, centers.codes, self._n_centers, self._ranks)
        self._screen(n, *every)
        self._judge_fully(runs(n), *every, motion, bounds, close_calls)
        if not self._is_one_tile:
            self._settle_pairs.striding(n, block.rows, close_calls, centers.exact, bounds.labels)
        rivals = (centers.exact, centers.codes, self._k, motion)
        self._settle.striding(n, block.rows, block.codes, close, *rivals, bounds, self.faults)
