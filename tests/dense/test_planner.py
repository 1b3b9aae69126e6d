"""The choice of a screen, and changes of it in the middle of a fit."""

import itertools

import naive
import numpy as np
import pytest
from screens import SCREENS, avoid_small_fits, plan_for, require

from fastkmeans import KMeans, kmeans_plusplus
from fastkmeans.dense import assigner, coasting, planner, source
from fastkmeans.dense.screen import HAMERLY_INT16, ISLANDS, YINYANG_INT8, Plan, Usage
from fastkmeans.dense.seeding.screens import CodedTrials, StripTrials
from fastkmeans.dense.seeding.seeder import DenseSeeder


@pytest.fixture(autouse=True)
def planned(monkeypatch):
    avoid_small_fits(monkeypatch)


@pytest.mark.parametrize("sentinel", [-9999, 1e9, -3.4e38])
def test_rows_with_a_sentinel_are_screened_apart(sentinel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 128)).astype(np.float32)
    X[rng.random(len(X)) < 0.3, 5] = sentinel
    centers = X[:512].astype(np.float64)
    assert planner.plan(source.Source(X, 1, reused=False), centers, Usage()).kind == ISLANDS
    naive.assert_exact(KMeans.from_centers(centers).predict(X)[::30], X[::30], centers)


def script_plans(monkeypatch, kinds):
    """Have every pass of a fit reviewed, and answer with these kinds in turn. Returns the screens that were made."""
    made, script, make_screen, plan = [], iter(kinds), assigner.make_screen, planner.plan

    def scripted(source, centers, usage, current=None):
        return plan_for(next(script, current), source) if usage.iterated else plan(source, centers, usage)

    def recorded(source, centers, chosen, usage):
        made.extend([chosen.kind] * usage.iterated)
        return make_screen(source, centers, chosen, usage)

    monkeypatch.setattr(planner, "plan", scripted)
    monkeypatch.setattr(assigner, "make_screen", recorded)
    monkeypatch.setattr(assigner.Assigner, "_is_too_coarse", lambda _: True)
    monkeypatch.setattr(coasting, "MIN_PASSES", 10**9)  # every pass is reviewed
    return made


@pytest.mark.parametrize(("before", "after"), [*itertools.permutations(SCREENS, 2)], ids=str)
@pytest.mark.parametrize(("d", "k"), [(3, 12), (40, 50)])
def test_no_change_of_screen_changes_a_bit(monkeypatch, before, after, d, k):
    require(before), require(after)
    X = naive.blobs(2500, d, spread=0.5)
    expected = KMeans(k, init=X[:k], max_iter=9, tol=0).fit(X)
    made = script_plans(monkeypatch, [before] * 3 + [after] * 3 + [before])
    model = KMeans(k, init=X[:k], max_iter=9, tol=0).fit(X)
    assert made == [before, after, before]
    naive.assert_exact(model.labels_, X, model.cluster_centers_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.inertia_history_, expected.inertia_history_)


def test_a_screen_that_has_become_too_coarse_is_replaced():
    """One centre leaves for so far away that the grid which holds it no longer tells the others apart."""
    X = np.random.default_rng(0).random((100_000, 8))
    following, centers = assigner.Assigner(source.Source(X, 1, reused=True), Usage(20, iterated=True)), X[:20].copy()
    following._adopt(Plan(HAMERLY_INT16, 20), centers)
    for far in (0, 0, 1e5, 1e5, 1e5):
        assert far or following._plan.kind == HAMERLY_INT16
        centers = np.vstack([centers[:-1] + 0.01, X[19] + far])
        list(following.assign(centers, np.ones(20)))
        naive.assert_exact(following.labels, X, centers)
    assert following._plan.kind != HAMERLY_INT16


def test_seeding_gives_up_int8_codes_that_are_too_coarse(monkeypatch):
    require(YINYANG_INT8)
    rng, adopt, screens = np.random.default_rng(0), DenseSeeder.adopt_best, []
    X = rng.normal(size=(5000, 32)) + 1e3 * rng.integers(2, size=(5000, 1))
    monkeypatch.setattr(
        DenseSeeder, "adopt_best", lambda *args: (screens.append(type(args[0]._screen)), adopt(*args))[1]
    )
    np.testing.assert_array_equal(kmeans_plusplus(X, 40, random_state=3)[1], naive.plusplus(X, 40, 3))
    assert screens.index(CodedTrials) < screens.index(StripTrials)
