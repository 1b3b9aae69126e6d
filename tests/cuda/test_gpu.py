"""The GPU against the naive twin and against the CPU. Each new dtype and width compiles kernels, so there are few."""

import naive
import numpy as np
import pytest
from problems import TWISTS

from fastkmeans import KMeans
from fastkmeans.algorithms.seeding import greedy_plusplus
from fastkmeans.data.protocol import Access
from fastkmeans.dense.data import DenseData

torch = pytest.importorskip("torch", reason="needs PyTorch, from the gpu extra")
triton = pytest.importorskip("triton", reason="needs Triton, from the gpu extra")
tl = triton.language
if not torch.cuda.is_available():
    pytest.skip("needs an NVIDIA GPU", allow_module_level=True)

from fastkmeans.cuda import CudaData, codes, tiles  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CUDA = Access(device="cuda")
LAYOUTS = [(np.float32, 2), (np.float64, 2), (np.float16, 16), (np.float64, 33), (np.float32, 128), (np.float32, 203)]
layouts = pytest.mark.parametrize(("dtype", "d"), LAYOUTS)


def on_gpu(k, **parameters):
    return KMeans(k, device="cuda", **parameters)


def problems(dtype, d, rounds=3):
    """Data made to defeat the screen, with a number of clusters and a generator."""
    for seed, twist in enumerate(TWISTS * rounds):
        rng = np.random.default_rng([seed, d])
        n, k = rng.choice([1, 7, 65, 129, 700, 2049, 5000]), rng.choice([1, 2, 5, 17, 64, 65, 300])
        X = naive.blobs(n, d, seed=rng, dtype=dtype, spread=rng.choice([0, 1, 5]))
        yield twist(X, rng).astype(dtype), int(min(k, n)), rng


def assert_exact(labels, X, centers):
    """Ties fall as on the CPU at every width."""
    naive.assert_exact(labels, X, centers)
    np.testing.assert_array_equal(
        labels, DenseData(X, None, Access(reused=False)).predict(np.array(centers, np.float64))
    )


def assert_same_run(found, expected):
    assert found.n_iter_ == expected.n_iter_
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    rtol = 1e-6 if found.cluster_centers_.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, rtol=rtol, atol=rtol)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)


@layouts
def test_a_fit_publishes_exact_labels_and_their_inertia(dtype, d):
    for X, k, rng in problems(dtype, d):
        weights = rng.choice([0.0, 0.5, 1.0, 30.0], len(X)) + (np.arange(len(X)) == 0) if d == 2 else None
        model = on_gpu(k, random_state=0, max_iter=int(rng.choice([1, 3, 20]))).fit(X, sample_weight=weights)
        assert_exact(model.labels_, X, model.cluster_centers_)
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        assert model.inertia_ == pytest.approx(naive.inertia(X, model.cluster_centers_, weights), rel=1e-9, abs=0)


@layouts
def test_bounds_hold_while_centres_creep_and_jump(dtype, d):
    for X, k, rng in problems(dtype, d, rounds=2):
        run, centers = CudaData(X, None, CUDA).start(), X[rng.choice(len(X), k)].astype(np.float64)
        for share in (0.5, 0.1, 0.01, 1e-4, 0.03, 1.0, 0.01):
            means = np.asarray(run.assign(centers).means)
            naive.assert_exact(run.labels, X, centers)
            for c in np.unique(run.labels)[:3]:
                members = X[run.labels == c].astype(np.float64)
                np.testing.assert_allclose(means[c], members.mean(axis=0), atol=1e-12 * np.abs(members).max())
            moving = rng.random((k, 1)) < rng.choice([0.1, 1])
            centers = centers + moving * share * (X[rng.choice(len(X), k)] - centers)


@layouts
def test_a_few_centres_move_among_many_that_rest(dtype, d):
    for seed, twist in enumerate(TWISTS):
        rng = np.random.default_rng(seed)
        X = twist(naive.blobs(4000, d, seed=rng, dtype=dtype, spread=rng.choice([0, 1])), rng).astype(dtype)
        run, centers = CudaData(X, None, CUDA).start(), X[:1100].astype(np.float64)
        for share, moving in [
            (0.5, 1),
            (0.1, 0.3),
            (1e-9, 0.3),
            (0.01, 0.002),
            (0, 0),
            (1, 0.1),
            (0.01, 0.45),
            (0.3, 0.1),
        ]:
            centers = centers + (rng.random((1100, 1)) < moving) * share * (X[rng.choice(len(X), 1100)] - centers)
            run.assign(centers)
            np.testing.assert_array_equal(run.labels, DenseData(X, None, Access(reused=False)).predict(centers))


@layouts
def test_rows_on_and_beside_a_boundary(dtype, d):
    for X, k, rng in problems(dtype, d):
        centers = X[rng.choice(len(X), k)].astype(np.float64)
        first = rng.integers(k, size=2000)
        second = np.argsort(naive.squared_distances(centers, centers), axis=1)[first, min(1, k - 1)]
        share = 0.5 + rng.normal(size=(2000, 1)) * 10.0 ** rng.integers(-17, -1, (2000, 1))
        queries = (share * centers[first] + (1 - share) * centers[second]).astype(dtype)
        assert_exact(CudaData(queries, None, CUDA._replace(reused=False)).predict(centers), queries, centers)


@pytest.mark.parametrize("width", [16, 128, 4096])
def test_tensor_cores_stay_within_their_allowance(width):
    """Terms of one sign just under the last place of a large one are the worst case for truncation."""

    @triton.jit
    def write_lower_sq(rows, centers, out, WIDTH: tl.constexpr, STEP: tl.constexpr):
        i = tl.arange(0, 64)
        lower_sq = codes.tile_lower_sq(
            codes.hold(rows, i, WIDTH, STEP), tl.load(rows.norms_sq + i), centers, 0, 64, 64, WIDTH
        )
        tl.store(out + i[:, None] * 64 + i[None, :], lower_sq)

    rng = np.random.default_rng(0)
    words = rng.uniform(0.9, 1, (64, width)) * 2.0 ** -rng.uniform(0, 5, (64, 1))
    words[:, 0] = 1024
    words[48:] *= 2.0**-20
    words = torch.tensor(words, device="cuda").half()
    coded, out = codes.Codes(words, words.double().square().sum(1).float(), words), torch.empty(64, 64, device="cuda")
    write_lower_sq[(1,)](coded, coded, out, width, min(width, 64))
    exact = naive.squared_distances(words.cpu().numpy(), words.cpu().numpy())
    norms = coded.norms_sq.double().cpu().numpy()
    slack = (width + 16) * 2.0**-23 * (norms[:, None] + norms + codes.SUBNORMAL_SQ.value)
    assert (np.abs(out.cpu().numpy() + slack - exact) / slack).max() < 0.75


@layouts
def test_seeds_are_the_cpus(dtype, d):
    for X, k, _ in problems(dtype, d, rounds=2):
        found, expected = (
            greedy_plusplus(data, k, np.random.RandomState(1))
            for data in (CudaData(X, None, CUDA), DenseData(X, None, Access()))
        )
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_array_equal(found.labels, expected.labels)


@pytest.mark.parametrize("n_trials", [None, 1, 16, 35])
def test_weighted_seeds_are_the_naive_ones(n_trials):
    X, weights = naive.blobs(9000, 2, dtype=np.float32), np.random.default_rng(0).exponential(size=9000)
    seeds = greedy_plusplus(CudaData(X, weights, CUDA), 25, np.random.RandomState(3), n_trials)
    np.testing.assert_array_equal(seeds.indices, naive.plusplus(X, 25, 3, weights, n_trials))


def test_seeds_among_millions_of_rows():
    X = naive.blobs(9_000_000, 2, dtype=np.float32)
    found, expected = (
        greedy_plusplus(data, 6, np.random.RandomState(1))
        for data in (CudaData(X, None, CUDA), DenseData(X, None, Access()))
    )
    np.testing.assert_array_equal(found.indices, expected.indices)


@layouts
def test_the_run_is_the_cpus_and_no_budget_changes_a_bit(dtype, d):
    X = naive.blobs(30_000, d, n_blobs=100, dtype=dtype, spread=0.7)
    first, again = (on_gpu(40, random_state=0, max_iter=30).fit(X) for _ in range(2))
    streamed = on_gpu(40, random_state=0, max_iter=30, memory_limit=X.nbytes).fit(X)
    assert_same_run(first, KMeans(40, random_state=0, max_iter=30).fit(X))
    for other in (again, streamed):
        np.testing.assert_array_equal(other.cluster_centers_, first.cluster_centers_)
        np.testing.assert_array_equal(other.labels_, first.labels_)
        assert other.inertia_ == first.inertia_


def test_streaming_keeps_to_its_budget():
    X = naive.blobs(200_000, 128, dtype=np.float32)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    model = on_gpu(10, init=X[:10], max_iter=3, memory_limit=2**24).fit(X)
    assert torch.cuda.max_memory_allocated() - before < 2**24 + 48 * len(X) < X.nbytes / 3
    assert_exact(model.labels_, X, model.cluster_centers_)


@pytest.mark.parametrize("roomy", [True, False])
def test_thousands_of_centres(monkeypatch, roomy):
    monkeypatch.setattr(tiles, "ROOMY_SHARED_BYTES", tiles.ROOMY_SHARED_BYTES if roomy else np.inf)
    X = naive.blobs(20_000, 203, dtype=np.float32, spread=0.2)
    assert_same_run(on_gpu(2500, init=X[:2500]).fit(X), KMeans(2500, init=X[:2500]).fit(X))


def test_tens_of_thousands_of_columns():
    X = naive.blobs(150, 40_000, dtype=np.float32, spread=0.02) + 3
    model = on_gpu(6, init=X[:6]).fit(X)
    assert_exact(model.labels_, X, model.cluster_centers_)


def test_more_than_two_billion_values():
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of GPU memory")
    X = torch.randn(2**24 + 1000, 128, dtype=torch.float16, device="cuda").add_(30)
    model = on_gpu(3, init=X[-3:], max_iter=2).fit(X)
    assert_exact(model.labels_[-2000:].cpu().numpy(), X[-2000:].cpu().numpy(), model.cluster_centers_.cpu().numpy())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_results_for_a_tensor_stay_on_its_device(dtype):
    X = torch.tensor(naive.blobs(3000, 16), device="cuda").to(getattr(torch, dtype)).requires_grad_()
    host = X.detach().double().cpu().numpy()
    model = on_gpu(12, random_state=0).fit(X)
    results = (model.cluster_centers_, model.labels_, model.predict(X), model.transform(X), *model.nearest(X, 3))
    assert all(result.device == X.device for result in results)
    centers, labels, predicted, distances, _, indices = (result.cpu().numpy() for result in results)
    assert_exact(labels, host, centers)
    np.testing.assert_array_equal(predicted, labels)
    np.testing.assert_array_equal(indices[:, 0], labels)
    np.testing.assert_allclose(distances**2, naive.squared_distances(host, centers), rtol=1e-6)
    np.testing.assert_array_equal(X.detach().double().cpu().numpy(), host)


def test_a_tensor_is_not_copied():
    X = torch.randn(200_000, 128, dtype=torch.float16, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    on_gpu(10, init=X[:10], max_iter=3).fit(X)
    assert torch.cuda.max_memory_allocated() - before < X.nbytes / 3


def test_views_of_tensors():
    whole = torch.randn(4001, 16, dtype=torch.float16, device="cuda")
    for X in (whole[::2], whole.T.contiguous().T, whole.flatten()[3:-13].view(-1, 16)):
        model = on_gpu(7, init=X[:7]).fit(X)
        assert_exact(model.labels_.cpu().numpy(), X.cpu().numpy(), model.cluster_centers_.cpu().numpy())


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u2", "i8", "u8", ">f4", "g"])
def test_arrays_of_any_dtype_and_layout(dtype):
    X = np.asfortranarray(naive.blobs(1000, 2, dtype=np.uint8) - 100).astype(dtype)[::-1]
    X.flags.writeable = False
    init = X[:4] + np.arange(4)[:, None] / 7
    assert_same_run(on_gpu(4, init=init).fit(X), KMeans(4, init=init).fit(X))


@layouts
def test_nearest_centres_and_distances(dtype, d):
    for X, k, rng in problems(dtype, d, rounds=1):
        centers = X[rng.choice(len(X), k)].astype(np.float64)
        data, expected = CudaData(X, None, CUDA), DenseData(X, None, Access()).nearest(centers, min(3, k))
        for found, wanted in zip(data.nearest(centers, min(3, k)), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
        squares = naive.squared_distances(X, centers)
        np.testing.assert_allclose(data.distances(centers, np.float64) ** 2, squares, rtol=1e-14)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("dtype", "d"), LAYOUTS[:3])
def test_a_value_that_is_not_finite_is_found_anywhere(bad, dtype, d):
    for k in (1, 40):
        X = naive.blobs(1000, d, dtype=dtype)
        model = on_gpu(k, random_state=0).fit(X)
        X[999, 1] = bad
        for call in (on_gpu(k).fit, on_gpu(k, init=X[:k]).fit, model.predict, model.transform, model.score):
            for rows in (X, torch.tensor(X, device="cuda")):
                with pytest.raises(ValueError, match=f"{'NaN' if np.isnan(bad) else 'infinity'}, first at row 999"):
                    call(rows)


def test_squares_that_overflow_float64():
    X = naive.blobs(1000, 2)
    X[999] = 1e200
    with pytest.raises(ValueError, match="too large"):
        on_gpu(3, init=X[:3]).fit(X)


def test_a_gpu_that_is_not_there():
    with pytest.raises(ValueError, match="names no GPU"):
        KMeans(2, device="cuda:99").fit(np.eye(3))


def test_cosine():
    X = naive.blobs(3000, 2, dtype=np.float32)
    X[5] = 0
    expected = KMeans(9, metric="cosine", random_state=0).fit(X)
    assert_same_run(on_gpu(9, metric="cosine", random_state=0).fit(X), expected)
    tensor = torch.tensor(X, device="cuda")
    model = on_gpu(9, metric="cosine", random_state=0).fit(tensor)
    np.testing.assert_array_equal(model.labels_.cpu(), expected.labels_)
    np.testing.assert_array_equal(model.nearest(tensor, 2)[1].cpu(), expected.nearest(X, 2)[1])
    np.testing.assert_allclose(model.transform(tensor).cpu(), expected.transform(X), atol=1e-6)


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_other_efforts(effort):
    X = naive.blobs(60_000, 2, n_blobs=70, dtype=np.float32)
    for rows in (X, torch.tensor(X, device="cuda")):
        model = on_gpu(70, effort=effort, random_state=0).fit(rows)
        assert_exact(
            torch.as_tensor(model.labels_).cpu().numpy(), X, torch.as_tensor(model.cluster_centers_).cpu().numpy()
        )


def test_weights_of_very_different_sizes():
    X = naive.blobs(2000, 2)
    weights = 10.0 ** np.where(X[:, 0] > 0, 60, -60) * np.random.default_rng(0).random(len(X))
    found, expected = (KMeans(8, init=X[:8], device=device).fit(X, sample_weight=weights) for device in ("cuda", "cpu"))
    assert_same_run(found, expected)
