"""Each tile alone: lower <= true <= upper, on data that is made to defeat it.

The lemmas are those of docs/error-bounds.md. pytest's summary shows how much of each allowance was used, where 100%
means that a true value lay on one of its bounds.
"""

from fractions import Fraction

import naive
import numpy as np
import pytest
from kernels import uncached_kernel
from problems import TWISTS
from scipy import sparse
from screens import require, screen_seeding

from fastkmeans import KMeans, rounding
from fastkmeans.data.cosine import directions
from fastkmeans.data.protocol import Access
from fastkmeans.data.weights import as_multipliers
from fastkmeans.dense import planner
from fastkmeans.dense.distances import lay_out, stage_row, tile_squares
from fastkmeans.dense.exact import advance
from fastkmeans.dense.hamerly.assign import _pack_through_codes
from fastkmeans.dense.hamerly.screen import HamerlyScreen
from fastkmeans.dense.hamerly.tiles import STRIP, pack, strip_errors, strip_lower, strip_scores, strip_upper
from fastkmeans.dense.plain import plain_dtype, plain_lower, plain_upper
from fastkmeans.dense.rows import as_rows
from fastkmeans.dense.screen import DIRECT, HAMERLY, HAMERLY_INT16, YINYANG_INT8, Plan, Usage
from fastkmeans.dense.seeding.screens import CodedTrials, StripTrials
from fastkmeans.dense.seeding.seeder import DenseSeeder
from fastkmeans.dense.serving.desk import new_desk
from fastkmeans.dense.serving.scan import narrow, tile_lower
from fastkmeans.dense.serving.tree import FAN, box_squares, build_tree
from fastkmeans.dense.source import Source
from fastkmeans.dense.yinyang.coder import Coder
from fastkmeans.dense.yinyang.codes import LENGTH, RESIDUAL, STATS, encode
from fastkmeans.dense.yinyang.settle import measure_in_float32
from fastkmeans.dense.yinyang.tiles import tile_lower_sq, tile_upper_sq
from fastkmeans.simd.arrays import round_up
from fastkmeans.simd.memory import consecutive, get, load, put, store
from fastkmeans.simd.ops import convert, lane, lane_numbers, split
from fastkmeans.simd.target import LANES, PANEL, TILE_ROWS
from fastkmeans.sparse.data import SparseData


def cases(dtype, widths=(1, 2, 3, 17, 130, 3000)):
    """A source of whole strips, and 16 centres: some on rows, some beside them and some far out."""
    for d in widths:
        for seed, twist in enumerate(TWISTS):
            rng = np.random.default_rng([seed, d])
            X = naive.blobs(2 * 32, d, seed=rng, dtype=dtype, spread=rng.choice([0, 5]))
            X = X if dtype == np.uint8 else twist(X, rng).astype(dtype)
            first, second = X[rng.choice(len(X), (2, 16))].astype(np.float64)
            yield Source(X, 1, reused=False), first + (second - first) * rng.choice([0, 1e-6, 1e-3, 0.5, -2], (16, 1))


def true_squares(source, centers, scale):
    """In the frame, by centre and row."""
    return naive.squared_distances(source.X, centers).T * scale * scale


@pytest.fixture
def check(record_property, tile):
    """Collects (lower, true, upper), and fails at the end unless most bounds were finite."""
    if tile in ("yinyang int8", "close calls", "seeding int8"):
        require(YINYANG_INT8)
    used = []

    def check(lower, true, upper):
        lower, true, upper = np.broadcast_arrays(*(np.asarray(part, np.float64) for part in (lower, true, upper)))
        assert not ((lower > true) | (upper < true)).any()  # a bound of NaN rules nothing out
        with np.errstate(all="ignore"):
            fractions = np.abs(2 * true - lower - upper) / (upper - lower)
        # Beyond float32's range a bound is cut off on one side, and says nothing about rounding.
        used.extend(np.where((lower > 1e-12) & (upper < 1e17), fractions, np.nan).ravel())

    yield check
    assert np.isfinite(used).mean() > 0.3
    record_property("allowance", (str(tile), float(np.nanmax(used))))


@uncached_kernel
def hamerly_bounds(rows, frame, cache, centers, scratch, lower, upper):
    (k, n), d = lower.shape, rows.d
    for first in range(0, n, STRIP):
        store(scratch.row_ids, 0, convert(lane_numbers(STRIP), np.int64) + first)
        if centers.grid.used:
            _pack_through_codes(rows, frame, centers.grid, cache, scratch)
        else:
            pack(rows, frame, scratch.row_ids, scratch.strip, True)
        errors, half_norms = strip_errors(scratch.strip, d, centers.grid)
        for c in range(k):
            scores = split(strip_scores(scratch.strip, half_norms, centers.points, centers.grid, (c, c, c, c)), STRIP)
            store(lower, c * n + first, strip_lower(scores[0], errors, d, centers.grid))
            store(upper, c * n + first, strip_upper(scores[0], errors, d, centers.grid))


@pytest.mark.parametrize("dtype", naive.DTYPES)
@pytest.mark.parametrize("tile", [HAMERLY, HAMERLY_INT16], ids=str)
def test_lemmas_4_and_5(check, tile, dtype):
    for source, centers in cases(dtype):
        screen, bounds = HamerlyScreen(source, centers, Plan(tile, 1), Usage()), np.empty((2, 16, source.n), np.float32)
        screen.set_centers(centers, np.empty(0))
        parts = (screen._cache, screen._centers, screen._assign.scratches[0])
        hamerly_bounds(as_rows(source.X), source.frame, *parts, *bounds)
        check(bounds[0], np.sqrt(true_squares(source, centers, source.frame.scale)), bounds[1])


@uncached_kernel
def yinyang_bounds(rows, frame, codes, panels, buffer, bounds):
    """bounds[0] and [1] come from the tile, and [2] and [3] from a close call's measure in float32."""
    n, d = rows.values.shape[0], rows.d
    length, residual = load(panels.stats, LENGTH * PANEL, PANEL), load(panels.stats, RESIDUAL * PANEL, PANEL)
    for i in range(n):
        encode(rows, i, frame, False, codes, i, buffer)
        for c in range(PANEL if panels.has_points else 0):
            _, low, high = measure_in_float32(buffer, np.float64(get(codes.stats, i * STATS + LENGTH)), panels, c, d)
            put(bounds, (2 * n + i) * PANEL + c, low)
            put(bounds, (3 * n + i) * PANEL + c, high)
    for first in range(0, n, TILE_ROWS):
        i = first
        for lower_sq in split(tile_lower_sq(codes, consecutive(first, TILE_ROWS), panels, 0), PANEL):
            store(bounds, i * PANEL, lower_sq)
            store(bounds, (n + i) * PANEL, tile_upper_sq(lower_sq, codes, i, length, residual, d))
            i += 1


@pytest.mark.parametrize("dtype", naive.DTYPES)
@pytest.mark.parametrize("tile", ["yinyang", "yinyang int8", "close calls"])
def test_lemma_6(monkeypatch, check, tile, dtype):
    monkeypatch.setattr("fastkmeans.dense.yinyang.coder.MIN_POINT_COLUMNS", 0)
    for source, centers in cases(dtype):
        coder, bounds = Coder(source, int8=tile != "yinyang", cached=False), np.empty((4, source.n, PANEL), np.float32)
        coder.fill_panels(panels := coder.new_panels(16), centers, np.arange(16, dtype=np.int32))
        yinyang_bounds(as_rows(source.X), source.frame, coder.new_codes(source.n), panels, coder.new_buffer(), bounds)
        true = true_squares(source, centers, source.frame.scale).T
        if tile == "close calls":  # the screen measures only vectors that have codes in this way
            coded = bounds[1] < np.inf
            check(bounds[2][coded], true[coded], bounds[3][coded])
        else:
            check(bounds[0], true, bounds[1])


@uncached_kernel
def plain_tile_bounds(rows, centers, staged, lower, upper):
    k, n = lower.shape
    for i in range(n):
        stage_row(rows, i, staged, 0)
        for c in range(k):
            square = lane(tile_squares(staged, 0, centers.panels, c // LANES), c % LANES)
            put(lower, c * n + i, plain_lower(np.float64(square), centers))
            put(upper, c * n + i, plain_upper(np.float64(square), centers))


@pytest.mark.parametrize("dtype", naive.DTYPES)
@pytest.mark.parametrize("tile", ["plain"])
def test_lemma_7(check, tile, dtype):
    for source, centers in cases(dtype):
        staged, bounds = np.zeros((TILE_ROWS, round_up(source.d, LANES)), plain_dtype(source)), np.empty((2, 16, 64))
        plain_tile_bounds(as_rows(source.X), lay_out(centers, staged.dtype), staged, *bounds)
        check(bounds[0], np.sqrt(true_squares(source, centers, 1.0)), bounds[1])


@pytest.mark.parametrize("dtype", naive.DTYPES)
@pytest.mark.parametrize("tile", ["seeding", "seeding int8"])
def test_lemma_8(monkeypatch, check, tile, dtype):
    screen_seeding(monkeypatch, True)
    for source, centers in cases(dtype):
        weights, squares = np.ones(source.n), true_squares(source, centers, source.frame.scale)
        seeder = DenseSeeder(source, as_multipliers(weights), 1)
        for seed in centers[:6]:
            seeder.adopt_best(seed[None])
        screen = (CodedTrials if "int8" in tile else StripTrials)(source, 10)
        gains = np.maximum(squares[:6].min(axis=0) - squares[6:], 0)
        # In a sum over all rows, the room that one leaves would hide the error of another.
        for weights[:] in [*np.eye(source.n), np.random.default_rng(0).exponential(size=source.n)]:
            lower, upper = screen.bound_gains(centers[6:], seeder._potential)[:, :10]
            check(lower[upper != 0], (gains @ weights)[upper != 0], upper[upper != 0])
            assert not (gains @ weights)[upper == 0].any()
        marked = seeder._potential.marks[: source.n] >> np.arange(10)[:, None] & 1
        assert marked[gains > 0].all()


@pytest.mark.parametrize("d", [3, 300, 2**16])
@pytest.mark.parametrize("span", [1, 15, 17, 100])
@pytest.mark.parametrize("tile", ["sparse"])
def test_lemma_12(check, tile, d, span):
    """The rows have nearly all of the centre's values, whose sizes span 2^span, so nearly all of its norm cancels."""
    rng = np.random.default_rng([d, span])
    center = rng.uniform(1, 2, d) * 2.0 ** rng.uniform(0, span, d)
    X = np.tile(center, (4, 1))
    X[np.arange(4), center.argsort()[[0, 1, d // 2, -1]]] = 0
    ((_, found),) = SparseData(sparse.csr_array(X), None, Access()).table.squares(center[None])
    true = [float(sum(Fraction(gap) ** 2 for gap in gaps[gaps != 0])) for gaps in X - center]
    check(1 - rounding.FLOAT64_SLACK / 4, true / found[:, 0], 1 + rounding.FLOAT64_SLACK / 4)


@uncached_kernel
def add_up(distances, travel):
    for i in range(distances.size):
        put(travel, i + 1, get(travel, i))
        advance(travel, i + 1, get(distances, i))


@pytest.mark.parametrize("scale", [1e-60, 1e-30, 1, 1e30])
def test_lemma_2_travel_never_grows_by_less_than_a_drift(scale):
    distances, travel = scale * 10 ** np.random.default_rng(0).uniform(-12, 0, 5000), np.zeros(5001, np.float32)
    add_up(distances, travel)
    assert (np.diff(travel.astype(np.float64)) >= distances).all()


def test_rows_too_long_for_the_lemmas_get_no_screen():
    X = np.zeros((9, rounding.MAX_SCREENED_COLUMNS + 1), np.uint8)
    X[:, -1] = np.arange(9)
    source, centers = Source(X, 1, reused=True), X[[0, 8]] * 1.0
    assert planner.plan(source, centers, Usage(20, iterated=True)).kind == DIRECT
    assert planner.plan_ranking(source, centers, 2).kind == DIRECT
    assert KMeans.from_centers(centers).predict(X).tolist() == [0] * 5 + [1] * 4


@uncached_kernel
def box_bounds(rows, tree, lower):
    for i in range(rows.shape[0]):
        store(lower, i * FAN, box_squares(rows[i], tree, 0))


@pytest.mark.parametrize("dtype", naive.DTYPES)
def test_lemma_14(dtype):
    """The bound has no allowance, and must hold to the bit."""
    for source, _ in cases(dtype, widths=(1, 2, 3, 7)):
        rows, lower = source.X.astype(np.float64), np.empty((source.n, FAN))
        centers = (rows + rows[::-1] * 1e-9)[:60]
        box_bounds(rows, tree := build_tree(centers), lower)
        squares = naive.squared_distances(rows, centers)
        for leaf, center_ids in enumerate(tree.center_ids):
            assert (lower[:, leaf] <= squares[:, center_ids[center_ids < 60]].min(axis=1)).all()
        assert np.isinf(lower[:, len(tree.leaves) :]).all()


@uncached_kernel
def scan_bounds(desk, centers, row, lower):
    n, k = lower.shape
    for i in range(n):
        error = narrow(desk, i, row)
        for c in range(0, k, TILE_ROWS):
            store(lower, i * k + c, tile_lower(row, error, centers, consecutive(c, TILE_ROWS), desk.cosine))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("tile", ["scan", "scan by cosine"])
def test_lemma_15(check, tile, dtype):
    for source, centers in cases(dtype):
        with np.errstate(over="ignore"):
            rows, centers, cosine = source.X.astype(np.float64), centers.astype(dtype), tile != "scan"
        if not (np.isfinite(centers).all() and centers.any(axis=1).all() and rows.any(axis=1).all()):
            continue
        desk, lower = new_desk(source.n, source.d, cosine=cosine), np.empty((source.n, 16), np.float32)
        desk.staged[:], desk.staged[:, : source.d] = 0, (rows := directions(rows) if cosine else rows)
        scan_bounds(desk, centers, np.empty(round_up(source.d, PANEL), np.float32), lower)
        true, slack = (
            naive.squared_distances(rows, directions(centers) if cosine else centers),
            (source.d + 16) * 2.0**-24,
        )
        # The scan has no upper bound. This one mirrors the lower, to show how much of the allowance is used.
        error = rounding.FRAME_SLACK * np.linalg.norm(rows, axis=1, keepdims=True) + rounding.UNDERFLOW
        root = (np.sqrt(np.abs(lower, dtype=np.float64) + 2 * rounding.UNDERFLOW_SQ) + error) * (
            1 + 2.5 * slack
        ) + error
        check(lower, true, lower + 2 * rounding.COSINE_SLACKS * slack if cosine else root**2)
