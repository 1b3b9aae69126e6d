"""Rough labels for training, from int8 codes alone. They are not exact, and nothing that is published rests on them.

A full pass lists the few centres that are nearest to each row. The passes that follow look at those only.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.data.totals import Totals
from fastkmeans.dense.costs import yinyang_cost
from fastkmeans.dense.rows import Frame, Rows, as_rows
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder, int8_usable
from fastkmeans.dense.yinyang.codes import (
    BASE_SQ,
    CODE_UNIT,
    INT16_SUMS,
    LENGTH,
    RESIDUAL,
    ROW_ZERO,
    STATS,
    CodeCache,
    Codes,
    Panels,
    Sum,
    encode,
)
from fastkmeans.dense.yinyang.tiles import tile_dots
from fastkmeans.rounding import UNCODED_SQ
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import (
    get,
    load,
    load_rows,
    load_where,
    pick_rows,
    prefetch_row,
    put,
    spread,
    store,
    store_where,
)
from fastkmeans.simd.ops import (
    bits,
    convert,
    fma,
    highest_bit,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    merge_lowest,
    minimum,
    reinterpret,
    repeat,
    sort_lanes,
    splat,
    total,
    total_of_each,
)
from fastkmeans.simd.products import add_int8_products, widen_sums
from fastkmeans.simd.target import LANES, PANEL, TILE_ROWS
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.task import interruptible
from fastkmeans.threads.threaded import claim_ranges, threaded

TOGETHER = 8  # listed centres that a row meets at once
BATCH, SECTION_BYTES = 64, 2**15  # so many rows meet so many panels, which stay in the L1 cache meanwhile
TILE_LANES = TILE_ROWS * PANEL
MIN_COLUMNS = 24
FIRST_LIFE, LONGEST_LIFE = 4, 12  # of the lists, in passes
MOST_NOISE = 0.01  # of the inertia; a wrong label costs less than the error that caused it
NONE = np.iinfo(np.int32).max


class Listed(NamedTuple):
    """The centres one after another."""

    codes: Codes  # padded with zeros to whole registers
    biases: Ints  # (k, 1): what ROW_ZERO adds to a dot product


class ListScratch(NamedTuple):
    codes: Codes  # of a batch, where there is no cache
    buffer: Floats  # one padded row
    code_rows: Longs  # (BATCH,)
    keys: Ints  # (2, BATCH, PANEL): for each row and lane of the panels, the nearest centre and the next


@inlined
def _add_products(sums: Vec, rows: Vec, centers: Vec) -> Vec:
    """These sums run along a row, so Lemma 17 covers only one instruction's."""
    products = widen_sums(add_int8_products(reinterpret(sums * 0 if INT16_SUMS else sums, Sum), rows, centers))
    return sums + products if INT16_SUMS else products


@threaded
def encode_listed(job: Longs, centers: Rows, frame: Frame, listed: Listed, buffer: Floats) -> None:
    entries, zeros = listed.codes.entries, reinterpret(splat(np.uint32(ROW_ZERO * 0x01010101), LANES), np.int32)
    for lo, hi in claim_ranges(job):
        for c in range(lo, hi):
            encode(centers, c, frame, True, listed.codes, c, buffer)
            sums = splat(np.int32(0), LANES)
            for j in range(0, entries.shape[1], LANES):
                sums = _add_products(sums, zeros, load(entries, c * entries.shape[1] + j, LANES))
            put(listed.biases, c, total(sums))


@inlined
def _meet_panels(codes: Codes, slot: int, panels: Panels, start: int, stop: int, scratch: ListScratch) -> None:
    """A key is an estimate of a squared distance, with the panel's number for its last bits."""
    picked, last_bits = pick_rows(scratch.code_rows, slot, TILE_ROWS), _last_bits(panels.entries.shape[0])
    first, second = load(scratch.keys, slot * PANEL, TILE_LANES), load(scratch.keys, (BATCH + slot) * PANEL, TILE_LANES)
    for panel in range(start, stop):
        dots = tile_dots(codes, picked, panels, panel) * spread(codes.stats, picked, CODE_UNIT, PANEL)
        unit = repeat(load(panels.stats, (panel * STATS + CODE_UNIT) * PANEL, PANEL) * -2.0, picked)
        base_sq = repeat(load(panels.stats, (panel * STATS + BASE_SQ) * PANEL, PANEL), picked)
        squares = fma(dots, unit, base_sq + spread(codes.stats, picked, BASE_SQ, PANEL))
        keys = (reinterpret(squares, np.int32) & ~last_bits) | panel
        first, second = minimum(keys, first), minimum(maximum(keys, first), second)
    store(scratch.keys, slot * PANEL, first)
    store(scratch.keys, (BATCH + slot) * PANEL, second)


@inlined
def _last_bits(count: int) -> int:
    """A mask that holds any number below this one."""
    return (2 << highest_bit(count - 1 | 1)) - 1


@inlined
def _sort_keys(keys: Vec, nearest_sq: np.float32, n_panels: int) -> Vec:
    """New keys end in the centre's own number. They hold the excess over the nearest, which needs few bits."""
    excess = maximum(maximum(reinterpret(keys & ~_last_bits(n_panels), np.float32), 0.0) - nearest_sq, 0.0)
    center_ids = (keys & _last_bits(n_panels)) * PANEL + lane_numbers(PANEL)
    return sort_lanes((reinterpret(excess, np.int32) & ~_last_bits(n_panels * PANEL)) | center_ids)


@inlined
def _list_nearest(slot: int, i: int, k: int, n_panels: int, lists: Ints, scratch: ListScratch) -> None:
    first, second = load(scratch.keys, slot * PANEL, PANEL), load(scratch.keys, (BATCH + slot) * PANEL, PANEL)
    nearest_sq = maximum(least(reinterpret(first & ~_last_bits(n_panels), np.float32)), np.float32(0))
    keys = merge_lowest(_sort_keys(first, nearest_sq, n_panels), _sort_keys(second, nearest_sq, n_panels))
    center_ids = minimum(keys & _last_bits(n_panels * PANEL), k - 1)  # only NaN would list the padding
    store_where(lists, i * lists.shape[1], center_ids, lane_numbers(PANEL) < lists.shape[1])


@inlined
def _nearest_listed(codes: Codes, code_row: int, i: int, listed: Listed, lists: Ints) -> int:
    depth, stats = codes.entries.shape[1], listed.codes.stats
    unit, lowest, label = np.float32(-2) * get(codes.stats, code_row * STATS + CODE_UNIT), np.float32(np.inf), 0
    for at in range(i * lists.shape[1], (i + 1) * lists.shape[1], TOGETHER):
        picked = pick_rows(lists, at, TOGETHER)
        sums = repeat(splat(np.int32(0), LANES), TOGETHER)
        for j in range(0, depth, LANES):
            row = load_where(codes.entries, code_row * depth + j, lane_numbers(LANES) < depth - j)
            sums = _add_products(sums, repeat(row, TOGETHER), load_rows(listed.codes.entries, picked, j, LANES))
        dots = convert(total_of_each(sums, TOGETHER) - spread(listed.biases, picked, 0, 1), np.float32)
        scores = fma(dots * unit, spread(stats, picked, CODE_UNIT, 1), spread(stats, picked, BASE_SQ, 1))
        low = least(scores)
        leader = get(lists, at + lowest_bit(bits(scores == low) | 1 << TOGETHER - 1))  # NaN equals nothing
        lowest, label = minimum(low, lowest), leader if low < lowest else label
    return label


@threaded
def assign_by_lists(
    job: Longs,
    rows: Rows,
    frame: Frame,
    cache: CodeCache,
    listed: Listed,
    renewed: bool,
    panels: Panels,
    lists: Ints,
    labels: Ints,
    scratch: ListScratch,
) -> None:
    """Give each row the nearest centre on its list. Lists that are `renewed` come from the panels."""
    codes, (n_panels, depth, _) = cache.codes if cache.kept else scratch.codes, panels.entries.shape
    section = SECTION_BYTES // (4 * depth * PANEL) + 1
    for lo, hi in claim_ranges(job):
        for first in range(lo, hi, BATCH):
            size = minimum(BATCH, hi - first)
            for slot in range(BATCH):
                put(scratch.code_rows, slot, minimum(slot, size - 1) + first * cache.kept)
                if slot < size and not cache.kept:
                    encode(rows, first + slot, frame, False, codes, slot, scratch.buffer)
            for at in range(0, scratch.keys.size if renewed else 0, PANEL):
                store(scratch.keys, at, splat(np.int32(NONE), PANEL))
            for start in range(0, n_panels if renewed else 0, section):
                for slot in range(0, size, TILE_ROWS):
                    _meet_panels(codes, slot, panels, start, minimum(start + section, n_panels), scratch)
            for slot in range(size):
                if renewed:
                    _list_nearest(slot, first + slot, listed.biases.size, n_panels, lists, scratch)
                prefetch_row(cache.codes.entries, first + slot + (BATCH if renewed else TOGETHER))
                label = _nearest_listed(codes, get(scratch.code_rows, slot), first + slot, listed, lists)
                put(labels, first + slot, label)


def _new_scratch(coder: Coder) -> ListScratch:
    codes = coder.new_codes(0 if coder.cache.kept else BATCH)
    return ListScratch(codes, coder.new_buffer(), np.empty(BATCH, np.int64), aligned((2, BATCH, PANEL), np.int32))


def suits_shortlists(source: Source, k: int) -> bool:
    """This goes by the shape alone, so that no budget changes a result. With less, the exact screens are as quick."""
    return int8_usable(source.d) and source.d >= MIN_COLUMNS and k >= 2 * PANEL


class Shortlists:
    def __init__(self, source: Source, k: int) -> None:
        self._source, self._coder = source, Coder(source, int8=True, cached=True)
        self._panels, self._center_ids = self._coder.new_panels(k, points=False), np.arange(k, dtype=np.int32)
        depth = round_up(self._coder.cache.codes.entries.shape[1], LANES)
        codes = Codes(True, aligned((k, depth), np.int32, 0), np.empty((k, STATS), np.float32))
        self._listed = Listed(codes, np.empty((k, 1), np.int32))
        self._lists = aligned((source.n, PANEL if k >= PANEL * PANEL else TOGETHER), np.int32)
        self._passes, self._next_renewal = 0, 0
        self._encode = source.task(encode_listed, self._coder.new_buffer)
        self._assign = source.task(assign_by_lists, partial(_new_scratch, self._coder))

    def add(self, rows: Longs, center_ids: Longs) -> None:
        """These centres are about to jump to these rows. Other rows find them at the next renewal."""
        self._lists[rows, -1] = center_ids

    def set_centers(self, centers: Doubles) -> None:
        """The first lists soon go stale. Later ones last until their passes have cost about as much as a full one."""
        (k, d), self._renewed = centers.shape, self._passes == self._next_renewal
        if self._renewed:
            self._next_renewal += min(max(k // 32, FIRST_LIFE), LONGEST_LIFE) if self._passes else FIRST_LIFE
        self._passes += 1
        self._encode.run((as_rows(centers), self._source.frame, self._listed), range(0, k, PANEL), 50 + d)
        if self._renewed:
            self._coder.fill_panels(self._panels, centers, self._center_ids)

    def is_fine_enough(self, totals: Totals) -> bool:
        """Judged by the typical error of a squared distance, for rows that are about as long as their centres."""
        stats, source = self._listed.codes.stats.astype(np.float64), self._source
        noise = np.add.reduce(totals.weights * stats[:, LENGTH] * stats[:, RESIDUAL]) * 3 / source.d**0.5
        coded = stats[:, BASE_SQ].min() > UNCODED_SQ / 2
        return bool(coded and noise <= MOST_NOISE * np.add.reduce(totals.within_ss) * source.frame.scale**2)

    def assign(self, rows: Rows, labels: Ints) -> None:
        source, (k, m) = self._source, (len(self._center_ids), self._lists.shape[1])
        cost = m * (5 + source.d / 32) + self._renewed * yinyang_cost(source.d, k, int8=True)
        args = (source.frame, self._coder.cache, self._listed, self._renewed, self._panels, self._lists, labels)
        source.run(self._assign, args, source.even_grain(interruptible(16 * BATCH, cost), cost, BATCH), cost, rows)
