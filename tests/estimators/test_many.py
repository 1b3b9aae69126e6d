"""`KMeansMany` against a loop over the estimators."""

import pickle
import tracemalloc

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastkmeans import KMeans, KMeans1D, KMeansMany
from fastkmeans.dense.small import batch
from fastkmeans.estimators import problems
from fastkmeans.threads import task

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
STACK = np.random.default_rng(0).normal(size=(6, 40, 3))
FITTED = KMeansMany(4, random_state=0).fit(STACK)


def assert_equals_loop(many, X, weights, make):
    for p, rows in enumerate(X):
        alone = make(p).fit(rows, sample_weight=None if weights is None else weights[p])
        for name in ("cluster_centers_", "labels_", "inertia_", "cluster_sizes_"):
            np.testing.assert_array_equal(getattr(many, name)[p], getattr(alone, name))
        assert many.n_iter_[p] == getattr(alone, "n_iter_", 0)
    for found, fitted in zip(many.predict(X), many.labels_, strict=True):
        np.testing.assert_array_equal(found, fitted, strict=True)


def draw_problems(rng, d):
    """Of mixed lengths and dtypes, with duplicates, a far row and uneven weights."""
    X = [naive.blobs(n, d, seed=rng, dtype=rng.choice(naive.DTYPES)) for n in rng.choice([9, 30, 100, 300], 7)]
    X[1], X[2] = X[1][rng.integers(rng.choice([2, 9]), size=40)], np.vstack([X[2], [1e20] * d])
    weights = [rng.choice([0.0, 0.5, 1.0, 1e4], len(rows)) + (np.arange(len(rows)) < 9) for rows in X]
    return X, weights if rng.random() < 0.4 else None


@given(st.integers(0, 2**32 - 1))
def test_each_problem_gets_the_bits_of_kmeans(seed):
    rng = np.random.default_rng(seed)
    X, weights = draw_problems(rng, rng.choice([1, 3, 10, 130]))
    options = {"n_clusters": rng.choice([1, 3, 9]), "init": rng.choice(["k-means++", "random"]), "random_state": seed}
    options |= {"n_init": rng.choice([1, 3]), "max_iter": rng.choice([2, 300]), "tol": rng.choice([0, 1e-2])}
    if seed % 3 == 0:
        options["metric"], X[0][-1], X[1][:, 0] = "cosine", 0, 1
        X[0] = np.vstack([X[0][:1] * 0 + 1, X[0]])
        weights = weights and [np.append(1.0, weights[0] + 1), *(own + 1 for own in weights[1:])]
        X[3:] = [np.where(rows == 0, 1, rows) for rows in X[3:]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(problems, "BATCH_VALUES", rng.choice([200, 2**19]))
        patch.setattr(batch, "MAX_PASS_COST", rng.choice([300, 150_000]))
        many = KMeansMany(**options).fit(X, sample_weight=weights)
        assert_equals_loop(many, X, weights, lambda _: KMeans(**options))


@given(st.integers(0, 2**32 - 1))
def test_one_column_gets_the_bits_of_kmeans_1d(seed):
    rng = np.random.default_rng(seed)
    (X, weights), k = draw_problems(rng, 1), rng.choice([1, 3, 9])
    many = KMeansMany(k, algorithm="optimal").fit(X, sample_weight=weights)
    assert_equals_loop(many, X, weights, lambda _: KMeans1D(k))


@pytest.mark.parametrize(
    "options",
    [{"effort": "best"}, {"effort": "fast"}, {"metric": "cosine"}, {"init": lambda X, k, random_state: X[:k]}],
    ids=lambda options: next(iter(options)),
)
def test_the_other_parameters(options):
    many = KMeansMany(3, random_state=0, **options).fit(STACK)
    assert_equals_loop(many, STACK, None, lambda _: KMeans(3, random_state=0, **options))


def test_given_starts():
    assert_equals_loop(KMeansMany(3, init=STACK[0, :3]).fit(STACK), STACK, None, lambda _: KMeans(3, init=STACK[0, :3]))
    own = STACK[:, :3].copy()
    own[2, 1] = 1e3  # leaves a cluster empty
    assert_equals_loop(KMeansMany(3, init=own).fit(STACK), STACK, None, lambda p: KMeans(3, init=own[p]))
    assert own[2, 1, 0] == 1e3
    with pytest.raises(ValueError, match=r"init has shape \(5, 3, 3\)"):
        KMeansMany(3, init=own[:5]).fit(STACK)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64, np.float16, ">f4", bool])
def test_any_strides_and_dtype(dtype, monkeypatch):
    monkeypatch.setattr(task, "THREAD_COST", 1)
    vectors = (np.random.default_rng(0).integers(200, size=(90, 24)) % (2 if dtype is bool else 200)).astype(dtype)
    X, weights = vectors.reshape(90, 8, 3).swapaxes(0, 1)[::-1, ::2], np.arange(45) % 4
    many = KMeansMany(4, random_state=0, n_jobs=3).fit(X, sample_weight=weights)
    assert (many.labels_.shape, many.cluster_centers_.dtype) == ((8, 45), KMeans(2).fit(X[0]).cluster_centers_.dtype)
    assert_equals_loop(many, X, [weights] * 8, lambda _: KMeans(4, random_state=0))
    stacked = KMeansMany(4, random_state=0, n_jobs=1).fit(X, sample_weight=np.tile(weights, (8, 1)))
    np.testing.assert_array_equal(stacked.cluster_centers_, many.cluster_centers_)


def test_an_array_is_not_copied_whole():
    X = np.random.default_rng(0).integers(256, size=(4000, 64, 48), dtype=np.uint8)
    KMeansMany(2, max_iter=1).fit(X[:9])
    tracemalloc.start()
    KMeansMany(2, max_iter=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_frames_lists_and_sparse_rows():
    frames = [pd.DataFrame(rows, columns=list("abc")) for rows in STACK]
    named = KMeansMany(4, random_state=0).fit(frames, sample_weight=[None] * 5 + [pd.Series(np.ones(40))])
    assert named.feature_names_in_.tolist() == list("abc")
    for many in (named, clone(FITTED).fit(STACK.tolist()), clone(FITTED).fit(list(map(sparse.csr_array, STACK)))):
        np.testing.assert_allclose(many.cluster_centers_, FITTED.cluster_centers_)
    assert [len(labels) for labels in named.predict([frame[:p] for p, frame in enumerate(frames)])] == list(range(6))
    for call in (named.predict, clone(named).fit):
        with pytest.raises(ValueError, match="Problem 2: The feature names"):
            call([*frames[:2], frames[2][list("bac")], *frames[3:]])


def test_predict_sees_edits_and_a_pickle_holds_it_all():
    many = pickle.loads(pickle.dumps(FITTED))
    np.testing.assert_array_equal(many.predict(STACK), FITTED.labels_)
    many.cluster_centers_[1] = many.cluster_centers_[1, ::-1].copy()
    np.testing.assert_array_equal(many.predict(STACK)[1], 3 - FITTED.labels_[1])
    many.cluster_centers_[4, 2, 0] = np.nan
    with pytest.raises(ValueError, match=r"Problem 4: .*NaN"):
        many.predict(STACK)


def spoilt(value):
    X = np.ma.array(STACK.copy()) if value is np.ma.masked else STACK.copy()
    X[3, 7, 0] = value
    return X


@pytest.mark.parametrize("algorithm", ["lloyd", "optimal"])
@pytest.mark.parametrize(
    ("X", "weights", "cause"),
    [
        (spoilt(np.nan), None, "Problem 3: .*NaN, first at row 7, column 0"),
        (spoilt(np.ma.masked), None, "Problem 3: .*masked"),
        (spoilt(1e200), None, "Problem 3: .*too large"),
        ([*STACK[:2], STACK[2, :3]], None, "Problem 2: n_samples=3 should be >= n_clusters=4"),
        ([STACK[0], np.full((9, 3), "a")], None, "Problem 1: "),
        (STACK, np.where(np.arange(6)[:, None] == 5, -1, np.ones(40)), "Problem 5: Negative"),
        (STACK, np.where(np.arange(6)[:, None] == 1, 0, np.ones(40)), "Problem 1: .*all zero"),
        (STACK, [np.ones(40)] * 5 + [np.ones(39)], "Problem 5: sample_weight.shape"),
        (STACK, np.ones((5, 40)), "each of the 6 problems"),
        (list(STACK), np.ones(6), "each of the 6 problems"),
        ([], None, "at least one problem"),
    ],
)
def test_bad_input_names_its_problem_and_changes_nothing(algorithm, X, weights, cause):
    if algorithm == "optimal":
        X = [rows[:, :1] for rows in X] if isinstance(X, list) else X[:, :, :1]
    many = pickle.loads(pickle.dumps(FITTED)).set_params(algorithm=algorithm)
    before = pickle.dumps(many)
    with pytest.raises(ValueError, match=cause):
        many.fit(X, sample_weight=weights)
    assert pickle.dumps(many) == before


def test_bad_requests():
    for call, cause in [
        (lambda: KMeansMany(2).fit(STACK[0]), r"3-D array .* shape \(40, 3\)"),
        (lambda: KMeansMany(2).fit([STACK[0], STACK[1, :, :2]]), "Problem 1: X has 2 features"),
        (lambda: KMeansMany(2, algorithm="optimal").fit(STACK), "one column"),
        (lambda: KMeansMany(0).fit(STACK), "'n_clusters' parameter of KMeansMany"),
        (lambda: FITTED.predict(STACK[:5]), "X has 5 problems"),
        (lambda: FITTED.predict(spoilt(np.inf)), "Problem 3: .*infinity"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(NotFittedError):
        KMeansMany().predict(STACK)
    with pytest.raises(MemoryError, match="results of 1,000,000,000 problems"):
        KMeansMany(2).fit(np.broadcast_to(0.0, (10**9, 10**4, 2)))


def test_one_warning_names_the_first_problem_with_too_few_clusters():
    with pytest.warns(ConvergenceWarning, match="2 of the problems .* first problem 1") as caught:
        KMeansMany(2, random_state=0).fit([STACK[0], np.ones((5, 3)), np.ones((7, 3))])
    assert len(caught) == 1


def test_progress_counts_the_problems(capsys):
    KMeansMany(2, progress=True).fit([*STACK, np.ones((5, 3))])
    assert "7/7" in capsys.readouterr().err
