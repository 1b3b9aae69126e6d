"""Passes that are repeated without Python give the bits of those that go through it."""

import naive
import numpy as np
import pytest
from screens import avoid_small_fits, force_screen, require

from fastkmeans import KMeans
from fastkmeans.algorithms.lloyd import Settings, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.protocol import Access
from fastkmeans.dense import assigner, coasting, data, planner
from fastkmeans.dense.screen import EXPONION, HAMERLY, HAMERLY_INT16, YINYANG, YINYANG_INT8, Plan


@pytest.fixture
def coasted(monkeypatch):
    """The number of passes in each compiled call."""
    counts, real = [], coasting.coast
    avoid_small_fits(monkeypatch)
    monkeypatch.setattr(coasting, "coast", lambda *args: (counts.append((made := real(*args))[0]), made)[1])
    return counts


def assert_same_run(X, start, weights=None, n_jobs=1, **limits):
    settings = Settings(**{"max_iter": 60, "tol": 0, "dtype": X.dtype} | limits)
    ahead, watched = (
        lloyd(data.DenseData(X, weights, Access(threads)), Seeds(start.astype(float)), settings._replace(tick=tick))
        for threads, tick in ((n_jobs, None), (1, lambda: None))
    )
    assert (ahead.n_iter, ahead.history) == (watched.n_iter, watched.history)
    np.testing.assert_array_equal(ahead.centers, watched.centers)
    np.testing.assert_array_equal(ahead.labels, watched.labels)
    naive.assert_exact(ahead.labels, X, ahead.centers)
    return ahead


@pytest.mark.parametrize("kind", [HAMERLY, HAMERLY_INT16, EXPONION, YINYANG, YINYANG_INT8], ids=str)
@pytest.mark.parametrize("limits", [{}, {"max_iter": 7}, {"tol": 1e-3}, {"stall": 1e-3}], ids=str)
@pytest.mark.parametrize("n_jobs", [1, 5])
def test_every_way_of_stopping(monkeypatch, always_threaded, coasted, kind, limits, n_jobs):
    require(kind)
    force_screen(monkeypatch, kind)
    rng = np.random.default_rng(0)
    X = rng.random((5000, 20))
    solution = assert_same_run(X, X[:37], rng.exponential(size=len(X)).round(), n_jobs, **limits)
    assert sum(coasted) == solution.n_iter - 2


@pytest.mark.parametrize("seed", range(30))
def test_empty_clusters_wild_rows_and_duplicates_go_back_to_python(monkeypatch, coasted, seed):
    force_screen(monkeypatch, [HAMERLY, HAMERLY_INT16, YINYANG][seed % 3])
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((60, 2))[rng.integers(60, size=400)] + rng.normal(size=(400, 2)) * (seed % 2) / 100
    X[0] *= 10.0 ** rng.integers(12)
    assert_same_run(X, X[0] * (seed % 5 == 0) + rng.normal(size=(25, 2)), rng.lognormal(0, 5, len(X)))


def test_many_close_calls_bring_the_planner_back(monkeypatch, coasted):
    """The far centre makes the first plan's grid too coarse for all other rows."""
    X = np.random.default_rng(0).random((100_000, 8))
    X[0], kinds, plan, make = 1e5, [], planner.plan, assigner.make_screen
    monkeypatch.setattr(planner, "plan", lambda *args: plan(*args) if args[3:] != (None,) else Plan(HAMERLY_INT16, 20))
    monkeypatch.setattr(assigner, "make_screen", lambda *args: (kinds.append(args[2].kind), make(*args))[1])
    KMeans(20, init=X[:20], max_iter=30, tol=0).fit(X)
    assert kinds[1] == HAMERLY_INT16 != kinds[-1]
    assert coasted[0] == 0 < coasted[-1]


def test_a_call_is_kept_short_for_ctrl_c(monkeypatch, coasted):
    force_screen(monkeypatch, HAMERLY)
    X = np.random.default_rng(0).random((5000, 20))
    assert_same_run(X, X[:37], max_iter=40)
    whole = coasted.pop()
    monkeypatch.setattr(coasting, "CALL_COST", 2_000_000)
    assert_same_run(X, X[:37], max_iter=40)
    assert 0 < max(coasted) < whole / 2
