"""The clusters' running totals, and their repair when rounding has worn them."""

import numpy as np

from fastkmeans.engine.arrays import aligned, round_up
from fastkmeans.engine.source import Source
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import sums as kernels
from fastkmeans.kernels.rows import Doubles, Ints, Rows
from fastkmeans.totals import Totals

MAX_STRIPES = 16
MAX_STRIPED_VALUES = 2**20  # every pass adds the stripes up, so together they stay within the cache
# A rebuild gains 16 digits on the distance from anchor to cluster, and float64 squares span 300.
MAX_REBUILDS = 24


class Sums:
    """Totals that follow `labels`, anchored at the first centres. Those of a mere step need not be `repaired`."""

    def __init__(
        self, source: Source, weights: Doubles, labels: Ints, centers: Doubles, *, repaired: bool = True
    ) -> None:
        self._source, self._weights, self._labels = source, weights, labels
        k, width = len(centers), round_up(source.d, 8)
        stripes = min(
            MAX_STRIPES,
            MAX_STRIPED_VALUES // (k * (width + kernels.TALLIES)),
            source.n // max(32 * k, kernels.STRIPE_RUN),
        )
        stripes = 1 << max(stripes, 1).bit_length() - 1
        anchors = aligned((k, width), np.float64, 0)
        anchors[:, : source.d] = centers
        records = aligned((stripes, k, width + kernels.TALLIES), np.float64, 0)
        self._ledger = kernels.Ledger(records, anchors, np.full(source.n, kernels.UNCOUNTED, np.int32))
        self._repaired = repaired
        self._moving = 1.0  # the share of rows that the next pass is expected to move
        self._moved = 0
        self.radii = np.zeros(k)  # root mean square distances from the means, as of the last totals
        self._move = source.task(kernels.move_rows, lambda: np.empty(2 * kernels.STRIPE_RUN, np.int64))
        self._summarise, self._move_cost = source.task(kernels.summarise), 4 * source.exact_cost + source.read_cost

    def is_behind(self, rows: slice) -> bool:
        return not np.array_equal(self._labels[rows], self._ledger.counted[rows])

    def follow(self, rows: Rows) -> None:
        """Apply the moves of one block."""
        stripes = len(self._ledger.records)
        cost = len(rows.values) / stripes * (0.5 + self._moving * self._move_cost)
        self._moved += self._move.run((rows, self._weights, self._labels, self._ledger), range(stripes), cost)

    def totals(self, centers: Doubles) -> Totals:
        """The totals after all blocks have been followed."""
        means, summary = np.empty(centers.shape), np.empty((6, len(centers)))
        moved, cost = self._moved, self._ledger.records.size / len(centers) + centers.shape[1]
        for _ in range(MAX_REBUILDS):
            worn = self._summarise.run((self._ledger, centers, means, summary), range(0, len(centers), 8), cost)
            if worn < 0:
                raise NotFiniteError
            if worn == 0 or not self._repaired or not self._rebuild(summary[kernels.WORN], means):
                break
        self._moving, self._moved = moved / self._source.n, 0
        self.radii = summary[kernels.RADII]
        return Totals(
            means,
            summary[kernels.WEIGHTS],
            summary[kernels.SCATTERS],
            summary[kernels.ERRORS],
            summary[kernels.SHIFTS],
            moved,
        )

    def absorb(self, centers: Doubles, absorbed: Doubles) -> Totals:
        """The totals, after which each centre moves to the mean of its rows and of the weight that it has absorbed."""
        totals, (k, d) = self.totals(centers), centers.shape
        args = (totals.means, totals.weights, absorbed, centers)
        self._source.task(kernels.blend).run(args, range(0, k, 1 + 4096 // d), d)
        return totals._replace(means=centers)

    def _rebuild(self, flags: Doubles, means: Doubles) -> bool:
        """Sum the worn clusters afresh about their means. Returns False if that could change nothing."""
        records, anchors, counted = self._ledger
        d, worn = self._source.d, flags > 0
        if (
            np.array_equal(anchors[worn, :d], means[worn])
            and not records[:, worn, kernels.WEIGHT - kernels.TALLY].any()
        ):
            return False
        records[:, worn], anchors[worn, :d] = 0, means[worn]
        kernels.forget(flags, counted)
        for rows in self._source.blocks(self.is_behind):
            self.follow(rows)
        return True
