"""One pass of this screen.

A batch of stale rows meets its own groups first, which gives each row a tight upper bound. It then meets the other
groups that this bound cannot rule out. A row is a close call if two lower bounds remain below its upper bound.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.grouping import group_by_label
from fastkmeans.dense.rows import Frame, Rows
from fastkmeans.dense.yinyang.bounds import (
    GROUP_BITS,
    GroupBounds,
    Groups,
    current_upper,
    group_end,
    list_stale,
    stale_groups,
    stored_lower,
)
from fastkmeans.dense.yinyang.codes import LENGTH, RESIDUAL, STATS, CodeCache, Codes, encode
from fastkmeans.dense.yinyang.settle import Batch, bit_set_at, settle
from fastkmeans.dense.yinyang.tiles import tile_lower_sq, tile_upper_sq
from fastkmeans.rounding import UNDERFLOW_SQ, UP
from fastkmeans.simd.arrays import CACHE_LINE
from fastkmeans.simd.memory import (
    append_where,
    get,
    load,
    pick_rows,
    prefetch,
    prefetch_far,
    prefetch_row,
    put,
    rows_ahead,
    spread,
    store,
    store_where,
)
from fastkmeans.simd.ops import (
    bits,
    count_bits,
    lane,
    lane_numbers,
    least,
    least_of_each,
    lowest_bit,
    minimum,
    repeat,
    splat,
    sqrt,
    where,
)
from fastkmeans.simd.target import LANES, PANEL, TILE_ROWS
from fastkmeans.threads.threaded import claim_ranges, threaded

LOOKAHEAD = 2 * TILE_ROWS  # rows whose codes are on their way from memory
MAX_BURST = 2**12  # bytes; more requests than a core can have under way would only hold it up
INFINITY = np.float32(np.inf)


class YinyangScratch(NamedTuple):
    batch: Batch
    codes: Codes  # of the batch, where there is no cache
    buffer: Floats  # one padded row
    stale: Ints  # (slots,): offsets of rows
    ends: Ints  # (groups + 1,): the slot at which each group's own rows end
    slots: Ints  # (slots + PANEL,): the rows that meet one group
    code_rows: Longs  # (slots + PANEL,): where their codes are
    tiles: Floats  # (group size * TILE_ROWS,): the lower bounds of one tile of rows on one group
    upcoming: Longs  # (2,): the next byte of X to prefetch, and how many to go on by for each tile
    n_settled: Longs  # (1,): about how many distances the close calls have needed


@inlined
def _open_slot(slot: int, i: int, code_row: int, bounds: GroupBounds, labels: Ints, batch: Batch) -> None:
    upper = INFINITY
    if bounds.kept:
        upper = lane(current_upper(load(bounds.upper, i, 1), load(bounds.own_travel, get(labels, i), 1)), 0)
    put(batch.row_ids, slot, i)
    put(batch.code_rows, slot, code_row)
    put(batch.upper_sq, slot, minimum(upper * upper * UP + np.float32(UNDERFLOW_SQ), INFINITY))  # NaN becomes infinity
    put(batch.lowest_sq, slot, INFINITY)
    for at in range(slot, batch.saved.size, batch.row_ids.size):
        put(batch.saved, at, 0)


@inlined
def _mark_pending(slot: int, groups: Groups, bounds: GroupBounds, batch: Batch) -> None:
    i, upper = get(batch.row_ids, slot), sqrt(get(batch.upper_sq, slot)) * UP
    for first in range(0, groups.n_groups, GROUP_BITS):
        stale, at = stale_groups(bounds, i, first, upper) if bounds.kept else -1, bit_set_at(first, slot, batch)
        put(batch.pending, at, stale & ~get(batch.saved, at))


@inlined
def _list_rows(group: int, own: bool, count: int, scratch: YinyangScratch) -> int:
    """List the group's own rows, or the others for which it is pending. The rows to fetch next pad the list."""
    batch, slots, size = scratch.batch, scratch.slots, 0
    start, stop = get(scratch.ends, group - 1) if own and group else 0, get(scratch.ends, group) if own else count
    for first in range(start, stop, LANES):
        candidates = lane_numbers(LANES) + first
        chosen = candidates < stop
        if not own:
            pending = load(batch.pending, bit_set_at(group, first, batch), LANES)
            chosen = chosen & ((pending & (1 << (group % GROUP_BITS))) != 0)
        size = append_where(slots, size, candidates, chosen)
    if size:
        store(slots, size, minimum(lane_numbers(LOOKAHEAD) + (stop if own else 0), count - 1))
        for p in range(size + LOOKAHEAD):
            put(scratch.code_rows, p, get(batch.code_rows, get(slots, p)))
    return size


@inlined
def _contend(slot: int, p: int, group: int, low: float, codes: Codes, groups: Groups, scratch: YinyangScratch) -> None:
    """Save the lower bounds in row p of the tile, and let the centre of the lowest, `low`, challenge the leader."""
    batch, start, position = scratch.batch, group * groups.size, 0
    width = group_end(group, groups) - start
    for offset in range(0, width, PANEL):
        lower_sq = load(scratch.tiles, offset * TILE_ROWS + p * PANEL, PANEL)
        store(batch.lower_sq, slot * batch.lower_sq.shape[1] + start + offset, lower_sq)
        hits = bits(lower_sq == low)
        position = start + offset + lowest_bit(hits) if hits else position
    stats, at = groups.panels.codes.stats, position * STATS
    length, residual, d = load(stats, at + LENGTH, 1), load(stats, at + RESIDUAL, 1), groups.exact.shape[1]
    high = tile_upper_sq(splat(low, 1), codes, get(batch.code_rows, slot), length, residual, d)
    lowest_sq, upper_sq = get(batch.lowest_sq, slot), minimum(lane(high, 0), get(batch.upper_sq, slot))
    contenders = np.int64(lowest_sq < upper_sq) + np.int64(upper_sq == INFINITY)
    for offset in range(0, width, PANEL):
        contenders += count_bits(bits(load(scratch.tiles, offset * TILE_ROWS + p * PANEL, PANEL) < upper_sq))
    put(batch.leaders, slot, lane(where(splat(low, 1) < lowest_sq, position, load(batch.leaders, slot, 1)), 0))
    put(batch.lowest_sq, slot, minimum(low, lowest_sq))
    put(batch.upper_sq, slot, upper_sq)
    put(batch.close, slot, contenders > 1)
    at = bit_set_at(group, slot, batch)
    put(batch.saved, at, get(batch.saved, at) | 1 << (group % GROUP_BITS))


@inlined
def _fetch_upcoming(rows: Rows, upcoming: Longs) -> None:
    """Where every row is encoded in its turn, memory sends the next batch while this one is in the tiles."""
    at = get(upcoming, 0)
    for line in range(at, at + get(upcoming, 1), CACHE_LINE):
        prefetch_far(rows.values, line)
    put(upcoming, 0, at + get(upcoming, 1))


@inlined
def _meet(
    rows: Rows,
    group: int,
    unread: bool,
    size: int,
    codes: Codes,
    groups: Groups,
    bounds: GroupBounds,
    scratch: YinyangScratch,
) -> None:
    """Run the listed rows through the tile, and renew their bounds on the group.

    Codes that are still `unread` in this pass are prefetched.
    """
    batch, start = scratch.batch, group * groups.size
    for first in range(0, size, TILE_ROWS):
        real = minimum(size - first, TILE_ROWS)
        for p in range(first + real + LOOKAHEAD - TILE_ROWS, first + real + LOOKAHEAD if unread else 0):
            prefetch_row(codes.entries, get(scratch.code_rows, p))
            prefetch(codes.stats, get(scratch.code_rows, p) * STATS)
        picked, lowest = pick_rows(scratch.code_rows, first, TILE_ROWS), repeat(splat(INFINITY, PANEL), TILE_ROWS)
        for offset in range(0, group_end(group, groups) - start, PANEL):
            _fetch_upcoming(rows, scratch.upcoming)
            block = tile_lower_sq(codes, picked, groups.panels, (start + offset) // PANEL)
            store(scratch.tiles, offset * TILE_ROWS, block)
            lowest = minimum(block, lowest)
        lows = least_of_each(lowest, TILE_ROWS)
        if bounds.kept and not bounds.by_center:
            store(scratch.buffer, 0, stored_lower(lows, get(bounds.group_travel, group)))
            for p in range(real):
                i = get(batch.row_ids, get(scratch.slots, first + p))
                put(bounds.lower, i * bounds.n_lower + group, get(scratch.buffer, p))
        wanted = bits(lows < spread(batch.upper_sq, pick_rows(scratch.slots, first, TILE_ROWS), 0, 1)) & (1 << real) - 1
        store(scratch.buffer, 0, lows)
        while wanted:  # saving the bounds of every row would push the panels out of the cache
            p = lowest_bit(wanted)
            wanted &= wanted - 1
            _contend(get(scratch.slots, first + p), p, group, get(scratch.buffer, p), codes, groups, scratch)


@inlined
def _renew(slot: int, group: int, groups: Groups, bounds: GroupBounds, batch: Batch) -> None:
    """Write the row's bounds on a group from those that it has saved, leaving out its leader."""
    rest, at = splat(INFINITY, PANEL), get(batch.row_ids, slot) * bounds.n_lower
    for start in range(group * groups.size, group_end(group, groups), PANEL):
        lower_sq = load(batch.lower_sq, slot * batch.lower_sq.shape[1] + start, PANEL)
        rest = minimum(where(lane_numbers(PANEL) == get(batch.leaders, slot) - start, INFINITY, lower_sq), rest)
    if bounds.by_center:
        lower = stored_lower(rest, load(bounds.group_travel, 0, PANEL))
        store_where(bounds.lower, at, lower, lane_numbers(PANEL) < bounds.n_lower)
    else:
        store(bounds.lower, at + group, stored_lower(splat(least(rest), 1), get(bounds.group_travel, group)))


@inlined
def _publish(slot: int, groups: Groups, bounds: GroupBounds, labels: Ints, batch: Batch) -> None:
    """Write the row's label, its upper bound, and its lower bounds on the groups that it has saved."""
    i, label = get(batch.row_ids, slot), get(groups.center_ids, get(batch.leaders, slot))
    put(labels, i, label)
    if bounds.kept:
        put(bounds.upper, i, sqrt(get(batch.upper_sq, slot)) * UP - get(bounds.own_travel, label))
        for first in range(0, groups.n_groups, GROUP_BITS):
            saved = get(batch.saved, bit_set_at(first, slot, batch))
            while saved:
                _renew(slot, first + lowest_bit(saved), groups, bounds, batch)
                saved &= saved - 1


@inlined
def _settle_close_calls(
    rows: Rows, frame: Frame, count: int, cached: bool, codes: Codes, groups: Groups, scratch: YinyangScratch
) -> int:
    """Returns how many rows are not finite."""
    batch, slots, size, invalid = scratch.batch, scratch.slots, 0, 0
    for first in range(0, count, LANES):
        candidates = lane_numbers(LANES) + first
        size = append_where(slots, size, candidates, (load(batch.close, first, LANES) != 0) & (candidates < count))
    for p in range(size):
        if cached:  # a row that is fetched any earlier is gone again by now
            prefetch_row(rows.values, get(batch.row_ids, get(slots, minimum(p + 3, size - 1))) - rows.first)
        invalid += not settle(rows, frame, get(slots, p), codes, groups, batch, scratch.buffer)
    put(scratch.n_settled, 0, get(scratch.n_settled, 0) + 2 * size)
    return invalid


@threaded
def assign_by_groups(
    job: Longs,
    rows: Rows,
    frame: Frame,
    cache: CodeCache,
    groups: Groups,
    bounds: GroupBounds,
    labels: Ints,
    scratch: YinyangScratch,
) -> int:
    """Label the stale rows, and renew their bounds. Returns how many rows are not finite."""
    batch, cached, invalid = scratch.batch, cache.kept, 0
    codes, ahead = cache.codes if cached else scratch.codes, rows_ahead(rows.values)
    for lo, hi in claim_ranges(job):
        resume = lo
        while resume < hi:
            resume, count = list_stale(lo, resume, hi, bounds, labels, scratch.stale)
            group_by_label(lo, scratch.stale, count, labels, groups.group_ids, scratch.ends, scratch.slots)
            for slot in range(count):
                i = lo + get(scratch.slots, slot)
                _open_slot(slot, i, i if cached else slot, bounds, labels, batch)
                if not cached:
                    prefetch_row(rows.values, lo + get(scratch.slots, minimum(slot + ahead, count - 1)) - rows.first)
                    encode(rows, i, frame, False, codes, slot, scratch.buffer)
            if not (cached or bounds.kept):
                row_bytes = rows.values.shape[1]
                put(scratch.upcoming, 0, (resume - rows.first) * row_bytes)
                put(scratch.upcoming, 1, minimum(row_bytes * TILE_ROWS // groups.panels.entries.shape[0], MAX_BURST))
            for turn in range(minimum(groups.n_groups, 2)):  # their own groups, and then the others
                for slot in range(count * turn):
                    _mark_pending(slot, groups, bounds, batch)
                for group in range(groups.n_groups):
                    size = _list_rows(group, turn == 0, count, scratch)
                    _meet(rows, group, turn == 0 and cached, size, codes, groups, bounds, scratch)
            invalid += _settle_close_calls(rows, frame, count, cached, codes, groups, scratch)
            for slot in range(count):
                _publish(slot, groups, bounds, labels, batch)
    return invalid
