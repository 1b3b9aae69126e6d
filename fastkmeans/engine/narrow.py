"""State of the narrow screen: one margin for each row."""

import numpy as np

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.source import Source, as_rows
from fastkmeans.kernels import narrow as kernels
from fastkmeans.kernels.narrow import STEP, TILE
from fastkmeans.kernels.rows import Doubles, Ints, Rows
from fastkmeans.kernels.target import LANES
from fastkmeans.parallel import Scratches, count_threads

GRAIN = 4096
ROWS_PER_ANCHOR = 256  # in one claim, so that tiles stay full when only some rows are due


def tile_cost(d: int, k: float) -> float:
    """The cost of packing one row and comparing it with k centres."""
    return 8 + d / 2 + k * (2 * d + 5) / (3.5 * LANES)


def pivot_count(k: int) -> int:
    """How many centres a row without a label meets first, to find an anchor."""
    return min(k, round_up(int(2 * k**0.5), STEP))


class NarrowScreen:
    """With `anchored`, a row meets only the centres near the one that it last had."""

    def __init__(self, source: Source, k: int, cost: float, *, anchored: bool, bounded: bool) -> None:
        self._source, self._k, self._cost, self._anchored = source, k, cost, anchored
        self._margins = kernels.Margins(np.zeros(source.n * bounded, np.float32), np.zeros(max(k, LANES), np.float32))
        self._grain = min(GRAIN, round_up(source.n // 4 + 1, TILE))
        if anchored:
            self._grain = round_up(min(ROWS_PER_ANCHOR * k, source.n // count_threads(source.n_jobs) + 1), TILE)
        self._scratches = Scratches(self._make_scratch)
        self._centers: kernels.Centers | None = None

    def _make_scratch(self) -> kernels.Scratch:
        k, listed = self._k, self._grain + TILE
        return kernels.Scratch(
            tile=aligned((round_up(self._source.d, STEP) * TILE,), np.float32),
            due=np.empty(listed, np.int32),
            grouped=np.empty(listed * self._anchored, np.int32),
            ends=np.empty(k + 1, np.int32),
            gaps=np.empty(round_up(k, LANES), np.float32),
            nearby=np.empty(k + 2 * LANES, np.int32),
            winners=np.empty(TILE, np.int32),
            expiries=np.empty(TILE, np.float32),
            nearest=np.empty(TILE),
            numbers=np.empty(TILE, np.int64),
        )

    def aim(self, centers: Doubles) -> None:
        (k, d), frame = centers.shape, self._source.center_frame
        if self._centers is None:
            points = np.full((k + 1, d), np.inf, np.float32)
            columns = np.full((d, round_up(k, LANES) * self._anchored), np.inf, np.float32)
            listed = np.minimum(np.arange(round_up(k, STEP), dtype=np.int32), k)
            self._centers = kernels.Centers(centers, points, columns, listed)
        previous, self._centers = self._centers.exact, self._centers._replace(exact=centers)
        kernels.aim(as_rows(previous), self._centers, frame, self._margins.travel)

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        source, centers = self._source, self._centers
        assert centers is not None
        if self._anchored and not labelled:
            pivots = np.linspace(0, self._k - 1, pivot_count(self._k) // STEP * STEP or STEP).astype(np.int32)
            coarse = centers._replace(columns=np.empty((0, 0), np.float32), listed=pivots)
            args = (source.frame, coarse, self._margins._replace(expiry=np.empty(0, np.float32)), labels)
            source.run(
                kernels.assign, args, min(self._grain, GRAIN), tile_cost(source.d, len(pivots)), self._scratches, rows
            )
        args = (source.frame, centers, self._margins, labels)
        return source.run(kernels.assign, args, self._grain, self._cost, self._scratches, rows)
