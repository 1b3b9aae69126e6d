"""The pytest-benchmark suite: one test per case, track and contestant. `python -m bench` runs it with a `Plan`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import joblib
import numpy as np
import pytest

from bench.cases import Case
from bench.peers import OURS, SKLEARN
from bench.problem import choose_start
from bench.report import race_table
from bench.results import Race, Result, Results, fastest_peer
from bench.tracks import TRACKS
from bench.worker import Job, Worker, WorkerError

MAX_ROUNDS = 3
SLOW_SECONDS = 4.0  # No further round starts once a contestant has run this long.
HOPELESS_FACTOR, HOPELESS_MARGIN = 1.2, 0.5  # Above the noise of a first round, in ratio and in seconds.


class Staged(NamedTuple):
    """A case whose rows are in a file for the workers to read."""

    name: str
    shape: str
    path: Path
    start: np.ndarray


def stage(path: Path, case: Case) -> Staged:
    try:
        X = case.load()
        start = choose_start(X, case.k)
    except (ImportError, OSError, ValueError) as error:
        pytest.exit(f"{case.name}: {error}", returncode=1)  # Or each of the case's tests would repeat it.
    joblib.dump(X, path)
    return Staged(case.name, f"{X.shape[0]:,} x {X.shape[1]} {X.dtype}, k={case.k}", path, start)


@dataclass(eq=False)
class Plan:
    """The plugin that tells pytest what to run and prints each race as it ends."""

    cases: list[Case]
    lineups: dict[str, list[str]]  # Contestants by track.
    results: Results
    earlier: Results  # Stands in for the contestants that don't run.

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        entries = [
            pytest.param(case, track, who, id=f"{case.name}-{track}-{who}")
            for case in self.cases
            for track, lineup in self.lineups.items()
            for who in lineup
            if TRACKS[track].runs_on(case.name)
        ]
        metafunc.parametrize("case, track, contestant", entries, indirect=["case"])

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str]:
        return "", "", ""  # Progress dots would land inside the tables.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            print(f"\n{report.head_line} failed\n{report.longreprtext}")

    @pytest.fixture(scope="session")
    def staging(self) -> Iterator[Callable[[Case], Staged]]:
        with TemporaryDirectory() as folder:
            yield lru_cache(1)(partial(stage, Path(folder, "X.joblib")))

    @pytest.fixture
    def case(self, request: pytest.FixtureRequest, staging: Callable[[Case], Staged]) -> Staged:
        return staging(request.param)

    @pytest.fixture
    def race(self, case: Staged, track: str, contestant: str) -> Iterator[Race]:
        race, lineup = self.results.race(track, case.name), self.lineups[track]
        race.update({name: old for name, old in self.earlier.race(track, case.name).items() if name not in lineup})
        yield race
        if race and contestant == lineup[-1]:
            print(race_table(track, case.name, race), flush=True)

    @pytest.fixture
    def job(self, case: Staged, track: str, contestant: str) -> Job:
        return Job(track, contestant, case.path, case.start, self.results.settings["threads"])


def time_limit(contestant: str, race: Race) -> float | None:
    """When to give up on a peer that can no longer be the fastest. Our time and scikit-learn's are always needed."""
    peer = fastest_peer(race)
    return None if contestant in (OURS, SKLEARN) or not peer else HOPELESS_FACTOR * peer[1] + HOPELESS_MARGIN


def measure(benchmark: Any, job: Job, shape: str, limit: float | None) -> Result:
    with closing(Worker(job)) as worker:
        worker.receive()
        benchmark.pedantic(worker.run, (limit,))
        scores = worker.receive()
        rounds = benchmark.stats.stats
        while len(rounds.data) < MAX_ROUNDS and sum(rounds.data) < SLOW_SECONDS:  # `pedantic` can't stop early.
            rounds.update(worker.run())
    return Result(shape, min(rounds.data), **scores)


@pytest.mark.benchmark(timer=Worker.clock)
def test_speed(benchmark: Any, case: Staged, job: Job, race: Race) -> None:
    benchmark.group = f"{job.track}, {case.name}"
    limit = time_limit(job.contestant, race)
    try:
        result = measure(benchmark, job, case.shape, limit)
    except TimeoutError:
        result = Result(case.shape, note=f"> {limit:.2f} s")
    except WorkerError as error:
        result = Result(case.shape, note=f"{'failed' if job.contestant == OURS else 'skipped'}: {error}")
    race[job.contestant] = result
    benchmark.extra_info.update(asdict(result))
    if result.note:
        benchmark.skipped = True
        if job.contestant == OURS:
            pytest.fail(result.note, pytrace=False)
        pytest.skip(result.note)
