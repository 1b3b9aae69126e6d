"""Random swap (Fränti, 2018), with Hartigan's method (1975) as its local search, for dense rows in memory.

Hartigan's method moves one row at a time wherever that lowers the inertia, counting the shift of both means. A row is
visited again only when its own mean or its runner-up's has travelled far enough to matter. That is a search and not a
proof, so Lloyd's algorithm then labels and scores whatever comes out.
"""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Ints
from fastkmeans.compiler.jit import Specialized, inlined, kernel
from fastkmeans.data.weights import Multipliers, multiplier
from fastkmeans.dense.distances import stage_row
from fastkmeans.dense.exact import squared_distance
from fastkmeans.dense.nearest import nearest_centers
from fastkmeans.dense.rows import Rows
from fastkmeans.dense.source import Source
from fastkmeans.simd.arrays import aligned, round_up
from fastkmeans.simd.memory import add_to, consecutive, get, load, put, spread, store
from fastkmeans.simd.ops import (
    bits,
    fma,
    lane,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    splat,
    split,
    sqrt,
    total,
    where,
)
from fastkmeans.simd.target import LANES
from fastkmeans.threads.task import CALL_COST

MEAN_LANES = 8  # means compared at once
FOUR_COLUMNS = 4 * MEAN_LANES  # are summed at once, so that no sum waits for the last

MAX_SWEEPS = 100
HOPEFUL_SWEEPS = 8  # a trial is dropped when this many more sweeps as good as its last would not get it ahead
MIN_GAIN = 1e-9  # of the inertia: anything less may be rounding
NOTABLE = 1e-4  # of the inertia: a swap that gains less is kept, but counts as failed
DRAWS = 16  # swaps drawn at a time


class Partition(NamedTuple):
    """Means lie side by side, and their count is padded to MEAN_LANES with infinite ones."""

    means: Doubles  # (padded k / MEAN_LANES, d, MEAN_LANES)
    sizes: Doubles  # (padded k,): total weights
    travel: Doubles  # (padded k,): how far each mean has moved
    labels: Ints  # (n,)
    rivals: Ints  # (n,): each row's runner-up
    expiry: Doubles  # (n,): its margin over the runner-up, plus the travel of the two at that time
    squares: Doubles  # (n,): its squared distance when last visited


class HartiganScratch(NamedTuple):
    row: Doubles  # (d rounded up to LANES, 1)
    squares: Doubles  # (padded k,)
    offsets: Doubles  # like the means


@inlined
def _measure(means: Doubles, scratch: HartiganScratch) -> None:
    """Write the staged row's squared distances to all means."""
    panels, d, _ = means.shape
    for panel in range(panels):
        sums = splat(0.0, MEAN_LANES)
        if d >= 4:
            block = splat(0.0, FOUR_COLUMNS)
            for j in range(0, d - 3, 4):
                values = spread(scratch.row, consecutive(j, 4), 0, MEAN_LANES)
                spans = load(means, (panel * d + j) * MEAN_LANES, FOUR_COLUMNS) - values
                block = fma(spans, spans, block)
            parts = split(block, MEAN_LANES)
            sums = (parts[0] + parts[1]) + (parts[2] + parts[3])
        for j in range(d & -4, d):
            gaps = load(means, (panel * d + j) * MEAN_LANES, MEAN_LANES) - get(scratch.row, j)
            sums = fma(gaps, gaps, sums)
        store(scratch.squares, panel * MEAN_LANES, sums)


@inlined
def _pull(table: Doubles, means: Doubles, c: int, fraction: float, scratch: HartiganScratch) -> None:
    """Add fraction * (staged row - mean c) to that mean's place in the table."""
    d, chosen = means.shape[1], lane_numbers(MEAN_LANES) == c % MEAN_LANES
    first = c // MEAN_LANES * d * MEAN_LANES
    for j in range(d):
        at = first + j * MEAN_LANES
        old = load(table, at, MEAN_LANES)
        store(table, at, where(chosen, fma(get(scratch.row, j) - load(means, at, MEAN_LANES), fraction, old), old))


@inlined
def _cheapest(squares: Doubles, sizes: Doubles, weight: float, excluded: int) -> tuple[int, float]:
    """The cluster that a row joins at the least cost per unit of weight. With weight 0 that is the nearest."""
    lows, mean_ids = splat(np.inf, MEAN_LANES), lane_numbers(MEAN_LANES)
    for c in range(0, squares.size, MEAN_LANES):
        costs = load(squares, c, MEAN_LANES)
        if weight > 0:
            costs = costs * (load(sizes, c, MEAN_LANES) / (load(sizes, c, MEAN_LANES) + weight))
        better = (costs < lows) & (lane_numbers(MEAN_LANES) != excluded - c)
        lows, mean_ids = where(better, costs, lows), where(better, lane_numbers(MEAN_LANES) + c, mean_ids)
    lowest = least(lows)
    return lane(mean_ids, lowest_bit(bits(lows == lowest))) if lowest < np.inf else maximum(excluded, 0), lowest


@inlined
def _shift(partition: Partition, c: int, weight: float, scratch: HartiganScratch) -> None:
    """Add the measured row to cluster c, or take it out if the weight is negative."""
    size = get(partition.sizes, c) + weight
    _pull(partition.means, partition.means, c, weight / size, scratch)
    put(partition.sizes, c, size)
    put(partition.travel, c, get(partition.travel, c) + sqrt(get(scratch.squares, c)) * maximum(weight, -weight) / size)


@kernel
def sweep(
    rows: Rows, weights: Multipliers, partition: Partition, scratch: HartiganScratch, gain: float, allowed: int
) -> tuple[float, int]:
    """Visit up to `allowed` stale rows of a block. Returns `gain` plus the fall in inertia, and the visits left."""
    travel = partition.travel
    for i in range(rows.first, rows.first + rows.values.shape[0]):
        own, weight = get(partition.labels, i), multiplier(weights, i)
        if get(partition.expiry, i) > get(travel, own) + get(travel, get(partition.rivals, i)):
            continue
        if allowed == 0:
            break
        allowed -= 1
        stage_row(rows, i, scratch.row, 0)
        _measure(partition.means, scratch)
        rival, joining = _cheapest(scratch.squares, partition.sizes, weight, own)
        size = get(partition.sizes, own)
        can_leave = weight > 0 and size - weight > 1e-9 * size
        staying = get(scratch.squares, own) * size / (size - weight) if can_leave else 0.0
        if joining < staying * (1 - 1e-9):
            gain += weight * (staying - joining)
            _shift(partition, own, -weight, scratch)
            _shift(partition, rival, weight, scratch)
            own, rival, staying, joining = rival, own, joining, staying
        put(partition.labels, i, own)
        put(partition.rivals, i, rival)
        put(partition.squares, i, get(scratch.squares, own))
        put(partition.expiry, i, sqrt(joining) - sqrt(staying) + get(travel, own) + get(travel, rival))
    return gain, allowed


@kernel
def swap(
    rows: Rows,
    weights: Multipliers,
    partition: Partition,
    scratch: HartiganScratch,
    inertia: float,
    c: int,
    target: Doubles,
) -> float:
    """Put mean c on the target, (1, d), and hand over the rows that this concerns. Returns `inertia` plus theirs.

    Before the first block, `partition.squares` must be up to date, and the sizes and offsets zero. After the last, the
    means move. A cluster's rows balance about its mean, so only those that change cluster are summed.
    """
    means, (panels, d, _), stop = partition.means, partition.means.shape, rows.first + rows.values.shape[0]
    for j in range(d):
        put(means, (c // MEAN_LANES * d + j) * MEAN_LANES + c % MEAN_LANES, get(target, j))
    for i in range(rows.first, stop):
        old, square, weight = get(partition.labels, i), get(partition.squares, i), multiplier(weights, i)
        own, to_new = old, squared_distance(rows, i, target, 0)
        if old == c or to_new < square:
            stage_row(rows, i, scratch.row, 0)
            own, square = c, to_new
            if old == c:
                _measure(means, scratch)
                own, square = _cheapest(scratch.squares, partition.sizes, 0.0, -1)
            else:
                _pull(scratch.offsets, means, old, -weight, scratch)
            _pull(scratch.offsets, means, own, weight, scratch)
            put(partition.labels, i, own)
        if own != old or own == c or get(partition.rivals, i) == c or to_new < 2 * square:
            put(partition.expiry, i, -np.inf)
        put(partition.sizes, own, get(partition.sizes, own) + weight)
        inertia += weight * square
    for panel in range(panels if stop == partition.labels.size else 0):
        sizes, shifts = load(partition.sizes, panel * MEAN_LANES, MEAN_LANES), splat(0.0, MEAN_LANES)
        for at in range(panel * d * MEAN_LANES, (panel + 1) * d * MEAN_LANES, MEAN_LANES):
            step = where(sizes > 0.0, load(scratch.offsets, at, MEAN_LANES) / sizes, 0.0)
            add_to(means, at, step)
            shifts = fma(step, step, shifts)
        add_to(partition.travel, panel * MEAN_LANES, sqrt(shifts))
        inertia -= total(shifts * sizes)
    return inertia


def _visit_cost(d: int, k: int) -> float:
    return 40 + d / 2 + round_up(k, MEAN_LANES) * (d + 10) / 9


def trial_cost(n: int, d: int, k: int) -> float:
    """Each row is read for the swap, those of about six clusters are visited after it, and all after a success."""
    return 20_000 + n * (25 + d / 2 + _visit_cost(d, k) * min(1, 6 / k + 0.03))


class SwapSearch:
    """Holds the best partition so far, and a copy on which swaps are tried. `centers` are the means of `labels`."""

    def __init__(self, source: Source, weights: Multipliers, centers: Doubles, sizes: Doubles, labels: Ints) -> None:
        self._weights, (k, d) = weights.values if weights.given else 1.0, centers.shape
        self._multipliers = weights
        padded = round_up(k, MEAN_LANES)
        self._source, self._k, self._visit_cost = source, k, _visit_cost(d, k)
        self._sweep, self._swap = Specialized(sweep), Specialized(swap)
        distances, indices = nearest_centers(source, centers, 2)
        strayed = indices[:, 0] != labels  # rows that Lloyd's next iteration would have moved
        indices[strayed, 1] = indices[strayed, 0]
        means = np.vstack([centers, np.full((padded - k, d), np.inf)]).reshape(-1, MEAN_LANES, d).mT
        fractions = self._weights / np.maximum(sizes[indices.T], np.finfo(float).tiny ** 0.5)
        staying, joining = distances.T / np.sqrt([np.maximum(1 - fractions[0], 1e-9), 1 + fractions[1]])
        by_row = indices[:, 1].astype(np.int32), np.where(strayed, -np.inf, joining - staying), distances[:, 0] ** 2
        self._best = Partition(
            aligned(means.shape, np.float64, means),
            np.append(sizes, np.zeros(padded - k)),
            np.zeros(padded),
            labels.copy(),
            *by_row,
        )
        shapes = (round_up(d, LANES), 1), (padded,), means.shape
        self._scratch = HartiganScratch(*(aligned(shape, np.float64) for shape in shapes))
        self._descend(self._best, np.inf)

    @property
    def centers(self) -> Doubles:
        return np.concatenate(self._best.means.transpose(0, 2, 1))[: self._k].copy()

    def search(self, n_failures: int, random: np.random.Generator) -> float:
        """Try swaps until this many in a row have failed, or four times as many have been tried."""
        trial, failures = Partition._make(aligned(array.shape, array.dtype) for array in self._best), 0
        inertia = self._refresh()
        swaps: list[tuple[int, Doubles]] = []
        for _ in range(4 * n_failures):
            if failures == n_failures or inertia == 0:
                break
            swaps = swaps or self._draw_swaps(random)
            for array, original in zip(trial, self._best, strict=True):
                np.copyto(array, original)  # type: ignore[arg-type]
            trial.sizes.fill(0)
            self._scratch.offsets.fill(0)
            start, chosen, failures = 0.0, swaps.pop(), failures + 1
            for rows in self._source.blocks():
                start = self._swap(rows, self._multipliers, trial, self._scratch, start, *chosen)
            if self._descend(trial, start - inertia * (1 - MIN_GAIN)):
                self._best, trial = trial, self._best
                before, inertia, swaps = inertia, self._refresh(), []
                failures *= inertia > before * (1 - NOTABLE)
        return inertia

    def _sweep_blocks(self, partition: Partition, allowed: int) -> tuple[float, int]:
        gain = 0.0
        for rows in self._source.blocks():
            gain, allowed = self._sweep(rows, self._multipliers, partition, self._scratch, gain, allowed)
        return gain, allowed

    def _descend(self, partition: Partition, deficit: float) -> bool:
        """Sweep until no row moves, or a finite deficit looks hopeless. Returns whether it was made up."""
        allowed = int(CALL_COST / self._visit_cost) + 1
        for _ in range(MAX_SWEEPS):
            gain, left = self._sweep_blocks(partition, allowed)
            deficit -= gain
            if (gain == 0 and left) or HOPEFUL_SWEEPS * gain < deficit < np.inf:
                break
        return deficit < 0

    def _refresh(self) -> float:
        """Visit every row until none moves, so that their distances are current. Returns the inertia."""
        for _ in range(MAX_SWEEPS):
            self._best.expiry.fill(-np.inf)
            if self._sweep_blocks(self._best, self._source.n)[0] == 0:
                break
            self._descend(self._best, np.inf)
        self._running = np.cumsum(self._best.squares * self._weights)
        return float(self._running[-1])

    def _draw_swaps(self, random: np.random.Generator) -> list[tuple[int, Doubles]]:
        """Centres that are cheap to lose, each with a row that is far from its centre."""
        best = self._best
        margins = np.maximum(best.expiry - best.travel[best.labels] - best.travel[best.rivals], 0)
        losses = margins * (margins + 2 * np.sqrt(best.squares))
        utility = np.bincount(best.labels, losses * self._weights, self._k)
        pairs = random.integers(self._k, size=(2, DRAWS))
        centers = np.where(utility[pairs[0]] < utility[pairs[1]], pairs[0], pairs[1])
        targets = np.searchsorted(self._running[:-1], random.random(DRAWS) * self._running[-1], side="right")
        return list(zip(centers.tolist(), self._source.take(targets)[:, None], strict=True))
