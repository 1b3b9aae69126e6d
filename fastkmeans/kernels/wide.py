"""The screen for rows of many columns: centres lie across the lanes, with a bound for each group of centres.

A batch of due rows meets its own groups first, which gives each row a tight limit. It then meets the other groups that
this limit cannot clear. A row is settled if two floors remain below its limit.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import LENGTH, RESIDUAL, ROW_ZERO, STATS, TINY, Codes, ceilings, encode, tile_floors
from fastkmeans.kernels.groups import (
    UP,
    WORD,
    Bounds,
    Centers,
    collect_due,
    due_groups,
    group_end,
    lower_bounds,
    upper_bounds,
)
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.memory import (
    append_where,
    get,
    load,
    pick_rows,
    prefetch,
    prefetch_row,
    put,
    rows_ahead,
    spread,
    store,
    store_where,
)
from fastkmeans.kernels.rows import Floats, Frame, Ints, Longs, Rows
from fastkmeans.kernels.settling import Batch, settle
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    bits,
    count_bits,
    lane,
    lane_numbers,
    least,
    least_of_each,
    lowest_bit,
    minimum,
    splat,
    sqrt,
    where,
)
from fastkmeans.kernels.sorting import group_by_label
from fastkmeans.kernels.target import LANES, PANEL, TILE_ROWS

TILE = TILE_ROWS * PANEL
LOOKAHEAD = 2 * TILE_ROWS  # rows whose codes are on their way from memory
INFINITY = np.float32(np.inf)


class Scratch(NamedTuple):
    batch: Batch
    codes: Codes  # of the batch, when X has no cached codes
    buffer: Floats
    due: Ints  # (slots,)
    ends: Ints  # (groups + 1,): the slot at which each group's own rows end
    slots: Ints  # (slots + PANEL,): the rows that meet one group
    sources: Longs  # (slots + PANEL,): their homes
    tiles: Floats  # (span * TILE_ROWS,): the floors of one tile of rows
    settled: Longs  # (1,): about how many distances its close calls have needed


@inlined
def _open_slot(slot: int, i: int, home: int, bounds: Bounds, labels: Ints, batch: Batch) -> None:
    upper = INFINITY
    if bounds.upper.size:
        upper = lane(upper_bounds(load(bounds.upper, i, 1), load(bounds.own_travel, get(labels, i), 1)), 0)
    put(batch.numbers, slot, i)
    put(batch.homes, slot, home)
    put(batch.limits, slot, minimum(upper * upper * UP + np.float32(TINY), INFINITY))  # NaN after an infinite travel
    put(batch.lows, slot, INFINITY)
    for at in range(slot, batch.kept.size, batch.numbers.size):
        put(batch.kept, at, 0)


@inlined
def _mark_groups(slot: int, centers: Centers, bounds: Bounds, batch: Batch) -> None:
    i, upper = get(batch.numbers, slot), sqrt(get(batch.limits, slot)) * UP
    for first in range(0, centers.n_groups, WORD):
        due = due_groups(bounds, i, first, centers.n_bounds, upper) if bounds.upper.size else -1
        at = first // WORD * batch.numbers.size + slot
        put(batch.marks, at, due & ~get(batch.kept, at))


@inlined
def _list_rows(group: int, own: bool, count: int, scratch: Scratch) -> int:
    """List the group's own rows, or the others that are marked for it, and pad the list with the rows to fetch next."""
    batch, slots, size = scratch.batch, scratch.slots, 0
    start, stop = get(scratch.ends, group - 1) if own and group else 0, get(scratch.ends, group) if own else count
    for first in range(start, stop, LANES):
        names = lane_numbers(LANES) + first
        chosen = names < stop
        if not own:
            marks = load(batch.marks, group // WORD * batch.numbers.size + first, LANES)
            chosen = chosen & ((marks & (1 << (group % WORD))) != 0)
        size = append_where(slots, size, names, chosen)
    if size:
        store(slots, size, minimum(lane_numbers(LOOKAHEAD) + (stop if own else 0), count - 1))
        for p in range(size + LOOKAHEAD):
            put(scratch.sources, p, get(batch.homes, get(slots, p)))
    return size


@inlined
def _contend(slot: int, p: int, group: int, floor: float, codes: Codes, centers: Centers, scratch: Scratch) -> None:
    """Keep the floors in row p of the tile, whose lowest is below the limit, and let that one challenge the leader."""
    batch, start, position = scratch.batch, group * centers.span, 0
    width = group_end(group, centers) - start
    for offset in range(0, width, PANEL):
        floors = load(scratch.tiles, offset * TILE_ROWS + p * PANEL, PANEL)
        store(batch.floors, slot * batch.floors.shape[1] + start + offset, floors)
        hits = bits(floors == floor)
        position = start + offset + lowest_bit(hits) if hits else position
    stats, at = centers.panels.codes.stats, position * STATS
    length, residual, d = load(stats, at + LENGTH, 1), load(stats, at + RESIDUAL, 1), centers.exact.shape[1]
    ceiling = ceilings(splat(floor, 1), codes, get(batch.homes, slot), length, residual, d)
    low, limit = get(batch.lows, slot), minimum(lane(ceiling, 0), get(batch.limits, slot))
    contenders = np.int64(low < limit) + np.int64(limit == INFINITY)
    for offset in range(0, width, PANEL):
        contenders += count_bits(bits(load(scratch.tiles, offset * TILE_ROWS + p * PANEL, PANEL) < limit))
    put(batch.leaders, slot, lane(where(splat(floor, 1) < low, position, load(batch.leaders, slot, 1)), 0))
    put(batch.lows, slot, minimum(floor, low))
    put(batch.limits, slot, limit)
    put(batch.doubts, slot, contenders > 1)
    at = group // WORD * batch.numbers.size + slot
    put(batch.kept, at, get(batch.kept, at) | 1 << (group % WORD))


@inlined
def _meet(
    group: int, unread: bool, size: int, codes: Codes, centers: Centers, bounds: Bounds, scratch: Scratch
) -> None:
    """Run the listed rows through the register tile, and renew their bounds on the group.

    Codes that are still `unread` in this pass are prefetched.
    """
    batch, start = scratch.batch, group * centers.span
    for first in range(0, size, TILE_ROWS):
        real = minimum(size - first, TILE_ROWS)
        for p in range(first + real + LOOKAHEAD - TILE_ROWS, first + real + LOOKAHEAD if unread else 0):
            prefetch_row(codes.words, get(scratch.sources, p))
            prefetch(codes.stats, get(scratch.sources, p) * STATS)
        picked, lowest = pick_rows(scratch.sources, first, TILE_ROWS), splat(INFINITY, TILE)
        for offset in range(0, group_end(group, centers) - start, PANEL):
            block = tile_floors(codes, picked, centers.panels, (start + offset) // PANEL)
            store(scratch.tiles, offset * TILE_ROWS, block)
            lowest = minimum(block, lowest)
        minima = least_of_each(lowest, TILE_ROWS)
        if bounds.upper.size and centers.n_bounds == centers.n_groups:
            store(scratch.buffer, 0, lower_bounds(minima, get(bounds.group_travel, group)))
            for p in range(real):
                i = get(batch.numbers, get(scratch.slots, first + p))
                put(bounds.lower, i * centers.n_bounds + group, get(scratch.buffer, p))
        wanted = bits(minima < spread(batch.limits, pick_rows(scratch.slots, first, TILE_ROWS), 0, 1)) & (1 << real) - 1
        store(scratch.buffer, 0, minima)
        while wanted:  # keeping all floors would push the panels out of the cache
            p = lowest_bit(wanted)
            wanted &= wanted - 1
            _contend(get(scratch.slots, first + p), p, group, get(scratch.buffer, p), codes, centers, scratch)


@inlined
def _renew(slot: int, group: int, centers: Centers, bounds: Bounds, batch: Batch) -> None:
    """Write the row's bounds on a group from the floors that it kept, without its leader's."""
    rest, at = splat(INFINITY, PANEL), get(batch.numbers, slot) * centers.n_bounds
    for start in range(group * centers.span, group_end(group, centers), PANEL):
        floors = load(batch.floors, slot * batch.floors.shape[1] + start, PANEL)
        rest = minimum(where(lane_numbers(PANEL) == get(batch.leaders, slot) - start, INFINITY, floors), rest)
    if centers.n_bounds > centers.n_groups:
        lower = lower_bounds(rest, load(bounds.group_travel, 0, PANEL))
        store_where(bounds.lower, at, lower, lane_numbers(PANEL) < centers.n_bounds)
    else:
        store(bounds.lower, at + group, lower_bounds(splat(least(rest), 1), get(bounds.group_travel, group)))


@inlined
def _publish(slot: int, centers: Centers, bounds: Bounds, labels: Ints, batch: Batch) -> None:
    """Write the row's label and upper bound, and its lower bounds on the groups whose floors it kept."""
    i, label = get(batch.numbers, slot), get(centers.names, get(batch.leaders, slot))
    put(labels, i, label)
    if bounds.upper.size:
        put(bounds.upper, i, sqrt(get(batch.limits, slot)) * UP - get(bounds.own_travel, label))
        for first in range(0, centers.n_groups, WORD):
            kept = get(batch.kept, first // WORD * batch.numbers.size + slot)
            while kept:
                _renew(slot, first + lowest_bit(kept), centers, bounds, batch)
                kept &= kept - 1


@inlined
def _settle_doubts(
    rows: Rows, frame: Frame, count: int, cached: bool, codes: Codes, centers: Centers, scratch: Scratch
) -> int:
    """Returns how many rows are not finite."""
    batch, slots, size, invalid = scratch.batch, scratch.slots, 0, 0
    for first in range(0, count, LANES):
        names = lane_numbers(LANES) + first
        size = append_where(slots, size, names, (load(batch.doubts, first, LANES) != 0) & (names < count))
    for p in range(size):
        if cached:  # a row that is fetched any earlier is gone again by now
            prefetch_row(rows.values, get(batch.numbers, get(slots, minimum(p + 3, size - 1))) - rows.first)
        invalid += not settle(rows, frame, get(slots, p), codes, centers, batch, scratch.buffer)
    put(scratch.settled, 0, get(scratch.settled, 0) + 2 * size)
    return invalid


@shared
def assign(
    share: Longs,
    rows: Rows,
    frame: Frame,
    cache: Codes,
    centers: Centers,
    bounds: Bounds,
    labels: Ints,
    scratch: Scratch,
) -> int:
    """Label the rows that are due, and renew their bounds. Returns how many rows are not finite."""
    batch, cached, invalid = scratch.batch, cache.stats.size > 0, 0
    codes, ahead = cache if cached else scratch.codes, rows_ahead(rows.values)
    for lo, hi in claims(share):
        resume = lo
        while resume < hi:
            resume, count = collect_due(lo, resume, hi, centers.n_bounds, bounds, labels, scratch.due)
            group_by_label(lo, scratch.due, count, labels, centers.groups, scratch.ends, scratch.slots)
            for slot in range(count):
                i = lo + get(scratch.slots, slot)
                _open_slot(slot, i, i if cached else slot, bounds, labels, batch)
                if not cached:
                    prefetch_row(rows.values, lo + get(scratch.slots, minimum(slot + ahead, count - 1)) - rows.first)
                    encode(rows, i, frame, ROW_ZERO, codes, slot, scratch.buffer)
            for turn in range(minimum(centers.n_groups, 2)):
                for slot in range(count * turn):
                    _mark_groups(slot, centers, bounds, batch)
                for group in range(centers.n_groups):
                    size = _list_rows(group, turn == 0, count, scratch)
                    _meet(group, turn == 0 and cached, size, codes, centers, bounds, scratch)
            invalid += _settle_doubts(rows, frame, count, cached, codes, centers, scratch)
            for slot in range(count):
                _publish(slot, centers, bounds, labels, batch)
    return invalid
