"""The patch swaps five public names, and leaves no trace."""

import pickle

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import python
from sklearn import cluster
from sklearn.base import clone
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.preprocessing import KBinsDiscretizer

import fastkmeans
from fastkmeans import patch_sklearn

NAMES = ["BisectingKMeans", "KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"]
THEIRS, OURS = ([getattr(module, name) for name in NAMES] for module in (cluster, fastkmeans))
X = naive.blobs(500, 3, n_blobs=4)


def current():
    return [getattr(cluster, name) for name in NAMES]


@pytest.mark.parametrize("first", [0, 1])
def test_patches_overlap_and_end_in_any_order(first):
    patches = [patch_sklearn(), patch_sklearn()]
    assert current() == OURS
    for _ in range(2):
        patches[first].undo()
        assert current() == OURS
    patches[1 - first].undo()
    assert current() == THEIRS


def test_blocks_nest_and_end_on_an_error():
    with pytest.raises(KeyError), patch_sklearn() as outer:
        with patch_sklearn():
            assert current() == OURS
        assert current() == OURS
        raise KeyError
    assert current() == THEIRS
    with outer:
        assert current() == OURS
    assert current() == THEIRS


def test_another_patch_comes_back(monkeypatch):
    monkeypatch.setattr(cluster, "KMeans", dict)
    patch_sklearn().undo()
    assert cluster.KMeans is dict


def test_no_other_module_of_scikit_learn_gets_our_names():
    script = """
import sys, fastkmeans
from sklearn.utils import all_estimators
def holders():
    ours = [value for name, value in vars(fastkmeans).items() if name in fastkmeans.__all__]
    modules = [module for name, module in sys.modules.items() if name.startswith("sklearn")]
    return [module.__name__ for module in modules for value in vars(module).values() if any(value is o for o in ours)]
with fastkmeans.patch_sklearn():
    all_estimators()  # imports every module
    print(holders())
print(holders())
"""
    assert python(script).splitlines() == [str(["sklearn.cluster"] * 5), "[]"]


@pytest.mark.parametrize(
    ("model", "attribute", "n_fits"),
    [
        (KBinsDiscretizer(6, strategy="kmeans", encode="ordinal"), "bin_edges_", 3),
        (GaussianMixture(4, n_init=2, random_state=0), "means_", 2),
        (BayesianGaussianMixture(n_components=4, random_state=0), "means_", 1),
        (GaussianMixture(4, init_params="k-means++", random_state=0), "means_", 0),
        (cluster.SpectralClustering(4, gamma=0.1, random_state=0), "labels_", 0),
        (cluster.SpectralCoclustering(2, random_state=0), "row_labels_", 0),
    ],
)
def test_which_estimators_gain_with_the_same_result(monkeypatch, model, attribute, n_fits):
    fits, fit, rows = [], fastkmeans.KMeans.fit, X - X.min()
    monkeypatch.setattr(fastkmeans.KMeans, "fit", lambda *args, **options: fits.append(1) or fit(*args, **options))
    expected = clone(model).fit(rows)
    with patch_sklearn():
        found = clone(model).fit(rows)
    assert len(fits) == n_fits and b"fastkmeans" not in pickle.dumps(found)
    assert_allclose(np.stack(getattr(found, attribute)), np.stack(getattr(expected, attribute)), rtol=1e-12)


@pytest.mark.parametrize("kind", THEIRS[:3])
def test_scikit_learns_own_models_are_unharmed(kind):
    before = kind(4, random_state=0).fit(X)
    pickled = pickle.dumps(before)
    with patch_sklearn():
        for model in (pickle.loads(pickled), pickle.loads(pickle.dumps(before)), clone(before).fit(X)):
            assert type(model) is kind
            assert_array_equal(model.predict(X), before.labels_)


def test_ours_work_through_the_patched_names():
    with patch_sklearn():
        models = [getattr(cluster, name)(4, random_state=0).fit(X) for name in NAMES[:3]]
        assert [type(model.to_sklearn()) for model in models] == [THEIRS[1]] * 3
        assert_array_equal(cluster.k_means(X, 4, random_state=0)[1], THEIRS[3](X, 4, random_state=0)[1])
        assert_array_equal(cluster.kmeans_plusplus(X, 4, random_state=0)[1], THEIRS[4](X, 4, random_state=0)[1])
    assert [type(pickle.loads(pickle.dumps(model))) for model in models] == OURS[:3]
