"""The CUDA back end in Triton's interpreter, against the CPU and the naive twin.

This checks the kernels' logic without a GPU. Races, tensor cores' rounding and Triton's compiler need a real one.
"""

import os
from collections import Counter

import interpreter
import naive
import numpy as np
import pytest

from fastkmeans import KMeans
from fastkmeans.algorithms import subsample
from fastkmeans.algorithms.seeding import greedy_plusplus
from fastkmeans.data.protocol import Access
from fastkmeans.estimators.inputs import check_rows

if os.environ.get("TRITON_INTERPRET") != "1":
    pytest.skip("needs TRITON_INTERPRET=1, PyTorch and Triton: run `.ci/extended cuda`", allow_module_level=True)

import torch

from fastkmeans.cuda import CudaData, assigner

# Lanes that a kernel masks out may overflow or divide by zero, which a GPU does in silence and NumPy does not.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

CUDA = Access(device="cuda")
SHAPES = {
    "one tile": (np.float32, 3, 7),
    "one tile of rows that are their own codes": (np.float16, 16, 20),
    "many tiles": (np.float64, 9, 140),
    "many steps of columns": (np.float32, 139, 5),
}
shapes = pytest.mark.parametrize(("dtype", "d", "k"), SHAPES.values(), ids=SHAPES)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    interpreter.install(monkeypatch)


@pytest.fixture
def launches(monkeypatch):
    """How often each screen has been launched."""
    counts = Counter()
    for name in ("screen", "screen_one_tile"):
        hooks = [lambda *_, name=name, **__: counts.update([name])]
        monkeypatch.setattr(getattr(assigner, name), "pre_run_hooks", hooks)
    return counts


def fit_as_on_the_cpu(X, k, weights=None, **parameters):
    """Fit on both devices, check that they make the same run, and return the GPU's model and the CPU's."""
    found, expected = (
        KMeans(k, device=device, random_state=0, **parameters).fit(X, sample_weight=weights)
        for device in ("cuda", "cpu")
    )
    assert found.n_iter_ == expected.n_iter_
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    rtol = 1e-6 if found.cluster_centers_.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, rtol=rtol, atol=rtol)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)
    return found, expected


@pytest.mark.parametrize("shape", SHAPES)
def test_the_run_is_the_cpus(launches, shape):
    dtype, d, k = SHAPES[shape]
    X = naive.blobs(300, d, dtype=dtype, spread=0.5)
    model, _ = fit_as_on_the_cpu(X, k, init=X[:k], max_iter=3)
    naive.assert_exact(model.labels_, X, model.cluster_centers_)
    assert set(launches) == {"screen_one_tile" if shape.startswith("one tile") else "screen"}


def test_a_default_fit_of_several_runs_of_rows_converges_as_on_the_cpu():
    model, _ = fit_as_on_the_cpu(naive.blobs(2100, 2, n_blobs=4, dtype=np.float32), 4)
    assert 2 < model.n_iter_ < model.max_iter


@pytest.mark.parametrize(("weighted", "n_trials"), [(False, None), (True, None), (True, 20)])
def test_seeds_are_the_naive_ones(weighted, n_trials):
    X = naive.blobs(300, 5, dtype=np.float32)
    weights = np.random.default_rng(0).exponential(size=len(X)) if weighted else None
    seeds = greedy_plusplus(CudaData(X, weights, CUDA), 5, np.random.RandomState(3), n_trials)
    np.testing.assert_array_equal(seeds.indices, naive.plusplus(X, 5, 3, weights, n_trials))
    naive.assert_exact(seeds.labels, X, X[seeds.indices])


@shapes
def test_rows_on_and_beside_a_boundary(dtype, d, k):
    rng, centers = np.random.default_rng(0), naive.blobs(k, d, dtype=dtype).astype(np.float64)
    centers[-1] = centers[0]
    first = rng.integers(k, size=300)
    second = np.argsort(naive.squared_distances(centers, centers), axis=1)[first, 1]
    share = 0.5 + rng.normal(size=(300, 1)) * 10.0 ** rng.integers(-17, -1, (300, 1))
    X = (share * centers[first] + (1 - share) * centers[second]).astype(dtype)
    naive.assert_exact(CudaData(X, None, CUDA._replace(reused=False)).predict(centers), X, centers)


@pytest.mark.parametrize("k", [7, 140])
def test_an_offset_and_a_row_beyond_the_range_of_the_codes(k):
    X = naive.blobs(300, 3) + 1e9
    X[[1, 299]] += [[1e7], [2e7]]
    model = KMeans.from_centers(X[:k]).set_params(device="cuda")
    naive.assert_exact(model.predict(X), X, X[:k])


@pytest.mark.parametrize(("k", "moving"), [(7, 1), (520, 0.1)], ids=["all move", "a few move among many"])
def test_bounds_and_sums_hold_while_centres_creep_and_jump(launches, k, moving):
    rng, X = np.random.default_rng(0), naive.blobs(400, 2)
    run, centers, shares = CudaData(X, None, CUDA).start(), naive.blobs(k, 2), (0.01, 0.5, 0)
    for share in shares:
        means = np.asarray(run.assign(centers).means)
        naive.assert_exact(run.labels, X, centers)
        for c in np.unique(run.labels):
            np.testing.assert_allclose(means[c], X[run.labels == c].mean(axis=0), rtol=0, atol=1e-11)
        centers = centers + (rng.random((k, 1)) < moving) * share * (X[rng.choice(len(X), k)] - centers)
    assert (launches.total() > len(shares)) == (moving < 1), "Only a few among many get a screen of their own."


@pytest.mark.parametrize("sizes", [(0, 0.5, 1, 30), (1e-60, 1e60)])
def test_weights(sizes):
    X = naive.blobs(300, 2)
    weights = np.array(sizes, float)[np.argsort(np.argsort(X[:, 0])) * len(sizes) // len(X)]
    fit_as_on_the_cpu(X, 5, weights, init=X[:5], max_iter=3)


def test_cosine():
    X = naive.blobs(300, 3, dtype=np.float32)
    X[5] = 0
    found, expected = fit_as_on_the_cpu(X, 4, metric="cosine", max_iter=3)
    np.testing.assert_array_equal(found.nearest(X, 2)[1], expected.nearest(X, 2)[1])
    np.testing.assert_allclose(found.transform(X), expected.transform(X), atol=1e-6)


def test_empty_clusters_are_refilled():
    X = naive.blobs(300, 2)
    model, _ = fit_as_on_the_cpu(X, 5, init=np.vstack([X[:3], X[:2] + 1000]), max_iter=3)
    assert len(np.unique(model.labels_)) == 5


def test_sums_survive_a_huge_row():
    X = np.vstack([naive.blobs(200, 2, n_blobs=1), [[1e30, 1e30]]])
    model = KMeans(2, init=[[0, 0], [3e30, 3e30]], device="cuda").fit(X)
    np.testing.assert_allclose(model.cluster_centers_, [X[:-1].mean(axis=0), X[-1]], rtol=1e-14)


def test_streaming_changes_no_bit(launches):
    X = naive.blobs(500, 16)
    resident, _ = fit_as_on_the_cpu(X, 3, max_iter=2)
    passes = launches.total()
    streamed = KMeans(3, device="cuda", random_state=0, max_iter=2, memory_limit=100_000).fit(X)
    assert launches.total() > 5 * passes, "The rows must come in several blocks."
    np.testing.assert_array_equal(streamed.cluster_centers_, resident.cluster_centers_)
    np.testing.assert_array_equal(streamed.labels_, resident.labels_)
    assert streamed.inertia_ == resident.inertia_


@pytest.mark.parametrize(("dtype", "d"), [(np.float64, 11), (np.uint8, 2), (np.float32, 139)])
def test_predict_transform_nearest_and_score(launches, dtype, d):
    X = naive.blobs(70, d, dtype=dtype)
    centers = X[[0, 1, 2, 3, 4, 5, 6, 7, 0]].astype(np.float64)
    model, squares = KMeans.from_centers(centers).set_params(device="cuda"), naive.squared_distances(X, centers)
    naive.assert_exact(model.predict(X), X, centers)
    assert launches
    table = model.transform(X)
    np.testing.assert_allclose(table, np.sqrt(squares), rtol=4 * np.finfo(table.dtype).eps)
    distances, indices = model.nearest(X, 3)
    np.testing.assert_array_equal(indices, squares.argsort(axis=1, kind="stable")[:, :3])
    np.testing.assert_allclose(distances**2, np.sort(squares, axis=1)[:, :3], rtol=1e-14)
    assert model.score(X) == pytest.approx(-naive.inertia(X, centers), rel=1e-12)


def test_a_fast_fit_trains_on_a_sample_and_labels_every_row():
    X = naive.blobs(subsample.training_rows(3) + 200, 2, n_blobs=3, dtype=np.float32, spread=30)
    model = KMeans(3, device="cuda", effort="fast", random_state=0).fit(X)
    naive.assert_exact(model.labels_, X, model.cluster_centers_)
    assert model.inertia_ == pytest.approx(naive.inertia(X, model.cluster_centers_), rel=1e-9)
    assert model.inertia_ < 1.01 * KMeans(3, random_state=0).fit(X).inertia_


@pytest.mark.parametrize(("bad", "k"), [(np.nan, 3), (np.inf, 3), (np.nan, 70)])
def test_a_value_that_is_not_finite_is_found(bad, k):
    """The sample that places the codes misses this row, so the kernels must find it."""
    X = naive.blobs(200, 2, dtype=np.float32)
    model = KMeans.from_centers(X[:k]).set_params(device="cuda")
    X[199, 1] = bad
    fits = (KMeans(k, device="cuda", init=init).fit for init in ("k-means++", X[:k]))
    for call in (*fits, model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match=f"{'NaN' if np.isnan(bad) else 'infinity'}, first at row 199, column 1"):
            call(X)


def test_bfloat16_tensors_on_the_cpu_are_read_in_place():
    rows = torch.from_numpy(naive.blobs(9000, 40, dtype=np.float32)).bfloat16().requires_grad_()
    wide = rows.detach().float().numpy()
    assert check_rows(rows).stored(slice(0, 9)).ctypes.data == rows.data_ptr()
    expected = KMeans(5, random_state=0).fit(wide).cluster_centers_
    for given in (rows, rows.T.contiguous().T, list(rows.split(4000))):
        np.testing.assert_array_equal(KMeans(5, random_state=0).fit(given).cluster_centers_, expected, strict=True)
