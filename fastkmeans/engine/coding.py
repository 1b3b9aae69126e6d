"""Memory for codes and panels."""

from functools import partial

import numpy as np

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.source import Source, as_rows
from fastkmeans.kernels import codes as kernels
from fastkmeans.kernels.codes import STATS, Codes, Panels
from fastkmeans.kernels.rows import Doubles, Ints
from fastkmeans.kernels.target import PANEL

MIN_ROUGH_COLUMNS = 96  # an estimate of where settling in float32 first begins to pay; it does at 384
CACHE_SHARE = 0.75  # of the budget; bounds get the rest


class Coder:
    """Makes the int8 or the float32 codes of one source. With `cached`, X's int8 codes are kept if they fit."""

    def __init__(self, source: Source, *, int8: bool, cached: bool) -> None:
        self.source, self.int8 = source, int8
        self._dtype, self._per_word = np.dtype(np.int32 if int8 else np.float32), 4 if int8 else 1
        self._padded = round_up(source.d, PANEL)
        self.new_buffer = partial(aligned, (self._padded,), np.float32)  # as a method, it would make a cycle
        self._fill_panels = source.task(kernels.fill_panels, self.new_buffer)
        keep = int8 and cached and source.n * self._padded <= CACHE_SHARE * source.budget
        if keep and source.codes is None:
            codes, cost = self.new_codes(source.n), 30 + source.d / 4 + source.read_cost
            source.run(source.task(kernels.encode_rows, self.new_buffer), (source.frame, codes), 512, cost)
            source.codes = codes
        self.cache = source.codes if keep and source.codes is not None else self.new_codes(0)

    def new_codes(self, count: int) -> Codes:
        return Codes(
            aligned((count, self._padded // self._per_word), self._dtype), np.empty((count, STATS), np.float32)
        )

    def new_panels(self, k: int) -> Panels:
        count = round_up(k, PANEL)
        codes = self.new_codes(count)
        codes.words[k:], codes.stats[k:], codes.stats[k:, kernels.BASE] = 0, 0, np.inf
        words = aligned((count // PANEL, -(-self.source.d // self._per_word), PANEL), self._dtype)
        stats, bias = aligned((count // PANEL, STATS, PANEL), np.float32), aligned((count,), self._dtype)
        points = aligned((count * (self.int8 and self.source.d >= MIN_ROUGH_COLUMNS), self._padded), np.float32)
        return Panels(codes, words, stats, bias, points)

    def fill_panels(self, panels: Panels, centers: Doubles, names: Ints) -> None:
        args = (as_rows(centers), names, self.source.center_frame, panels)
        self._fill_panels.run(args, range(len(panels.words)), PANEL * (50 + 1.5 * self.source.d))
