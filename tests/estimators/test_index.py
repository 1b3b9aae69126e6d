"""`to_index`, and what a model keeps between its own calls."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import naive
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastkmeans import BisectingKMeans, CenterIndex, KMeans, KMeans1D, MiniBatchKMeans, faiss
from fastkmeans.dense.serving import live
from fastkmeans.dense.serving.finder import MAX_ROWS

X = naive.blobs(600, 12, dtype=np.float32)
FRAME = pd.DataFrame(X, columns=list("abcdefghijkl"))
CALLS = live.PATIENCE + 2  # after so many, a model answers from its snapshot
FORMS = {
    "list": np.ndarray.tolist,
    "columns": np.asfortranarray,
    "strided": lambda rows: rows[::-2],
    "swapped": lambda rows: rows.astype(">f4"),
    "unaligned": lambda rows: np.frombuffer(b"0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape),
    "int64": lambda rows: rows.astype(np.int64),
    "bool": lambda rows: rows > 0,
    "object": lambda rows: rows.astype(object),
    "frame": pd.DataFrame,
    "sparse": sparse.csr_array,
    "many": lambda rows: np.resize(rows, (MAX_ROWS + 1, rows.shape[1])),
}


def answers(searcher, rows):
    return [np.asarray(part) for part in (searcher.predict(rows), *searcher.nearest(rows, 3))]


def assert_same(found, expected):
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(part, wanted, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_an_index_answers_as_its_model_does_at_first_and_later(form, metric):
    model, rows = KMeans.from_centers(X[:40], metric=metric), form(X[100:150])
    expected = answers(model, rows)
    for searcher in (model.to_index(), *[model] * CALLS):
        assert_same(answers(searcher, rows), expected)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans, KMeans1D])
def test_every_model_with_centres_has_an_index(kind):
    with pytest.raises(NotFittedError):
        kind(5).to_index()
    rows = X[:, :1] if kind is KMeans1D else X
    model = kind(5).fit(rows)
    assert_same(answers(model.to_index(), rows), answers(model, rows))


def test_an_index_leaves_dask_rows_lazy():
    index, rows = KMeans.from_centers(X[:40]).to_index(), da.from_array(X, chunks=(200, -1))
    assert isinstance(index.predict(rows), da.Array)
    assert_same(answers(index, rows), answers(index, X))


def test_an_index_ranks_all_of_many_centres():
    model = KMeans.from_centers(X[:300])
    assert_same(model.to_index().nearest(X[:2], 300), model.nearest(X[:2], 300))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda searcher, rows: searcher.predict(rows(FRAME.mask(FRAME > 5))),
        lambda searcher, rows: searcher.nearest(rows(FRAME.astype(float) * 1e200)),
        lambda searcher, rows: searcher.predict(rows(FRAME.iloc[:, 1:])),
        lambda searcher, rows: searcher.predict(rows(FRAME.iloc[:0])),
        lambda searcher, rows: searcher.nearest(rows(FRAME), 6),
        lambda searcher, rows: searcher.nearest(rows(FRAME), 0),
        lambda searcher, rows: searcher.nearest(rows(FRAME), 1.0),
        lambda searcher, rows: searcher.predict(X[0]),
        lambda searcher, rows: searcher.predict(FRAME.iloc[:, ::-1]),
        lambda searcher, rows: (
            searcher.predict(X) if hasattr(searcher, "feature_names_in_") else searcher.predict(FRAME)
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_index_complains_as_its_model_does(call, named):
    rows = pd.DataFrame if named else np.asarray
    model, complaints = MiniBatchKMeans(5, random_state=0).fit(rows(FRAME)), set()
    for searcher in (model.to_index(), *[model] * CALLS):
        with pytest.raises((ValueError, UserWarning)) as caught:
            call(searcher, rows)
        complaints.add((caught.type, str(caught.value)))
    assert len(complaints) == 1


def test_an_index_cannot_be_changed():
    model = KMeans.from_centers(FRAME[:9].copy())
    index, expected = model.to_index(), answers(model, FRAME)
    model.cluster_centers_[:], model.feature_names_in_[0] = 0, "z"
    for change in (lambda: setattr(index, "metric", "cosine"), lambda: delattr(index, "cluster_centers_")):
        with pytest.raises(AttributeError, match="cannot be changed"):
            change()
    for array in (index.cluster_centers_, index.feature_names_in_):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
    with pytest.raises(TypeError, match="to_index"):
        CenterIndex()
    assert_same(answers(index, FRAME), expected)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))])
def test_a_pickle_holds_the_centres_and_no_codes(duplicate):
    index = KMeans.from_centers(FRAME, metric="cosine", n_jobs=1).to_index()
    expected, other = answers(index, FRAME), duplicate(index)
    assert len(pickle.dumps(index)) < X.nbytes + 1000
    assert (other.metric, other.n_jobs, list(other.feature_names_in_)) == ("cosine", 1, list(FRAME))
    assert not other.cluster_centers_.flags.writeable
    assert_same(answers(other, FRAME), expected)


@pytest.mark.parametrize("d", [3, 12])
def test_many_threads_may_share_an_index_or_a_model(d):
    rows = naive.blobs(3000, d)
    model = KMeans.from_centers(rows[1000:], n_jobs=2)
    searchers, expected = (model.to_index(), model), naive.labels(rows[:1000], rows[1000:])

    def work(turn):
        span = slice(turn, turn + (1, 9, 500)[turn % 3])
        np.testing.assert_array_equal(searchers[turn % 2].predict(rows[span]), expected[span])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(500)))


@pytest.mark.parametrize("n", [1, 2, 20])
@pytest.mark.parametrize(("k", "d"), [(9, 2), (40, 12), (1200, 128)])
def test_a_model_sees_every_edit(k, d, n):
    rows, model = naive.blobs(n, d, seed=1, dtype=np.float32), KMeans.from_centers(naive.blobs(k, d, dtype=np.float32))
    edits = [
        lambda: None,
        lambda: np.copyto(model.cluster_centers_[-1], rows[0]),
        lambda: setattr(model, "cluster_centers_", model.cluster_centers_[::-1].copy()),
        lambda: model.set_params(metric="cosine"),
        lambda: setattr(model, "cluster_centers_", model.cluster_centers_[::2]),
    ]
    for edit in edits:
        edit()
        expected = answers(model.to_index(), rows)
        for _ in range(CALLS):
            assert_same(answers(model, rows), expected)
    model.cluster_centers_ = model.cluster_centers_.copy()
    for value, message in [(np.nan, "cluster_centers_ contains NaN"), (0, "is zero")]:
        model.cluster_centers_[-1] = value
        for _ in range(CALLS):
            with pytest.raises(ValueError, match=message):
                model.predict(rows)


def test_what_a_model_keeps_between_calls_is_invisible_and_goes_with_it():
    model = KMeans.from_centers(X[:40])
    before = set(vars(model)), pickle.dumps(model)
    for _ in range(CALLS):
        model.predict(X)
    assert (set(vars(model)), pickle.dumps(model)) == before
    assert not any(hasattr(other, "_live") for other in (clone(model), copy.copy(model)))
    snapshot = weakref.ref(model._live[-1]._snapshot[1])
    del model
    assert snapshot() is None


def test_a_model_takes_no_snapshot_beyond_its_memory_limit():
    model = KMeans.from_centers(X[:40], memory_limit=100)
    for _ in range(CALLS):
        naive.assert_exact(model.predict(X), X, X[:40])
    assert model._live[-1]._snapshot is None


def test_the_adapter_keeps_its_index_until_the_centroids_change():
    model = faiss.Kmeans(12, 40)
    model.centroids = X[:40].copy()
    index, before = model.index, pickle.dumps(model)
    assert model.assign(X[50:51])[0] > 0
    assert model.index is index
    assert pickle.dumps(model) == before
    assert len(before) < X[:40].nbytes + 1000
    model.centroids[7] = X[50]
    assert [part.tolist() for part in model.assign(X[50:51])] == [[0], [7]]
    assert index.search(X[50:51], 1)[0] > 0
    model.centroids = X[49:51]
    assert model.assign(X[50:51])[1] == 1
    model.spherical = True
    np.testing.assert_allclose(model.assign(X)[0], (X @ X[49:51].T).max(axis=1), atol=1e-4)
