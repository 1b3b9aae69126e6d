"""Every screen, and the way to force one however small the data."""

import pytest

from fastkmeans.dense import planner, screen
from fastkmeans.dense.seeding import seeder
from fastkmeans.dense.small import batch
from fastkmeans.dense.yinyang import coder
from fastkmeans.dense.yinyang import screen as yinyang

SCREENS = [kind for kind in vars(screen).values() if isinstance(kind, screen.Kind)]


def require(kind):
    if kind == screen.YINYANG_INT8 and not coder.int8_usable(1):
        pytest.skip("This CPU has no int8 dot product, so this build lacks the int8 screen.")


def plan_for(kind, source):
    kind = screen.YINYANG if source.is_island else kind
    return screen.Plan(kind, 100, source.probes[:3] if kind == screen.ISLANDS else None)


def force_screen(monkeypatch, kind):
    """In assignment and in seeding."""
    require(kind)
    avoid_small_fits(monkeypatch)
    monkeypatch.setattr(planner, "plan", lambda source, *args: plan_for(kind, source))
    screen_seeding(monkeypatch, kind != screen.DIRECT)
    monkeypatch.setattr(seeder, "MIN_INT8_COLUMNS", 0 if kind == screen.YINYANG_INT8 else float("inf"))
    monkeypatch.setattr(coder, "MIN_POINT_COLUMNS", 3)
    monkeypatch.setattr(yinyang, "MIN_GROUPED_ROWS", 0)


def avoid_small_fits(monkeypatch):
    monkeypatch.setattr(batch, "MAX_PASS_COST", -1)


def screen_seeding(monkeypatch, screened):
    avoid_small_fits(monkeypatch)
    monkeypatch.setattr(seeder, "COSTS", seeder.COSTS._replace(screened_seeding=0 if screened else float("inf")))
