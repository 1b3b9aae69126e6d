"""metric="cosine"."""

import naive
import numpy as np
import pytest
from scipy import sparse

from fastkmeans import KMeans


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cosine_is_lloyd_on_the_sphere(screen, dtype):
    X = naive.blobs(2000, 7, dtype=dtype) * 10 ** np.random.default_rng(0).uniform(-15, 15, (2000, 1)).astype(dtype)
    unit = X / np.linalg.norm(X.astype(np.float64), axis=1, keepdims=True)
    centers = unit[:12]
    for _ in range(5):
        sums = np.array([unit[(unit @ centers.T).argmax(axis=1) == c].sum(axis=0) for c in range(12)])
        centers = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    model = KMeans(12, metric="cosine", init=X[:12], max_iter=5, tol=0).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-7)
    np.testing.assert_array_equal(model.labels_, (unit @ centers.T).argmax(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.transform(X), 1 - unit @ centers.T, atol=1e-6)
    assert model.inertia_ == pytest.approx((1 - unit @ centers.T).min(axis=1).sum()) == -model.score(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_of_zeros_have_no_effect_on_cosine(form):
    X = naive.blobs(300, 4)
    padded = form(np.vstack([X, np.zeros((50, 4))]))
    without, model = (KMeans(5, metric="cosine", random_state=0).fit(rows) for rows in (X, padded))
    np.testing.assert_allclose(model.cluster_centers_, without.cluster_centers_)
    assert model.inertia_ == pytest.approx(without.inertia_)
    assert not model.labels_[300:].any()
    assert not model.predict(padded)[300:].any()
    assert np.all(model.transform(padded)[300:] == 1)
    with pytest.raises(ValueError, match="direction"):
        KMeans(2, metric="cosine").fit(padded[300:])
