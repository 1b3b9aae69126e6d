"""MiniBatchKMeans."""

import math
import warnings
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Doubles, Random
from fastkmeans.algorithms.lloyd import best_of, conclude
from fastkmeans.algorithms.minibatch import Schedule, descend, finish
from fastkmeans.algorithms.seeding import spawn
from fastkmeans.algorithms.stream import Stream, find_lone_rows, measure_weights
from fastkmeans.data.protocol import Data, LocalData
from fastkmeans.data.weights import weighted_sum
from fastkmeans.estimators.base import CenterModel, check_width
from fastkmeans.estimators.inputs import (
    check_enough_rows,
    check_room,
    like_rows,
    open_data,
    require_in_memory,
    result_dtype,
)
from fastkmeans.estimators.parameters import BOOLEAN, COUNT, NON_NEGATIVE, NONE, RULES, integer, make_random

SEED_TRIALS = 16  # for each seed; on a small sample they cost little more than 2 + log(k), and give better seeds
MAX_RESEEDINGS = 2  # of a first batch with outliers; heavy tails would offer new ones for ever


class MiniBatchKMeans(CenterModel):
    """K-means from small random batches, or from a stream of them.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, n_jobs
        As in `KMeans`.
    max_iter : int, default=100
        The most passes' worth of rows to draw.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        End `fit` with one Lloyd iteration over all rows, and keep `labels_` and their `inertia_`.
    tol : float, default=0.0
        If positive, stop when a step's squared shifts sum to at most this share of the columns' mean variance.
    max_no_improvement : int or None, default=10
        Stop after this many steps in which the smoothed error did not fall.
    init_size : int or None, default=None
        The rows to seed on. None means 3 * batch_size, or 3 * n_clusters if that is below n_clusters.
    n_init : "auto" or int, default="auto"
        How many seedings to compare before the one descent. "auto" is 3 for "random" or a callable, else 1.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the largest centre's weight is moved to a random row.
        A small cluster is spared if its loss would cost more than an average cluster's inertia.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`; after `partial_fit`, for the last batch. Without `compute_labels`, the inertia is an estimate.
    n_iter_ : int
        Passes' worth of rows that `fit` drew.
    n_steps_ : int
    cluster_weights_ : ndarray of shape (n_clusters,)
        The weight that each centre has absorbed.
    mean_error_ : float
        The recent mean squared distance of a row, against which `partial_fit` notices a new kind of rows.
    n_samples_seen_ : int
        The rows of positive weight in all batches so far.
    typical_weight_ : float
        The geometric mean of their weights.
    stray_centers_ : ndarray of shape (at most 32, n_features)
        Far groups of rows that `partial_fit` holds aside, since they weigh too little to earn a centre.
    stray_weights_ : ndarray of shape (at most 32,)
    running_means_ : ndarray of shape (n_clusters, n_features)
        After `partial_fit` on float32 data, the centres in float64, so that small updates are not rounded away.
    """

    _rules: ClassVar = {
        **RULES,
        "batch_size": COUNT,
        "compute_labels": BOOLEAN,
        "max_no_improvement": integer(0) | NONE,
        "init_size": COUNT | NONE,
        "reassignment_ratio": NON_NEGATIVE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | Random | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres. The parameters are those of `KMeans.fit`, with X in memory or memory-mapped."""
        with self._fitting(X) as rows:
            access, random = self._access(reused=False), spawn(make_random(self.random_state))
            rows, columns = self._columns_to_fit(require_in_memory(rows, "MiniBatchKMeans"), self.n_clusters, access, 1)
            data = cast(LocalData, open_data(rows, sample_weight, access))
            centers = self._first_centers(rows, data, self._count_starts(default=3), random)
            n, size = rows.shape[0], min(int(self.batch_size), rows.shape[0])
            # Batches may miss a bad row, so without a last pass there is a first one.
            whole = data.start().assign(centers[:1].copy()) if self.tol or not self.compute_labels else None
            tolerance = self.tol * columns.fraction * data.variance(whole) if whole and self.tol else 0.0
            schedule = Schedule(
                self.max_iter * n // size,
                size,
                tolerance,
                self.max_no_improvement,
                self.reassignment_ratio,
                bool(self.verbose),
            )
            counts, self.n_steps_, self.mean_error_ = descend(data, centers, schedule, random, self.n_jobs)
            self.n_iter_, self.n_samples_seen_ = math.ceil(self.n_steps_ * size / n), self.n_steps_ * size
            weight, count, self.typical_weight_ = measure_weights(data)
            self.cluster_weights_ = counts * (weight / count)
            self.stray_centers_, self.stray_weights_ = np.empty((0, columns.width)), np.empty(0)
            for stale in ("labels_", "running_means_"):
                self.__dict__.pop(stale, None)
            if self.compute_labels:
                self._publish(finish(data, centers, result_dtype(rows)), rows, columns)
            else:
                self.cluster_centers_, self.inertia_ = (
                    columns.widen(like_rows(centers, rows)),
                    self.mean_error_ * weight,
                )
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the centres with one batch. The first batch seeds them, and needs at least `n_clusters` rows.

        Each centre is the running mean of its rows. Rows that the centres serve far worse than usual form new clusters,
        and the cheapest clusters are merged to make room, so a sorted stream does about as well as a shuffled one.
        A new cluster needs the weight of up to 16 rows for that, so outliers neither take a centre nor move one far.
        """
        begun = "cluster_weights_" in vars(self)
        with self._fitting(X, reset=not begun) as rows:
            access = self._access(reused=False)
            batch = cast(LocalData, open_data(require_in_memory(rows, "MiniBatchKMeans"), sample_weight, access))
            stream = self._resume(rows) if begun else self._begin(rows, batch)
            measure = batch.measurer()
            stream.step(batch, measure, self.reassignment_ratio, self._step_random, self.n_jobs, bool(self.verbose))
            like = getattr(self.cluster_centers_, "dtype", None) if begun else result_dtype(rows)
            if like == np.float32:
                self.cluster_centers_, self.running_means_ = stream.means.astype(np.float32), stream.means
            else:
                self.cluster_centers_ = stream.means
                self.__dict__.pop("running_means_", None)
            self.cluster_weights_, self.stray_centers_, self.stray_weights_ = (
                stream.weights,
                stream.strays,
                stream.stray_weights,
            )
            self.mean_error_, self.n_samples_seen_, self.n_steps_ = stream.mean_inertia, stream.n_rows, stream.n_steps
            self.typical_weight_ = stream.typical_weight
            if self.compute_labels:
                self.labels_, squares = measure(self.cluster_centers_.astype(np.float64, copy=False))
                self.inertia_ = weighted_sum(squares, batch.weights)
            else:
                self.__dict__.pop("labels_", None)
        return self

    def _begin(self, rows: Any, batch: LocalData) -> Stream:
        """Seed again without the rows that got a seed to themselves: k-means++ is drawn to outliers."""
        (n, d), k, self.n_steps_ = rows.shape, int(self.n_clusters), 0
        self._count_starts(default=1)  # for its warning
        check_enough_rows(n, k)
        check_room(rows, k, self._access(reused=False))
        random, typical = self._step_random(), batch
        centers = self._first_centers(rows, batch, 1, random)
        for _ in range(MAX_RESEEDINGS if isinstance(self.init, str) and self.init == "k-means++" else 0):
            if not (lone := find_lone_rows(typical, centers)).any():
                break
            typical = typical.subset(typical.part(np.flatnonzero(~lone)))
            centers = self._first_centers(None, typical, 1, random)
        return Stream(centers, np.zeros(k), np.empty((0, d)), np.empty(0), np.inf, 0, 1.0, 0)

    def _resume(self, rows: Any) -> Stream:
        """`cluster_centers_` has the last word wherever it is not the rounding of the running means."""
        centers, weights = self._checked_centers(), np.asarray(self.cluster_weights_, np.float64)
        check_width(rows, centers)
        if weights.shape != (len(centers),):
            raise ValueError("cluster_centers_ and cluster_weights_ differ in length.")
        if (running := vars(self).get("running_means_")) is not None and running.shape == centers.shape:
            np.copyto(centers, running, where=running.astype(np.float32) == centers)
        strays = self.stray_centers_, self.stray_weights_
        return Stream(
            centers, weights, *strays, self.mean_error_, self.n_samples_seen_, self.typical_weight_, self.n_steps_
        )

    def _restore(self, state: dict[str, Any], version: int) -> None:
        if version < 2 and "cluster_weights_" in state:
            state["stray_centers_"], state["stray_weights_"] = np.empty((0, state["n_features_in_"])), np.empty(0)
            state["typical_weight_"] = 1.0  # the weights were not recorded, so the rows are counted as if they had none
            state["n_samples_seen_"] = max(1, round(float(np.sum(state["cluster_weights_"]))))
        super()._restore(state, version)

    def _step_random(self) -> np.random.Generator:
        """Draws that differ from step to step and need no state in the model."""
        if isinstance(self.random_state, int | np.integer):
            return np.random.default_rng([self.random_state, self.n_steps_])
        return spawn(make_random(self.random_state))

    def _first_centers(self, rows: Any, data: Data, n_starts: int, random: np.random.Generator) -> Doubles:
        """The best of a few seedings, each on its own sample, as judged on the first sample."""
        k, size = int(self.n_clusters), self.init_size or 3 * min(self.batch_size, data.shape[0])
        if size < k and self.init_size:
            message = (
                f"init_size={size} should be larger than n_clusters={k}. Setting it to min(3*n_clusters, n_samples)"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        check: Data | None = None

        def seed(start: int) -> Doubles:
            nonlocal check
            drawn = data.sample(size if size >= k else 3 * k, random)
            sample, called = data.subset(drawn), callable(self.init)
            check, state = check or sample, np.random.RandomState(random.bit_generator) if called else random
            centers = self._seed(
                rows[drawn.indices] if called else None, sample, k, state, n_trials=SEED_TRIALS
            ).centers
            if self.verbose:
                print(f"Init {start}/{n_starts} with method {self.init}")
                print(f"Inertia for init {start}/{n_starts}: {check.inertia(centers)}")
            return centers

        if n_starts == 1:
            return seed(1)
        starts = map(seed, range(1, n_starts + 1))
        return best_of(conclude(cast(Data, check).start(), centers, []) for centers in starts).centers
