import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from fastkmeans import parallel
from fastkmeans.engine import coding, planner, seeder, wide
from fastkmeans.kernels.target import HAS_INT8_DOT

common = {
    "deadline": None,
    "database": None,
    "derandomize": True,
    "phases": [Phase.generate],
    "suppress_health_check": list(HealthCheck),
}
settings.register_profile("quick", max_examples=60, **common)
settings.register_profile("long", max_examples=1000, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

SCREENS = ["direct", "plain", "narrow", "narrow int16", "anchored", "anchored int16", "wide", "islands"]
SCREENS += ["wide int8"] * HAS_INT8_DOT


@pytest.fixture(params=SCREENS)
def screen(request, monkeypatch):
    """Force each screen in turn, in assignment and in seeding, however small the data."""

    def plan(source, *args, **kwargs):
        kind = "wide" if source.is_island else request.param
        return planner.Plan(kind, 100, source.sample[:3] if kind == "islands" else None)

    monkeypatch.setattr(planner, "plan", plan)
    monkeypatch.setattr(seeder, "MIN_SCREENED_COST", float("inf") if request.param == "direct" else 0)
    monkeypatch.setattr(seeder, "MIN_INT8_COLUMNS", 0 if request.param == "wide int8" else float("inf"))
    monkeypatch.setattr(coding, "MIN_ROUGH_COLUMNS", 3)
    monkeypatch.setattr(wide, "MIN_GROUPED_ROWS", 0)
    return request.param


@pytest.fixture
def always_threaded(monkeypatch):
    monkeypatch.setattr(parallel, "THREAD_COST", 1)
