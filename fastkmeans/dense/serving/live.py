"""Centres that their owner may edit in place at any time, so that every call has to read them."""

from typing import Any

import numpy as np

from fastkmeans._typing import Array
from fastkmeans.dense.costs import COSTS
from fastkmeans.dense.serving.finder import DOUBLE, MAX_ROWS, SINGLE, Crew, Finder, Scanner, make_finder
from fastkmeans.dense.serving.scan import count_changes
from fastkmeans.simd.arrays import aligned, read_only

FLOATS = (SINGLE, DOUBLE)
SHARED_BYTES = 2**19  # from this size on, threads compare two copies sooner than `memcmp` does
# A scan reads the centres once and a comparison twice, so a scan wins for this many rows, less what it spends on each
# centre, which is as much as on these bytes. Timed on 6 kB to 80 MB of centres.
SCANS_PER_COMPARISON, CENTER_BYTES = 3.4, 230
MIN_SCANNED_VALUES = 2**12  # fewer are copied and checked at once, so a single call need not wait for the compiler
PATIENCE = 2  # calls that go without codes, since making them costs several calls and the centres may not last
SNAPSHOT_SIZE = 2  # a copy and its codes, in sizes of the centres


def is_readable(centers: Any) -> bool:
    """Whether the kernels can read these centres where they are."""
    plain = type(centers) is np.ndarray and centers.ndim == 2 and centers.size > 0
    return plain and centers.dtype in FLOATS and (flags := centers.flags).c_contiguous and flags.aligned


class Copy:
    """The centres as they were, which can tell exactly whether an array is still the same."""

    def __init__(self, centers: Array, n_jobs: int | None) -> None:
        """The centres must be `is_readable`."""
        self._bytes = centers.tobytes() if centers.nbytes < SHARED_BYTES else None
        self.centers = read_only(aligned(centers.shape, centers.dtype, centers))
        self._words, self._n_jobs = self.centers.view(np.int32).ravel(), n_jobs
        self._idle: list[Crew] = []

    def matches(self, centers: Array) -> bool:
        own = self.centers
        if centers.shape != own.shape or centers.dtype != own.dtype or not centers.flags.c_contiguous:
            return False
        if self._bytes is not None:
            return self._bytes.startswith(centers)  # type: ignore[arg-type]  # a comparison without a copy
        try:
            crew = self._idle.pop()
        except IndexError:
            crew = Crew(self._n_jobs)
        size, cost = own.nbytes // 4, 8 * COSTS.cached_byte
        args = (self._words, read_only(centers, np.int32).ravel())
        changes = crew.task(count_changes, size * cost).run(args, range(0, size, 2**15), cost)
        self._idle.append(crew)
        return not changes


class LiveFinder:
    """Answers for one array of centres, by a scan or from a snapshot that it has just found to be up to date."""

    def __init__(self, centers: Array, cosine: bool, n_jobs: int | None, memory: int | None) -> None:
        self._shape, self._cosine, self._n_jobs = centers.shape, cosine, n_jobs
        self._scanner = Scanner(centers.shape, cosine, n_jobs)
        self._scannable = centers.size >= MIN_SCANNED_VALUES
        row_bytes = centers.shape[1] * centers.itemsize
        self._scanned_rows = self._scannable * int(SCANS_PER_COMPARISON * row_bytes / (row_bytes + CENTER_BYTES))
        self._affordable = memory is None or SNAPSHOT_SIZE * centers.nbytes <= memory
        self._snapshot: tuple[Copy, Finder] | None = None
        self._calls = 0  # that a snapshot would have served

    def find(self, X: Array, count: int, centers: Array) -> Any:
        """As `Finder.find`, for an X of two dimensions."""
        if self._scanned_rows < len(X) <= MAX_ROWS:
            if (snapshot := self._snapshot) is not None:
                if snapshot[0].matches(centers):
                    return snapshot[1].find(X, count)
                self._snapshot, self._calls = None, 0
            self._calls += 1
            if self._calls > PATIENCE and self._affordable and is_readable(centers):
                copy = Copy(centers, self._n_jobs)
                self._snapshot = snapshot = copy, make_finder(copy.centers, self._cosine, self._n_jobs)
                return snapshot[1].find(X, count)
        if centers.shape != self._shape or not self._scannable or not is_readable(centers):
            return None
        return self._scanner.find(X, count, centers)
