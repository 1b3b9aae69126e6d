"""Many columns at once, against each alone and against the textbook dynamic programme."""

import itertools

import numpy as np
import pytest
from columns import SHAPES, exact_error, least_errors
from hypothesis import given
from hypothesis import strategies as st

from fastkmeans.errors import NotFiniteError
from fastkmeans.estimators.one_dimension import KMeans1D
from fastkmeans.optimal_1d import batch, search, sorting
from fastkmeans.optimal_1d.batch import solve

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

VALUES = SHAPES | {
    "half precision": lambda rng, n: rng.standard_t(3, n).astype(np.float16).astype(float),
    "few": lambda rng, n: rng.choice([-1.5, -0.0, 0.0, 2.0], n),
    "last bits": lambda rng, n: -1 - rng.permutation(n) * 2.0**-52,
    "close pairs": lambda rng, n: rng.integers(-n, n, n) * (1 + rng.integers(3, size=n) * 2.0**-51),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "counts": lambda rng, n: rng.integers(3, size=n) * 1.0,
    "skewed": lambda rng, n: rng.lognormal(0, 8, n),
}


def make_batch(rng, shapes, lengths, weighing):
    values = np.concatenate([VALUES[shape](rng, n) for shape, n in zip(shapes, lengths, strict=True)])
    starts, weights = np.cumsum([0, *lengths]), WEIGHTS[weighing](rng, len(values))
    if weights is not None:
        weights[starts[:-1]] = 1
    return values, weights, starts


def each_problem(values, weights, starts):
    for start, stop in itertools.pairwise(starts):
        yield slice(start, stop), values[start:stop], None if weights is None else weights[start:stop]


@given(
    st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3),
    st.sampled_from(list(WEIGHTS)),
    st.sampled_from([1, 2, 3, 5, 16, 60]),
    st.integers(0, 2**32),
)
def test_every_problem_is_optimal_and_labelled_by_its_nearest_centres(shapes, weighing, k, seed):
    rng = np.random.default_rng(seed)
    problems = make_batch(rng, shapes, rng.integers(k + 2, 400, len(shapes)), weighing)
    centers, labels, inertias, sizes = solve(*problems, k, 1)[:4]
    for p, (part, values, given_weights) in enumerate(each_problem(*problems)):
        weights = np.ones(len(values)) if given_weights is None else given_weights
        distances_sq = (values[:, None] - centers[p]) ** 2
        np.testing.assert_array_equal(labels[part], distances_sq.argmin(axis=1))
        np.testing.assert_allclose(sizes[p], np.bincount(labels[part], weights, k), rtol=1e-13)
        assert inertias[p] == pytest.approx(distances_sq.min(axis=1) @ weights, rel=1e-12, abs=0)
        assert (np.diff(centers[p]) >= 0).all()
        least = min(itertools.islice(least_errors(values[weights > 0], weights[weights > 0]), k))
        # Centres cannot lie between neighbouring floats, so there the nearest need not give the best clusters.
        if shapes[p] != "last bits":
            assert float(exact_error(values, weights, labels[part])) == pytest.approx(least, rel=1e-9, abs=0)


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ragged", [False, True])
def test_each_problem_has_the_bits_that_it_has_alone(ragged, dtype, weighing, always_threaded, monkeypatch):
    rng, shapes = np.random.default_rng(0), [shape for shape in VALUES if shape != "outliers"] * 3
    lengths = rng.integers(6, 900, len(shapes)) if ragged else [500] * len(shapes)
    values, weights, starts = make_batch(rng, shapes, lengths, weighing)
    problems = values.astype(dtype), weights, starts
    models = [KMeans1D(6, n_jobs=1).fit(x, sample_weight=w) for _, x, w in each_problem(*problems)]
    monkeypatch.setattr(batch, "LONG", 700)
    monkeypatch.setattr(sorting, "CLAIM_VALUES", 0)
    for n_jobs in (1, 3):
        found = solve(*problems, 6, n_jobs)[:4]
        for result, name in zip(found, ("cluster_centers_", "labels_", "inertia_", "cluster_sizes_"), strict=True):
            assert result.tobytes() == b"".join(np.asarray(getattr(model, name)).tobytes() for model in models)


@pytest.mark.parametrize("shape", ["last bits", "close pairs"])
def test_values_that_differ_only_where_the_keys_hold_indices_are_sorted(shape):
    values = VALUES[shape](np.random.default_rng(0), 300)
    centers = solve(values, np.ones(300), np.array([0, 300]), len(np.unique(values)), 1)[0]
    np.testing.assert_array_equal(centers[0], np.unique(values))


@pytest.mark.parametrize("litter", [np.nan, -np.inf, -1e300, 0.0])
def test_what_lies_beside_a_line_changes_nothing(litter, monkeypatch):
    def littered_search(distinct):
        new = search.new_search(distinct)
        new.values.base[:], new.cuts.base[:] = litter, -(2**40)
        return new

    rng = np.random.default_rng(0)
    problems = make_batch(rng, VALUES, np.sort(rng.integers(4, 600, len(VALUES))), "skewed")
    expected = solve(*problems, 4, 1)
    monkeypatch.setattr(batch, "new_search", littered_search)
    np.testing.assert_equal(tuple(solve(*problems, 4, 1)), tuple(expected))


def test_a_value_of_tiny_weight_joins_the_nearer_of_two_far_groups():
    """It adds far less than the last digit of the largest penalty that gives three clusters."""
    values, weights = np.array([-1e6, 0, 0.4, 0.6, 1]), np.array([1, 1, 1e-30, 1e-30, 1])
    assert solve(values, weights, np.array([0, 5]), 3, 1)[0][0, 1] == pytest.approx(0.4e-30, rel=1e-12, abs=0)


def test_rounded_distances_that_tie_go_to_the_first_centre():
    values, weights = np.append(np.arange(100.0), [1e17, 1e60]), np.append(np.ones(100), [0, 0])
    for k in (10, 100):
        centers, labels, *_ = solve(values, weights, np.array([0, 102]), k, 1)
        np.testing.assert_array_equal(labels, ((values[:, None] - centers) ** 2).argmin(axis=1))


def test_a_long_problem_returns_to_python_within_a_sweep(monkeypatch):
    calls, run = [], batch.Task.run
    monkeypatch.setattr(batch.Task, "run", lambda *args: calls.append(1) or run(*args))
    problem = np.random.default_rng(0).normal(size=500), None, np.array([0, 500])
    sweeps, usual = solve(*problem, 40, 1).sweeps[0], len(calls)
    monkeypatch.setattr(batch, "LONG", 100)
    solve(*problem, 40, 1)
    assert len(calls) - 2 * usual > 4 * sweeps > 0


@pytest.mark.parametrize(
    ("value", "weight"), [(np.nan, 1), (np.nan, 0), (-np.inf, 1), (1e200, 0), (1e150, 1e300), (5, 1e308)]
)
def test_a_bad_value_or_an_overflow_in_any_problem_is_reported(value, weight):
    values, weights = np.arange(30.0), np.ones(30)
    values[[21, 22]], weights[[21, 22]] = (value, -value), weight
    with pytest.raises(NotFiniteError):
        solve(values, weights, np.array([0, 10, 25, 30]), 1, 1)
