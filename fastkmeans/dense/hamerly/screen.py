"""This screen's memory, and its state between passes."""

from functools import partial

import numpy as np

from fastkmeans._typing import Doubles, Floats, Ints, Longs
from fastkmeans.dense.costs import hamerly_cost
from fastkmeans.dense.hamerly.assign import HamerlyScratch, assign_by_strips
from fastkmeans.dense.hamerly.bounds import (
    EMPTY,
    HamerlyCenters,
    Margins,
    RowCache,
    any_expired,
    move_horizons,
    place_centers,
)
from fastkmeans.dense.hamerly.tiles import CONVERTED, STRIP, STRIP_CENTERS, Grid
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Plan, Screen, Usage
from fastkmeans.dense.source import Source
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.target import LANES
from fastkmeans.threads.task import Task, interruptible

MAX_GRAIN, MIN_EXPONION_GRAIN = 16384, 4096  # rows that a thread claims at once
ROWS_PER_BALL = 256  # among those, so that strips stay full when only some rows are stale
MAX_PAIRS_PER_ROW = 16  # horizons compare all pairs of centres, each at about a tenth of the cost of skipping a row


def caches_rows(source: Source, *, int16: bool) -> bool:
    """Whether a screen that makes many passes keeps its converted rows, which pays if they are less to read than X."""
    size = source.n * round_up(source.d, CONVERTED) * (2 if int16 else 4)
    return size <= min(0.75 * source.n * source.d * source.dtype.itemsize, source.spare_bytes)


def exponion_grain(source: Source, k: int, cost: float) -> int:
    """How many rows are grouped together: many for each ball, in equal parts for the threads."""
    wanted = interruptible(max(ROWS_PER_BALL * k, MIN_EXPONION_GRAIN), cost)
    return source.even_grain(wanted, cost, STRIP)


def count_pivots(k: int) -> int:
    """How many centres a row without a label meets first, to find the centre of its ball."""
    return round_up(int(2 * k**0.5), STRIP_CENTERS)


def _new_codes(count: int, d: int, *, int16: bool) -> Floats:
    return aligned((count + 1 if count else 0, round_up(d, CONVERTED) // (2 if int16 else 1)), np.float32)


def _new_scratch(d: int, k: int, grain: int, int16: bool) -> HamerlyScratch:
    return HamerlyScratch(
        strip=aligned((round_up(d, LANES) * STRIP,), np.float32),
        stale=np.empty(grain + STRIP, np.int32),
        grouped=np.empty(grain + STRIP, np.int32),
        ends=np.empty(k + 1, np.int32),
        gaps_sq=np.empty(round_up(k, LANES), np.float32),
        in_ball=np.empty(k + 2 * LANES, np.int32),
        scores=aligned(((k * int16 + STRIP_CENTERS) * STRIP,), np.uint32),
        winners=np.empty(STRIP, np.int32),
        expiries=np.empty(STRIP, np.float32),
        nearest=np.empty(STRIP),
        row_ids=np.empty(STRIP, np.int64),
        codes=_new_codes(STRIP * int16, d, int16=True),
        code_rows=np.arange(STRIP),
        n_settled=aligned((8,), np.int64, 0)[:1],  # a cache line of its own
    )


class HamerlyScreen(Screen):
    def __init__(self, source: Source, centers: Doubles, plan: Plan, usage: Usage) -> None:
        (k, d), n, cost, bounded = centers.shape, source.n, plan.cost, usage.iterated
        exponion, int16, padded = plan.kind.method == "exponion", plan.kind.quantized, round_up(k, LANES)
        has_horizons = bounded and k * k <= MAX_PAIRS_PER_ROW * n
        self._source, self._cost, self._needs_pivots = source, cost, exponion and not usage.iterated
        self._centers = HamerlyCenters(
            exact=centers,
            points=np.full((k + 1, d), np.inf, np.float32),
            panels=np.full((padded // LANES * (exponion or has_horizons), d, LANES), np.inf, np.float32),
            grid=Grid(
                used=int16,
                entries=np.zeros(((k + 1) * int16, -(-d // 2)), np.int32),
                half_norms=np.full((k + 1, 1), -(2**31), np.int32),
                lengths=np.zeros(2, np.float32),
            ),
            listed=np.minimum(np.arange(round_up(k, STRIP_CENTERS), dtype=np.int32), k),
            exponion=exponion,
        )
        expiry, travel, drifts = (np.zeros(size, np.float32) for size in (n * bounded, padded, padded))
        horizons = np.full(padded, 0 if has_horizons else np.inf, np.float32)
        self._margins = Margins(bounded, has_horizons, expiry, travel, horizons, drifts, np.array(centers, order="C"))
        cached = bool(bounded and usage.passes > 1 and caches_rows(source, int16=int16))
        self._cache = RowCache(cached, np.array([EMPTY]), _new_codes(n * cached, d, int16=int16))
        grain = source.even_grain(interruptible(min(MAX_GRAIN, n // 24 + 1), cost), cost, STRIP)
        self._grain = exponion_grain(source, k, cost) if exponion else grain
        task = partial(source.task, repeatable=bounded)
        self._assign = task(assign_by_strips, partial(_new_scratch, d, k, self._grain, int16))
        self._place, self._row_radius = task(place_centers), source.row_radius if int16 else 0.0
        self._move_horizons = task(move_horizons, partial(np.empty, padded, np.float32))

    def set_centers(self, centers: Doubles, radii: Doubles) -> None:
        self._centers, (k, d), frame = HamerlyCenters(centers, *self._centers[1:]), centers.shape, self._source.frame
        self._place.run((self._centers, frame, self._row_radius, self._cache, self._margins), range(1), k * (20 + d))
        if self._margins.has_horizons:
            args = (self._centers, radii, frame.scale, self._margins)
            self._move_horizons.run(args, range(0, k, 4), 100 + k * (d + 12) / LANES)

    def counters(self) -> list[Longs]:
        return [scratch.n_settled for scratch in self._assign.scratches]

    def tasks(self) -> list[Task]:
        return [self._place, *[self._move_horizons] * self._margins.has_horizons, self._assign]

    def is_stale(self, rows: slice, labels: Ints) -> bool:
        return any_expired(rows.start, rows.stop, self._margins, labels, self._assign.scratches[0].stale)

    def assign(self, rows: Rows, labels: Ints) -> None:
        source, centers, k = self._source, self._centers, len(self._centers.exact)
        if self._needs_pivots:
            pivots = centers._replace(listed=np.linspace(0, k - 1, count_pivots(k)).astype(np.int32), exponion=False)
            args = (source.frame, self._cache, pivots, self._margins, labels)
            source.run(self._assign, args, min(self._grain, MAX_GRAIN), hamerly_cost(source.d, count_pivots(k)), rows)
        args = (source.frame, self._cache, centers, self._margins, labels)
        source.run(self._assign, args, self._grain, self._cost, rows, checked=True)
