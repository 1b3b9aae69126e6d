"""Labels that follow a moving set of centres."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from fastkmeans.engine import planner
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.islands import IslandScreen
from fastkmeans.engine.narrow import NarrowScreen
from fastkmeans.engine.plain import PlainScreen
from fastkmeans.engine.source import NATIVE, Source, as_rows
from fastkmeans.engine.wide import WideScreen
from fastkmeans.errors import NotFiniteError
from fastkmeans.kernels import exact
from fastkmeans.kernels.rows import Array, Doubles, Ints, Rows
from fastkmeans.parallel import brief

EXPECTED_PASSES = 20
FEW_ROWS = 16
DISTINCT_COST = 500_000  # a pass that is cheaper is not worth a search for equal centres
REVIEW_COST = 3_000_000  # of settling, after which a new plan may pay for itself


class Screen(Protocol):
    @property
    def settled(self) -> int:
        """How many float64 distances its close calls have needed so far."""

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        """Take the centres for the next pass. They are not modified afterwards. `radii` guide the bounds, if any."""

    def is_due(self, rows: slice, labels: Ints) -> bool:
        """Whether any of these rows may change its label. If none may, they need not be read."""

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        """Give every row of the block its exact label. Returns a positive number if a row is not finite."""


class DirectScreen:
    """No screen at all, for work too small to repay one."""

    settled = 0

    def __init__(self, source: Source, cost: float) -> None:
        self._source, self._cost, self._assign = source, cost, source.task(exact.assign_directly)

    def aim(self, centers: Doubles, radii: Doubles) -> None:
        self._centers = centers

    def is_due(self, rows: slice, labels: Ints) -> bool:
        return True

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        return self._source.run(self._assign, (self._centers, labels), brief(16, self._cost), self._cost, block=rows)


def make_screen(source: Source, centers: Doubles, plan: planner.Plan, *, reused: bool, bounded: bool) -> Screen:
    if plan.kind == "direct":
        return DirectScreen(source, plan.cost)
    if plan.kind == "islands":
        assert plan.islands is not None
        return IslandScreen(source, plan.islands, label_and_measure, label_all)
    if plan.kind == "plain":
        return PlainScreen(source, len(centers), plan.cost, bounded=bounded)
    if plan.kind.startswith("wide"):
        return WideScreen(
            Coder(source, int8=plan.kind == "wide int8", cached=reused), centers, plan.cost, bounded=bounded
        )
    anchored, int16 = plan.kind.startswith("anchored"), plan.kind.endswith("int16")
    return NarrowScreen(source, centers, plan.cost, anchored=anchored, int16=int16, bounded=bounded, reused=reused)


def _distinct(centers: Doubles) -> Ints:
    """The first of each set of equal centres. The others can win no row, yet would make a tie of many."""
    keys = np.ascontiguousarray(centers[:, :: centers.shape[1] // 8 + 1]).view(np.uint64).sum(axis=1)
    if len(np.unique(keys)) == len(keys):
        return np.arange(len(keys), dtype=np.int32)
    return np.array(
        sorted({center.tobytes(): c for c, center in reversed(list(enumerate(centers)))}.values()), np.int32
    )


def label_few(X: Array, centers: Any) -> Ints | None:
    """Labels for a few rows, for which widening and checking the centres would be most of the work.

    None if the rows are too many, or anything about the centres or distances needs a closer look.
    """
    if len(X) > FEW_ROWS or type(centers) is not np.ndarray or centers.shape[1:] != X.shape[1:] or not len(centers):
        return None
    if centers.dtype not in NATIVE[:2] or not (centers.flags.c_contiguous and centers.flags.aligned):
        return None
    labels = np.empty(len(X), np.int32)
    return (
        labels
        if exact.assign_few(as_rows(centers), np.array(X, np.float64, order="C"), labels, np.empty(len(X)))
        else None
    )


def label_once(source: Source, centers: Doubles, labels: Ints, *, reused: bool) -> Iterator[Rows]:
    """Label X from nothing, and yield each block once its labels are right."""
    plan = planner.plan(source, centers, passes=EXPECTED_PASSES if reused else 1, labelled=False)
    kept = _distinct(centers) if source.n > len(centers) and source.n * plan.cost > DISTINCT_COST else None
    if kept is not None and len(kept) < len(centers):
        for rows in label_once(source, centers[kept], labels, reused=reused):
            block = labels[rows.first : rows.first + len(rows.values)]
            block[:] = kept[block]
            yield rows
    else:
        screen = make_screen(source, centers, plan, reused=reused, bounded=False)
        screen.aim(centers, np.empty(0))
        yield from _sweep(screen, source.blocks(), labels, labelled=False)


def label_all(source: Source, centers: Doubles) -> Ints:
    labels = np.zeros(source.n, np.int32)
    for _ in label_once(source, centers, labels, reused=False):
        pass
    return labels


def measure_own(source: Source, centers: Doubles, labels: Ints, squares: Doubles, block: Rows | None = None) -> None:
    """Write each row's squared distance to the centre of its label, for one block or for all."""
    cost = source.exact_cost + source.read_cost
    source.run(source.task(exact.own_distances), (centers, labels, squares), 1024, cost, block)


def label_and_measure(source: Source, centers: Doubles) -> tuple[Ints, Doubles]:
    """Each row's nearest centre and its squared distance."""
    labels, squares = np.zeros(source.n, np.int32), np.empty(source.n)
    for rows in label_once(source, centers, labels, reused=False):
        measure_own(source, centers, labels, squares, rows)
    return labels, squares


def _sweep(screen: Screen, blocks: Iterator[Rows], labels: Ints, *, labelled: bool) -> Iterator[Rows]:
    for rows in blocks:
        if screen.assign(rows, labels, labelled=labelled):
            raise NotFiniteError
        yield rows


class Repeater:
    """Labels a source a few times over, with one screen. Its rows may be replaced in between if `changing`."""

    def __init__(self, source: Source, *, changing: bool) -> None:
        self._source, self._changing, self._labels = source, changing, np.zeros(source.n, np.int32)
        self.screen: Screen | None = None

    def label(self, centers: Doubles) -> Ints:
        """The labels, in memory that the next call reuses. The caller may modify `centers` afterwards."""
        source, changing = self._source, self._changing
        if self.screen is None:
            plan = planner.plan(source, centers, passes=1, labelled=False, prepared=changing, twice=not changing)
            self.screen = make_screen(
                source, centers, plan, reused=False, bounded=plan.kind == "plain" and not changing
            )
        self.screen.aim(centers, np.empty(0))
        for _ in _sweep(self.screen, source.blocks(), self._labels, labelled=False):
            pass
        return self._labels


class Follower:
    """Keeps labels exact while the centres move. Before the first pass, any labels below k will do."""

    def __init__(self, source: Source, labels: Ints, *, reused: bool) -> None:
        self._source, self._labels, self._reused = source, labels, reused
        self._kind: planner.Kind | None = None
        self._settled, self._waste = 0, 0.0
        self._patience: float = REVIEW_COST  # settling that a coarse screen may cost before it is reviewed

    def _plan(self, centers: Doubles) -> None:
        passes = EXPECTED_PASSES if self._reused else 1
        plan = planner.plan(self._source, centers, passes=passes, labelled=True, current=self._kind)
        self._usual_cost = self._source.n * plan.cost / 4
        if plan.kind != self._kind:
            self._settled, self._waste = 0, 0.0
            self.__dict__.pop("_screen", None)  # two sets of bounds would not fit the budget
            self._kind, self._screen = (
                plan.kind,
                make_screen(self._source, centers, plan, reused=self._reused, bounded=True),
            )

    def _is_too_coarse(self) -> bool:
        """Centres can wander to where a screen no longer separates them."""
        before, self._settled = self._settled, self._screen.settled
        self._waste += max((self._settled - before) * (30 + self._source.exact_cost) - self._usual_cost, 0)
        if self._waste < self._patience:
            return False
        self._patience = 8 * self._waste
        return True

    def follow(self, centers: Doubles, radii: Doubles, wanted: Callable[[slice], bool]) -> Iterator[Rows]:
        """Yield, with their labels made right, the blocks that may have changed and those that are `wanted`."""
        if self._kind is None or self._is_too_coarse():
            self._plan(centers)
        self._screen.aim(centers, radii)
        blocks = self._source.blocks(lambda rows: self._screen.is_due(rows, self._labels) or wanted(rows))
        return _sweep(self._screen, blocks, self._labels, labelled=True)
