import naive
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import load_iris, make_blobs

from fastkmeans import choose_k

TWELVE = make_blobs(1200, 16, centers=12, random_state=0)[0]
FOUR = make_blobs(400, centers=[[0, 0], [9, 1], [2, 11], [14, 12]], random_state=0)[0]


def test_the_elbow_does_not_depend_on_the_range():
    choices = [choose_k(TWELVE, range(1, stop + 1), random_state=0) for stop in (15, 20, 40)]
    assert [choice.k for choice in choices] == [12, 12, 12]
    np.testing.assert_array_equal(choices[0].inertias, choices[2].inertias[:15])
    assert np.all(np.diff(choices[2].inertias) <= 0)


def test_overlapping_groups_give_a_soft_elbow():
    choice = choose_k(load_iris().data, random_state=0)
    assert (choice.k, choice.reason[:12]) == (2, "a soft elbow")


def test_a_range_that_is_too_short():
    choice = choose_k(TWELVE, random_state=0)
    assert (choice.k, choice.model) == (None, None)
    assert "too short" in choice.reason


@pytest.mark.parametrize("kind", ["random", "standard_normal"])
@pytest.mark.parametrize("widths", [[1], [1, 1], [2, 1], [10, 1], [1, 1, 1], [1] * 20])
@pytest.mark.parametrize("n", [100, 1500])
def test_noise_has_no_elbow(kind, widths, n):
    choice = choose_k(getattr(np.random.default_rng(0), kind)((n, len(widths))) * widths, random_state=0)
    assert choice.k is None
    assert "no elbow" in choice.reason


@pytest.mark.parametrize("method", ["elbow", "silhouette", "calinski_harabasz", "gap"])
def test_every_method_returns_a_fitted_model(method):
    frame = pd.DataFrame(FOUR, columns=["x", "y"])
    choice = choose_k(frame, range(2, 8), method=method, random_state=0)
    assert choice.k == choice.model.n_clusters == 4
    assert (
        choice.model.inertia_ == choice.inertias[2] == pytest.approx(naive.inertia(FOUR, choice.model.cluster_centers_))
    )
    np.testing.assert_array_equal(choice.model.predict(frame), choice.model.labels_)
    assert repr(choice).startswith(f"k=4 by {method}")
    if method in ("silhouette", "calinski_harabasz"):
        assert choice.scores[2] == pytest.approx(getattr(metrics, f"{method}_score")(FOUR, choice.model.labels_))


def test_weights_sparse_rows_large_data_and_odd_ranges():
    assert choose_k(FOUR, sample_weight=FOUR[:, 0] + FOUR[:, 1] < 19.5, random_state=0).k == 3
    assert choose_k(sparse.csr_array(FOUR), range(1, 8), random_state=0).k == 4
    assert choose_k(make_blobs(50_000, 5, centers=6, random_state=1)[0], random_state=0).k == 6
    assert choose_k(TWELVE, [24, 4, 8, 12, 16], random_state=0).k == 12
    assert choose_k(FOUR, range(4, 9), random_state=0).k == 4
    assert choose_k(np.repeat(FOUR[:3], 20, axis=0), random_state=0).k == 3
    assert "at most 1 distinct" in choose_k(np.ones((20, 2))).reason


def test_the_plot_marks_the_elbow():
    choice = choose_k(FOUR, random_state=0)
    curve, _, marker = choice.plot(Figure().subplots()).lines
    np.testing.assert_array_equal(curve.get_ydata(), choice.inertias)
    assert marker.get_xydata().tolist() == [[4, choice.inertias[3]]]


def test_progress_is_shown_only_on_request(capsys):
    choose_k(FOUR, random_state=0)
    assert capsys.readouterr() == ("", "")
    choose_k(FOUR, random_state=0, progress=True)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"ks": 5}, "ks"), ({"ks": [0, 1, 2]}, "ks"), ({"ks": [1, 2, 999]}, "n_samples"), ({"method": "knee"}, "method")],
)
def test_bad_requests(options, cause):
    with pytest.raises(ValueError, match=cause):
        choose_k(FOUR, **options)
