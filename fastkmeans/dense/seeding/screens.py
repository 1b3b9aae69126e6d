"""Two screens that mark the trials which may be nearer to each row than its seed, and bound each gain (Lemma 8)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined, kernel
from fastkmeans.data.weights import multiplier
from fastkmeans.dense.hamerly.tiles import PACKED, STRIP, STRIP_CENTERS, pack, strip_squares
from fastkmeans.dense.rows import Frame, Rows
from fastkmeans.dense.seeding.potential import MARKS, Potential
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.codes import LENGTH, RESIDUAL, CodeCache, Codes, Panels, encode
from fastkmeans.dense.yinyang.tiles import tile_lower_sq, tile_upper_sq
from fastkmeans.rounding import (
    CROSS_TERM,
    FRAME_SLACK,
    GAIN_SLACK,
    OVERFLOW_SQ,
    UNDERFLOW,
    UNDERFLOW_SQ,
    difference_slack,
)
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import add_to, get, load, load_where, pick_rows, prefetch_row, put, rows_ahead, store
from fastkmeans.simd.ops import any_lane, bits, convert, fma, lane_numbers, maximum, minimum, splat, split, where
from fastkmeans.simd.target import LANES, PANEL, TILE_ROWS
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.task import Task
from fastkmeans.threads.threaded import claim_ranges, threaded


class TrialPoints(NamedTuple):
    points: Floats  # (MARKS, d) in the frame; unused rows are infinite
    errors_sq: Floats  # (MARKS,): the absolute error of a squared distance to each
    listed: Ints  # 0, 1, 2... up to a multiple of STRIP_CENTERS


class TrialScratch(NamedTuple):
    gains: Doubles  # (2, STRIP * MARKS): parts of the lower bounds, then of the upper bounds
    row_ids: Longs  # (STRIP,)
    buffer: Floats  # one strip, or one padded row
    codes: Codes  # of TILE_ROWS rows, where there is no cache


@inlined
def _add_gains(gains: Doubles, at: int, before_sq: Vec, lower_sq: Vec, upper_sq: Vec, weights: Vec | float) -> None:
    """Add to the bounds on the gains. A square that overflowed adds nothing below, and NaN or infinity above."""
    least_gain = maximum(minimum(before_sq, OVERFLOW_SQ) * (1 - GAIN_SLACK) - (upper_sq + 2 * UNDERFLOW_SQ), 0.0)
    add_to(gains, at, convert(least_gain, np.float64) * weights)
    add_to(gains, at + STRIP * MARKS, convert(maximum(0.0, before_sq - lower_sq), np.float64) * weights)


@inlined
def _pack_consecutive(rows: Rows, frame: Frame, first: int, scratch: TrialScratch) -> None:
    last = rows.first + rows.values.shape[0] - 1
    store(scratch.row_ids, 0, minimum(convert(lane_numbers(STRIP), np.int64) + first, last))
    pack(rows, frame, scratch.row_ids, scratch.buffer, first + STRIP + PACKED > last)


@threaded
def pack_strips(job: Longs, rows: Rows, frame: Frame, strips: Floats, scratch: TrialScratch) -> None:
    """Write the strips of consecutive rows end to end, without the padding of their columns."""
    size = rows.d * STRIP
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, STRIP):
            _pack_consecutive(rows, frame, first, scratch)
            for at in range(0, size, STRIP):
                store(strips, first // STRIP * size + at, load(scratch.buffer, at, STRIP))


@kernel
def place_trials(centers: Doubles, frame: Frame, trials: TrialPoints) -> None:
    count, d = centers.shape
    for t in range(count):
        norm_sq = 0.0
        for j in range(d):
            value = (get(centers, t * d + j) - get(frame.origin, j)) * frame.scale
            put(trials.points, t * d + j, value)
            norm_sq += value * value
        error_sq = (norm_sq * FRAME_SLACK * FRAME_SLACK + UNDERFLOW * UNDERFLOW) * 4 / CROSS_TERM
        put(trials.errors_sq, t, error_sq if norm_sq < OVERFLOW_SQ else np.inf)


@threaded
def screen_by_strips(
    job: Longs,
    rows: Rows,
    frame: Frame,
    cached: bool,
    strips: Floats,
    trials: TrialPoints,
    potential: Potential,
    scratch: TrialScratch,
) -> None:
    """Use squared differences in float32, on `strips` if they are `cached`. Each trial has STRIP parts of a gain."""
    d, n = rows.d, potential.labels.size
    slack = 2 * CROSS_TERM + 4 * difference_slack(d)
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, STRIP):
            table, at = strips, first * d
            if not cached:
                table, at = scratch.buffer, 0
                _pack_consecutive(rows, frame, first, scratch)
            before_sq, marks = load(potential.upper_sq, first, STRIP), splat(np.uint16(0), STRIP)
            for step in range(0, trials.listed.size, STRIP_CENTERS):
                t, picked = step, pick_rows(trials.listed, step, STRIP_CENTERS)
                for squares in split(strip_squares(table, at, trials.points, picked), STRIP):
                    error_sq = get(trials.errors_sq, t)
                    lower_sq = fma(squares, 1 - slack, -error_sq)
                    nearer = ~(lower_sq > before_sq)
                    if any_lane(nearer):
                        marks, weights = where(nearer, marks | (1 << t), marks), splat(1.0, STRIP)
                        if potential.weights.given:
                            inside = lane_numbers(STRIP) < minimum(n - first, STRIP)  # the lanes are int32
                            weights = load_where(potential.weights.values, first, inside)
                        upper_sq = fma(squares, 1 + slack, error_sq)
                        _add_gains(scratch.gains, t * STRIP, before_sq, lower_sq, upper_sq, weights)
                    t += 1
            store(potential.marks, first, marks)


@threaded
def screen_by_codes(
    job: Longs, rows: Rows, frame: Frame, cache: CodeCache, trials: Panels, potential: Potential, scratch: TrialScratch
) -> None:
    """Use the dot products of codes. Each trial has one lane of the gains."""
    d, code_rows, ahead = rows.d, scratch.row_ids, rows_ahead(cache.codes.entries)
    codes = cache.codes if cache.kept else scratch.codes
    length, residual = load(trials.stats, LENGTH * PANEL, PANEL), load(trials.stats, RESIDUAL * PANEL, PANEL)
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, TILE_ROWS):
            for p in range(TILE_ROWS):
                i = minimum(first + p, hi - 1)
                put(code_rows, p, i if cache.kept else p)
                if cache.kept:
                    prefetch_row(codes.entries, i + TILE_ROWS + ahead)
                else:
                    encode(rows, i, frame, False, codes, p, scratch.buffer)
            block = tile_lower_sq(codes, pick_rows(code_rows, 0, TILE_ROWS), trials, 0)
            store(potential.marks, first, splat(np.uint16(0), TILE_ROWS))
            i = first
            for lower_sq in split(block, PANEL):
                before_sq = splat(get(potential.upper_sq, i), PANEL)
                if any_lane(lower_sq < before_sq):
                    put(potential.marks, i, bits(lower_sq < before_sq))
                    upper_sq = tile_upper_sq(lower_sq, codes, get(code_rows, i - first), length, residual, d)
                    _add_gains(scratch.gains, 0, before_sq, lower_sq, upper_sq, multiplier(potential.weights, i))
                i += 1


def _new_scratch(size: int, coder: Coder) -> TrialScratch:
    gains, buffer = aligned((2, STRIP * MARKS), np.float64, 0), aligned((size,), np.float32)
    return TrialScratch(gains, np.empty(STRIP, np.int64), buffer, coder.new_codes(TILE_ROWS))


def _grain(source: Source) -> int:
    return round_up(min(source.n // 12 + 1, 4096), STRIP)


def _drain(task: Task) -> Doubles:
    """Add up the threads' bounds on the gains, and leave theirs at zero."""
    gains: Doubles = np.zeros((2, STRIP * MARKS))
    for scratch in task.scratches:
        gains += scratch.gains
        scratch.gains.fill(0)
    return gains


class StripTrials:
    def __init__(self, source: Source, n_trials: int) -> None:
        self._source, d, size = source, source.d, round_up(source.n, STRIP) * source.d
        listed = np.arange(round_up(n_trials, STRIP_CENTERS), dtype=np.int32)
        self._trials = TrialPoints(np.full((MARKS, d), np.inf, np.float32), np.zeros(MARKS, np.float32), listed)
        self._cost = 0.5 + len(listed) * (2 * d + 4) / (3 * LANES) + d / 3
        new_scratch = partial(_new_scratch, round_up(d, PACKED) * STRIP, Coder(source, int8=False, cached=False))
        self._task, self._cached = source.task(screen_by_strips, new_scratch), bool(4 * size <= source.spare_bytes)
        self._strips = aligned((size * self._cached,), np.float32)
        if self._cached:
            args = (source.frame, self._strips)
            source.run(source.task(pack_strips, new_scratch), args, _grain(source), 2 + d + source.read_cost)

    def bound_gains(self, centers: Doubles, potential: Potential) -> Doubles:
        """Mark the rows, and return the lower and the upper bounds on the gains, in the frame."""
        source = self._source
        place_trials(centers, source.frame, self._trials)
        args = (source.frame, self._cached, self._strips, self._trials, potential)
        source.run(self._task, args, _grain(source), self._cost)
        return _drain(self._task).reshape(2, MARKS, STRIP).sum(axis=2)


class CodedTrials:
    def __init__(self, source: Source, n_trials: int) -> None:
        self._coder = Coder(source, int8=True, cached=True)
        self._panels, self._center_ids = self._coder.new_panels(n_trials), np.arange(MARKS, dtype=np.int32)
        self._task = source.task(screen_by_codes, partial(_new_scratch, round_up(source.d, PANEL), self._coder))

    def bound_gains(self, centers: Doubles, potential: Potential) -> Doubles:
        source = self._coder.source
        self._coder.fill_panels(self._panels, centers, self._center_ids)
        args = (source.frame, self._coder.cache, self._panels, potential)
        source.run(self._task, args, min(_grain(source), 1024), 10 + source.d / 6)
        return _drain(self._task)[:, :PANEL]
