"""KMeans1D against exhaustive search in exact arithmetic, and against the textbook dynamic programme."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from columns import SHAPES, exact_error, least_errors
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from fastkmeans import KMeans
from fastkmeans.estimators.one_dimension import KMeans1D
from fastkmeans.optimal_1d import batch

VALUES = np.random.default_rng(0).normal(size=300)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    st.lists(
        st.tuples(st.integers(-6, 6), st.sampled_from([1, 1, 1e-9, 1e9]), st.sampled_from([0, 1, 1, 3, 1e-6, 1e6])),
        min_size=4,
        max_size=8,
    ),
    st.integers(1, 4),
)
def test_no_cuts_do_better(rows, k):
    values, weights = np.array(sorted([(0.5, 1), *((x * scale, w) for x, scale, w in rows)])).T
    labelings = (
        np.searchsorted(cuts, range(len(values))) for cuts in itertools.combinations(range(len(values)), k - 1)
    )
    least = min(exact_error(values, weights, labels) for labels in labelings)
    model = KMeans1D(k).fit(values, sample_weight=weights)
    assert exact_error(values, weights, model.labels_) <= least * (1 + Fraction(1, 10**12))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_dynamic_programme_agrees(shape, weighted, monkeypatch):
    monkeypatch.setattr(batch, "LONG", 97)
    rng = np.random.default_rng(1)
    values = SHAPES[shape](rng, 420)
    weights = rng.lognormal(0, 4, 420) if weighted else np.ones(420)
    for k, least in zip(range(1, 151), least_errors(values, weights), strict=False):
        if k < 14 or k % 25 == 0:
            model = KMeans1D(k).fit(values, sample_weight=weights if weighted else None)
            assert float(exact_error(values, weights, model.labels_)) == pytest.approx(least, rel=1e-9, abs=0)
            assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()
            np.testing.assert_array_equal(model.predict(values), model.labels_)
            np.testing.assert_array_equal(model.breaks_.searchsorted(values), model.labels_)


@pytest.mark.parametrize("k", [7, 999, 30_001, 49_999])
def test_a_grid_is_cut_evenly_though_many_sizes_tie(k):
    sizes = np.bincount(KMeans1D(k).fit(np.arange(50_000)).labels_)
    assert len(sizes) == k
    assert np.ptp(sizes) <= 1


def test_many_values_beat_lloyd_with_any_threads(always_threaded):
    values = np.random.default_rng(0).lognormal(size=(60_000, 1))
    one, three = (KMeans1D(12, n_jobs=n_jobs).fit(values) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    assert one.inertia_ <= KMeans(12, n_init=3, random_state=0).fit(values).inertia_
    assert KMeans(12, init=one.cluster_centers_, tol=0).fit(values).inertia_ == pytest.approx(one.inertia_, rel=1e-12)


def test_weights_are_repeats_and_zeros_are_absences():
    counts = np.random.default_rng(0).integers(4, size=300)
    weighted, repeated = KMeans1D(6).fit(VALUES, sample_weight=counts), KMeans1D(6).fit(VALUES.repeat(counts))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-13)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)
    assert weighted.score(VALUES, sample_weight=counts) == pytest.approx(-repeated.inertia_)


@pytest.mark.parametrize(("scale", "weight"), [(1e-140, 1), (1e140, 1), (1, 1e-300), (1, 1e300)])
def test_units_do_not_matter(scale, weight):
    np.testing.assert_array_equal(
        KMeans1D(5).fit_predict(VALUES * scale, sample_weight=weight), KMeans1D(5).fit_predict(VALUES)
    )


def test_fewer_distinct_values_than_clusters():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = KMeans1D(4).fit([5, 1, 5, 1, 9], sample_weight=[1, 1, 1, 1, 0])
    assert model.cluster_centers_.ravel().tolist() == [1, 5, 5, 5]
    assert (model.labels_.tolist(), model.breaks_.tolist(), model.inertia_) == ([1, 0, 1, 0, 1], [3, np.inf, np.inf], 0)


def test_breaks_part_neighbouring_floats():
    values = 1 + np.arange(5) * 2.0**-52
    assert KMeans1D(5).fit(values).breaks_.searchsorted(values).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "form",
    [
        *(lambda x, dtype=dtype: x.astype(dtype) for dtype in ("f2", "f4", ">f8", "u1", "i8", object)),
        lambda x: x.tolist(),
        lambda x: x[:, None],
        lambda x: x.repeat(2)[::2],
        lambda x: pd.Series(x, name="x", dtype="Int64"),
        lambda x: pd.DataFrame({"x": x}),
        lambda x: sparse.csr_array(x[:, None]),
        pl.Series,
        lambda x: pl.DataFrame({"x": x}),
    ],
)
def test_every_form_of_a_column(form):
    values = (VALUES * 30 + 128).astype(int)
    model, expected = KMeans1D(4).fit(form(values)), KMeans1D(4).fit(values * 1.0)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.predict(form(values)), expected.labels_)
    np.testing.assert_array_equal(model.to_index().predict(form(values)), expected.labels_)
    np.testing.assert_allclose(model.transform(form(values)), abs(values[:, None] - model.cluster_centers_.T))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([], "0 sample"),
        ([1, 2], "n_samples=2 should be >= n_clusters=3"),
        (VALUES.reshape(-1, 2), "one column, but X has 2"),
        ([1, 2, np.nan, 4], "NaN, first at row 2"),
        ([1, -np.inf, 3, 4], "infinity, first at row 1"),
        (VALUES * 1e200, "too large"),
        (np.ma.masked_greater(VALUES, 1), "masked"),
        (pd.Series(pd.date_range("2020", periods=5)), "dates"),
        (pd.Series(["Oslo"] * 5), "Oslo"),
        (3.0, "scalar"),
    ],
)
def test_bad_data_is_named_and_leaves_the_model_as_it_was(values, cause):
    model = KMeans1D(3).fit(VALUES)
    with pytest.raises((ValueError, TypeError), match=cause):
        model.fit(values)
    np.testing.assert_array_equal(model.predict(VALUES), model.labels_)


def test_it_is_a_scikit_learn_estimator():
    """The other common checks all pass several columns."""
    for name in (
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
    ):
        getattr(estimator_checks, f"check_{name}")("KMeans1D", KMeans1D())
    with pytest.raises(NotFittedError):
        KMeans1D().predict(VALUES)
    with pytest.raises(ValueError, match="n_clusters"):
        KMeans1D(0).fit(VALUES)
    model = KMeans1D(3).fit(VALUES)
    assert all(name.endswith("_") or name in model.get_params() for name in vars(model))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(VALUES), model.labels_)
    np.testing.assert_array_equal(
        make_pipeline(StandardScaler(), KMeans1D(3)).fit_predict(VALUES[:, None]), model.labels_
    )
    frame = KMeans1D(2).set_output(transform="pandas").fit_transform(pd.DataFrame(VALUES, index=range(5, 305)))
    assert (list(frame.columns), frame.index[0]) == (["kmeans1d0", "kmeans1d1"], 5)
