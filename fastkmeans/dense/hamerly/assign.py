"""One pass of this screen: list the stale rows, screen them a strip at a time, and settle the close calls."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Array, Doubles, Floats, Ints, Longs
from fastkmeans.compiler.jit import inlined
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.grouping import group_by_label
from fastkmeans.dense.hamerly.bounds import FILLED, HamerlyCenters, Margins, RowCache, list_expired, measure_gaps
from fastkmeans.dense.hamerly.tiles import (
    PACKED,
    STRIP,
    STRIP_CENTERS,
    Grid,
    convert_row,
    pack,
    pack_codes,
    squares_of,
    strip_errors,
    strip_lower,
    strip_scores,
    strip_squares,
    strip_upper,
)
from fastkmeans.dense.rows import Frame, Rows
from fastkmeans.rounding import DOWN, OVERFLOW, OVERFLOW_SQ, difference_slack
from fastkmeans.simd.arrays import CACHE_LINE
from fastkmeans.simd.memory import (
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
    store_where,
)
from fastkmeans.simd.ops import (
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
from fastkmeans.simd.target import LANES
from fastkmeans.simd.vector import Vec
from fastkmeans.threads.threaded import claim_ranges, threaded

# The radius of Exponion's ball, in distances of a row from the ball's centre. No centre beyond 2 can be nearest
# (Lemma 10), and the rest leaves the row a margin.
BALL_RADIUS = 2.125


class HamerlyScratch(NamedTuple):
    strip: Floats  # (d rounded up to LANES, STRIP)
    stale: Ints  # (grain + STRIP,): offsets of rows
    grouped: Ints  # (grain + STRIP,): the same in the order of their labels, for Exponion
    ends: Ints  # (k + 1,): where each label's rows end there
    gaps_sq: Floats  # (k rounded up to LANES,): from the centre of the ball to the others
    in_ball: Ints  # (k + 2 * LANES,)
    scores: Array  # uint32: (k + STRIP_CENTERS, STRIP) on the grid, and otherwise (STRIP_CENTERS, STRIP)
    winners: Ints  # (STRIP,)
    expiries: Floats  # (STRIP,)
    nearest: Doubles  # (STRIP,)
    row_ids: Longs  # (STRIP,): the rows in the strip
    codes: Floats  # (STRIP + 1, entries): the same rows on the grid, where there is no cache
    code_rows: Longs  # 0, 1, 2... up to STRIP
    n_settled: Longs  # (1,): a count of float64 distances


@inlined
def _two_nearest(
    half_norms: Vec, centers: HamerlyCenters, listed: Ints, count: int, scratch: HamerlyScratch
) -> tuple[Vec, Vec, Vec]:
    """Each row's nearest listed centre, its score, and the runner-up's score."""
    best = second = splat(np.uint32(0xFFFFFFFF if centers.grid.used else 0x7F800000), STRIP)  # as if infinitely far
    winner = splat(np.int32(0), STRIP)
    for first in range(0, count, STRIP_CENTERS):
        picked, position = pick_rows(listed, first, STRIP_CENTERS), first
        block = strip_scores(scratch.strip, half_norms, centers.points, centers.grid, picked)
        if centers.grid.used:  # close calls are common on the grid, so the scores are kept for them
            store(scratch.scores, first * STRIP, block)
        for scores in split(block, STRIP):
            winner = where(scores < best, get(listed, position), winner)
            second = minimum(second, maximum(best, scores))
            best = minimum(best, scores)
            position += 1
    return minimum(winner, centers.exact.shape[0] - 1), best, second


@inlined
def _list_ball(k: int, radius: float, gaps_sq: Floats, in_ball: Ints) -> tuple[int, float]:
    """List the centres within `radius` of the ball's centre. Returns their count and the distance of the next one."""
    count, beyond = 0, splat(np.float32(OVERFLOW_SQ), LANES)
    for first in range(0, k, LANES):
        squares, center_ids = load(gaps_sq, first, LANES), lane_numbers(LANES) + first
        outside = squares > radius * radius
        beyond = minimum(where(outside, squares, beyond), beyond)
        count = append_where(in_ball, count, center_ids, ~outside & (center_ids < k))
    store(in_ball, count, splat(np.int32(k), STRIP_CENTERS))
    return count, sqrt(least(beyond))


@inlined
def _settle(
    rows: Rows, centers: HamerlyCenters, listed: Ints, count: int, close: int, limit: Vec, scratch: HamerlyScratch
) -> int:
    """Decide the rows in the bit set `close` among the centres within `limit`. Returns 1 if a row is not finite."""
    store(scratch.nearest, 0, splat(np.inf, STRIP))
    for position in range(count):
        c, at = get(listed, position), position * STRIP
        if not centers.grid.used:
            at = position % STRIP_CENTERS * STRIP
            if at == 0:
                block = strip_squares(scratch.strip, 0, centers.points, pick_rows(listed, position, STRIP_CENTERS))
                store(scratch.scores, 0, reinterpret(block, np.uint32))
        contenders = close & ~bits(squares_of(load(scratch.scores, at, STRIP), centers.grid) > limit * limit)
        while contenders and c < centers.exact.shape[0]:
            p = lowest_bit(contenders)
            contenders &= contenders - 1
            square = squared_distance(rows, get(scratch.row_ids, p), centers.exact, c)
            put(scratch.n_settled, 0, get(scratch.n_settled, 0) + 1)
            if square < get(scratch.nearest, p):  # lists ascend, so a tie stays with the lowest index
                put(scratch.nearest, p, square)
                put(scratch.winners, p, c)
    return 1 if close & ~bits(load(scratch.nearest, 0, STRIP) < np.inf) else 0


@inlined
def _screen_strip(
    rows: Rows, centers: HamerlyCenters, own: int, size: int, cached: bool, margins: Margins, scratch: HamerlyScratch
) -> int:
    """Write the winners and expiries of the strip's first `size` rows. For Exponion, `own` is the label of them all."""
    (k, d), grid = centers.exact.shape, centers.grid
    up, down = 1 + difference_slack(d), 1 - difference_slack(d)
    errors, half_norms = strip_errors(scratch.strip, d, grid)
    listed, count, lower = centers.listed, centers.listed.size, splat(np.float32(OVERFLOW), STRIP)
    if centers.exponion:
        scores = split(strip_scores(scratch.strip, half_norms, centers.points, grid, (own, own, own, own)), STRIP)[0]
        to_own = fma(sqrt(squares_of(scores, grid)), up * up, errors * 2.0)  # doubled, to cover the gaps' errors too
        radius = BALL_RADIUS * up * greatest(minimum(to_own, np.inf))
        count, beyond = _list_ball(k, radius, scratch.gaps_sq, scratch.in_ball)
        listed, lower = scratch.in_ball, beyond * down - to_own
    winner, best, second = _two_nearest(half_norms, centers, listed, count, scratch)
    lower, upper = minimum(lower, strip_lower(second, errors, d, grid)), strip_upper(best, errors, d, grid)
    store(scratch.winners, 0, winner)
    if margins.kept:
        margin = minimum(lookup(margins.horizons, winner) * down - upper, lower) - upper
        store(scratch.expiries, 0, where(lower > upper, (margin + lookup(margins.travel, winner)) * DOWN, 0.0))
    close = bits(~(lower > upper)) & ((1 << size) - 1)
    if not close:
        return 0
    unread = close if cached else 0
    while unread:
        prefetch_row(rows.values, get(scratch.row_ids, lowest_bit(unread)) - rows.first)
        unread &= unread - 1
    limit = where(upper < OVERFLOW / 2, (upper + errors) * (1 / down), np.inf)  # the inverse of `strip_lower`
    return _settle(rows, centers, listed, count, close, limit, scratch)


@inlined
def _fetch_ahead(table: Array, base: int, order: Ints, start: int, count: int, ascending: bool) -> None:
    """Prefetch a later strip's rows, as one stretch of memory where that takes fewer instructions."""
    d, step = table.shape[1], CACHE_LINE // item_size(table)
    start += STRIP * (d <= step) * 2
    stop = minimum(start + STRIP, count)
    if start < stop:
        begin, end = (base + get(order, start)) * d, (base + get(order, stop - 1) + 1) * d
        if ascending and end - begin < STRIP * (d + 2 * step):
            for at in range(begin, end, step):
                prefetch(table, at)
        else:
            for p in range(start, stop):
                prefetch_row(table, base + get(order, p))


@inlined
def _pack_through_codes(rows: Rows, frame: Frame, grid: Grid, cache: RowCache, scratch: HamerlyScratch) -> None:
    codes, code_rows = (cache.codes, scratch.row_ids) if cache.kept else (scratch.codes, scratch.code_rows)
    for p in range(0 if get(cache.state, 0) == FILLED else STRIP):
        convert_row(rows, get(scratch.row_ids, p), frame, grid, codes, get(code_rows, p))
    pack_codes(codes, grid.entries.shape[1] if grid.used else rows.d, code_rows, scratch.strip)


@threaded
def assign_by_strips(
    job: Longs,
    rows: Rows,
    frame: Frame,
    cache: RowCache,
    centers: HamerlyCenters,
    margins: Margins,
    labels: Ints,
    scratch: HamerlyScratch,
) -> int:
    """Label the stale rows, and renew their margins. Returns a positive number if a row is not finite."""
    exponion, filled, invalid = centers.exponion, get(cache.state, 0) == FILLED, 0
    for lo, hi in claim_ranges(job):
        count = list_expired(lo, hi, margins, labels, scratch.stale)
        if exponion:
            group_by_label(lo, scratch.stale, count, labels, centers.listed, scratch.ends, scratch.grouped)
        order = scratch.grouped if exponion else scratch.stale
        first, end, own = 0, 0 if exponion else count, 0
        while first < count:
            if first == end:  # the rows of the next label begin
                own = get(labels, lo + get(order, first))
                end = get(scratch.ends, own)
                measure_gaps(centers, own, scratch.gaps_sq)
            size = minimum(STRIP, end - first)
            offsets = where(lane_numbers(STRIP) < size, load(order, first, STRIP), get(order, first))
            store(scratch.row_ids, 0, convert(offsets, np.int64) + lo)
            if filled:
                _fetch_ahead(cache.codes, lo, order, first + size, count, not exponion)
            else:
                _fetch_ahead(rows.values, lo - rows.first, order, first + size, count, not exponion)
            if centers.grid.used or cache.kept:
                _pack_through_codes(rows, frame, centers.grid, cache, scratch)
            else:
                at_end = lo + get(order, first + size - 1) + PACKED >= rows.first + rows.values.shape[0]
                pack(rows, frame, scratch.row_ids, scratch.strip, at_end)
            invalid += _screen_strip(rows, centers, own, size, filled, margins, scratch)
            if exponion or margins.kept:
                for p in range(size):
                    i = get(scratch.row_ids, p)
                    put(labels, i, get(scratch.winners, p))
                    if margins.kept:
                        put(margins.expiry, i, get(scratch.expiries, p))
            else:  # the rows are consecutive
                store_where(labels, lo + first, load(scratch.winners, 0, STRIP), lane_numbers(STRIP) < size)
            first += size
    return invalid
