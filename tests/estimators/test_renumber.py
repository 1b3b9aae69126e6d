"""New numbers change nothing but the numbers."""

import copy
import itertools
import pickle

import dask.array as da
import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from fastkmeans import BisectingKMeans, KMeans, KMeans1D, MiniBatchKMeans, SpectralKMeans, choose_k
from tests.pickles.make import answer
from tests.test_pickles import STORED

X = naive.blobs(600, 3, n_blobs=6, spread=8.0)
FRAME = pd.DataFrame(X, columns=["a", "steps", "c"])
WEIGHTS = np.where(X[:, 0] > np.median(X[:, 0]), 9.0, 0.5)
SHUFFLE = [3, 0, 4, 1, 2]
FITS = {
    "KMeans": (KMeans(5, random_state=0), X),
    "float32": (KMeans(5, random_state=0), X.astype(np.float32)),
    "best": (KMeans(5, random_state=0, effort="best"), X),
    "fast": (KMeans(5, random_state=0, effort="fast"), np.tile(X, (4, 1))),
    "cosine": (KMeans(5, random_state=0, metric="cosine"), X),
    "sparse": (KMeans(5, random_state=0), sparse.csr_array(X)),
    "Dask": (KMeans(5, random_state=0), da.from_array(X, chunks=(250, 3))),
    "MiniBatchKMeans": (MiniBatchKMeans(5, random_state=0), X),
    "BisectingKMeans": (BisectingKMeans(5, random_state=0), X),
}


def fitted(rows=X, **parameters):
    return KMeans(5, random_state=0, **parameters).fit(rows)


@pytest.mark.parametrize("name", FITS)
def test_every_attribute_follows(name):
    model, rows = FITS[name]
    weights = np.resize(WEIGHTS, rows.shape[0])
    old = copy.deepcopy(model).fit(rows, sample_weight=weights)
    for by, options in [("size", {}), (-1, {}), (old.cluster_centers_[SHUFFLE], {"X": rows, "sample_weight": weights})]:
        new = copy.copy(old)
        assert new.renumber(by, **options) is new
        order = naive.labels(new.cluster_centers_, old.cluster_centers_)
        assert_array_equal(new.cluster_centers_, old.cluster_centers_[order], strict=True)
        assert type(new.labels_) is type(old.labels_)
        assert_array_equal(labels := np.asarray(new.labels_), np.asarray(new.predict(rows)), strict=True)
        assert_array_equal(order[labels], old.labels_)
        assert_allclose(new.cluster_sizes_, np.bincount(labels, weights))
        assert_array_equal(pickle.loads(pickle.dumps(new)).labels_, labels)
        assert new.inertia_ == old.inertia_
        if options:
            assert order.tolist() == SHUFFLE
        else:
            assert (np.diff(-new.cluster_sizes_ if by == "size" else new.cluster_centers_[:, by]) >= 0).all()


def test_size_is_weight_and_equal_sizes_keep_their_order():
    model = KMeans(3, init=[[0], [10], [20]]).fit([[0], [0], [0], [10], [20]], sample_weight=[1, 1, 1, 5, 5])
    assert model.renumber().cluster_centers_.ravel().tolist() == [10, 20, 0]
    assert model.renumber("size").cluster_sizes_.tolist() == [5, 5, 3]


def test_the_model_of_a_choice_has_sizes():
    model = choose_k(X, range(2, 8), method="calinski_harabasz", random_state=0).model.renumber("size")
    assert model.cluster_sizes_.tolist() == sorted(np.bincount(model.labels_), reverse=True)


def test_columns_by_name_and_one_named_size():
    model = fitted(FRAME.rename(columns={"c": "size"}))
    with pytest.raises(ValueError, match=r"ambiguous.*renumber\(2\)"):
        model.renumber("size")
    assert (np.diff(model.renumber("steps").cluster_centers_[:, 1]) > 0).all()
    assert (np.diff(model.renumber(np.int64(2)).cluster_centers_[:, 2]) > 0).all()
    assert (np.diff(model.renumber().cluster_sizes_) <= 0).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(30))
def test_the_match_is_the_best_of_all_pairings(seed, metric):
    rng = np.random.default_rng(seed)
    (k, m), scale = rng.integers(1, 6, 2), normalize if metric == "cosine" else np.asarray
    ours, theirs = rng.normal(size=(k, 3)), rng.normal(size=(m, 3))
    distances = np.sqrt(naive.squared_distances(scale(ours), scale(theirs)))
    pairings = ([(c, p) for c, p in enumerate(ps) if c < k and p < m] for ps in itertools.permutations(range(5)))
    best = min((p for p in pairings if len(p) == min(k, m)), key=lambda pairs: sum(distances[pair] for pair in pairs))
    centers = KMeans.from_centers(ours, metric=metric).renumber(theirs).cluster_centers_
    numbers = naive.labels(ours, centers)
    assert sorted(numbers) == list(range(k))
    assert [numbers[c] for c, p in best if p < k] == [p for _, p in best if p < k]


def test_clusters_without_a_usable_partner_take_the_free_numbers():
    def matched(ours, theirs):
        return KMeans.from_centers(np.c_[ours]).renumber(np.c_[theirs]).cluster_centers_.ravel().tolist()

    assert matched([90, 11, 70, 1], [0, 10]) == [1, 11, 90, 70]
    assert matched([41, 31, 11], [0, 10, 20, 30, 40]) == [31, 11, 41]


def test_every_kind_of_reference():
    centers = fitted().cluster_centers_[SHUFFLE]
    columns = ["c", "a", "steps"]
    rows, frame = FRAME[columns], pd.DataFrame(centers, columns=FRAME.columns)[columns]
    theirs = cluster.KMeans(5, init=frame.to_numpy()).fit(rows)
    inner = make_pipeline(KMeans(5, init=frame))
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), inner).set_output(transform="pandas")
    named = [frame, pl.from_pandas(frame), theirs, KMeans.from_centers(frame), pipeline.fit(rows)]
    for by in [*named, centers.tolist(), pd.DataFrame(centers), sparse.csr_array(centers)]:
        assert_array_equal(fitted(FRAME).renumber(by).cluster_centers_, centers)


def test_arrays_that_others_hold_are_not_written_to():
    model = KMeans(5, random_state=0, metric="cosine", init=X[:5].copy())
    held = [model.fit_predict(np.vstack([X, np.zeros(3)])), model.cluster_centers_, model.cluster_sizes_, model.init]
    for array in held:
        array.flags.writeable = False
    model.renumber(model.cluster_centers_[SHUFFLE])
    assert_array_equal(model.cluster_centers_, held[1][SHUFFLE])
    assert model.init is held[-1]


def test_a_fit_of_saved_centres_keeps_their_new_numbers():
    saved = fitted().cluster_centers_
    model = KMeans.from_centers(saved).renumber(saved[SHUFFLE])
    assert model.init is model.cluster_centers_
    assert_allclose(model.fit(X).cluster_centers_, saved[SHUFFLE])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_stream_goes_on_as_before(dtype):
    batches = np.array_split(np.vstack([X[:200], [[500, 0, 0]], X[200:], X[:100] + 60]).astype(dtype), 7)
    plain = MiniBatchKMeans(5, random_state=0).fit(batches[0]).partial_fit(batches[1]).partial_fit(batches[2])
    assert len(plain.stray_centers_)
    order, model = np.argsort(-plain.cluster_weights_, kind="stable"), copy.deepcopy(plain).renumber("size")
    assert order.tolist() != sorted(order)
    assert_array_equal(copy.copy(plain).renumber("size", X=batches[2]).labels_, model.labels_)
    for batch in batches[3:]:
        plain.partial_fit(batch), model.partial_fit(batch)
        for name in {"cluster_centers_", "cluster_weights_", "running_means_"} & set(vars(plain)):
            assert_allclose(getattr(model, name), getattr(plain, name)[order], rtol=1e-13)
        assert_array_equal(order[model.labels_], plain.labels_)


def test_mini_batches_without_labels_have_sizes():
    model = MiniBatchKMeans(5, random_state=0).fit(X).set_params(compute_labels=False).fit(X).renumber("size")
    assert (np.diff(model.cluster_weights_) <= 0).all() and not hasattr(model, "labels_")


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_first_of_equal_centres_keeps_their_rows(order):
    rows = [[0.0], [0.0], [7.0]]
    with pytest.warns(ConvergenceWarning):
        model = KMeans(3, init=[[0.0], [7.0], [-0.0]]).fit(rows)
    model.renumber(np.array([[-1], [1], [7]])[list(order)])
    assert_array_equal(model.labels_, model.predict(rows))
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_, minlength=3))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_of_zeros_keep_label_0(form):
    rows = form(X * (np.arange(len(X)) % 50 > 0)[:, None])
    model = KMeans(5, random_state=0, metric="cosine").fit(rows, sample_weight=np.arange(len(X)) % 7)
    assert_array_equal(model.renumber(model.cluster_centers_[SHUFFLE]).labels_, model.predict(rows))
    assert not hasattr(model.set_params(metric="euclidean").fit(rows), "zero_rows_")


def test_a_tie_between_different_centres_needs_the_rows():
    rows = [[0], [2], [3]]
    model = KMeans(2, init=[[1], [3]]).fit(rows).renumber([[3], [1]])
    assert (model.labels_.tolist(), model.predict(rows).tolist()) == ([1, 1, 0], [1, 0, 0])
    model.renumber(model, X=rows)
    assert (model.labels_.tolist(), model.cluster_sizes_.tolist()) == ([1, 0, 0], [2, 1])


def test_tensors_stay_tensors():
    torch = pytest.importorskip("torch")
    old, model, device = fitted(), fitted(), "cuda" if torch.cuda.is_available() else "cpu"
    for name in ("cluster_centers_", "labels_"):
        setattr(model, name, torch.tensor(getattr(model, name), device=device))
    model.renumber(model.cluster_centers_[SHUFFLE]), old.renumber(old.cluster_centers_[SHUFFLE])
    for name in ("cluster_centers_", "labels_"):
        assert getattr(model, name).device.type == device
        assert_array_equal(getattr(model, name).cpu().numpy(), getattr(old, name), strict=True)
        assert_array_equal(getattr(model.to_sklearn(), name), getattr(old, name), strict=True)


def test_one_column_stays_ascending():
    model = KMeans1D(4).fit(FRAME[["a"]])
    before = pickle.dumps(model)
    assert model.renumber("a").renumber(0) is model
    for by in ("size", None, model):
        with pytest.raises(ValueError, match="ascending order"):
            model.renumber(by)
    assert pickle.dumps(model) == before


def test_nested_rings():
    rows, inner = make_circles((300, 200), noise=0.03, factor=0.4, random_state=0)
    rows[inner == 1, 0] += 0.15
    model = SpectralKMeans(2, n_landmarks=100, random_state=0).fit(rows, sample_weight=1 + inner)
    other = SpectralKMeans(2, n_landmarks=100, random_state=1).fit(rows)
    assert_array_equal(model.renumber("size").labels_, 1 - inner)
    assert model.cluster_sizes_.tolist() == [400, 300]
    assert_array_equal(other.renumber(0).labels_, inner)
    assert_array_equal(other.renumber(model).labels_, model.labels_, strict=True)
    assert_array_equal(other.predict(rows), other.labels_, strict=True)


def test_landmarks_match_centres():
    rows = np.vstack([X[:40] / 20 + 30 * c for c in range(5)])
    centers = fitted(rows)
    assert_array_equal(SpectralKMeans(5, random_state=0).fit(rows).renumber(centers).labels_, centers.labels_)
    with pytest.raises(ValueError, match="SpectralKMeans without cluster_centers_"):
        centers.renumber(SpectralKMeans(5, random_state=0).fit(rows))


@pytest.mark.parametrize(
    "name",
    [
        *("KMeans", "KMeans on a frame", "KMeans by cosine", "from_centers"),
        *("MiniBatchKMeans", "mid-stream", "BisectingKMeans", "SpectralKMeans"),
    ],
)
def test_released_pickles(name):
    rows, cases = STORED["version-1"]
    model, old = pickle.loads(cases[name][0]), cases[name][2]
    new = answer(model.renumber(1), rows)
    assert len(set(zip(old, new, strict=True))) == len(set(old))
    if name != "from_centers":
        new = answer(model.renumber("size"), rows)
        assert_array_equal(model.labels_, new[80:160] if name == "mid-stream" else new)
        assert (np.diff(getattr(model, "cluster_weights_", np.bincount(new))) <= 0).all()


@pytest.mark.parametrize(
    ("by", "options", "message"),
    [
        ("Size", {}, r"neither 'size' nor a column.*'steps'"),
        (3, {}, "not the position of a column"),
        (-4, {}, "not the position of a column"),
        (True, {}, "'by' parameter of renumber"),
        (1.0, {}, "'by' parameter of renumber"),
        (SHUFFLE, {}, "Expected 2D array"),
        (X[:5, :2], {}, "by has 2 columns, but the model has 3"),
        (np.full((5, 3), np.nan), {}, "by contains NaN"),
        (X[:5] * 1e200, {}, "too large"),
        (FRAME[:5].rename(columns={"a": "b"}), {}, r"only one of them has \['a', 'b'\]"),
        (KMeans(), {}, "must be a fitted"),
        (make_pipeline(StandardScaler()).fit(X), {}, "StandardScaler without cluster_centers_"),
        (0, {"X": FRAME[:50]}, "must be the 600 rows"),
        (0, {"X": FRAME, "sample_weight": WEIGHTS}, "weighed 600 in the fit"),
        (0, {"X": FRAME * np.nan}, "X contains NaN"),
        (0, {"sample_weight": WEIGHTS}, "goes with X"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(by, options, message):
    model = fitted(FRAME)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.renumber(by, **options)
    assert pickle.dumps(model) == before


def test_models_that_lack_something():
    for kind in (KMeans, MiniBatchKMeans, BisectingKMeans, KMeans1D, SpectralKMeans):
        with pytest.raises(NotFittedError):
            kind().renumber(0)
    saved, cut = KMeans.from_centers(X[:5]), fitted()
    cut.cluster_centers_ = cut.cluster_centers_[:3]
    for model, by, rows, message in [
        (saved, "size", None, "seen no rows"),
        (saved, "a", None, "have no names"),
        (saved, 0, X, "has none"),
        (cut, 0, None, "differ in length"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.renumber(by, X=rows)
