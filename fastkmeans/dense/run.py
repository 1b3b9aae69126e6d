"""One descent over dense rows: their labels, and the sums that keep up with them."""

import numpy as np

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.data.descent import Coasted, Leeway
from fastkmeans.data.protocol import pick_farthest
from fastkmeans.data.totals import Totals
from fastkmeans.data.weights import as_multipliers
from fastkmeans.dense.assigner import Assigner
from fastkmeans.dense.coasting import Tables, count_passes, repeat_passes
from fastkmeans.dense.exact import measure_own
from fastkmeans.dense.screen import EXPECTED_PASSES, Usage
from fastkmeans.dense.shortlists import Shortlists, suits_shortlists
from fastkmeans.dense.source import Source
from fastkmeans.dense.sums import CANCELLED, RunningSums
from fastkmeans.simd.target import PANEL


class DenseRun:
    """`labels`, if given, are exact for the first centres."""

    def __init__(self, source: Source, weights: Doubles | None, labels: Ints | None, *, reused: bool) -> None:
        self._source, self._weights, self._given = source, weights, labels is not None
        self._passes = EXPECTED_PASSES if reused else 1
        self.labels = np.zeros(source.n, np.int32) if labels is None else labels
        self._sums: RunningSums | None = None
        self._lists: Shortlists | None = None
        self._assigner = Assigner(source, Usage(self._passes, iterated=True), self.labels)

    def assign(self, centers: Doubles) -> Totals:
        source, labels, first = self._source, self.labels, self._sums is None
        sums, after_rough, self._lists = self._open_sums(centers), self._lists is not None, None
        if first and self._given:
            blocks = source.blocks()
        elif after_rough or (first and not (self._passes > 1 and len(centers) <= PANEL)):
            # First centres are often single rows, by which many centres would be grouped badly.
            blocks = Assigner(source, Usage(self._passes), labels).assign(centers)
        else:
            self._passed = centers, sums.radii
            blocks = self._assigner.assign(*self._passed, sums.is_behind)
        for rows in blocks:
            sums.update(rows)
        return sums.totals(centers)

    def assign_roughly(self, centers: Doubles) -> Totals:
        """By shortlists, for as long as their codes are fine enough. A run that has been exact once stays so."""
        if self._sums is None and suits_shortlists(self._source, len(centers)):
            self._lists = Shortlists(self._source, len(centers))
        if self._lists is None:
            return self.assign(centers)
        sums = self._open_sums(centers)
        self._lists.set_centers(centers)
        for rows in self._source.blocks():
            self._lists.assign(rows, self.labels)
            sums.update(rows)
        totals = sums.totals(centers)
        return totals if self._lists.is_fine_enough(totals) else self.assign(centers)._replace(labels_changed=True)

    def _open_sums(self, centers: Doubles) -> RunningSums:
        self._sums = self._sums or RunningSums(self._source, as_multipliers(self._weights), self.labels, centers)
        return self._sums

    def coast(self, totals: Totals, leeway: Leeway) -> Coasted | None:
        sums, assigner, (centers, radii) = self._sums, self._assigner, self._passed
        assert sums is not None
        if not (tasks := assigner.tasks()) or not tasks[-1].repeatable or not totals.labels_changed:
            return None
        tasks += sums.tasks
        passes = count_passes(tasks, len(centers), self._source.threads, leeway)
        if not passes or sums.summary[CANCELLED].any() or not totals.weights.all():
            return None
        jobs, tables = [task.keep_call() for task in tasks], Tables(centers, radii, totals.means, sums.summary)
        steps, sums.moved = repeat_passes(jobs, tables, leeway._replace(passes=passes), assigner.allowance())
        assigner.unreviewed += len(steps)
        return Coasted(steps, centers, sums.totals(centers))

    def own_squares(self, centers: Doubles) -> Doubles:
        """Each row's squared distance to the centre of its label."""
        squares = np.empty(self._source.n)
        measure_own(self._source, centers, self.labels, squares)
        return squares

    def refill(self, centers: Doubles, empty: Longs) -> Totals | None:
        farthest = pick_farthest(self.own_squares(centers), self._weights, len(empty))
        if not len(farthest):
            return None
        assert self._sums is not None
        if self._lists:
            self._lists.add(farthest, empty[: len(farthest)])
        kept, self.labels[farthest] = self.labels[farthest], empty[: len(farthest)]
        for rows in self._source.blocks(self._sums.is_behind):
            self._sums.update(rows)
        totals = self._sums.totals(centers)
        self.labels[farthest] = kept
        return totals
