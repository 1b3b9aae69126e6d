"""The screen for rows of many columns: centres lie across the lanes, with a bound for each group of centres.

A batch of due rows goes through three steps: mark the groups that each row must meet, run each group's rows through
the register tile, and settle the centres whose floors lie below the row's lowest ceiling.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import (
    LENGTH,
    RESIDUAL,
    ROW_ZERO,
    STATS,
    TINY,
    Codes,
    ceilings,
    encode,
    pair_floor,
    tile_floors,
)
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.groups import (
    DOWN,
    UP,
    WORD,
    Bounds,
    Centers,
    collect_due,
    due_groups,
    group_end,
    upper_bound,
)
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import (
    append_where,
    get,
    load,
    pick_rows,
    prefetch,
    prefetch_row,
    put,
    rows_ahead,
    store,
    store_where,
)
from fastkmeans.kernels.rows import Floats, Frame, Ints, Longs, Rows
from fastkmeans.kernels.simd import (
    bits,
    lane,
    lane_numbers,
    least,
    least_of_each,
    lowest_bit,
    mask_of,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from fastkmeans.kernels.target import LANES, PANEL, TILE_ROWS
from fastkmeans.kernels.vector import Vec

TILE = TILE_ROWS * PANEL
INFINITY = np.float32(np.inf)
FAR = 1e36  # a squared distance that overflows is at least this


class Scratch(NamedTuple):
    codes: Codes  # of the batch, when X has no cached codes
    buffer: Floats
    numbers: Longs  # (batch,): the row in each slot
    homes: Longs  # (batch,): where its codes are
    limits: Floats  # (batch,): a ceiling on each row's squared distance; negative once the row is cleared
    marks: Ints  # (words, batch): bit sets of the groups that each row must meet
    slots: Ints  # (batch + LANES,): the rows that meet one group
    sources: Longs  # (batch + LANES,): their homes
    tiles: Floats  # (span * TILE_ROWS,): the floors of one tile of rows
    floors: Floats  # (batch, positions or more)
    minima: Floats  # (batch, groups rounded up to WORD): the lowest floor in each group that was met
    leaders: Ints  # (batch,): the position of each row's nearest centre so far
    settled: Floats  # (groups rounded up to WORD,): the losers of one settling; infinite between them


@inlined
def _ceiling(floor: Vec, codes: Codes, source: int, centers: Centers, position: int) -> np.float32:
    stats, at = centers.panels.codes.stats, position * STATS
    length, residual = load(stats, at + LENGTH, 1), load(stats, at + RESIDUAL, 1)
    return lane(ceilings(floor, codes, source, length, residual, centers.exact.shape[1]), 0)


@inlined
def _mark_groups(slot: int, codes: Codes, centers: Centers, bounds: Bounds, labels: Ints, scratch: Scratch) -> None:
    """Tighten the row's upper bound, then mark the groups that it still cannot clear, and its own with them."""
    i, batch, bounded = get(scratch.numbers, slot), scratch.numbers.size, bounds.upper.size > 0
    upper, label, marked = INFINITY, get(labels, i), 0
    if bounded:
        source, position = get(scratch.homes, slot), get(centers.positions, label)
        fresh = sqrt(_ceiling(pair_floor(codes, source, centers.panels, position), codes, source, centers, position))
        stale = upper_bound(bounds, i, label)
        upper = stale if stale < fresh else fresh * UP
        put(bounds.upper, i, upper - get(bounds.own_travel, label))
    for first in range(0, centers.n_groups, WORD):
        due = due_groups(bounds, i, first, centers.n_bounds, upper) if bounded else (1 << WORD) - 1
        marked |= due
        put(scratch.marks, first // WORD * batch + slot, due)
        store(scratch.minima, slot * scratch.minima.shape[1] + first, splat(INFINITY, WORD))
    if bounded:
        group = get(centers.groups, label)
        at = group // WORD * batch + slot
        put(scratch.marks, at, get(scratch.marks, at) | ((marked != 0) << (group % WORD)))
    put(scratch.limits, slot, upper * upper * UP + np.float32(TINY) if marked else -1)


@inlined
def _meet_group(group: int, count: int, codes: Codes, centers: Centers, scratch: Scratch) -> None:
    """For each row that is marked for the group, write its lowest floor, and all of them if that one contends."""
    slots, sources, size = scratch.slots, scratch.sources, 0
    for first in range(0, count, LANES):
        names = lane_numbers(LANES) + first
        marks = load(scratch.marks, group // WORD * scratch.numbers.size + first, LANES)
        size = append_where(slots, size, names, ((marks & (1 << (group % WORD))) != 0) & (names < count))
    if size == 0:
        return
    store(slots, size, splat(get(slots, 0), TILE_ROWS))
    for p in range(size + TILE_ROWS):
        put(sources, p, get(scratch.homes, get(slots, p)))
    start, width = group * centers.span, group_end(group, centers) - group * centers.span
    for first in range(0, size, TILE_ROWS):
        picked, lowest = pick_rows(sources, first, TILE_ROWS), splat(INFINITY, TILE)
        for offset in range(0, width, PANEL):
            block = tile_floors(codes, picked, centers.panels, (start + offset) // PANEL)
            store(scratch.tiles, offset * TILE_ROWS, block)
            lowest = minimum(block, lowest)
        minima, wanted = least_of_each(lowest, TILE_ROWS), 0
        for p in range(TILE_ROWS):
            slot = get(slots, first + p)
            put(scratch.minima, slot * scratch.minima.shape[1] + group, lane(minima, p))
            wanted |= (lane(minima, p) < get(scratch.limits, slot)) << p
        while wanted:  # keeping all floors would push the panels out of the cache
            p = lowest_bit(wanted)
            wanted &= wanted - 1
            at = get(slots, first + p) * scratch.floors.shape[1] + start
            for offset in range(0, width, PANEL):
                store(scratch.floors, at + offset, load(scratch.tiles, offset * TILE_ROWS + p * PANEL, PANEL))


@inlined
def _take_lowest(slot: int, centers: Centers, scratch: Scratch) -> tuple[int, np.float32]:
    """Remove the row's lowest floor from `floors` and `minima`. Returns its position and value."""
    floors, row = scratch.floors, slot * scratch.floors.shape[1]
    minima, at = scratch.minima, slot * scratch.minima.shape[1]
    lows, names = load(minima, at, WORD), lane_numbers(WORD)
    for first in range(WORD, centers.n_groups, WORD):
        others = load(minima, at + first, WORD)
        lows, names = minimum(others, lows), where(others < lows, lane_numbers(WORD) + first, names)
    lowest = least(lows)
    group = lane(names, lowest_bit(bits(lows == lowest)))
    found, rest = -1, splat(INFINITY, PANEL)
    for position in range(group * centers.span, group_end(group, centers), PANEL):
        values = load(floors, row + position, PANEL)
        hit = lowest_bit(bits(values == lowest)) if found < 0 else PANEL
        found = position + hit if hit < PANEL else found
        values = where(lane_numbers(PANEL) == hit, INFINITY, values)
        store(floors, row + position, values)
        rest = minimum(values, rest)
    store(
        minima,
        at + (group & -WORD),
        where(lane_numbers(WORD) == group % WORD, least(rest), load(minima, at + (group & -WORD), WORD)),
    )
    return found, lowest


@inlined
def _settle(rows: Rows, scale: float, slot: int, centers: Centers, scratch: Scratch) -> float:
    """Compare the leader with its contenders in float64, and raise the losers' floors to what was found.

    Returns the squared distance to the nearest centre.
    """
    i, winner = get(scratch.numbers, slot), get(scratch.leaders, slot)
    minima, at, settled = scratch.minima, slot * scratch.minima.shape[1], scratch.settled
    nearest = squared_distance(rows, i, centers.exact, get(centers.names, winner))
    limit = minimum(np.float32(nearest * scale * scale + TINY) * UP, get(scratch.limits, slot))
    for first in range(0, centers.n_groups, WORD):
        open_groups = bits(load(minima, at + first, WORD) < limit)
        while open_groups:
            group, rest = first + lowest_bit(open_groups), splat(INFINITY, PANEL)
            open_groups &= open_groups - 1
            for start in range(group * centers.span, group_end(group, centers), PANEL):
                floors = load(scratch.floors, slot * scratch.floors.shape[1] + start, PANEL)
                contenders, rest = bits(floors < limit), minimum(where(floors < limit, INFINITY, floors), rest)
                while contenders:
                    rival = start + lowest_bit(contenders)
                    contenders &= contenders - 1
                    name = get(centers.names, rival)
                    distance = squared_distance(rows, i, centers.exact, name)
                    if distance < nearest or (distance == nearest and name < get(centers.names, winner)):
                        winner, rival, nearest, distance = rival, winner, distance, nearest
                        limit = minimum(np.float32(nearest * scale * scale + TINY) * UP, limit)
                    home = get(centers.groups, get(centers.names, rival))
                    floor = np.float32(minimum(distance * scale * scale, FAR) - TINY) * DOWN
                    put(scratch.floors, slot * scratch.floors.shape[1] + rival, floor)
                    put(settled, home, minimum(get(settled, home), floor))
            put(minima, at + group, least(rest))
    for first in range(0, centers.n_groups, WORD):
        store(minima, at + first, minimum(load(settled, first, WORD), load(minima, at + first, WORD)))
        store(settled, first, splat(INFINITY, WORD))
    put(scratch.floors, slot * scratch.floors.shape[1] + winner, INFINITY)
    put(scratch.leaders, slot, winner)
    put(scratch.limits, slot, limit)
    return nearest


@inlined
def _publish(slot: int, centers: Centers, bounds: Bounds, labels: Ints, scratch: Scratch) -> None:
    """Write the row's label, its upper bound, and the lower bounds of the groups that it met."""
    i, label = get(scratch.numbers, slot), get(centers.names, get(scratch.leaders, slot))
    put(labels, i, label)
    if bounds.upper.size:
        put(bounds.upper, i, sqrt(get(scratch.limits, slot)) * UP - get(bounds.own_travel, label))
        for first in range(0, centers.n_groups, WORD):
            squares = load(scratch.minima, slot * scratch.minima.shape[1] + first, WORD)
            marks = get(scratch.marks, first // WORD * scratch.numbers.size + slot)
            if centers.n_bounds > centers.n_groups:
                squares, marks = load(scratch.floors, slot * scratch.floors.shape[1], WORD), (1 << centers.n_bounds) - 1
            lower = (sqrt(minimum(maximum(squares, 0.0), FAR)) + load(bounds.group_travel, first, WORD)) * DOWN
            store_where(bounds.lower, i * centers.n_bounds + first, lower, mask_of(marks, WORD))


@inlined
def _find_leaders(rows: Rows, count: int, codes: Codes, centers: Centers, scratch: Scratch) -> int:
    """Give each row the centre of its lowest floor, and list in `slots` those for which that is a close call."""
    n_close = 0
    for slot in range(count):
        limit = get(scratch.limits, slot)
        if limit >= 0:
            position, floor = _take_lowest(slot, centers, scratch)
            limit = minimum(limit, _ceiling(splat(floor, 1), codes, get(scratch.homes, slot), centers, position))
            put(scratch.limits, slot, limit)
            put(scratch.leaders, slot, position)
            rivals = 0 if limit < INFINITY else 1
            for first in range(0, centers.n_groups, WORD):
                rivals |= bits(load(scratch.minima, slot * scratch.minima.shape[1] + first, WORD) < limit)
            if rivals:
                prefetch_row(rows.values, get(scratch.numbers, slot) - rows.first)
                put(scratch.slots, n_close, slot)
                n_close += 1
    return n_close


@kernel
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
    cached, invalid = cache.stats.size > 0, 0
    codes = cache if cached else scratch.codes
    ahead = rows_ahead(codes.words) if cached else rows_ahead(rows.values)
    for lo, hi in claims(share):
        while lo < hi:
            lo, count = collect_due(lo, hi, centers.n_bounds, bounds, labels, scratch.numbers)
            for slot in range(count):
                i, later = get(scratch.numbers, slot), get(scratch.numbers, minimum(slot + ahead, count - 1))
                put(scratch.homes, slot, i if cached else slot)
                if cached:
                    prefetch_row(codes.words, later)
                    prefetch(codes.stats, later * STATS)
                else:
                    prefetch_row(rows.values, later - rows.first)
                    encode(rows, i, frame, ROW_ZERO, codes, slot, scratch.buffer)
                _mark_groups(slot, codes, centers, bounds, labels, scratch)
            for group in range(centers.n_groups):
                _meet_group(group, count, codes, centers, scratch)
            for p in range(_find_leaders(rows, count, codes, centers, scratch)):
                invalid += not _settle(rows, frame.scale, get(scratch.slots, p), centers, scratch) < np.inf
            for slot in range(count):
                if get(scratch.limits, slot) >= 0:
                    _publish(slot, centers, bounds, labels, scratch)
    return invalid
