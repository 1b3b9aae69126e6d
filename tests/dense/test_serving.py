"""The kernels behind an index and a model's small calls, against the naive twin and the back ends."""

import naive
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from problems import CLUSTERS, problems

from fastkmeans.data.cosine import directions, open_rows
from fastkmeans.data.protocol import Access
from fastkmeans.dense.costs import COSTS
from fastkmeans.dense.data import DenseData
from fastkmeans.dense.serving import finder, live
from fastkmeans.dense.serving.finder import LABELS, SCANNED_ROWS, Scanner, make_finder
from fastkmeans.dense.yinyang.coder import int8_usable
from fastkmeans.threads import task

COUNTS = st.sampled_from([1, 2, 10, 15, 16, 17, 256])
WAYS = ["alone", "rows shared", "centres shared"]


def force(patch, way):
    patch.setattr(finder, "COSTS", COSTS._replace(shared_call=np.inf if way == "alone" else 0))
    patch.setattr(task, "THREAD_COST", 1)
    patch.setattr(finder, "CACHED_BYTES", 0 if way == "centres shared" else np.inf)


def pose(problem, cosine):
    """Rows and centres. Some rows lie on centres, some between two, some far outside them all, and one is zero."""
    X, _, rng = problem
    first, second = X[rng.choice(len(X), (2, rng.choice([*CLUSTERS, 129, 300, 1000])))].astype(np.float64)
    centers = first + (second - first) * rng.choice([0, 0, 1e-6, 0.5], (len(first), 1))
    centers = centers.astype(np.float32 if X.itemsize <= 4 and rng.random() < 0.7 else np.float64)
    centers[~centers.any(axis=1)] = 1 if cosine else 0
    rows = X[: rng.choice([1, 2, 3, 9, 33, 70])].copy()
    if X.itemsize >= 4:
        rows[2::5] = centers[0] / 2 + centers[-1] / 2
        rows[1::7] = np.clip(rows[1::7] * np.float64(10.0 ** rng.uniform(0, 25)), -1e37, 1e37)
    rows[4:5] = 0
    return rows, centers


def assert_answers(find, rows, centers, count, cosine):
    distances, indices = find(rows, count)
    data = open_rows(DenseData, rows, None, Access(cosine=cosine))
    expected = data.nearest(centers.astype(np.float64), count)
    np.testing.assert_array_equal(indices, expected[1], strict=True)
    np.testing.assert_array_equal(distances, expected[0], strict=True)
    np.testing.assert_array_equal(find(rows, LABELS), indices[:, 0].astype(np.int32), strict=True)
    directed = rows.any(axis=1) | (not cosine)
    squares = naive.squared_distances(data.take(np.arange(len(rows))), directions(centers) if cosine else centers)
    if rows.shape[1] <= 128:
        np.testing.assert_array_equal(indices[directed], squares.argsort(axis=1, kind="stable")[directed, :count])
    found = 2 * distances if cosine else distances**2
    np.testing.assert_allclose(found[directed], np.sort(squares, axis=1)[directed, :count], rtol=1e-14)


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("way", WAYS)
@given(problems(), COUNTS)
def test_prepared_centres_give_exact_answers(way, cosine, problem, count):
    rows, centers = pose(problem, cosine)
    with pytest.MonkeyPatch.context() as patch:
        int8, scaled = problem[2].random(2) < 0.5
        patch.setattr(finder, "int8_suits", lambda centers: int8 and int8_usable(centers.shape[1]))
        patch.setattr(finder, "SCALED_VALUES", np.inf if scaled else 0)
        force(patch, way)
        assert_answers(make_finder(centers, cosine, 3).find, rows, centers, min(count, len(centers)), cosine)


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("way", ["alone", "centres shared"])
@given(problems(), COUNTS)
def test_a_scan_gives_exact_answers(way, cosine, problem, count):
    rows, centers = pose(problem, cosine)
    scanner = Scanner(centers.shape, cosine, 3)

    def find(rows, count):
        return scanner.find(rows, count, centers)

    rows, peaks = rows[:SCANNED_ROWS], np.abs(centers).max(axis=1).astype(np.float64)
    in_range = max(peaks.max(), float(np.abs(rows).max())) < 1e16 and (peaks.min() > 1e-11 or not cosine)
    assume(in_range or find(rows, 1) is not None)  # beyond float32's range it may decline
    with pytest.MonkeyPatch.context() as patch:
        force(patch, way)
        assert_answers(find, rows, centers, min(count, len(centers)), cosine)


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize(("k", "d"), [(4097, 1), (4097, 2), (20_000, 3), (5000, 7), (5000, 8), (3000, 200)])
@pytest.mark.parametrize("way", WAYS)
def test_many_centres_on_a_grid_tie_by_index(monkeypatch, way, k, d, cosine):
    force(monkeypatch, way)
    rng = np.random.default_rng(k + d)
    centers, rows = rng.integers(1, 6, (k, d)).astype(np.float32), rng.integers(12, size=(12, d)) / 2
    found = make_finder(centers, cosine, 2)
    for count in (1, 40):
        assert_answers(found.find, rows, centers, count, cosine)
        assert_answers(found.find, rows[:1], centers, count, cosine)


@pytest.mark.parametrize("k", [2, 15, 16, 17, 32, 33, 129, 384, 385])
@pytest.mark.parametrize("d", [2, 9])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_distances_that_tie_only_in_float32_are_ranked_exactly(k, d, scale):
    """One pair of neighbours almost ties, at each place in turn. At the far scales all squares tie in float32."""
    rng = np.random.default_rng(k)
    row, spokes = np.zeros((1, d)), directions(rng.normal(size=(k, d)))
    for place in range(min(k - 1, 17)):
        radii = 1 + np.arange(k) / 8
        radii[place + 1] = radii[place] * (1 + rng.choice([1e-12, 1e-7, 1e-5]))
        centers = spokes * rng.permutation(radii)[:, None] * scale
        found = make_finder(centers, False, 1)
        for count in {2, min(k, 10), min(k, 15), min(k, 16), min(k, 17)}:
            assert_answers(found.find, row, centers, count, False)


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("d", [1, 3, 8, 40])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
def test_bad_values_are_left_to_the_back_ends(bad, d, cosine):
    centers = naive.blobs(300, d)
    rows, scanner, prepared = centers[:5].copy(), Scanner(centers.shape, cosine, 1), make_finder(centers, cosine, 1)
    rows[3, -1] = bad
    for count in (LABELS, 1, 10):
        assert prepared.find(rows, count) is scanner.find(rows, count, centers) is None
        assert prepared.find(np.tile(rows, (4, 1)), count) is None
    centers[-1, 0] = bad
    assert scanner.find(rows[:1], 1, centers) is make_finder(centers, cosine, 1).find(rows[:1], 1) is None


@pytest.mark.parametrize("size", [1, 31, 32, 33, 2**15 + 1, 2**16 + 40])
@pytest.mark.parametrize("shared", [False, True])
def test_a_copy_notices_one_changed_bit_anywhere(monkeypatch, always_threaded, size, shared):
    monkeypatch.setattr(live, "SHARED_BYTES", 0 if shared else np.inf)
    centers = np.random.default_rng(0).random((size, 1), np.float32)
    copy = live.Copy(centers, 2)
    for at in {0, size // 2, max(size - 2, 0), size - 1}:
        assert copy.matches(centers)
        centers.view(np.int32)[at] ^= 1
        assert not copy.matches(centers)
        centers.view(np.int32)[at] ^= 1
    assert not copy.matches(centers.view(np.int32))
    assert copy.matches(centers.T) == (size == 1)
