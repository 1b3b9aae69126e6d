"""The figures of a summary."""

import pickle
import tracemalloc

import naive
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastkmeans import KMeans, summarize
from fastkmeans.summary import moments


def assert_same(found, expected, rtol=1e-9, but=("counts", "library")):
    for name, value in vars(expected).items():
        if name in but:
            continue
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(getattr(found, name), value, rtol=rtol, atol=1e-12, err_msg=name)
        else:
            np.testing.assert_array_equal(getattr(found, name), value, err_msg=name)


def naive_moments(values, weights):
    kept = np.isfinite(values) & (weights > 0)
    if not kept.any():
        return np.nan, np.nan, 0
    mean = np.average(values[kept], weights=weights[kept])
    return mean, np.average((values[kept] - mean) ** 2, weights=weights[kept]), weights[kept].sum()


def random_table(seed):
    random = np.random.default_rng(seed)
    n, k = random.choice([90, 700]), random.choice([2, 5, 20])
    X = naive.blobs(n, 4, seed=seed) * [1e-6, 1, 1, 1e6] * (random.random((n, 4)) < 0.7)
    X[random.random((n, 4)) < [0, 0.1, 0.8, 0]], X[random.random(n) < 0.05, 1] = np.nan, -np.inf
    return X, random.permutation(n) % k, random.integers(4, size=n), random


@pytest.mark.parametrize("seed", range(12))
def test_figures_are_those_of_a_naive_twin(seed, monkeypatch):
    monkeypatch.setattr(moments, "BLOCK_VALUES", 1)
    X, labels, weights, random = random_table(seed)
    weights = weights * 10 ** random.uniform(-3, 3, len(X)) if seed % 2 else None
    plan = random.choice(np.array(["a", "b", "c", None]), len(X))
    summary = summarize(pd.DataFrame(X, columns=list("pqrs")).assign(plan=plan), labels, weights)
    weights, known = np.ones(len(X)) if weights is None else weights, pd.notna(plan)
    twins = dict(zip("pqrs", X.T, strict=True)) | {f"plan = {v}": np.where(known, plan == v, np.nan) for v in "abc"}
    twins |= {"q is missing": np.isnan(X[:, 1]), "q is infinite": np.isinf(X[:, 1]), "plan is missing": ~known}
    parts = {}
    for name in twins.keys() & summary.features:
        f, values = summary.features.index(name), twins[name].astype(float)
        mean, variance, total = naive_moments(values, weights)
        means, variances, totals = np.array(
            [naive_moments(values, weights * (labels == c)) for c in summary.clusters]
        ).T
        others = np.array([naive_moments(values, weights * (labels != c))[0] for c in summary.clusters])
        close = {"rtol": 1e-7, "atol": 1e-9 * variance**0.5}
        np.testing.assert_allclose([summary.means[:, f], summary.stds[:, f]], [means, variances**0.5], **close)
        np.testing.assert_allclose(summary.scores[:, f], (means - others) / variance**0.5, atol=1e-8)
        np.testing.assert_allclose(summary.coverage[:, f] * summary.sizes, totals)
        parts[name] = variance, np.nansum(totals * (means - mean) ** 2) / total, variances
    columns = [*([name] for name in "pqrs"), [f"plan = {v}" for v in "abc"]]
    whole, between, within = ([sum(parts[name][at] for name in names) for names in columns] for at in range(3))
    np.testing.assert_allclose(summary.column_explained, np.divide(between, whole))
    assert summary.variance_explained == pytest.approx(np.divide(between, whole).mean())
    spreads = np.ma.masked_invalid(np.transpose(within) / whole).mean(axis=1).filled(np.nan) ** 0.5
    np.testing.assert_allclose(summary.spreads, spreads, atol=1e-9)
    np.testing.assert_allclose(summary.shares, np.bincount(labels, weights) / weights.sum())


@pytest.mark.parametrize("seed", range(4))
def test_weights_are_repeats(seed):
    X, labels, weights, random = random_table(seed)
    weights[np.unique(labels, return_index=True)[1]] = 1
    frame = pd.DataFrame(X).assign(plan=np.where(weights > 0, random.choice(["a", "b"], len(X)), "weightless"))
    repeated = np.arange(len(X)).repeat(weights)
    assert_same(summarize(frame, labels, weights), summarize(frame.iloc[repeated], labels[repeated]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_is_dense(seed, standardize):
    X, labels, weights, _ = random_table(seed)
    options = {"sample_weight": weights if seed % 2 else None, "standardize": standardize}
    assert_same(summarize(sparse.coo_matrix(X), labels, **options), summarize(X, labels, **options))


def test_unstandardized_figures_are_those_of_the_fit():
    X = naive.blobs(900, 5) * [1, 1, 5, 1, 30]
    model = KMeans(4, tol=0, random_state=0).fit(X)
    summary = summarize(X, model.labels_, standardize=False)
    np.testing.assert_allclose(summary.means, model.cluster_centers_)
    assert summary.sizes @ summary.spreads**2 == pytest.approx(model.inertia_)
    assert summary.variance_explained == pytest.approx(1 - model.inertia_ / (len(X) * X.var(axis=0).sum()))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_units_and_offsets_change_nothing(store):
    X, labels = naive.blobs(90_000, 3).round(), np.arange(90_000) % 3
    X += labels[:, None]
    plain, moved = (
        summarize(X, labels),
        summarize(store(X * [1e-100, 1, 1e100] + [0, 1e9, 0]), labels, standardize=True),
    )
    np.testing.assert_allclose(moved.stds, plain.stds * [1e-100, 1, 1e100], rtol=1e-8)
    np.testing.assert_allclose(moved.spreads, plain.spreads, rtol=1e-8)
    np.testing.assert_allclose(moved.scores, plain.scores, atol=1e-6)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("weight", [1, 1e-30, 1e300])
def test_a_wild_row_costs_other_clusters_no_digits(store, weight):
    X, labels, weights = naive.blobs(300, 2, dtype=np.float32), np.arange(300) % 3, np.ones(300)
    plain, X[0], weights[0] = summarize(X, labels), 1e38, weight
    wild = summarize(store(X), labels, weights)
    np.testing.assert_allclose([wild.means[1:], wild.stds[1:]], [plain.means[1:], plain.stds[1:]], rtol=1e-12)
    np.testing.assert_allclose(wild.other_means[0], plain.other_means[0], rtol=1e-12)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_constant_column_has_no_variance_at_all(store):
    X, random = np.full((70_001, 2), 1e9 / 7), np.random.default_rng(0)
    summary = summarize(store(X), random.integers(3, size=len(X)), random.random(len(X)))
    assert (summary.means == X[0]).all() and not summary.stds.any() and np.isnan(summary.variance_explained)
    assert summary.top_features() == {0: [], 1: [], 2: []}


def test_a_cluster_with_no_weight_has_no_figures():
    summary = summarize([1, 3, np.nan, 7], [0, 0, 1, 2], [1, 1, 0, 2])
    np.testing.assert_array_equal([summary.sizes, summary.counts], [[2, 0, 2], [2, 1, 1]])
    np.testing.assert_array_equal(summary.means, [[2], [np.nan], [7]])


def test_what_sets_a_cluster_apart():
    random, labels = np.random.default_rng(0), np.arange(4000) % 4
    frame = pd.DataFrame({"noise": random.normal(0, 1e9, 4000), "tiny": random.normal(labels == 0, 0.1) * 1e-9})
    frame["income"] = np.where(labels == 1, np.nan, random.normal(size=4000))
    frame["town"] = np.where(labels == 2, "Ys", random.integers(900, size=4000).astype(str))
    top = summarize(frame, labels).top_features(1)
    assert [top[c] for c in range(3)] == [["tiny"], ["income is missing"], ["town = Ys"]]
    assert not any(summarize(frame, random.permutation(labels)).top_features().values())


def test_a_pickle_is_whole_and_needs_no_frame_library():
    frame = pd.DataFrame({pd.Timestamp("2020"): [1, 2, 5], "b": pd.cut([1, 2, 9], 2)})
    summary = summarize(frame, frame["b"])
    pickled = pickle.dumps(summary)
    assert_same(pickle.loads(pickled), summary, but=())
    assert b"pandas." not in pickled


@pytest.mark.parametrize("kind", ["C", "F", "sparse"])
def test_x_is_neither_changed_nor_copied(kind):
    if kind == "sparse":
        X = sparse.random_array((20_000, 2**20), density=1e-6, format="csr", rng=0)
        values = X.data
    else:
        X = values = np.asarray(np.random.default_rng(0).random((20_000, 400), np.float32), order=kind)
    values.flags.writeable = False
    tracemalloc.start()
    summary, peak = summarize(X, np.arange(20_000) % 3), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    j = int(summary.features[-1][1:])
    assert summary.overall_means[-1] == pytest.approx(X[:, [j]].mean(), rel=1e-5)
