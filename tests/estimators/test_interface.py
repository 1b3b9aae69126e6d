"""KMeans as scikit-learn's users meet it."""

import inspect
import pickle
import re

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastkmeans
from fastkmeans import BisectingKMeans, KMeans, MiniBatchKMeans, k_means

X = naive.blobs(300, 3)
TEXTBOOK = np.array([2, 4, 10, 12, 3, 20, 30, 11, 25]).reshape(-1, 1)
RANDOM_DRAWS = "Seeds are drawn by row, so a weight and a repeated row draw differently, as in scikit-learn."


@parametrize_with_checks(
    [KMeans(2, n_init=2, max_iter=5), KMeans(3, effort="best"), MiniBatchKMeans(3), BisectingKMeans(3)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": RANDOM_DRAWS for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("max_iter", "centers"), [(1, [3, 18]), (2, [4.75, 19.6]), (3, [7, 25])])
def test_textbook_steps(max_iter, centers):
    model = KMeans(2, init=[[4], [11]], max_iter=max_iter).fit(TEXTBOOK)
    np.testing.assert_allclose(model.cluster_centers_.ravel(), centers, rtol=1e-15)


def test_textbook_result():
    centers, labels, inertia, n_iter = k_means(TEXTBOOK, 2, init=[[4], [11]], return_n_iter=True)
    assert (centers.ravel().tolist(), inertia, n_iter) == ([7, 25], 150, 4)
    assert labels.tolist() == [0, 0, 0, 0, 0, 1, 1, 0, 1]


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"])
def test_signatures_begin_with_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (fastkmeans, cluster))
    assert [(p.name, p.default, p.kind) for p in ours][: len(theirs)] == [(p.name, p.default, p.kind) for p in theirs]


@pytest.mark.parametrize("dtype", [*naive.DTYPES, np.int64, bool])
def test_output_types_are_scikit_learns(dtype):
    rows = (naive.blobs(100, 6) > 0).astype(dtype)

    def types(model):
        results = model.cluster_centers_, model.labels_, model.predict(rows), model.transform(rows)
        return [result.dtype for result in results], type(model.inertia_), type(model.n_iter_), type(model.score(rows))

    assert types(KMeans(3, random_state=0).fit(rows)) == types(cluster.KMeans(3, random_state=0).fit(rows))


@pytest.mark.parametrize("options", [{"tol": 0}, {"tol": 0.01, "n_init": 2}, {"algorithm": "elkan", "copy_x": False}])
def test_verbose_lines_are_scikit_learns(capsys, options):
    def printed(kind):
        kind(4, verbose=1, random_state=0, **options).fit(X.copy())
        return re.sub(r"\d+\.\d+(e-\d+)?", lambda number: f"{float(number[0]):.6g}", capsys.readouterr().out)

    assert printed(KMeans) == printed(cluster.KMeans)


def test_warnings():
    with pytest.warns(RuntimeWarning, match="Explicit initial center position passed"):
        KMeans(3, init=X[:3], n_init=4).fit(X)
    with pytest.warns(RuntimeWarning, match="doesn't make sense for a single cluster"):
        KMeans(1, algorithm="elkan").fit(X)


def test_a_callable_init_gives_scikit_learns_run():
    def init(rows, k, random_state):
        return rows[random_state.permutation(len(rows))[:k]]

    ours, theirs = (kind(5, init=init, random_state=0).fit(X) for kind in (KMeans, cluster.KMeans))
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


def test_pipeline_and_search():
    def search(kind):
        pipeline = make_pipeline(StandardScaler(), kind(random_state=0))
        return GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 5]}, cv=2).fit(X).cv_results_["mean_test_score"]

    np.testing.assert_allclose(search(KMeans), search(cluster.KMeans))


def test_a_pickle_holds_only_parameters_and_fitted_attributes():
    model = KMeans(4, random_state=0).fit(X)
    assert all(name.endswith("_") or name in model.get_params() for name in vars(model))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)
    np.testing.assert_array_equal(clone(model).fit_predict(X), model.labels_)


@pytest.mark.parametrize("library", [pd, pl])
def test_data_frames(library):
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1].astype(int), "c": X[:, 2] > 0})
    model = KMeans(3, random_state=0).set_output(transform=library.__name__)
    distances = model.fit_transform(frame)
    assert isinstance(distances, library.DataFrame)
    assert list(distances.columns) == ["kmeans0", "kmeans1", "kmeans2"]
    if not hasattr(cluster.KMeans(3).fit(frame), "feature_names_in_"):
        pytest.skip("This scikit-learn cannot read the column names of this polars.")
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    np.testing.assert_array_equal(model.labels_, KMeans(3, random_state=0).fit(frame.to_numpy().astype(float)).labels_)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["c", "b", "a"]])
    assert not hasattr(model.fit(X), "feature_names_in_")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.empty((0, 3)), "0 sample"),
        (np.empty((9, 0)), "0 feature"),
        (X[:2], "n_samples=2 should be >= n_clusters=3"),
        (X[:, 0], "Expected 2D array"),
        (X.reshape(10, 30, 3), "dim 3"),
        (X + 1j, "Complex"),
        (X * 1e200, "too large"),
        (np.ma.masked_greater(X, 3), "masked"),
        (np.arange(20).reshape(10, 2).astype("datetime64[D]"), "dates"),
        (pd.DataFrame({"x": X[:, 0], "city": "Oslo"}), "Oslo"),
        (pd.DataFrame({"x": pd.array([1, 2, None, 4], "Int64")}), "NaN"),
    ],
)
def test_bad_data_is_named_and_leaves_the_model_as_it_was(rows, cause):
    model = KMeans(3, random_state=0).fit(X[:, :2])
    with pytest.raises((ValueError, TypeError), match=cause):
        model.fit(rows)
    np.testing.assert_array_equal(model.predict(X[:, :2]), model.labels_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_clusters", value) for value in (0, 2.5, "3", None)],
        *[("init", value) for value in ("best", 3, X[:2], X[:8, :2], np.full((8, 3), np.nan))],
        *[("tol", value) for value in (-1, np.nan)],
        *[("n_init", 0), ("max_iter", 0), ("verbose", "yes"), ("copy_x", 1), ("algorithm", "full"), ("n_jobs", 0)],
        *[("random_state", value) for value in (-1, "seed")],
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        KMeans(**{name: value}).fit(X)


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_a_wrong_width_never_reaches_a_kernel(method):
    with pytest.raises(NotFittedError):
        getattr(KMeans(), method)(X)
    model = KMeans(3).fit(X)
    with pytest.raises(ValueError, match="2 features"):
        getattr(model, method)(X[:, :2])
    model.cluster_centers_ = model.cluster_centers_[:, :2]
    with pytest.raises(ValueError, match="cluster_centers_ has 2"):
        getattr(model, method)(X)


def test_saved_centres_are_all_that_a_model_needs(tmp_path):
    model = KMeans(4, random_state=0).fit(X.astype(np.float32))
    np.save(tmp_path / "centers.npy", model.cluster_centers_)
    restored = KMeans.from_centers(np.load(tmp_path / "centers.npy"))
    np.testing.assert_array_equal(restored.predict(X), model.predict(X))
    assert restored.transform(X.astype(np.float32)).dtype == np.float32
    with pytest.raises(ValueError, match="n=5"):
        restored.nearest(X, 5)


def test_a_column_may_be_named_like_a_sparse_matrixs_attribute():
    frame = pd.DataFrame(naive.blobs(300, 2, dtype=np.float32), columns=["indptr", "is_cuda"])
    model = KMeans(4, random_state=0).fit(frame)
    naive.assert_exact(model.predict(frame), frame.to_numpy(), model.cluster_centers_)


def test_a_few_rows_get_the_same_checks():
    model = KMeans(3, random_state=0).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, 3), np.nan))
    with pytest.raises(ValueError, match="2 features"):
        model.predict(X[:1, :2])
    model.cluster_centers_[2, 0] = np.nan
    with pytest.raises(ValueError, match="cluster_centers_ contains NaN"):
        model.predict(X[:1])


def test_the_history_is_the_textbooks():
    history = KMeans(2, init=[[4], [11]]).fit(TEXTBOOK).inertia_history_
    np.testing.assert_allclose(history, [645, 333, 267.855, 150, 150])


def test_progress_counts_seeds_and_iterations(capsys):
    steps = 4 + KMeans(4, random_state=0, progress=True).fit(X).n_iter_
    assert f"{steps}/{steps}" in capsys.readouterr().err


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_centres_in_a_frame_keep_their_dtype(library, dtype):
    centers = library.DataFrame({"a": X[:4, 0].astype(dtype), "b": X[:4, 1].astype(dtype)})
    assert KMeans.from_centers(centers).cluster_centers_.dtype == dtype
