import pickle
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn import metrics
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.preprocessing import scale

from fastkmeans import KMeans, choose_k
from fastkmeans.selection import fits

METHODS = ["elbow", "silhouette", "calinski_harabasz", "gap"]
TWELVE = make_blobs(1200, 16, centers=12, random_state=0)[0]
FOUR = make_blobs(400, centers=[[0, 0], [9, 1], [2, 11], [14, 12]], random_state=0)[0]
LAWS = {
    "normal": stats.norm(),
    "uniform": stats.uniform(),
    "exponential": stats.expon(),
    "gamma": stats.gamma(2),
    "log-normal": stats.lognorm(1.5),
    "Cauchy": stats.cauchy(),
    "Poisson": stats.poisson(1),
    "Bernoulli": stats.bernoulli(0.4),
    "Likert": stats.randint(1, 6),
}


def noise(law, n, d, correlation=0.0):
    rng = np.random.default_rng([n, d])
    latent = (1 - correlation) ** 0.5 * rng.normal(size=(n, d)) + correlation**0.5 * rng.normal(size=(n, 1))
    return LAWS[law].ppf(stats.norm.cdf(latent))


def test_the_elbow_does_not_depend_on_the_range():
    choices = [choose_k(TWELVE, range(1, stop + 1), random_state=0) for stop in (15, 20, 40)]
    assert [choice.k for choice in choices] == [12, 12, 12]
    np.testing.assert_array_equal(choices[0].inertias, choices[2].inertias[:15])
    assert np.all(np.diff(choices[2].inertias) <= 0)


@pytest.mark.parametrize(("load", "k"), [(load_iris, 2), (load_wine, 3)])
def test_real_tables_get_one_answer_from_every_seed(load, k):
    assert {choose_k(scale(load().data), random_state=seed).k for seed in range(20)} == {k}


def test_two_clusters_along_one_column_of_many():
    X = np.random.default_rng(0).normal(size=(2000, 64))
    X[:1000, 0] += 4
    assert choose_k(X, random_state=0).k == 2


@pytest.mark.parametrize("seed", range(5))
def test_votes_have_clusters_although_each_is_discrete(seed):
    chances = np.where(np.arange(450)[:, None] % 3 == np.arange(15) % 3, 0.85, 0.15)
    assert choose_k(np.random.default_rng(seed).random((450, 15)) < chances, random_state=0).k == 3


def test_nested_clusters_give_the_finest_level():
    centers = [[x + dx, y] for x, y in ([0, 0], [2e4, 0], [0, 2e4]) for dx in (0, 7)]
    choice = choose_k(make_blobs(900, centers=centers, random_state=0)[0], random_state=0)
    assert choice.k == 6
    assert "even more at k=3" in choice.reason


def test_clear_valleys_count_without_a_bend():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=4000) / 4 + np.arange(4000) % 2 * 3, rng.uniform(0, 5, 4000)])
    choice = choose_k(X, random_state=0)
    assert (choice.k, choice.reason[:22]) == (2, "the curve has no elbow")
    assert choice.scores[1] > choice.noise[1]


def test_the_range_widens_for_as_long_as_the_valleys_ask():
    grid = make_blobs(6400, centers=6.0 * np.indices((8, 8)).reshape(2, -1).T, random_state=0)[0]
    for X, k in ((FOUR, 4), (TWELVE, 12), (grid, 64)):
        choice = choose_k(X, random_state=0)
        assert choice.k == k
        assert choice.ks.tolist() == list(range(1, max(10, k + 3) + 1))


@pytest.mark.parametrize("last", [5, 10, 12])
def test_a_range_that_is_too_short(last):
    choice = choose_k(TWELVE, range(1, last + 1), random_state=0)
    assert (choice.k, choice.model, choice.ks[-1]) == (None, None, last)
    assert f"too short: it ends at k={last}, and valleys part 12 groups" in choice.reason


def test_widening_stops_at_its_limit_and_where_memory_does(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fits, "MAX_K", 11)
        assert "too short: it ends at k=11" in choose_k(TWELVE, random_state=0).reason
    room = iter([None])
    monkeypatch.setattr(fits, "check_room", lambda *_: next(room, 0) is None or np.empty(2**60, "u1"))
    assert "too short: it ends at k=10" in choose_k(TWELVE, random_state=0).reason


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(
    "shape", [(100, 1), (1500, 1), (1500, 2), (100, 3), (20_000, 3), (300, 40), (60, 300), (1500, 8, 0.4)], ids=str
)
def test_noise_has_no_elbow(law, shape):
    choice = choose_k(noise(law, *shape), random_state=0)
    assert (choice.k, choice.ks[-1]) == (None, 10)
    assert "no elbow" in choice.reason
    assert not (choice.scores > choice.noise).any()


@pytest.mark.parametrize("widths", [[1, 1], [2, 1], [10, 1], [1, 1, 1]])
def test_the_bend_of_a_box_is_no_elbow(widths):
    assert choose_k(noise("uniform", 4000, len(widths)) * widths, random_state=0).k is None


def test_shuffled_columns_have_no_elbow():
    X = np.random.default_rng(0).permuted(scale(load_wine().data), axis=0)
    assert choose_k(X, random_state=0).k is None


@pytest.mark.parametrize("law", ["Bernoulli", "Likert", "exponential"])
def test_the_gap_finds_one_cluster_in_noise(law):
    assert choose_k(noise(law, 1000, 3), method="gap", random_state=0).k == 1


@pytest.mark.parametrize("copies", [3, 20])
def test_copies_of_rows_are_no_evidence(copies):
    assert choose_k(FOUR.repeat(copies, axis=0), random_state=0).k == 4
    for d in (3, 30):
        assert choose_k(noise("normal", 150, d).repeat(copies, axis=0), random_state=0).k is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "wild"), [(400, 1), (400, 30), (60_000, 6)])
def test_far_rows_hide_no_cluster(dtype, n, wild):
    X = make_blobs(n, 5, centers=4, random_state=1)[0].astype(dtype)
    X[:wild] = -3.4e38
    choice = choose_k(X, random_state=0)
    assert choice.k == 5
    assert choice.model.cluster_sizes_.min() == wild
    assert ("not counting 1" in choice.reason) == (wild == 1)


def test_several_sentinels_in_one_column():
    X = np.vstack([FOUR, np.column_stack([np.repeat([-9999, -999, 9999], 30), noise("normal", 90, 1)])])
    assert choose_k(X, random_state=0).k == 7


def test_one_far_row_is_no_cluster():
    assert choose_k(np.vstack([noise("normal", 1000, 3), [1e9] * 3]), random_state=0).k is None


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X, columns=["a", "$b^$", "c"])])
def test_the_reason_names_a_column_that_holds_the_variance(form):
    X = noise("normal", 1000, 3)
    assert "variance" not in choose_k(form(X * [1, 2, 1]), random_state=0).reason
    choice, variances = choose_k(form(X * [1, 6, 1]), random_state=0), (X * [1, 6, 1]).var(axis=0)
    name = "'$b^$'" if hasattr(choice.model_for(2), "feature_names_in_") else 1
    assert f"Column {name} holds about {variances[1] / variances.sum():.0%} of the variance" in choice.reason
    choice.plot(Figure().subplots()).figure.draw_without_rendering()  # the name is not valid as a formula


@pytest.mark.parametrize("method", METHODS)
def test_every_method_returns_a_fitted_model(method):
    frame = pd.DataFrame(FOUR, columns=["x", "y"])
    choice = choose_k(frame, range(2, 8), method=method, random_state=0)
    assert choice.k == choice.model.n_clusters == 4
    assert (
        choice.model.inertia_ == choice.inertias[2] == pytest.approx(naive.inertia(FOUR, choice.model.cluster_centers_))
    )
    np.testing.assert_array_equal(choice.model.predict(frame), choice.model.labels_, strict=True)
    assert repr(choice).startswith(f"k=4 by {method}")
    if method in ("silhouette", "calinski_harabasz"):
        assert choice.scores[2] == pytest.approx(getattr(metrics, f"{method}_score")(FOUR, choice.model.labels_))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cosine_ignores_the_lengths_of_rows(method, form):
    rng = np.random.default_rng(0)
    X = (np.eye(8)[np.arange(600) % 5] + rng.normal(size=(600, 8)) / 10) * rng.lognormal(size=(600, 1))
    X[:9] = 0
    choice = choose_k(form(X), method=method, metric="cosine", random_state=0)
    assert (choice.k, choice.model.metric) == (5, "cosine")
    assert choice.model.inertia_ == pytest.approx(-choice.model.score(X))
    np.testing.assert_array_equal(choice.model.renumber("size").labels_, choice.model.predict(X))


@pytest.mark.parametrize("d", [2, 3, 30])
def test_even_directions_have_no_elbow(d):
    assert choose_k(noise("normal", 3000, d), metric="cosine", random_state=0).k is None


def test_exact_directions_are_not_split_by_rounding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3, 5)).repeat(300, axis=0) * rng.lognormal(size=(900, 1))
    assert choose_k(X, metric="cosine", random_state=0).k == 3


def test_hashed_columns():
    X = sparse.csr_array((FOUR.ravel() + 50, np.tile([7, 90_000], 400), np.arange(401) * 2), shape=(400, 2**17))
    choice = choose_k(X, random_state=0)
    assert choice.k == 4
    np.testing.assert_array_equal(choice.model.predict(X), choice.model.labels_)


def test_every_k_has_a_model_that_outlives_the_rows():
    X = noise("normal", 500, 3)
    choice = pickle.loads(pickle.dumps(choose_k(X, random_state=0)))
    assert choice.model is None
    for k, inertia in zip(choice.ks, choice.inertias, strict=True):
        model = choice.model_for(k)
        assert (type(model), model.n_clusters, model.inertia_) == (KMeans, k, inertia)
        assert inertia == pytest.approx(naive.inertia(X, model.cluster_centers_))
        np.testing.assert_array_equal(model.labels_, model.predict(X), strict=True)
    choice.model_for(3).cluster_centers_[:] = 0
    assert choice.model_for(3).cluster_centers_.all()
    with pytest.raises(ValueError, match=r"no model for k=11.*\[1, 2, 3"):
        choice.model_for(11)


def test_a_released_choice_still_prints_plots_and_gives_its_model():
    cases = pickle.loads((Path(__file__).parents[1] / "pickles/version-1.pkl").read_bytes())[1]
    choice = pickle.loads(cases["Choice"][0])
    np.testing.assert_array_equal(choice.model_for(4).labels_, choice.model.labels_)
    assert repr(choice).startswith("k=4 by elbow")
    assert choice.plot(Figure().subplots()).lines


def test_weights_sparse_rows_large_data_and_odd_ranges():
    assert choose_k(FOUR, sample_weight=FOUR[:, 0] + FOUR[:, 1] < 19.5, random_state=0).k == 3
    assert choose_k(FOUR, sample_weight=np.r_[1e9, np.ones(399)], random_state=0).k == 4
    assert choose_k(FOUR, sample_weight=np.random.default_rng(0).lognormal(0, 1.5, 400), random_state=0).k == 4
    assert choose_k(sparse.csr_array(FOUR), range(1, 8), random_state=0).k == 4
    assert choose_k(make_blobs(50_000, 5, centers=6, random_state=1)[0], random_state=0).k == 6
    assert choose_k(TWELVE, [24, 4, 8, 12, 16], random_state=0).k == 12
    assert choose_k(FOUR, range(4, 9), random_state=0).k == 4
    assert choose_k(np.repeat(FOUR[:3], 20, axis=0), random_state=0).k == 3
    assert "at most 1 distinct" in choose_k(np.ones((20, 2))).reason


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 2, 3, 9])
def test_the_default_range_ends_with_the_rows(method, n):
    assert choose_k(FOUR[:n], method=method, random_state=0).ks.tolist() == list(range(1, n + 1))


def test_the_result_is_the_same_for_any_threads_dtype_and_offset(always_threaded):
    X = np.round(FOUR * 8) + 50
    first = choose_k(X, random_state=0, n_jobs=1)
    np.testing.assert_array_equal(choose_k(X, random_state=0, n_jobs=3).scores, first.scores)
    for same in (X.astype(np.uint8), np.asfortranarray(X.astype(np.int64))):
        np.testing.assert_allclose(choose_k(same, random_state=0).scores, first.scores)
    assert {choose_k(moved, random_state=0).k for moved in (X + 1e12, X * 1e-120, X * 1e140)} == {4}


def test_the_plot_shows_the_score_and_the_noise():
    choice = choose_k(FOUR, random_state=0)
    left, right = choice.plot(Figure().subplots()).figure.axes
    curve, _, marker = left.lines
    np.testing.assert_array_equal(curve.get_ydata(), choice.inertias)
    assert marker.get_xydata().tolist() == [[4, choice.inertias[3]]]
    np.testing.assert_array_equal(right.lines[0].get_ydata(), choice.scores)
    assert right.collections[0].get_paths()[0].get_extents().bounds == (1, 0, 9, choice.noise.max())


def test_progress_is_shown_only_on_request(capsys):
    choose_k(FOUR, random_state=0)
    assert capsys.readouterr() == ("", "")
    choose_k(FOUR, random_state=0, progress=True)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"ks": 5}, "ks"), ({"ks": [0, 1, 2]}, "ks"), ({"ks": [1, 2, 999]}, "n_samples")),
        *(({"method": "knee"}, "method"), ({"metric": "l1"}, "metric")),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(ValueError, match=cause):
        choose_k(FOUR, **options)
