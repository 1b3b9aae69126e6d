"""The rows' side of k-means++: their distances to the seeds so far, and the race between trial seeds."""

from functools import partial

import numpy as np

from fastkmeans.engine import planner
from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import seeding as kernels
from fastkmeans.kernels.jit import Pinned
from fastkmeans.kernels.rows import Doubles, Floats, Longs
from fastkmeans.kernels.seeding import BLOCK, MARKS
from fastkmeans.kernels.target import LANES, PANEL, TILE_ROWS
from fastkmeans.kernels.tiles import STEP, TILE
from fastkmeans.parallel import Task

ALL_MARKS = 2**MARKS - 1
MIN_SCREENED_COST = 100_000  # of measuring all trials on all rows; a screen costs about 25 us a step to call
MIN_INT8_COLUMNS = 24


class _NarrowTrials:
    def __init__(self, source: Source, n_trials: int) -> None:
        self._source, d = source, source.d
        listed = np.arange(round_up(n_trials, STEP), dtype=np.int32)
        self._trials = kernels.Trials(np.full((MARKS, d), np.inf, np.float32), np.zeros(MARKS, np.float32), listed)
        self._cost = 0.5 + len(listed) * (2 * d + 4) / (3 * LANES) + d / 3
        new_scratch = partial(_new_scratch, round_up(d, STEP) * TILE, Coder(source, int8=False, cached=False))
        self._task = source.task(kernels.screen_narrow, new_scratch)
        size = round_up(source.n, TILE) * d
        self._cache: Floats = aligned((size if 4 * size <= source.spare_bytes else 0,), np.float32)
        if len(self._cache):
            source.run(
                source.task(kernels.pack_rows, new_scratch),
                (source.frame, self._cache),
                _grain(source),
                2 + d + source.read_cost,
            )

    def screen(self, trials: Doubles, potential: kernels.Potential) -> Doubles:
        source = self._source
        kernels.place_trials(trials, *source.center_frame, self._trials.points, self._trials.errors)
        args = (source.frame, self._cache, self._trials, potential)
        source.run(self._task, args, _grain(source), self._cost)
        return _drain(self._task).reshape(2, MARKS, TILE).sum(axis=2)


class _WideTrials:
    def __init__(self, source: Source, n_trials: int) -> None:
        self._coder = Coder(source, int8=True, cached=True)
        self._panels, self._names = self._coder.new_panels(n_trials), np.arange(MARKS, dtype=np.int32)
        self._task = source.task(kernels.screen_wide, partial(_new_scratch, round_up(source.d, PANEL), self._coder))

    def screen(self, trials: Doubles, potential: kernels.Potential) -> Doubles:
        source = self._coder.source
        self._coder.fill_panels(self._panels, trials, self._names)
        args = (source.frame, self._coder.cache, self._panels, potential)
        source.run(self._task, args, min(_grain(source), 1024), 10 + source.d / 6)
        return _drain(self._task)[:, :PANEL]


def _grain(source: Source) -> int:
    return round_up(min(source.n // 12 + 1, 4096), TILE)


def _new_scratch(tile_size: int, coder: Coder) -> kernels.Scratch:
    return kernels.Scratch(
        aligned((2, TILE * MARKS), np.float64, 0),
        np.empty(TILE, np.int64),
        aligned((tile_size,), np.float32),
        coder.new_codes(TILE_ROWS),
    )


def _drain(task: Task) -> Doubles:
    """The threads' brackets added up, leaving theirs at zero."""
    gains: Doubles = np.zeros((2, TILE * MARKS))
    for scratch in task.scratches:
        gains += scratch.gains
        scratch.gains.fill(0)
    return gains


class Seeder:
    """Before the first seed every row is at distance 1, so that a draw goes by weight alone."""

    def __init__(self, source: Source, weights: Doubles, n_trials: int) -> None:
        self._source, n = source, source.n
        padded = round_up(n, BLOCK)
        distances, reach = np.ones(padded), np.empty(padded, np.float32)
        distances[n:], reach[n:] = 0, -np.inf
        self.labels = np.empty(n, np.int32)
        starts = np.arange(0, n, BLOCK)
        sums = np.add.reduceat(weights, starts) if len(weights) else np.minimum(n - starts, BLOCK).astype(np.float64)
        self._potential = kernels.Potential(
            distances, reach, np.full(padded, ALL_MARKS, np.uint16), self.labels, weights, sums
        )
        self._running, self._gains = np.empty_like(sums), np.empty((MARKS, len(sums)))
        self._screened = n_trials <= MARKS and n * n_trials * (15 + 2 * source.exact_cost) > MIN_SCREENED_COST
        self._int8 = planner.int8_usable(source.d) and source.d >= MIN_INT8_COLUMNS
        self._screen: _NarrowTrials | _WideTrials | None = None
        self._scale = source.frame.scale if self._screened else 1.0
        grain = self._grain = round_up(min(n // 8 + 1, 16384), BLOCK)
        self._task, self._draw = source.task(kernels.measure, lambda: np.empty(grain, np.int64)), Pinned(kernels.draw)
        self._n_seeds, self._measured, self._wasted = 0, n, 0.0

    def draw(self, fractions: Doubles) -> Longs:
        drawn = np.empty(len(fractions), np.int64)
        self._draw(self._potential, fractions, self._running, drawn)
        if not self._running[-1] < np.inf:
            raise NotFiniteError
        if self._running[-1] == 0:  # every row sits on a seed
            weights = self._potential.weights
            drawn[:] = (weights > 0).argmax() if len(weights) else 0
        return drawn

    def adopt_best(self, trials: Doubles) -> int:
        best = self._race(trials) if self._n_seeds else 0
        self._measure(trials[best // MARKS * MARKS :], 1 << best % MARKS, self._n_seeds)
        if self._n_seeds == 0 and not self._potential.sums.sum() < np.inf:
            raise NotFiniteError
        self._n_seeds += 1
        return best

    def _race(self, trials: Doubles) -> int:
        count = len(trials)
        if not self._screened:
            gains = [gain for at in range(0, count, MARKS) for gain in self._exact_gains(trials[at:], ALL_MARKS)]
            return gains.index(max(gains))
        if self._screen is None:
            self._screen = (_WideTrials if self._int8 else _NarrowTrials)(self._source, count)
        floors, ceilings = self._screen.screen(trials, self._potential)[:, :count].tolist()
        lead = max(floors) * (1 - 1e-6)
        alive = [t for t in range(count) if not ceilings[t] < lead]
        if len(alive) == 1:
            return alive[0]
        best = max(alive, key=self._exact_gains(trials, sum(1 << t for t in alive)).__getitem__)
        self._give_up_int8_if_loose()
        return best

    def _give_up_int8_if_loose(self) -> None:
        """Codes too coarse for the data leave more to measure than the float32 screen costs."""
        source = self._source
        self._wasted += self._measured * (source.exact_cost + source.read_cost + 20)
        if self._int8 and self._wasted > (self._n_seeds + 24) * source.n * source.d / 2:
            self._int8, self._screen = False, None

    def _exact_gains(self, trials: Doubles, chosen: int) -> list[float]:
        """The gains of the first MARKS trials; 0 for those outside the bit set."""
        self._gains.fill(0)
        self._measure(trials, chosen & (1 << len(trials)) - 1, -1)
        return np.add.reduce(self._gains[: len(trials)], axis=1).tolist()

    def _measure(self, trials: Doubles, chosen: int, label: int) -> None:
        source = self._source
        share = 2 / (self._n_seeds + 1) if self._screened else 1
        cost = chosen.bit_count() * (0.1 + share * (source.exact_cost + source.read_cost + 20))
        args = (self._scale, trials, chosen, label, self._potential, self._gains)
        self._measured = source.run(self._task, args, self._grain, cost)
