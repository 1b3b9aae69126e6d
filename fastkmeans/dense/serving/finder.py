"""The kernels' memory, and the choice of threads. For small work, this Python is most of the time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastkmeans._typing import Array
from fastkmeans.compiler.jit import Specialized
from fastkmeans.data.cosine import directions
from fastkmeans.dense.costs import COSTS, exact_cost
from fastkmeans.dense.planner import int8_suits
from fastkmeans.dense.ranking import SECTION, as_table, new_ranking_scratch
from fastkmeans.dense.serving import coded, scan, tree
from fastkmeans.dense.serving.desk import EMPTY_CALL, MAX_COUNT, Call, new_desk
from fastkmeans.rounding import MAX_SCREENED_COLUMNS, MAX_VALUE
from fastkmeans.simd.arrays import aligned, read_only, round_up
from fastkmeans.simd.pinned import Pinned
from fastkmeans.simd.target import LANES, TILE_ROWS
from fastkmeans.threads import task
from fastkmeans.threads.task import Task, count_threads, interruptible

LABELS = 0  # in place of a count, it asks for labels alone
MAX_ROWS = 4096  # more repay the setting up of a screen that is chosen for them
MAX_VALUES = 2**22  # of the rows, which may have to be converted whole
SCANNED_ROWS = 8  # the most that meet centres without codes
WIDE_BATCH, CACHED_BYTES = 32, 2**20  # the rows that share one reading of codes that are larger than this
SCALED_VALUES = 2**20  # up to this many, the directions of the centres are kept, and not computed as they are needed
OPENED_GROWTH = 1.6  # with each column, of the leaves that a row opens among normally distributed centres
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
NO_SINGLES, NO_DOUBLES, NO_LABELS, NO_DISTANCES, NO_INDICES = EMPTY_CALL


def _as_call(singles: Array, doubles: Array, *results: Array) -> Call:
    """A `Task` compiles for the types that it gets, and a writable array has another."""
    if len(singles):
        return Call._make((read_only(singles), doubles, *results))
    return Call._make((singles, read_only(doubles), *results))


class Crew:
    """The memory of one call at a time, for the calling thread and its helpers."""

    here: Pinned  # the kernel that answers on the calling thread alone

    def __init__(self, n_jobs: int | None, new_scratch: Callable[[], Any] | None = None) -> None:
        self._n_jobs, self._new_scratch = n_jobs, new_scratch
        self._tasks: dict[tuple[Any, int], Task] = {}
        self.answer = Specialized(coded.answer_bounded)

    def task(self, kernel: Callable[..., int], work: float) -> Task:
        """A crew outlives any limit on threads, so it asks for that on each call that could use them.

        The number that the work deserves is rounded to a power of two, since each has its own scratch.
        """
        shares = int(work / (task.THREAD_COST * task.AWAKE_FRACTION))
        threads = min(count_threads(self._n_jobs), 1 << shares.bit_length()) if shares else 1
        if (found := self._tasks.get((kernel, threads))) is None:
            found = self._tasks[kernel, threads] = Task(kernel, threads, self._new_scratch)
        return found

    def split_centers(self, kernel: Callable[..., int], args: tuple[Any, ...], work: float) -> tuple[int, Any]:
        """Let threads bound the distances of one batch. Returns their result, and the scratch that has the bounds."""
        shared = self.task(kernel, work)
        bounds = shared.scratches[0][1].bounds
        sections = bounds.lows.shape[1]
        return shared.run((*args, bounds), range(0, sections, sections // 16 + 1), work / sections), shared.scratches[0]


class Finder:
    """Finds the nearest of k centres for any number of calling threads.

    A call takes an idle crew from a list, which needs no lock. If it is interrupted, that crew is simply lost. With
    no `most_rows`, this class itself serves to decline every call.
    """

    def __init__(self, shape: tuple[int, ...], most_rows: int) -> None:
        self._k, self._d = shape
        self._most_rows, self._most_count = min(most_rows, MAX_VALUES // self._d), min(self._k, MAX_COUNT)
        self._row_cost, self._place_cost = np.inf, 0.0  # of a row, and of each place in its ranking
        # Of a row that ties with every centre. It must not keep Ctrl-C waiting either.
        self._tied_cost = self._k * (2 * exact_cost(self._d) + COSTS.rival)
        self._idle: list[Crew] = []

    def find(self, X: Any, count: int, centers: Any = None) -> Any:
        """The labels, or the distances and indices of the `count` nearest. None leaves X to the back ends."""
        if type(X) is not np.ndarray or X.ndim != 2:
            return None
        n, d = X.shape
        if d != self._d or not 0 < n <= self._most_rows or count > self._most_count:
            return None
        if X.dtype is SINGLE:
            singles, doubles = X if X.flags.c_contiguous else X.copy(), NO_DOUBLES
        elif X.dtype.kind in "fiub" and X.itemsize <= 8:
            singles, doubles = NO_SINGLES, np.ascontiguousarray(X, DOUBLE)
        else:
            return None
        if count:
            labels = NO_LABELS
            found = distances, indices = np.empty((n, count)), np.empty((n, count), np.int64)
        else:
            found = labels = np.empty(n, np.int32)  # type: ignore[assignment]
            distances, indices = NO_DISTANCES, NO_INDICES
        try:
            crew = self._idle.pop()
        except IndexError:
            crew = None
        crew = crew or self._new_crew()  # outside the handler, so that its errors do not tell of this one
        if (work := n * (self._row_cost + (count or 1) * self._place_cost)) < COSTS.shared_call:
            invalid = (here := crew.here).code(here.address, singles, doubles, labels, distances, indices)
        else:
            invalid = self._share(crew, (singles, doubles, labels, distances, indices), n, work, centers)
        self._idle.append(crew)
        return None if invalid else found

    def _new_crew(self) -> Crew:
        raise NotImplementedError

    def _share(self, crew: Crew, arrays: tuple[Array, ...], n: int, work: float, centers: Any) -> int:
        """Answer on as many threads as the work deserves. Returns 0 if that succeeds."""
        raise NotImplementedError

    def _split_rows(self, shared: Task, args: tuple[Any, ...], n: int, grain: int, work: float) -> int:
        cost = max(work / n, self._tied_cost)
        whole_tiles = round_up(interruptible(grain, cost / 2), TILE_ROWS)
        return shared.run(args, range(0, n, min(grain, whole_tiles)), cost)


class TreeFinder(Finder):
    def __init__(self, centers: Array, cosine: bool, n_jobs: int | None) -> None:
        super().__init__(centers.shape, MAX_ROWS)
        self._tree, self._cosine, self._n_jobs = tree.build_tree(centers), cosine, n_jobs
        opened = min(len(self._tree.leaves), math.log2(self._k) / 4 * OPENED_GROWTH ** (self._d - 1))
        walking = COSTS.tree_node * (1 + opened) * (1 + self._d / 4)
        strip = COSTS.tree_node * (1 + cosine) + self._k * (3 * self._d + 2) * COSTS.strip_operation / LANES
        self._place_cost = COSTS.rival + walking / 10
        self._row_cost = strip - self._place_cost if self._tree.centers.size else walking

    def _new_crew(self) -> Crew:
        crew = Crew(self._n_jobs, new_scratch := partial(_new_tree_scratch, self._d, self._cosine))
        crew.here = Pinned(tree.walk_here, (self._tree, new_scratch()), EMPTY_CALL)
        return crew

    def _share(self, crew: Crew, arrays: tuple[Array, ...], n: int, work: float, centers: Any) -> int:
        grain = tree.FAN if n > 4 * tree.FAN else n // 8 + 1
        return self._split_rows(crew.task(tree.walk_together, work), (_as_call(*arrays), self._tree), n, grain, work)


class CodeFinder(Finder):
    def __init__(self, centers: Array, stored: Array, cosine: bool, n_jobs: int | None, *, int8: bool) -> None:
        """`centers` are float64, and directions under cosine. They come from the `stored` ones, which never change."""
        super().__init__(centers.shape, MAX_ROWS)
        scaled = cosine and centers.size <= SCALED_VALUES
        table = as_table(aligned(centers.shape, DOUBLE, centers)) if scaled else as_table(stored, unscaled=cosine)
        self._coded, self._n_jobs = coded.encode_centers(centers, table, n_jobs, int8=int8), n_jobs
        entries = self._coded.panels.entries
        self._batch = WIDE_BATCH if entries.nbytes > CACHED_BYTES and entries.shape[1] >= WIDE_BATCH else TILE_ROWS
        self._new_scratch = partial(_new_scratch, self._batch, self._k, self._d, cosine, int8)
        self._tile_cost = len(entries) * (entries.shape[1] + COSTS.served_panel) * COSTS.yinyang_entry / LANES
        self._reading = entries.nbytes * COSTS.cached_byte * (entries.nbytes > CACHED_BYTES / 2)
        self._place_cost = 2 * (exact_cost(self._d) + COSTS.rival)
        self._row_cost = self._tile_cost + self._reading + COSTS.yinyang_row + self._d

    def _new_crew(self) -> Crew:
        crew = Crew(self._n_jobs, self._new_scratch)
        crew.here = Pinned(coded.screen_here, (self._coded, self._new_scratch()), EMPTY_CALL)
        return crew

    def _share(self, crew: Crew, arrays: tuple[Array, ...], n: int, work: float, centers: Any) -> int:
        call = _as_call(*arrays)
        if n <= interruptible(self._batch, self._tied_cost / 2) and self._reading and self._k > SECTION:
            _, scratch = crew.split_centers(coded.bound_together, (call, self._coded), work)
            return crew.answer(call, self._coded.frame.scale, self._coded.table, scratch)
        grain = min(round_up(n // 4 + 1, TILE_ROWS), self._batch) if self._reading else round_up(n // 32 + 1, TILE_ROWS)
        return self._split_rows(crew.task(coded.screen_together, work), (call, self._coded), n, grain, work)


class Scanner(Finder):
    """Holds no centres. Each call brings its own, as a C-contiguous array of this shape in float32 or float64."""

    def __init__(self, shape: tuple[int, ...], cosine: bool, n_jobs: int | None) -> None:
        super().__init__(shape, SCANNED_ROWS)
        self._cosine, self._n_jobs = cosine, n_jobs

    def _new_crew(self) -> Crew:
        new_scratch = partial(_new_scratch, SCANNED_ROWS, self._k, self._d, self._cosine, True)  # no code is made
        crew = Crew(self._n_jobs, new_scratch)
        crew.here = Pinned(scan.scan_here, new_scratch(), (tuple(EMPTY_CALL), NO_SINGLES, NO_DOUBLES))
        return crew

    def _share(self, crew: Crew, arrays: tuple[Array, ...], n: int, work: float, centers: Any) -> int:
        work = (n + 1) * centers.nbytes * COSTS.scanned_byte + n * self._k * COSTS.scanned_center
        if work < COSTS.shared_call or self._k <= SECTION:
            if centers.itemsize == 4:
                return crew.here.code(crew.here.address, arrays, centers, NO_DOUBLES)
            return crew.here.code(crew.here.address, arrays, NO_SINGLES, centers)
        call, table = _as_call(*arrays), as_table(centers, unscaled=self._cosine)
        invalid, scratch = crew.split_centers(scan.scan_together, (call, table), work)
        return invalid or crew.answer(call, 1.0, table, scratch)


def _new_tree_scratch(d: int, cosine: bool) -> tuple[Any, ...]:
    return new_desk(tree.FAN, d, cosine=cosine), aligned((tree.SPARE_VALUES,), DOUBLE, 0)


def _new_scratch(batch: int, k: int, d: int, cosine: bool, int8: bool) -> coded.Scratch:
    return new_desk(batch, d, cosine=cosine), new_ranking_scratch(batch, k, d, int8=int8)


def make_finder(stored: Array, cosine: bool, n_jobs: int | None) -> Finder:
    """For float32 or float64 centres that never change. If they are not sound, it declines every call."""
    if stored.shape[1] > MAX_SCREENED_COLUMNS or not max(float(stored.max()), -float(stored.min())) < MAX_VALUE:
        return Finder(stored.shape, 0)
    centers = directions(stored) if cosine else stored.astype(DOUBLE, copy=False)
    if stored.shape[1] <= tree.MAX_TREE_COLUMNS:
        return TreeFinder(centers, cosine, n_jobs)
    return CodeFinder(centers, stored, cosine, n_jobs, int8=int8_suits(centers))
