"""One step of greedy k-means++: draw trial rows, bound what each would gain, and measure the few that may win.

A trial's gain is the weighted sum by which it would lower the rows' squared distances. A screen marks, for each row,
the trials that may be nearer than its present centre, and brackets every gain. Only marked pairs are measured, in
float64 and in row order, so the seeds depend on neither the screen nor the threads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastkmeans.kernels import codes as coding
from fastkmeans.kernels import tiles
from fastkmeans.kernels.claims import claims
from fastkmeans.kernels.codes import Codes, Panels
from fastkmeans.kernels.exact import squared_distance
from fastkmeans.kernels.jit import inlined, kernel
from fastkmeans.kernels.memory import (
    add_to,
    get,
    load,
    load_where,
    pick_rows,
    prefetch,
    prefetch_row,
    put,
    rows_ahead,
    store,
)
from fastkmeans.kernels.rows import Doubles, Floats, Frame, Ints, Longs, Rows, weight_of
from fastkmeans.kernels.shared import shared
from fastkmeans.kernels.simd import (
    any_lane,
    bits,
    convert,
    fma,
    lane_numbers,
    lowest_bit,
    maximum,
    minimum,
    splat,
    split,
    total,
    where,
)
from fastkmeans.kernels.target import PANEL, TILE_ROWS
from fastkmeans.kernels.tiles import STEP, TILE
from fastkmeans.kernels.vector import Vec

BLOCK = 256  # rows under one partial sum
MARKS = 16  # trials that a screen can tell apart
ROUNDING = 2.0**-20  # covers the float32 arithmetic on a gain
FAR = 1e36
# (D + a)^2 <= (1 + SPLIT) D^2 + (1 + 1 / SPLIT) a^2 turns the narrow screen's error into one on squares.
SPLIT = 2.0**-12
SQUARED_SLACK, SQUARED_TINY = tiles.OFFSET_SLACK**2 * 4 / SPLIT, tiles.TINY**2 * 4 / SPLIT


class Potential(NamedTuple):
    """Each row's distance to the nearest seed so far. Arrays by row are padded to BLOCK, but for two."""

    distances: Doubles  # squared
    reach: Floats  # the same in the frame, rounded up; infinite if FAR, and minus infinity in the padding
    marks: NDArray[np.uint16]
    labels: Ints  # (n,)
    weights: Doubles  # (n,), or empty for none
    sums: Doubles  # (blocks,) of weight * distance


class Trials(NamedTuple):
    """The trials as the narrow screen wants them."""

    points: Floats  # (MARKS, d) in the frame; unused rows are infinite
    errors: Floats  # (MARKS,)
    listed: Ints  # 0, 1, 2... up to a multiple of STEP


class Scratch(NamedTuple):
    gains: Doubles  # (2, TILE * MARKS): partial floors, then ceilings, in the order that the screen finds handy
    numbers: Longs  # (TILE,)
    tile: Floats  # the narrow screen's tile, or the wide one's buffer
    codes: Codes  # of TILE_ROWS rows, when X has no cached codes


@kernel
def draw(potential: Potential, fractions: Doubles, running: Doubles, drawn: Longs) -> None:
    """Find the first row at which the running sum of weight * distance passes each fraction of the whole."""
    sums, weights, whole = potential.sums, potential.weights, 0.0
    for block in range(sums.size):
        whole += get(sums, block)
        put(running, block, whole)
    for t in range(fractions.size):
        goal = minimum(get(fractions, t), 1 - 2.0**-50) * whole
        block, last = 0, sums.size - 1
        while block < last:
            middle = (block + last) // 2
            block, last = (middle + 1, last) if get(running, middle) <= goal else (block, middle)
        reached = get(running, block - 1) if block else 0.0
        put(drawn, t, -1)
        for i in range(block * BLOCK, minimum((block + 1) * BLOCK, potential.labels.size)):
            term = get(potential.distances, i) * weight_of(weights, i)
            reached += term
            if term > 0:
                put(drawn, t, i)
                if reached > goal:
                    break


@inlined
def _add_gains(gains: Doubles, at: int, reach: Vec, floors: Vec, ceilings: Vec, weights: Vec | float) -> None:
    """Accumulate the bracket of reach - distance. What overflowed adds nothing below, and NaN or infinity above."""
    least_gain = maximum(minimum(reach, FAR) * (1 - ROUNDING) - (ceilings + 2 * coding.TINY), 0.0)
    add_to(gains, at, convert(least_gain, np.float64) * weights)
    add_to(gains, at + TILE * MARKS, convert(maximum(0.0, reach - floors), np.float64) * weights)


@inlined
def _pack_run(rows: Rows, frame: Frame, first: int, numbers: Longs, tile: Floats) -> None:
    last = rows.first + rows.values.shape[0] - 1
    store(numbers, 0, minimum(convert(lane_numbers(TILE), np.int64) + first, last))
    tiles.pack(rows, frame, numbers, tile, first + TILE + STEP > last)


@shared
def pack_rows(share: Longs, rows: Rows, frame: Frame, cache: Floats, scratch: Scratch) -> int:
    """Fill `cache` with the tiles of consecutive rows, without the padding of their columns."""
    size = rows.values.shape[1] * TILE
    for lo, hi in claims(share):
        for first in range(lo, hi, TILE):
            _pack_run(rows, frame, first, scratch.numbers, scratch.tile)
            for at in range(0, size, TILE):
                store(cache, first // TILE * size + at, load(scratch.tile, at, TILE))
    return 0


@kernel
def place_trials(trials: Doubles, origin: Doubles, scale: float, points: Floats, errors: Floats) -> None:
    """Write the trials in the frame, and the absolute error of a squared distance to each."""
    count, d = trials.shape
    for t in range(count):
        norm = 0.0
        for j in range(d):
            value = (get(trials, t * d + j) - get(origin, j)) * scale
            put(points, t * d + j, value)
            norm += value * value
        put(errors, t, norm * SQUARED_SLACK + SQUARED_TINY if norm < FAR else np.inf)


@shared
def screen_narrow(
    share: Longs, rows: Rows, frame: Frame, cache: Floats, trials: Trials, potential: Potential, scratch: Scratch
) -> int:
    """Mark and bracket by float32 differences; gains are laid out by trial. `cache` may be empty."""
    d, n = rows.values.shape[1], potential.labels.size
    relative = 2 * SPLIT + 4 * tiles.slack(d)
    for lo, hi in claims(share):
        for first in range(lo, hi, TILE):
            tile, at = cache, first * d
            if not cache.size:
                tile, at = scratch.tile, 0
                _pack_run(rows, frame, first, scratch.numbers, tile)
            reach, marks = load(potential.reach, first, TILE), splat(np.uint16(0), TILE)
            for step in range(0, trials.listed.size, STEP):
                t = step
                for squares in split(tiles.score(tile, at, trials.points, pick_rows(trials.listed, step, STEP)), TILE):
                    error = get(trials.errors, t)
                    floors = fma(squares, 1 - relative, -error)
                    nearer = ~(floors > reach)
                    if any_lane(nearer):
                        marks = where(nearer, marks | (1 << t), marks)
                        weights = splat(1.0, TILE)
                        if potential.weights.size:
                            inside = lane_numbers(TILE) < minimum(n - first, TILE)  # the lanes are int32
                            weights = load_where(potential.weights, first, inside)
                        _add_gains(scratch.gains, t * TILE, reach, floors, fma(squares, 1 + relative, error), weights)
                    t += 1
            store(potential.marks, first, marks)
    return 0


@shared
def screen_wide(
    share: Longs, rows: Rows, frame: Frame, cache: Codes, trials: Panels, potential: Potential, scratch: Scratch
) -> int:
    """Mark and bracket by codes; gains are laid out with one lane for each trial. `cache` may be empty."""
    d, cached = rows.values.shape[1], cache.stats.size > 0
    codes, sources, ahead = cache if cached else scratch.codes, scratch.numbers, rows_ahead(cache.words)
    length, residual = (
        load(trials.stats, coding.LENGTH * PANEL, PANEL),
        load(trials.stats, coding.RESIDUAL * PANEL, PANEL),
    )
    for lo, hi in claims(share):
        for first in range(lo, hi, TILE_ROWS):
            for p in range(TILE_ROWS):
                i = minimum(first + p, hi - 1)
                put(sources, p, i if cached else p)
                if cached:
                    prefetch_row(codes.words, i + TILE_ROWS + ahead)
                else:
                    coding.encode(rows, i, frame, coding.ROW_ZERO, codes, p, scratch.tile)
            block = coding.tile_floors(codes, pick_rows(sources, 0, TILE_ROWS), trials, 0)
            store(potential.marks, first, splat(np.uint16(0), TILE_ROWS))
            i = first
            for floors in split(block, PANEL):
                reach = splat(get(potential.reach, i), PANEL)
                if any_lane(floors < reach):
                    put(potential.marks, i, bits(floors < reach))
                    ceilings = coding.ceilings(floors, codes, get(sources, i - first), length, residual, d)
                    weight = weight_of(potential.weights, i)
                    _add_gains(scratch.gains, 0, reach, floors, ceilings, weight)
                i += 1
    return 0


@inlined
def _block_sum(potential: Potential, first: int) -> float:
    sums, n = splat(0.0, 32), potential.labels.size
    for at in range(first, first + BLOCK, 32):
        terms = load(potential.distances, at, 32)
        if potential.weights.size:
            terms = terms * load_where(potential.weights, at, lane_numbers(32) < minimum(n - at, 32))
        sums = sums + terms
    return total(sums)


@inlined
def _list_marked(potential: Potential, t: int, lo: int, hi: int, marked: Longs) -> int:
    count = 0
    for first in range(lo, hi, 64):
        found = bits((load(potential.marks, first, 64) & (1 << t)) != 0)
        found &= -1 if hi - first >= 64 else (1 << (hi - first)) - 1
        while found:
            put(marked, count, first + lowest_bit(found))
            found &= found - 1
            count += 1
    return count


@shared
def measure(
    share: Longs,
    rows: Rows,
    scale: float,
    trials: Doubles,
    chosen: int,
    label: int,
    potential: Potential,
    gains: Doubles,
    marked: Longs,
) -> int:
    """Measure the marked rows against the trials in the bit set `chosen`, and write their gains[trial, block].

    If `label` is not negative, the one chosen trial becomes that seed and takes the rows to which it is nearer.
    `marked` has room for one claim. Returns how many distances were measured.
    """
    measured, ahead = 0, rows_ahead(rows.values)
    for lo, hi in claims(share):
        for t in range(minimum(trials.shape[0], MARKS)):
            count, gain = _list_marked(potential, t, lo, hi, marked) if chosen >> t & 1 else 0, 0.0
            measured += count
            for p in range(count):
                i, later = get(marked, p), get(marked, minimum(p + ahead, count - 1))
                prefetch_row(rows.values, later - rows.first)
                prefetch(potential.distances, later)
                distance, before = squared_distance(rows, i, trials, t), get(potential.distances, i)
                if label < 0:
                    gain += maximum(before - distance, 0.0) * weight_of(potential.weights, i)
                elif distance < before or label == 0:
                    reach = distance * scale * scale + coding.TINY
                    put(potential.distances, i, distance)
                    put(potential.reach, i, reach * (1 + ROUNDING / 4) if reach < FAR else np.inf)
                    put(potential.labels, i, label)
                if p + 1 == count or get(marked, p + 1) // BLOCK != i // BLOCK:
                    if label < 0:
                        put(gains, t * potential.sums.size + i // BLOCK, gain)
                    else:
                        put(potential.sums, i // BLOCK, _block_sum(potential, i // BLOCK * BLOCK))
                    gain = 0.0
    return measured
