"""What a released version stored opens whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from fastkmeans import KMeans, pickling
from tests.pickles.make import answer, attributes

FOLDER = Path(__file__).parent / "pickles"
STORED = {path.stem: pickle.loads(path.read_bytes()) for path in sorted(FOLDER.glob("version-*.pkl"))}
CASES = [pytest.param(X, *case, id=f"{v} {name}") for v, (X, cases) in STORED.items() for name, case in cases.items()]


def assert_holds(found, expected):
    """Later versions may add attributes, but must keep every value and dtype."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("X", "pickled", "state", "answers"), CASES)
def test_released_pickles_open_whole(X, pickled, state, answers):
    opened = pickle.loads(pickled)
    for value in (opened, pickle.loads(pickle.dumps(opened))):
        assert_holds(attributes(value), state)
        np.testing.assert_array_equal(answer(value, X), answers)


def test_a_released_stream_goes_on():
    X, cases = STORED["version-1"]
    model = pickle.loads(cases["mid-stream"][0]).partial_fit(X[160:].astype(np.float32))
    labels = model.predict(X)
    np.testing.assert_allclose(model.cluster_centers_, [X[labels == c].mean(axis=0) for c in range(4)], atol=1e-5)
    assert (model.n_steps_, model.cluster_weights_.tolist()) == (3, np.bincount(labels).tolist())


@pytest.mark.parametrize(("X", "pickled", "state", "answers"), CASES)
def test_a_pickle_of_a_newer_format_is_refused(monkeypatch, X, pickled, state, answers):
    with monkeypatch.context() as newer:
        newer.setattr(pickling, "FORMAT_VERSION", 99)
        future = pickle.dumps(pickle.loads(pickled))
    with pytest.raises(pickle.UnpicklingError, match="format 99 by a newer fastkmeans"):
        pickle.loads(future)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saved_centres_are_pickled_once(dtype):
    centers = np.ones((1000, 64), dtype)
    assert len(pickle.dumps(KMeans.from_centers(centers))) < centers.nbytes + 2000
