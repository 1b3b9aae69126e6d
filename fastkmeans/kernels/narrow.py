"""The screen for rows of few columns: a tile of rows meets a list of centres, and each row keeps one margin."""

from typing import NamedTuple

import numpy as np

from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined
from fastkmeans.kernels.margins import FAR, Centers, Margins, collect_due, measure_gaps
from fastkmeans.kernels.memory import (
    append_where,
    get,
    item_size,
    load,
    lookup,
    pick_rows,
    prefetch,
    prefetch_row,
    put,
    store,
)
from fastkmeans.kernels.rows import Array, Doubles, Floats, Frame, Ints, Longs, Rows
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    bits,
    convert,
    fma,
    greatest,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    splat,
    split,
    sqrt,
    where,
)
from fastkmeans.kernels.sorting import group_by_label
from fastkmeans.kernels.target import LANES
from fastkmeans.kernels.tiles import (
    STEP,
    TILE,
    UNIT,
    Grid,
    errors_and_halves,
    is_cached,
    pack,
    pack_words,
    score,
    score_int16,
    slack,
    write_words,
)
from fastkmeans.kernels.vector import Vec

REACH = 2.125  # centres beyond twice a row's distance from its anchor cannot win; the rest buys a margin


class Scratch(NamedTuple):
    tile: Floats  # (d rounded up to LANES, TILE)
    due: Ints  # (grain + TILE,)
    grouped: Ints  # (grain + TILE,)
    ends: Ints  # (k + 1,)
    gaps: Floats  # (k rounded up to LANES,): squared distances from the anchor
    nearby: Ints  # (k + 2 * LANES,)
    scores: Array  # (k + STEP, TILE) uint32 on the grid, else (STEP, TILE)
    winners: Ints  # (TILE,)
    expiries: Floats  # (TILE,)
    nearest: Doubles  # (TILE,)
    numbers: Longs  # (TILE,): the rows in the tile
    words: Floats  # (TILE + 1, as wide as the grid's cache): the same on the grid, where there is no cache
    homes: Longs  # 0, 1, 2... up to TILE
    settled: Longs  # (1,): a count of float64 distances


@inlined
def _scores(halves: Vec, centers: Centers, picked: tuple[int, ...], tile: Floats) -> Vec:
    """Scores that order as the distances do, with NaN last. Integer comparisons leave the float units free."""
    if centers.grid.words.size:
        return reinterpret(score_int16(tile, halves, centers.grid, picked), np.uint32)
    return reinterpret(score(tile, 0, centers.points, picked), np.uint32)


@inlined
def _squares(scores: Vec, grid: Grid) -> Vec:
    if grid.words.size:
        return convert(scores, np.float32) * (2 * get(grid.units, UNIT) * get(grid.units, UNIT))
    return reinterpret(scores, np.float32)


@inlined
def _two_nearest(halves: Vec, centers: Centers, listed: Ints, count: int, scratch: Scratch) -> tuple[Vec, Vec, Vec]:
    """Each row's nearest listed centre, its score, and the runner-up's score."""
    best = second = splat(np.uint32(0xFFFFFFFF if centers.grid.words.size else 0x7F800000), TILE)
    winner = splat(np.int32(0), TILE)
    for first in range(0, count, STEP):
        block, position = _scores(halves, centers, pick_rows(listed, first, STEP), scratch.tile), first
        if centers.grid.words.size:  # close calls are common on the grid, so scores are kept for them
            store(scratch.scores, first * TILE, block)
        for scores in split(block, TILE):
            winner = where(scores < best, get(listed, position), winner)
            second = minimum(second, maximum(best, scores))
            best = minimum(best, scores)
            position += 1
    return minimum(winner, centers.exact.shape[0] - 1), best, second


@inlined
def _list_nearby(k: int, radius: float, gaps: Floats, nearby: Ints) -> tuple[int, float]:
    """List the centres within `radius` of the anchor. Returns their count and the distance of the next one."""
    count, beyond = 0, splat(np.float32(FAR * FAR), LANES)
    for first in range(0, k, LANES):
        squares, names = load(gaps, first, LANES), lane_numbers(LANES) + first
        outside = squares > radius * radius
        beyond = minimum(where(outside, squares, beyond), beyond)
        count = append_where(nearby, count, names, ~outside & (names < k))
    store(nearby, count, splat(np.int32(k), STEP))
    return count, sqrt(least(beyond))


@inlined
def _settle(rows: Rows, centers: Centers, listed: Ints, count: int, close: int, limit: Vec, scratch: Scratch) -> int:
    """Decide the rows in the bit set `close` among the centres within `limit`. Returns 1 if one is not finite."""
    store(scratch.nearest, 0, splat(np.inf, TILE))
    unread = close if is_cached(centers.grid) else 0
    while unread:
        prefetch_row(rows.values, get(scratch.numbers, lowest_bit(unread)) - rows.first)
        unread &= unread - 1
    for position in range(count):
        c, at = get(listed, position), position * TILE
        if not centers.grid.words.size:
            at = position % STEP * TILE
            if at == 0:
                block = score(scratch.tile, 0, centers.points, pick_rows(listed, position, STEP))
                store(scratch.scores, 0, reinterpret(block, np.uint32))
        contenders = close & ~bits(_squares(load(scratch.scores, at, TILE), centers.grid) > limit * limit)
        while contenders and c < centers.exact.shape[0]:
            p = lowest_bit(contenders)
            contenders &= contenders - 1
            distance = squared_distance(rows, get(scratch.numbers, p), centers.exact, c)
            put(scratch.settled, 0, get(scratch.settled, 0) + 1)
            if distance < get(scratch.nearest, p):  # lists ascend, so a tie stays with the lowest index
                put(scratch.nearest, p, distance)
                put(scratch.winners, p, c)
    return 1 if close & ~bits(load(scratch.nearest, 0, TILE) < np.inf) else 0


@inlined
def _screen_tile(rows: Rows, centers: Centers, anchor: int, size: int, margins: Margins, scratch: Scratch) -> int:
    """Write the packed tile's winners and expiries. A negative anchor means that all listed centres compete."""
    k, d = centers.exact.shape
    up, down = 1 + slack(d), 1 - slack(d)
    error, halves = errors_and_halves(scratch.tile, d, centers.grid)
    listed, count, floor = centers.listed, centers.listed.size, splat(np.float32(FAR), TILE)
    if anchor >= 0:
        scores = split(_scores(halves, centers, (anchor, anchor, anchor, anchor), scratch.tile), TILE)[0]
        # The anchor is no longer than x plus their distance, so `error` and the slack cover its gaps as well.
        detour = fma(sqrt(_squares(scores, centers.grid)), up * up, error * 2.0)
        count, beyond = _list_nearby(k, REACH * up * greatest(minimum(detour, np.inf)), scratch.gaps, scratch.nearby)
        listed, floor = scratch.nearby, beyond * down - detour
    winner, best, second = _two_nearest(halves, centers, listed, count, scratch)
    ceiling = fma(sqrt(_squares(best, centers.grid)), up, error)
    floor = minimum(floor, minimum(sqrt(_squares(second, centers.grid)), FAR) * down - error)
    store(scratch.winners, 0, winner)
    if margins.expiry.size:
        margin = minimum(lookup(margins.horizons, winner) * down - ceiling, floor) - ceiling
        expiry = (margin + lookup(margins.travel, winner)) * (1 - 2.0**-22)
        store(scratch.expiries, 0, where(floor > ceiling, expiry, 0.0))
    close = bits(~(floor > ceiling)) & ((1 << size) - 1)
    if close:
        limit = where(ceiling < FAR / 2, (ceiling + error) * (1 / down), np.inf)
        return _settle(rows, centers, listed, count, close, limit, scratch)
    return 0


@inlined
def _fetch_ahead(table: Array, base: int, order: Ints, start: int, count: int, anchored: bool) -> None:
    """Prefetch a later tile's rows: as one stretch of memory where that takes fewer instructions."""
    d, step = table.shape[1], 64 // item_size(table)
    start += TILE * (d <= step) * 2
    stop = minimum(start + TILE, count)
    if start < stop:
        begin, end = (base + get(order, start)) * d, (base + get(order, stop - 1) + 1) * d
        if not anchored and end - begin < TILE * (d + 2 * step):
            for at in range(begin, end, step):
                prefetch(table, at)
        else:
            for p in range(start, stop):
                prefetch_row(table, base + get(order, p))


@inlined
def _pack_through_words(rows: Rows, frame: Frame, grid: Grid, scratch: Scratch) -> None:
    words, homes = (grid.cache, scratch.numbers) if grid.cache.size else (scratch.words, scratch.homes)
    for p in range(0 if is_cached(grid) else TILE):
        write_words(rows, get(scratch.numbers, p), frame, grid, words, get(homes, p))
    pack_words(words, grid.words.shape[1] if grid.words.size else rows.values.shape[1], homes, scratch.tile)


@shared
def assign(
    share: Longs, rows: Rows, frame: Frame, centers: Centers, margins: Margins, labels: Ints, scratch: Scratch
) -> int:
    """Label the rows that are due, and renew their margins. Returns a positive number if a row is not finite.

    Without `centers.listed`, the rows are grouped by their present labels and meet only the centres near that anchor.
    """
    anchored, invalid = centers.listed.size == 0, 0
    for lo, hi in claims(share):
        count = collect_due(lo, hi, margins, labels, scratch.due)
        if anchored:
            group_by_label(lo, scratch.due, count, labels, centers.listed, scratch.ends, scratch.grouped)
        order = scratch.grouped if anchored else scratch.due
        first, end, anchor = 0, 0 if anchored else count, -1
        while first < count:
            if first == end:
                anchor = get(labels, lo + get(order, first))
                end = get(scratch.ends, anchor)
                measure_gaps(centers, anchor, scratch.gaps)
            size = minimum(TILE, end - first)
            offsets = where(lane_numbers(TILE) < size, load(order, first, TILE), get(order, first))
            store(scratch.numbers, 0, convert(offsets, np.int64) + lo)
            if is_cached(centers.grid):
                _fetch_ahead(centers.grid.cache, lo, order, first + size, count, anchored)
            else:
                _fetch_ahead(rows.values, lo - rows.first, order, first + size, count, anchored)
            if centers.grid.words.size or centers.grid.cache.size:
                _pack_through_words(rows, frame, centers.grid, scratch)
            else:
                at_end = lo + get(order, first + size - 1) + STEP >= rows.first + rows.values.shape[0]
                pack(rows, frame, scratch.numbers, scratch.tile, at_end)
            invalid += _screen_tile(rows, centers, anchor, size, margins, scratch)
            for p in range(size):
                i = get(scratch.numbers, p)
                put(labels, i, get(scratch.winners, p))
                if margins.expiry.size:
                    put(margins.expiry, i, get(scratch.expiries, p))
            first += size
    return invalid
