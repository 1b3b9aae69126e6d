"""Errors name the user's own row and column, and data that only looks odd is taken."""

import copy
import datetime
import decimal
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import faiss as real_faiss
import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import xarray
import zarr
from scipy import sparse

import fastkmeans
from fastkmeans import BisectingKMeans, KMeans, KMeans1D, MiniBatchKMeans, SpectralKMeans, choose_k, faiss

X = naive.blobs(100_000, 3, n_blobs=4, spread=9)
LABELS = np.arange(len(X)) % 3
SERVED = KMeans.from_centers(X[:4])


def trained(**options):
    model = faiss.Kmeans(3, 4, **options)
    model.centroids = X[:4].astype(np.float32)
    return model


ON_ANY_DATA = {
    "fit": lambda X: KMeans(4).fit(X),
    "fast": lambda X: KMeans(4, effort="fast").fit(X),
    "given start": lambda X: KMeans(4, init=SERVED.cluster_centers_).fit(X),
    "choose_k": choose_k,
    "predict": lambda X: np.asarray(SERVED.predict(X)),
    "transform": lambda X: np.asarray(SERVED.transform(X)),
    "nearest": lambda X: np.asarray(SERVED.nearest(X, 2)[1]),
    "score": SERVED.score,
    "kmeans_plusplus": lambda X: fastkmeans.kmeans_plusplus(X, 4),
}
IN_MEMORY = {
    "cosine": lambda X: KMeans(4, metric="cosine", effort="fast").fit(X),
    "mini-batch": lambda X: MiniBatchKMeans(4).fit(X),
    "no labels": lambda X: MiniBatchKMeans(4, compute_labels=False).fit(X),
    "partial_fit": lambda X: MiniBatchKMeans(4).partial_fit(X),
    "bisecting": lambda X: BisectingKMeans(4).fit(X),
    "spectral": lambda X: SpectralKMeans(4, n_landmarks=20).fit(X),
    "train": lambda X: faiss.Kmeans(3, 4).train(X),
    "assign": lambda X: trained().assign(X),
    "spherical assign": lambda X: trained(spherical=True).assign(X),
}
SILHOUETTE = {"silhouette": lambda X: fastkmeans.silhouette_score(X, LABELS, sample_size=500)}
CALLS = ON_ANY_DATA | IN_MEMORY | SILHOUETTE
STORAGES = {
    "array": (np.asarray, CALLS, "2"),
    "pandas": (lambda X: pd.DataFrame(X, columns=["a", "b", "price"]), CALLS, "'price'"),
    "polars": (lambda X: pl.DataFrame(X, ["a", "b", "price"]).fill_nan(None), CALLS, "'price'"),
    "csr": (sparse.csr_array, ON_ANY_DATA | IN_MEMORY, "2"),
    "zarr": (lambda X: zarr.create_array({}, data=X, chunks=(9000, 3)), ON_ANY_DATA, "2"),
    "dask": (lambda X: da.from_array(X, chunks=(30_000, 3)), ON_ANY_DATA, "2"),
    "masked": (np.ma.masked_invalid, CALLS, "2"),
    "masked chunks": (lambda X: da.ma.masked_invalid(da.from_array(X, chunks=(30_000, 3))), ON_ANY_DATA, "2"),
}
pytestmark = pytest.mark.filterwarnings("ignore:X has feature names")


@pytest.mark.parametrize(("storage", "call"), [(s, c) for s, (_, calls, _) in STORAGES.items() for c in calls])
def test_a_missing_value_is_named_by_its_place_in_x(monkeypatch, storage, call):
    monkeypatch.setattr(faiss.index, "PADDED_VALUES", 30_000)
    (store, _, column), rows = STORAGES[storage], X.copy()
    rows[77_777, 2] = np.nan
    with pytest.raises(ValueError, match=f"(NaN|masked value), first at row 77777, column {column}"):
        CALLS[call](store(rows))


def test_places_in_wide_sparse_rows_dask_frames_and_weights():
    wide = sparse.csr_array(([1, 2, np.inf], [5, 9, 70_000], [0, 1, 2, 3]), (3, 2**18))
    with pytest.raises(ValueError, match="infinity, first at row 2, column 70000"):
        KMeans(2).fit(wide)
    frame = pd.DataFrame(X[:900], columns=["a", "b", "price"])
    model = KMeans(3).fit(frame)
    frame.loc[650, "price"] = np.nan
    with pytest.raises(ValueError, match="row 650, column 'price'"):
        KMeans(3).fit(dd.from_pandas(frame, npartitions=3))
    with pytest.raises(ValueError, match="row 50 of partition 2, column 'price'"):
        model.predict(dd.from_pandas(frame, npartitions=3)).compute()
    for bad in (np.nan, -1):
        weights = da.from_array(np.where(np.arange(900) == 650, bad, 1), chunks=300)
        with pytest.raises(ValueError, match=r"sample_weight.*row 650"):
            KMeans(3).fit(da.from_array(X[:900], chunks=300), sample_weight=weights)


DAYS = [datetime.datetime(2020, 1, day) for day in range(1, 7)]
NOT_NUMBERS = {
    "one date column with a NaT": pd.DataFrame({"when": pd.to_datetime([*DAYS[:5], None])}),
    "time zones": pd.DataFrame({"x": np.arange(6.0), "when": pd.to_datetime(DAYS).tz_localize("UTC")}),
    "durations": pd.DataFrame({"when": pd.to_timedelta(range(6), "D")}),
    "periods": pd.DataFrame({"when": pd.period_range("2020", periods=6, freq="M")}),
    "categories of dates": pd.DataFrame({"when": pd.Categorical(DAYS)}),
    "objects": pd.DataFrame({"when": pd.Series([np.datetime64(day, "ns") for day in DAYS], dtype=object)}),
    "pandas on Arrow": pd.DataFrame({"when": pd.array(DAYS, pd.ArrowDtype(pa.timestamp("s")))}),
    "polars dates": pl.DataFrame({"x": np.arange(6.0), "when": [day.date() for day in DAYS]}),
    "polars durations": pl.DataFrame({"x": np.arange(6.0), "when": [day - DAYS[0] for day in DAYS]}),
    "polars times": pl.DataFrame({"x": np.arange(6.0), "when": [datetime.time(hour) for hour in range(6)]}),
    "Arrow": pa.table({"x": np.arange(6.0), "when": DAYS}),
    "Dask": dd.from_pandas(pd.DataFrame({"x": np.arange(6.0), "when": DAYS})),
    "text": pd.DataFrame({"x": np.arange(6.0), "when": ["1", "2", "soon", "4", "5", "6"]}),
    "polars text": pl.DataFrame({"x": np.arange(6.0), "when": list("abcdef")}),
    "polars categories": pl.DataFrame({"x": np.arange(6.0), "when": pl.Series(list("abcdef"), dtype=pl.Categorical)}),
}


@pytest.mark.parametrize("name", NOT_NUMBERS)
@pytest.mark.parametrize("call", [KMeans(2).fit, SERVED.predict, choose_k, KMeans.from_centers])
def test_a_column_of_dates_or_text_is_named(name, call):
    with pytest.raises(TypeError, match=r"Column 'when' of \w+ holds .* Drop"):
        call(NOT_NUMBERS[name])


@pytest.mark.parametrize(
    "dates", [np.array(DAYS, "M8[ns]"), list(np.array(DAYS, "M8[ns]")), pd.Series(DAYS), pl.Series(DAYS)]
)
def test_dates_in_one_column_or_as_weights(dates):
    with pytest.raises(TypeError, match="dates"):
        KMeans1D(2).fit(dates)
    with pytest.raises(TypeError, match="sample_weight holds dates"):
        KMeans(2).fit(X[:6], sample_weight=dates)


def test_numbers_in_odd_columns_are_numbers():
    values = [1, 2, 3, 10, 11, 12]
    frames = [
        pd.DataFrame({"a": pd.Categorical(values), "b": list(map(decimal.Decimal, values))}),
        pd.DataFrame({"a": pd.array(values, "Int64"), "b": pd.Series(values, dtype=object)}),
        pl.DataFrame({"a": values, "b": list(map(decimal.Decimal, values))}),
        pa.table({"a": values, "b": values}),
    ]
    for frame in frames:
        assert KMeans(2, init=[[0, 0], [9, 9]]).fit(frame).cluster_centers_.tolist() == [[2, 2], [11, 11]]


@pytest.mark.parametrize("library", [pd, pl])
def test_centres_in_a_frame_keep_their_column_names(library):
    centers, swapped = library.DataFrame({"a": [0, 9], "b": [9, 0]}), library.DataFrame({"b": [9, 1], "a": [0, 1]})
    if not hasattr(KMeans(1).fit(centers), "feature_names_in_"):
        pytest.skip("This scikit-learn cannot read the column names of this polars.")
    assert KMeans.from_centers(centers).predict(swapped[["a", "b"]][:1]).tolist() == [0]
    with pytest.raises(ValueError, match="same order"):
        KMeans.from_centers(centers).predict(swapped)
    for kind in (KMeans, MiniBatchKMeans):
        with pytest.raises(ValueError, match="columns of init are in the order"):
            kind(2, init=centers).fit(swapped)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_assume_finite_switches_no_check_off(bad):
    centers = np.where(np.eye(3) == 1, bad, 0)
    with sklearn.config_context(assume_finite=True):
        for call, name in [
            (lambda: KMeans(2).fit(X[:3], sample_weight=[1, bad, 1]), "sample_weight"),
            (lambda: SERVED.score(X[:3], sample_weight=[1, bad, 1]), "sample_weight"),
            (lambda: faiss.Kmeans(3, 1).train(X[:50], np.full(50, bad)), "sample_weight"),
            (lambda: KMeans(3, init=centers).fit(X[:9]), "init"),
            (lambda: KMeans.from_centers(centers.tolist()), "centers"),
            (lambda: KMeans(3).fit(centers), "X"),
        ]:
            with pytest.raises(ValueError, match=f"Input {name} contains (NaN|infinity)"):
                call()


@pytest.mark.parametrize("call", CALLS)
def test_no_global_setting_of_scikit_learn_gets_in_the_way(call):
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True, working_memory=0):
        assert CALLS[call](X) is not None


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_spherical_training_under_transform_output(output):
    plain, other = faiss.Kmeans(3, 4, spherical=True), faiss.Kmeans(3, 4, spherical=True)
    plain.train(X)
    with sklearn.config_context(transform_output=output):
        other.train(X)
    np.testing.assert_array_equal(plain.centroids, other.centroids)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_spherical_centroids_of_any_length_rank_by_inner_product(form):
    model = faiss.Kmeans(2, 2, spherical=True)
    model.centroids = np.array([[3, 0], [0, 1]], np.float32)
    assert [found.tolist() for found in model.assign(form([[1.0, 2], [0, 0]]))] == [[3, 0], [0, 0]]
    rng = np.random.default_rng(0)
    rows, model.centroids = (
        rng.normal(size=(n, 2)).astype(np.float32) * rng.exponential(size=(n, 1)).astype(np.float32) for n in (500, 40)
    )
    model.centroids[7] = 0
    products, indices = model.index.search(form(rows), 5)
    expected = real_faiss.knn(rows, model.centroids, 5, real_faiss.METRIC_INNER_PRODUCT)
    np.testing.assert_allclose(products, expected[0], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(indices, expected[1])


@pytest.mark.parametrize(("name", "value"), [("metric", "cosin"), ("n_jobs", 0), ("memory_limit", -1)])
@pytest.mark.parametrize("n", [1, 16, 17])
def test_a_parameter_set_after_the_fit_is_checked_for_any_number_of_rows(name, value, n):
    with pytest.raises(ValueError, match=name):
        copy.copy(SERVED).set_params(**{name: value}).predict(X[:n])


def test_chunks_with_nothing_masked_and_a_frame_that_kept_its_index_column():
    frame, expected = pd.DataFrame(X[:900], columns=list("abc")).sort_values("a"), KMeans(3, init=X[:3]).fit(X[:900])
    masked = da.ma.masked_invalid(da.from_array(X[:900], chunks=(300, 3)))
    np.testing.assert_array_equal(KMeans(3, init=X[:3]).fit(masked).labels_, expected.labels_)
    assert KMeans(3, effort="fast").fit(masked).inertia_ > 0
    indexed = dd.from_pandas(frame.reset_index(drop=True), npartitions=3).set_index("a", drop=False)
    model = KMeans(3, init=X[:3]).fit(indexed)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    np.testing.assert_array_equal(model.predict(indexed), expected.predict(frame.to_numpy()))


def refuse(*args, **kwargs):
    raise AssertionError("something was computed")


def test_lazy_input_gives_lazy_results():
    frame, rows = pd.DataFrame(X[:900], columns=list("abc")), da.from_array(X[:900], chunks=(300, 3))
    named, expected = KMeans(4, init=X[:4]).fit(frame), KMeans(4, init=X[:4]).fit(xarray.DataArray(X[:900]))
    for model, lazy in [
        (named, dd.from_pandas(frame, npartitions=3)),
        (expected, xarray.DataArray(rows)),
        (expected, rows[rows[:, 0] < np.inf]),
    ]:
        with dask.config.set(scheduler=refuse):
            labels, distances, (_, indices) = model.predict(lazy), model.transform(lazy), model.nearest(lazy, 2)
        for found in (labels.compute(), distances.compute().argmin(axis=1), indices.compute()[:, 0]):
            np.testing.assert_array_equal(found, expected.labels_)
        assert model.score(lazy, sample_weight=np.ones(900)) == pytest.approx(-expected.inertia_)
    assert isinstance(
        KMeans(4).fit(xarray.DataArray(rows), sample_weight=xarray.DataArray(rows[:, 0] ** 2)).labels_, da.Array
    )


@pytest.mark.parametrize(
    "fit", [lambda X: KMeans(4, random_state=0).fit(X), lambda X: choose_k(X, random_state=0).model]
)
def test_a_dask_fit_keeps_its_labels(fit):
    store = zarr.create_array({}, data=X[:9000], chunks=(2000, 3))
    model = fit(da.from_zarr(store))
    store[:] = X[9000:18_000]
    for kept in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (kept.labels_.dtype, kept.labels_.chunks) == (np.int32, ((2000,) * 4 + (1000,),))
        naive.assert_exact(kept.labels_.compute(), X[:9000], model.cluster_centers_)
    assert b"dask" not in pickle.dumps(model)
