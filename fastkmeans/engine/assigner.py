"""Labels that follow a moving set of centres."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fastkmeans.engine import planner
from fastkmeans.engine.coding import Coder
from fastkmeans.engine.narrow import NarrowScreen
from fastkmeans.engine.source import Source
from fastkmeans.engine.wide import WideScreen
from fastkmeans.errors import not_finite
from fastkmeans.kernels import exact
from fastkmeans.kernels.rows import Doubles, Ints, Rows

EXPECTED_PASSES = 20
# First centres are often single rows, unlike the means that follow them, so the plan is made again on those.
PLANNED_PASSES = (0, 1)


class Screen(Protocol):
    def aim(self, centers: Doubles) -> None:
        """Take the centres for the next pass. They are not modified afterwards."""

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        """Give every row of the block its exact label. Returns a positive number if a row is not finite."""


class DirectScreen:
    """No screen at all, for work too small to repay one."""

    def __init__(self, source: Source, cost: float) -> None:
        self._source, self._cost = source, cost

    def aim(self, centers: Doubles) -> None:
        self._centers = centers

    def assign(self, rows: Rows, labels: Ints, *, labelled: bool) -> int:
        return self._source.run(exact.assign_directly, (self._centers, labels), 16, self._cost, block=rows)


def make_screen(source: Source, centers: Doubles, plan: planner.Plan, *, reused: bool, bounded: bool) -> Screen:
    if plan.kind == "direct":
        return DirectScreen(source, plan.cost)
    if plan.kind in ("narrow", "anchored"):
        return NarrowScreen(source, len(centers), plan.cost, anchored=plan.kind == "anchored", bounded=bounded)
    return WideScreen(Coder(source, int8=plan.kind == "int8", cached=reused), centers, plan.cost, bounded=bounded)


class Assigner:
    """Keeps `labels` exact from pass to pass. Labels that are passed in must be exact for the first centres."""

    def __init__(self, source: Source, labels: Ints | None = None, *, reused: bool = True) -> None:
        self._source, self._reused, self._given = source, reused, labels is not None
        self.labels = np.zeros(source.n, np.int32) if labels is None else labels
        self._passes = 0
        self._screen: Screen | None = None

    def sweep(self, centers: Doubles) -> Iterator[Rows]:
        """Label X, and yield each block once its labels are right."""
        source, first = self._source, self._passes == 0
        self._passes += 1
        if first and self._given:
            yield from source.blocks()
            return
        if self._passes - 1 in PLANNED_PASSES:
            self._screen = None  # frees its memory first
            plan = planner.plan(source, centers, passes=EXPECTED_PASSES if self._reused else 1, labelled=not first)
            self._screen = make_screen(source, centers, plan, reused=self._reused, bounded=not first)
        assert self._screen is not None
        self._screen.aim(centers)
        for rows in source.blocks():
            if self._screen.assign(rows, self.labels, labelled=not first):
                raise not_finite(source.X)
            yield rows
