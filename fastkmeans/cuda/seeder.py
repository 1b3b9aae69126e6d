"""The rows' side of k-means++: their distances to the seeds so far, and the race between trial seeds."""

from typing import Any

import numpy as np
import torch
import triton

from fastkmeans._typing import Doubles, Longs
from fastkmeans.cuda import potential as kernels
from fastkmeans.cuda import tiles
from fastkmeans.cuda.assigner import CodedCenters
from fastkmeans.cuda.distances import own_squares
from fastkmeans.cuda.gpu import Launch, on_gpu
from fastkmeans.cuda.lists import Listing, runs
from fastkmeans.cuda.source import Block, CudaSource
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.errors import NotFiniteError

MARKS = kernels.MARKS.value
CLOSE = 2.0**-40  # gains within this fraction of each other may be parted by rounding alone


class CudaSeeder:
    """Before the first seed every row is at distance 1, so that a draw goes by weight alone."""

    def __init__(self, source: CudaSource, weights: torch.Tensor | None) -> None:
        self._source, self.gpu, n = source, source.gpu, source.n
        full = self.gpu.full
        squares, labels, marks = full(n, 1, torch.float64), full(n, 0, torch.int32), full(n, 1, torch.int32)
        self._potential = kernels.Potential(squares, labels, marks, weights)
        self._trials, self._scale = CodedCenters(source, MARKS), source.frame.values[-1:].clone()
        self._sums, self._n_seeds = self.gpu.empty(runs(n), torch.float64), 0
        self._listed, gpu = self.gpu.empty(source.block_rows, torch.int32), self.gpu
        self._sum_runs, self._draw = Launch(kernels.sum_runs, gpu), Launch(kernels.draw, gpu)
        self._mark_rows = Launch(kernels.mark, gpu, **tiles.mark(source.d))
        self._list_marked = Launch(kernels.list_marked, gpu)
        self._add_gains = Launch(kernels.add_gains, gpu, **tiles.measuring(source.d))
        self._adopt = Launch(kernels.adopt, gpu, **tiles.measuring(source.d))
        self._add_up()

    @property
    def labels(self) -> Any:
        return self._source.deliver(self._potential.labels)

    def _add_up(self) -> None:
        self._sum_runs(runs(self._source.n), self._potential, self._source.n, self._sums)
        self._total = self._sums.sum()

    @on_gpu
    def draw(self, fractions: Doubles) -> Longs:
        out, goals = self.gpu.empty(len(fractions), torch.int64), self.gpu.upload(fractions)
        self._draw(len(fractions), self._potential, self._source.n, self._sums, self._total, goals, out)
        drawn, weights = out.cpu().numpy(), self._potential.weights
        if drawn[0] < 0:  # every row sits on a seed
            drawn[:] = 0 if weights is None else weights.sign().argmax().item()
        return drawn

    @on_gpu
    def adopt_best(self, trials: Doubles) -> int:
        source, points = self._source, self.gpu.upload(trials)
        best = self._race(trials, points) if self._n_seeds else 0
        batch, t = divmod(best, MARKS)
        outdated = self._n_seeds > 0 and len(trials) > MARKS  # the marks are those of the last batch
        if outdated:
            self._set_trials(points[batch * MARKS :][:MARKS])
        for block in source.blocks():
            potential = self._mark(block) if outdated else self._part(block)
            marked = self._list(block, potential, 1 << t)
            self._adopt.striding(block.n, block.rows, marked, points, best, self._n_seeds, potential)
        self._add_up()
        if self._n_seeds == 0 and not self._total.item() < np.inf:
            raise NotFiniteError
        self._n_seeds += 1
        return best

    def _race(self, trials: Doubles, points: torch.Tensor) -> int:
        source = self._source
        sums = self.gpu.full((triton.cdiv(len(trials), MARKS), MARKS), 0, torch.int64)
        for batch in range(len(sums)):
            self._set_trials(points[batch * MARKS : (batch + 1) * MARKS])
            for block in source.blocks():
                potential = self._mark(block)
                args = (block.rows, self._list(block, potential, -1), self._trials.exact, potential, self._total)
                self._add_gains.striding(block.n, *args, sums[batch])
        gains = sums.cpu().numpy().ravel()[: len(trials)]
        close = np.flatnonzero(gains >= gains.max() * (1 - CLOSE) - source.n)
        if (trials[close] == trials[close[0]]).all():
            return int(close[0])
        return int(close[np.argmax([self._ordered_gain(points[t : t + 1].clone()) for t in close])])

    def _ordered_gain(self, trial: torch.Tensor) -> float:
        """Summed in the CPU's order. Two rows that would take only each other tie but for that rounding."""
        distances, labels, _, weights = self._potential
        terms = distances - own_squares(self._source, trial, torch.zeros_like(labels))
        terms = terms if weights is None else terms * weights
        taken = (terms > 0).nonzero()[:, 0]
        blocks = triton.cdiv(self._source.n, POTENTIAL_BLOCK)
        return float(np.bincount(taken.cpu().numpy() // POTENTIAL_BLOCK, terms[taken].cpu().numpy(), blocks).sum())

    def _set_trials(self, points: torch.Tensor) -> None:
        self._trials.update(points, points)

    def _part(self, block: Block) -> kernels.Potential:
        return kernels.Potential(*map(block.part, self._potential))

    def _mark(self, block: Block) -> kernels.Potential:
        trials, potential = self._trials, self._part(block)
        args = (block.codes, block.n, trials.codes, len(trials.exact), trials.motion, self._scale, potential)
        self._mark_rows.over(block.n, *args)
        return potential

    def _list(self, block: Block, potential: kernels.Potential, wanted: int) -> Listing:
        marked = Listing(self._listed, self.gpu.counters())
        self._list_marked(runs(block.n), potential.marks, block.n, wanted, marked)
        return marked
