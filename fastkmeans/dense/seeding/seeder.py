"""The race between trial seeds. Only those whose bounds overlap the leader's are measured exactly."""

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.compiler.jit import Specialized
from fastkmeans.data.protocol import POTENTIAL_BLOCK
from fastkmeans.data.weights import Multipliers
from fastkmeans.dense.costs import COSTS
from fastkmeans.dense.seeding.potential import MARKS, Potential, Trials, draw, measure_trials
from fastkmeans.dense.seeding.screens import CodedTrials, StripTrials
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import int8_usable
from fastkmeans.errors import NotFiniteError
from fastkmeans.rounding import GAIN_SLACK, MAX_SCREENED_COLUMNS
from fastkmeans.simd.arrays import round_up

ALL_MARKS = 2**MARKS - 1
MIN_INT8_COLUMNS = 24  # with fewer, squared differences are as quick and leave less to measure


class DenseSeeder:
    """Before the first seed every row is at distance 1, so that a draw goes by weight alone."""

    def __init__(self, source: Source, weights: Multipliers, n_trials: int) -> None:
        self._source, n = source, source.n
        padded = round_up(n, POTENTIAL_BLOCK)
        squares, upper_sq = np.ones(padded), np.empty(padded, np.float32)
        squares[n:], upper_sq[n:] = 0, -np.inf
        self.labels = np.empty(n, np.int32)
        starts = np.arange(0, n, POTENTIAL_BLOCK)
        sums = np.add.reduceat(weights.values, starts) if weights.given else np.fmin(n - starts, 1.0 * POTENTIAL_BLOCK)
        marks = np.full(padded, ALL_MARKS, np.uint16)
        self._potential = Potential(squares, upper_sq, marks, self.labels, weights, sums)
        self._running, self._gains = np.empty_like(sums), np.empty((MARKS, len(sums)))
        worthwhile = n * n_trials * (15 + 2 * source.exact_cost) > COSTS.screened_seeding
        self._screened = worthwhile and n_trials <= MARKS and source.d <= MAX_SCREENED_COLUMNS
        self._int8 = int8_usable(source.d) and source.d >= MIN_INT8_COLUMNS
        self._screen: StripTrials | CodedTrials | None = None
        self._scale = source.frame.scale if self._screened else 1.0
        grain = self._grain = round_up(min(n // 8 + 1, 16384), POTENTIAL_BLOCK)
        self._task, self._draw = source.task(measure_trials, lambda: np.empty(grain, np.int64)), Specialized(draw)
        self._n_seeds, self._measured, self._wasted = 0, n, 0.0

    def draw(self, fractions: Doubles) -> Longs:
        drawn = np.empty(len(fractions), np.int64)
        self._draw(self._potential, fractions, self._running, drawn)
        if not self._running[-1] < np.inf:
            raise NotFiniteError
        if self._running[-1] == 0:  # every row sits on a seed
            weights = self._potential.weights
            drawn[:] = (weights.values > 0).argmax() if weights.given else 0
        return drawn

    def adopt_best(self, trials: Doubles) -> int:
        best = self._race(trials) if self._n_seeds else 0
        self._measure(Trials(trials[best // MARKS * MARKS :], 1 << best % MARKS, True, self._n_seeds))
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
            self._screen = (CodedTrials if self._int8 else StripTrials)(self._source, count)
        lower, upper = self._screen.bound_gains(trials, self._potential)[:, :count].tolist()
        to_beat = max(lower) * (1 - GAIN_SLACK)
        alive = [t for t in range(count) if not upper[t] < to_beat]
        if len(alive) == 1:
            return alive[0]
        best = max(alive, key=self._exact_gains(trials, sum(1 << t for t in alive)).__getitem__)
        self._give_up_int8_if_loose()
        return best

    def _give_up_int8_if_loose(self) -> None:
        """Codes too coarse for the data leave more to measure than the float32 screen costs."""
        source = self._source
        self._wasted += self._measured * (source.exact_cost + source.read_cost + COSTS.rival)
        if self._int8 and self._wasted > (self._n_seeds + 24) * source.n * source.d / 2:
            self._int8, self._screen = False, None

    def _exact_gains(self, trials: Doubles, chosen: int) -> list[float]:
        """The gains of the first MARKS trials; 0 for those outside the bit set."""
        self._gains.fill(0)
        self._measure(Trials(trials, chosen & (1 << min(len(trials), MARKS)) - 1, False, 0))
        return np.add.accumulate(self._gains[: len(trials)], axis=1)[:, -1].tolist()

    def _measure(self, trials: Trials) -> None:
        source = self._source
        fraction = 2 / (self._n_seeds + 1) if self._screened else 1
        cost = trials.chosen.bit_count() * (0.1 + fraction * (source.exact_cost + source.read_cost + COSTS.rival))
        args = (self._scale, trials, self._potential, self._gains)
        self._measured = source.run(self._task, args, self._grain, cost)
