"""An exported model is scikit-learn's own, and owes nothing to ours."""

import pickle

import dask.array as da
import naive
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from fastkmeans import BisectingKMeans, KMeans, KMeans1D, MiniBatchKMeans
from tests.pickles.make import answer
from tests.test_pickles import STORED

X = naive.blobs(300, 3, n_blobs=4, spread=8.0)
NARROW, FRAME = X.astype(np.float32), pd.DataFrame(X, columns=list("abc"))
MODELS = {
    "KMeans": lambda: (KMeans(4, random_state=0, effort="best", n_jobs=1).fit(X), X),
    "float32": lambda: (KMeans(4, random_state=np.random.RandomState(0)).fit(NARROW), NARROW),
    "frame": lambda: (KMeans(4, init=FRAME[:4]).fit(FRAME), FRAME),
    "sparse": lambda: (KMeans(4, init=sparse.csr_array(X[:4])).fit(sparse.csr_array(X)), X),
    "Dask": lambda: (KMeans(4, random_state=0).fit(da.from_array(X, chunks=(100, 3))), X),
    "code": lambda: (KMeans(4, init=lambda X, k, random_state: X[:k], random_state=np.random.default_rng(0)).fit(X), X),
    "from_centers": lambda: (KMeans.from_centers(NARROW[:4]), NARROW),
    "stream": lambda: (MiniBatchKMeans(4, random_state=0).partial_fit(NARROW), NARROW),
    "no labels": lambda: (MiniBatchKMeans(4, random_state=0, compute_labels=False).fit(X), X),
    "BisectingKMeans": lambda: (BisectingKMeans(4, random_state=0).fit(X), X),
    "KMeans1D": lambda: (KMeans1D(4).fit(X[:, 0]), X[:, :1]),
}


@pytest.fixture(params=MODELS, scope="module")
def case(request):
    return MODELS[request.param]()


def run_in_onnx(model, rows):
    rows = np.asarray(rows)
    graph = skl2onnx.to_onnx(model, rows[:1]).SerializeToString()
    return onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, {"X": rows})


def test_it_answers_as_ours(case):
    ours, rows = case
    pickled = pickle.dumps(ours.to_sklearn())
    theirs = pickle.loads(pickled)
    assert type(theirs) is cluster.KMeans and b"fastkmeans" not in pickled and b"dask" not in pickled
    for name in vars(cluster.KMeans(4, random_state=0).fit(rows)):
        if name.endswith("_") and hasattr(ours, name):
            assert_array_equal(getattr(theirs, name), np.asarray(getattr(ours, name)), strict=True)
    assert_array_equal(theirs.predict(rows), ours.predict(rows), strict=True)
    assert_allclose(theirs.transform(rows), ours.transform(rows), atol=1e-4, strict=True)
    assert theirs.score(rows) == pytest.approx(ours.score(rows), rel=1e-5)
    assert theirs.get_feature_names_out().tolist() == [f"kmeans{c}" for c in range(4)]
    assert clone(theirs).fit(rows).cluster_centers_.shape == ours.cluster_centers_.shape


def test_it_shares_no_memory(case):
    ours, theirs = (
        [value for value in vars(model).values() if isinstance(value, np.ndarray | np.random.RandomState)]
        for model in (case[0], case[0].to_sklearn())
    )
    assert theirs and not any(a is b or np.shares_memory(a, b) for a in ours for b in theirs)


def test_onnx(case):
    ours, rows = case[0], case[1] + 0.5  # skl2onnx's graph can give NaN for a row that is a centre
    labels, distances = run_in_onnx(ours.to_sklearn(), rows)
    assert_array_equal(labels, ours.predict(rows))
    assert_allclose(distances**2, ours.transform(rows) ** 2, atol=1e-3)


def test_skops_needs_no_trust(case):
    ours, rows = case
    assert_array_equal(skops.io.loads(skops.io.dumps(ours.to_sklearn())).predict(rows), ours.predict(rows))


def test_a_refit_makes_the_same_run():
    shared = {"n_clusters": 6, "init": "random", "n_init": 2, "max_iter": 3, "tol": 0.0, "random_state": 5}
    ours = KMeans(**shared, memory_limit=0).fit(X)
    assert ours.to_sklearn().get_params() == cluster.KMeans(**shared).get_params()
    assert_array_equal(ours.to_sklearn().fit(X).labels_, ours.labels_)


def test_names_and_output_carry_over():
    ours = KMeans(4, random_state=0).set_output(transform="pandas").fit(FRAME)
    theirs = ours.to_sklearn()
    pd.testing.assert_frame_equal(theirs.transform(FRAME), ours.transform(FRAME))
    with pytest.raises(ValueError, match="feature names should match"):
        theirs.predict(FRAME[["c", "b", "a"]])
    theirs.set_output(transform="default")
    assert isinstance(ours.transform(FRAME), pd.DataFrame)


def test_cosine_becomes_euclidean_between_unit_vectors():
    fitted = KMeans(4, random_state=0, metric="cosine").fit(X)
    for ours in (KMeans.from_centers(X[:4] * [[1], [9], [0.1], [3]], metric="cosine"), fitted):
        theirs = make_pipeline(Normalizer().fit(X), ours.to_sklearn())
        assert_array_equal(theirs[-1].predict(X), ours.predict(X))
        assert_array_equal(run_in_onnx(theirs, X)[0], ours.predict(X))
        assert_allclose(theirs.transform(X) ** 2, 2 * ours.transform(X), atol=1e-12)
        assert theirs.score(X) == pytest.approx(2 * ours.score(X))
    assert theirs[-1].inertia_ == pytest.approx(-theirs.score(X))


def test_centres_that_were_assigned():
    ours = KMeans()
    with pytest.raises(NotFittedError):
        ours.to_sklearn()
    ours.cluster_centers_ = [[0, 0], [10, 0]]
    assert (ours.to_sklearn().n_clusters, ours.to_sklearn().predict([[9, 1]]).tolist()) == (2, [1])


def test_released_pickles():
    rows, cases = STORED["version-1"]
    opened = [(pickle.loads(pickled), answers) for pickled, _, answers in cases.values()]
    exported = [(ours.to_sklearn(), answers) for ours, answers in opened if hasattr(ours, "cluster_centers_")]
    assert len(exported) == 8
    for theirs, answers in exported:
        assert_array_equal(answer(theirs, rows.astype(theirs.cluster_centers_.dtype)), answers)
