"""State of the narrow screen: one margin for each row."""

from functools import partial

import numpy as np

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.source import Source, as_rows
from fastkmeans.kernels import margins
from fastkmeans.kernels import narrow as kernels
from fastkmeans.kernels.jit import Pinned
from fastkmeans.kernels.rows import Doubles, Floats, Ints, Rows
from fastkmeans.kernels.target import LANES
from fastkmeans.kernels.tiles import FRESH, RUN, STEP, TILE, Grid
from fastkmeans.parallel import THREAD_COST, brief, count_threads

GRAIN, MIN_ANCHORED_GRAIN = 16384, 4096
TILE_BYTES = 2**14  # a larger tile no longer stays in the L1 cache beside the centres
MAX_PAIRS_PER_ROW = 16  # horizons compare all pairs of centres, at about a tenth of the cost of skipping a row each
ROWS_PER_ANCHOR = 256  # in one claim, so that tiles stay full when only some rows are due


def tile_cost(d: int, k: float, *, int16: bool = False, cached: bool = False) -> float:
    """The cost of packing one row and comparing it with k centres."""
    packing = 2 * d if cached else 4 * round_up(d, RUN) + 2 * d if int16 else 8 * d
    spilling = 1.35 if d * TILE * (2 if int16 else 4) > TILE_BYTES else 1
    return 6 + spilling * (packing + round_up(int(k), STEP) * (2.6 + d * (0.33 if int16 else 0.72))) / LANES


def caches_words(source: Source, *, int16: bool) -> bool:
    """Whether a screen that makes many passes keeps the rows as it packs them: if that is less to read than X."""
    size = source.n * round_up(source.d, RUN) * (2 if int16 else 4)
    return size <= min(0.75 * source.n * source.d * source.dtype.itemsize, source.spare_bytes)


def anchored_grain(source: Source, k: int, cost: float) -> int:
    """The rows that are grouped together: many for each anchor, in equal shares for the threads, and brief enough."""
    wanted = brief(max(ROWS_PER_ANCHOR * k, MIN_ANCHORED_GRAIN), cost)
    threads = count_threads(source.n_jobs) if source.n * cost > THREAD_COST else 1
    return round_up(source.n // round_up(source.n // wanted + 1, threads) + 1, TILE)


def pivot_count(k: int) -> int:
    """How many centres a row without a label meets first, to find an anchor."""
    return round_up(int(2 * k**0.5), STEP)


def _new_words(count: int, d: int, *, int16: bool) -> Floats:
    return aligned((count + 1 if count else 0, round_up(d, RUN) // (2 if int16 else 1)), np.float32)


def _new_scratch(d: int, k: int, grain: int, int16: bool) -> kernels.Scratch:
    return kernels.Scratch(
        tile=aligned((round_up(d, LANES) * TILE,), np.float32),
        due=np.empty(grain + TILE, np.int32),
        grouped=np.empty(grain + TILE, np.int32),
        ends=np.empty(k + 1, np.int32),
        gaps=np.empty(round_up(k, LANES), np.float32),
        nearby=np.empty(k + 2 * LANES, np.int32),
        scores=aligned(((k * int16 + STEP) * TILE,), np.uint32),
        winners=np.empty(TILE, np.int32),
        expiries=np.empty(TILE, np.float32),
        nearest=np.empty(TILE),
        numbers=np.empty(TILE, np.int64),
        words=_new_words(TILE * int16, d, int16=True),
        homes=np.arange(TILE),
        settled=aligned((8,), np.int64, 0)[:1],  # a cache line of its own
    )


class NarrowScreen:
    """With `anchored`, a row meets only the centres near the one that it last had."""

    def __init__(
        self, source: Source, centers: Doubles, cost: float, *, anchored: bool, int16: bool, bounded: bool, reused: bool
    ) -> None:
        (k, d), n = centers.shape, source.n
        self._source, self._cost = source, cost
        self._has_horizons = bounded and k * k <= MAX_PAIRS_PER_ROW * n
        self._centers = margins.Centers(
            exact=centers,
            points=np.full((k + 1, d), np.inf, np.float32),
            columns=np.full((-(-k // LANES) * (anchored or self._has_horizons), d, LANES), np.inf, np.float32),
            grid=Grid(
                np.zeros(((k + 1) * int16, -(-d // 2)), np.int32),
                np.full((k + 1, 1), -(2**31), np.int32),
                np.zeros(3, np.float32),
                _new_words(n * (bounded and reused and caches_words(source, int16=int16)), d, int16=int16),
            ),
            reach=source.reach if int16 else 0.0,
            listed=np.minimum(np.arange(0 if anchored else round_up(k, STEP), dtype=np.int32), k),
        )
        self._margins = margins.Margins(
            expiry=np.zeros(n * bounded, np.float32),
            travel=np.zeros(round_up(k, LANES), np.float32),
            horizons=np.full(round_up(k, LANES), 0 if self._has_horizons else np.inf, np.float32),
            drifts=np.zeros(round_up(k, LANES), np.float32),
        )
        self._grain = (
            anchored_grain(source, k, cost) if anchored else round_up(brief(min(GRAIN, n // 24 + 1), cost), TILE)
        )
        self._assign = source.task(kernels.assign, partial(_new_scratch, d, k, self._grain, int16))
        self._aim, self._aimed = Pinned(margins.aim), False
        self._move_horizons = source.task(margins.move_horizons, partial(np.empty, round_up(k, LANES), np.float32))

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        previous, self._centers = as_rows(self._centers.exact), margins.Centers(centers, *self._centers[1:])
        (k, d), frame, grid = centers.shape, self._source.center_frame, self._centers.grid
        self._aim(previous, self._centers, frame, self._margins, not self._has_horizons)
        if self._has_horizons:
            args = (self._centers, radii, frame.scale, self._margins)
            self._move_horizons.run(args, range(0, k, LANES), 60 + k * (d + 6) / LANES)
        if len(grid.cache):
            if not len(grid.words):
                grid.units[FRESH], self._aimed = not self._aimed, True
            if grid.units[FRESH]:
                self._margins.expiry.fill(0)  # every row is due, and so is cached anew

    @property
    def settled(self) -> int:
        return sum(scratch.settled.item() for scratch in self._assign.scratches)

    def is_due(self, rows: slice, labels: Ints) -> bool:
        return margins.is_due(rows.start, rows.stop, self._margins, labels, self._assign.scratches[0].due)

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        source, k = self._source, len(self._centers.exact)
        if not labelled and not len(self._centers.listed):
            pivots = np.linspace(0, k - 1, pivot_count(k)).astype(np.int32)
            args = (source.frame, self._centers._replace(listed=pivots), self._margins, labels)
            cost = tile_cost(source.d, len(pivots))
            source.run(self._assign, args, min(self._grain, GRAIN), cost, rows)
        args = (source.frame, self._centers, self._margins, labels)
        return source.run(self._assign, args, self._grain, self._cost, rows)
