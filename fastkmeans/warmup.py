"""Compile every kernel ahead of its first use."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from fastkmeans.algorithms.seeding import greedy_plusplus
from fastkmeans.data.base import Access
from fastkmeans.data.dense import Dense
from fastkmeans.engine import planner
from fastkmeans.engine.assigner import make_screen
from fastkmeans.engine.seeder import MIN_INT8_COLUMNS
from fastkmeans.engine.source import NATIVE, Source


def warm_up(dtypes: Iterable[DTypeLike] = NATIVE) -> None:
    """Fill the on-disk cache of kernels, so that no later process on this kind of CPU has to compile.

    Parameters
    ----------
    dtypes : iterable of dtypes, default=(float64, float32, float16, uint8)
        Data of any other dtype runs on the kernels of one of these.
    """
    for dtype in dtypes:
        for d in (2, MIN_INT8_COLUMNS):
            _exercise(np.random.default_rng(0).integers(200, size=(5000, d)).astype(dtype))


def _exercise(X: np.ndarray) -> None:
    data = Dense(X, None, Access(n_jobs=1))
    centers = greedy_plusplus(data, 3, np.random.default_rng(0)).centers
    centers[2] = 1e9  # an empty cluster, and then an anchor far from its rows
    run = data.start()
    run.assign(centers)
    run.refill(centers, np.array([2]))
    for dtype in {np.dtype(np.float64), X.dtype if X.dtype == np.float32 else np.dtype(np.float64)}:
        data.distances(centers, dtype)
    data.nearest(centers, 2)
    source = Source(X, 1, reused=True)
    kinds: list[planner.Kind] = ["direct", "narrow", "wide"]
    for kind in [*kinds, "wide int8"] if planner.int8_usable(source.d) else kinds:
        screen = make_screen(source, centers, planner.Plan(kind, 1), reused=True, bounded=True)
        screen.aim(centers, np.ones(len(centers)))
        for rows in source.blocks():
            screen.assign(rows, run.labels, labelled=True)
