"""The memory for codes and panels."""

from functools import partial

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.dense.rows import as_rows
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.codes import (
    BASE_SQ,
    INT16_SUMS,
    STATS,
    STRETCH,
    CodeCache,
    Codes,
    Panels,
    encode_panels,
    encode_rows,
)
from fastkmeans.rounding import CODE_LIMIT, INT16_LENGTH, MAX_INTEGER_COLUMNS
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.target import HAS_INT8_DOT, PANEL

MIN_POINT_COLUMNS = 96  # an estimate of where measuring close calls in float32 first begins to pay; it does at 384
CACHE_FRACTION = 0.75  # of the budget; the bounds get the rest


def int8_usable(d: int) -> bool:
    return HAS_INT8_DOT and d <= MAX_INTEGER_COLUMNS


def typical_units(peaks: Doubles, lengths: Doubles, d: int) -> Doubles:
    """About those of the int8 codes of vectors with these largest values and lengths."""
    longest_half = 1.2 * min(2 * STRETCH / d, 0.5) ** 0.5 * INT16_SUMS
    return np.maximum(peaks / CODE_LIMIT, lengths * (longest_half / INT16_LENGTH))


def new_codes(count: int, d: int, *, int8: bool) -> Codes:
    entries = aligned((count, round_up(d, PANEL) // (4 if int8 else 1)), np.int32)
    return Codes(int8, entries, np.empty((count, STATS), np.float32))


class Coder:
    """Makes the int8 or the float32 codes of one source. With `cached`, X's int8 codes are kept if they fit."""

    def __init__(self, source: Source, *, int8: bool, cached: bool) -> None:
        self.source, self._int8 = source, int8
        self._padded, self._depth = round_up(source.d, PANEL), -(-source.d // (4 if int8 else 1))
        self.new_buffer = partial(aligned, (self._padded,), np.float32)  # as a method, it would make a cycle
        self.encode_panels = source.task(encode_panels, self.new_buffer, repeatable=True)
        kept = bool(int8 and cached and source.n * self._padded <= CACHE_FRACTION * source.budget)
        if kept and source.codes is None:
            codes, cost = self.new_codes(source.n), 30 + source.d / 4 + source.read_cost
            source.run(source.task(encode_rows, self.new_buffer), (source.frame, codes), 512, cost)
            source.codes = codes
        self.cache = CodeCache(kept, source.codes if kept and source.codes else self.new_codes(0))

    def new_codes(self, count: int) -> Codes:
        return new_codes(count, self.source.d, int8=self._int8)

    def new_panels(self, k: int, *, points: bool = True) -> Panels:
        count, has_points = round_up(k, PANEL), points and self._int8 and self.source.d >= MIN_POINT_COLUMNS
        codes = self.new_codes(count)
        codes.entries[k:], codes.stats[k:], codes.stats[k:, BASE_SQ] = 0, 0, np.inf
        entries = aligned((count // PANEL, self._depth, PANEL), np.int32)
        stats = aligned((count // PANEL, STATS, PANEL), np.float32)
        bias = aligned((count // PANEL, -(-self._depth // STRETCH) * self._int8, PANEL), np.int32)
        return Panels(codes, entries, stats, bias, has_points, aligned((count * has_points, self._padded), np.float32))

    def fill_panels(self, panels: Panels, centers: Doubles, center_ids: Ints) -> None:
        args = (as_rows(centers), center_ids, self.source.frame, panels)
        self.encode_panels.run(args, range(len(panels.entries)), PANEL * (50 + 1.5 * self.source.d))
