import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from kernels import all_kernels
from screens import SCREENS, avoid_small_fits, force_screen

from fastkmeans.dense import sums
from fastkmeans.simd.target import HAS_INT8_DOT
from fastkmeans.threads import task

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


@pytest.fixture(params=SCREENS, ids=str)
def screen(request, monkeypatch):
    """Each screen in turn."""
    force_screen(monkeypatch, request.param)
    return request.param


@pytest.fixture(params=["small", "general"])
def engine(request, monkeypatch):
    """A small fit in one compiled call, and then through the engine of large ones."""
    if request.param == "general":
        avoid_small_fits(monkeypatch)


@pytest.fixture
def always_threaded(monkeypatch):
    avoid_small_fits(monkeypatch)  # they run on one thread
    monkeypatch.setattr(task, "THREAD_COST", 1)
    monkeypatch.setattr(sums, "THREAD_COST", 1)


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """A number of threads that a test asks for is not cut down to the cores of this machine."""
    monkeypatch.setattr(task, "_most_threads", lambda: 64)


def pytest_addoption(parser):
    parser.addoption("--every-kernel", action="store_true", help="fail unless the tests have run every kernel")


@pytest.fixture(scope="session", autouse=True)
def every_kernel(request):
    """A run with bounds checks says nothing of a kernel that it never reaches."""
    yield
    if request.config.getoption("--every-kernel"):
        lacking = set() if HAS_INT8_DOT else {"encode_rows", "screen_by_codes", "encode_listed", "assign_by_lists"}
        assert {kernel.__name__ for kernel in all_kernels() if not kernel.signatures} <= lacking


def pytest_terminal_summary(terminalreporter):
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    used = sorted(value for r in reports for name, value in getattr(r, "user_properties", ()) if name == "allowance")
    if used:
        terminalreporter.section("the most of its error allowance that each tile used")
        terminalreporter.line(", ".join(f"{tile} {fraction:.1%}" for tile, fraction in dict(used).items()))
