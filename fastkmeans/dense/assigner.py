"""The one route from dense rows to their nearest centres."""

from collections.abc import Callable, Iterator

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.dense import planner
from fastkmeans.dense.coasting import Allowance
from fastkmeans.dense.costs import COSTS
from fastkmeans.dense.direct import DirectScreen
from fastkmeans.dense.exact import measure_own
from fastkmeans.dense.hamerly.screen import HamerlyScreen
from fastkmeans.dense.islands import IslandScreen
from fastkmeans.dense.plain import PlainScreen
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.screen import Plan, Screen, Usage
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.screen import YinyangScreen
from fastkmeans.threads.task import Task

ONE_PASS, NO_RADII = Usage(), np.empty(0)


def make_screen(source: Source, centers: Doubles, plan: Plan, usage: Usage) -> Screen:
    match plan.kind.method:
        case "direct":
            return DirectScreen(source, plan.cost)
        case "plain":
            return PlainScreen(source, len(centers), plan.cost, usage)
        case "hamerly" | "exponion":
            return HamerlyScreen(source, centers, plan, usage)
        case "yinyang":
            return YinyangScreen(source, centers, plan, usage)
    assert plan.islands is not None
    return IslandScreen(source, plan.islands, Assigner)


def _distinct(centers: Doubles) -> Ints | None:
    """The first of each set of equal centres, or None if all differ. The others win no row, yet make ties of many."""
    keys = np.ascontiguousarray(centers[:, :: centers.shape[1] // 8 + 1]).view(np.uint64).sum(axis=1)
    if len(np.unique(keys)) == len(keys):
        return None
    firsts = {center.tobytes(): c for c, center in reversed(list(enumerate(centers)))}
    return np.array(sorted(firsts.values()), np.int32) if len(firsts) < len(centers) else None


class Assigner:
    """Keeps the labels of a source exact, through the screen that the planner chooses for this usage.

    It makes one pass, unless the usage is iterated, batched or repeated. In an iterated one, the first labels may be
    any below k.
    """

    _screen: Screen

    def __init__(self, source: Source, usage: Usage = ONE_PASS, labels: Ints | None = None) -> None:
        self._source, self._usage = source, usage
        self.labels = np.zeros(source.n, np.int32) if labels is None else labels
        self._plan: Plan | None = None
        self._patience = COSTS.review  # what close calls may waste before the plan is reviewed
        self._rival_cost, self.unreviewed = COSTS.rival + source.exact_cost, 0

    def assign(
        self, centers: Doubles, radii: Doubles = NO_RADII, wanted: Callable[[slice], bool] | None = None
    ) -> Iterator[Rows]:
        """Yield each block once its labels are right. With `wanted`, blocks that need nothing are not even read."""
        source, usage, labels, center_ids = self._source, self._usage, self.labels, None
        if self._plan is None or (usage.iterated and self._is_too_coarse()):
            plan = planner.plan(source, centers, usage, self._plan and self._plan.kind)
            single = not (usage.iterated or usage.batched or usage.repeated)
            worth_a_look = single and source.n > len(centers) and source.n * plan.cost > COSTS.distinct
            if worth_a_look and (center_ids := _distinct(centers)) is not None:
                plan = planner.plan(source, centers := centers[center_ids], usage)
            self._adopt(plan, centers)
        screen = self._screen
        screen.set_centers(centers, radii)
        for rows in source.blocks(wanted and (lambda span: screen.is_stale(span, labels) or wanted(span))):
            screen.assign(rows, labels)
            if center_ids is not None:
                block = labels[rows.first : rows.first + len(rows.values)]
                block[:] = center_ids[block]
            yield rows

    def label(self, centers: Doubles) -> Ints:
        """Each row's nearest centre, in memory that the next call reuses."""
        for _ in self.assign(centers):
            pass
        return self.labels

    def measure(self, centers: Doubles) -> tuple[Ints, Doubles]:
        """Each row's nearest centre and its squared distance."""
        squares = np.empty(self._source.n)
        for rows in self.assign(centers):
            if self._usage.repeated and type(self._screen) is PlainScreen:  # it has just measured them
                squares[:] = self._screen.squares
            else:
                measure_own(self._source, centers, self.labels, squares, rows)
        return self.labels.copy() if self._usage.repeated else self.labels, squares

    def _adopt(self, plan: Plan, centers: Doubles) -> None:
        if self._plan is None or plan.kind != self._plan.kind:
            self._n_settled, self._waste = 0, 0.0
            if self._plan is not None:
                del self._screen  # two sets of bounds would not fit the budget
            self._screen = make_screen(self._source, centers, plan, self._usage)
        self._plan, self._usual_settling = plan, self._source.n * plan.cost / 4  # a quarter of a full pass

    def tasks(self) -> list[Task]:
        return self._screen.tasks()

    def allowance(self) -> Allowance:
        """For further passes that are made by repeating the tasks' calls. Add their number to `unreviewed`."""
        usual, counters = self._usual_settling / self._rival_cost, self._screen.counters()
        besides = self._n_settled + usual + max(self._patience - self._waste, 0) / self._rival_cost
        return Allowance(np.array([counter.ctypes.data for counter in counters], np.int64), usual, besides)

    def _is_too_coarse(self) -> bool:
        """Centres can wander to where a screen no longer separates them. Each review waits longer than the last."""
        before, self._n_settled = self._n_settled, sum(counter.item() for counter in self._screen.counters())
        passes, self.unreviewed = self.unreviewed + 1, 0
        self._waste += max((self._n_settled - before) * self._rival_cost - passes * self._usual_settling, 0)
        if self._waste < self._patience:
            return False
        self._patience = 8 * self._waste
        return True
