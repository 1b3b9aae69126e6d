"""MiniBatchKMeans."""

import math
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans.algorithms.minibatch import REASSIGN_EVERY, SURPRISE, Means, Schedule, descend, finish
from fastkmeans.algorithms.seeding import Random, sample_rows, spawn
from fastkmeans.data.base import Data
from fastkmeans.estimators.base import CenterModel
from fastkmeans.estimators.inputs import (
    check_enough_rows,
    check_rows,
    like_rows,
    open_data,
    require_in_memory,
    result_dtype,
)
from fastkmeans.estimators.parameters import BOOLEAN, COUNT, NON_NEGATIVE, NONE, RULES, integer, make_random
from fastkmeans.kernels.rows import Doubles
from fastkmeans.totals import Totals

SEED_TRIALS = 16  # for each seed; on a small sample they cost little more than 2 + log(k), and give better seeds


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
        with self._fitting():
            rows = require_in_memory(check_rows(X, self), "MiniBatchKMeans")
            data, random = (
                open_data(rows, sample_weight, self._access(reused=False)),
                spawn(make_random(self.random_state)),
            )
            means = Means(
                self._first_centers(rows, data, self._count_starts(default=3), random),
                np.zeros(self.n_clusters),
                self.n_jobs,
            )
            n, size = rows.shape[0], min(int(self.batch_size), rows.shape[0])
            # Batches may miss a bad row, so without a last pass there is a first one.
            whole = data.start().assign(means.centers[:1]) if self.tol or not self.compute_labels else None
            tolerance = self.tol * data.variance(whole) if whole and self.tol else 0.0
            schedule = Schedule(
                self.max_iter * n // size,
                size,
                tolerance,
                self.max_no_improvement,
                self.reassignment_ratio,
                bool(self.verbose),
            )
            self.n_steps_, self.mean_error_ = descend(data, means, schedule, random)
            self.n_iter_, self.cluster_weights_ = math.ceil(self.n_steps_ * size / n), means.weights
            if self.compute_labels:
                self._publish(finish(data, means.centers, result_dtype(rows)), rows)
            else:
                self.__dict__.pop("labels_", None)
                self.cluster_centers_ = like_rows(means.centers, rows)
                self.inertia_ = self.mean_error_ * (n if data.weights is None else float(data.weights.sum()))
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the centres with one batch. The first batch seeds them, and needs at least `n_clusters` rows.

        A batch that the centres serve far worse than earlier ones is clustered on its own and merged in, so a sorted
        stream does about as well as a shuffled one.
        """
        with self._fitting():
            if hasattr(self, "cluster_weights_"):
                rows, batch, centers = self._open(X, sample_weight)
                if self.cluster_weights_.shape != (len(centers),):
                    raise ValueError("cluster_centers_ and cluster_weights_ differ in length.")
            else:
                rows = check_rows(X, self)
                batch, self.n_steps_, self.mean_error_ = (
                    open_data(rows, sample_weight, self._access(reused=False)),
                    0,
                    np.inf,
                )
                self._count_starts(default=1)  # for its warning
                centers = self._first_centers(rows, batch, 1, self._step_random())
                self.cluster_centers_, self.cluster_weights_ = like_rows(centers, rows), np.zeros(len(centers))
            means = Means(centers, np.asarray(self.cluster_weights_, np.float64), self.n_jobs)
            require_in_memory(rows, "MiniBatchKMeans")
            run = batch.start()
            self._step(batch, run.assign(centers), means)
            self.cluster_centers_, self.cluster_weights_ = (
                like_rows(means.centers, self.cluster_centers_),
                means.weights,
            )
            self.n_steps_ += 1
            if self.compute_labels:
                self.inertia_ = run.assign(self.cluster_centers_.astype(np.float64, order="C")).inertia
                self.labels_ = run.labels
        return self

    def _step(self, batch: Data, totals: Totals, means: Means) -> None:
        weight, n = float(totals.weights.sum()), batch.shape[0]
        error = totals.inertia / weight
        if error > SURPRISE * self.mean_error_:
            error = means.make_room(batch, self._step_random()) / weight
        else:
            means.absorb(totals)
            period = -(-REASSIGN_EVERY * len(means.centers) // n)
            due = (self.n_steps_ + 1) % period == 0 or not means.weights.all()
            if due and len(starved := means.starved(self.reassignment_ratio, n // 2)):
                rows = sample_rows(batch, len(starved), self._step_random())
                means.reassign(starved[: len(rows)], batch.take(rows), bool(self.verbose))
        self.mean_error_ = (
            error if self.n_steps_ == 0 else self.mean_error_ + (error - self.mean_error_) * min(0.5, n / 100)
        )

    def _step_random(self) -> np.random.Generator:
        """Draws that differ from step to step and need no state in the model."""
        if isinstance(self.random_state, int | np.integer):
            return np.random.default_rng([self.random_state, self.n_steps_])
        return spawn(make_random(self.random_state))

    def _first_centers(self, rows: Any, data: Data, n_starts: int, random: np.random.Generator) -> Doubles:
        """The best of a few seedings on a sample."""
        k = int(self.n_clusters)
        check_enough_rows(rows.shape[0], k)
        size = self.init_size or 3 * min(self.batch_size, rows.shape[0])
        if size < k and self.init_size:
            message = (
                f"init_size={size} should be larger than n_clusters={k}. Setting it to min(3*n_clusters, n_samples)"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        best, lowest, check = np.empty(0), np.inf, None
        for start in range(n_starts):
            indices = sample_rows(data, size if size >= k else 3 * k, random)
            sample, state = (
                data.subset(indices),
                np.random.RandomState(random.bit_generator) if callable(self.init) else random,
            )
            check = check or sample
            centers = self._seed(
                rows[indices] if callable(self.init) else None, sample, k, state, n_trials=SEED_TRIALS
            ).centers
            inertia = check.inertia(centers) if n_starts > 1 or self.verbose else 0.0
            if self.verbose:
                print(f"Init {start + 1}/{n_starts} with method {self.init}")
                print(f"Inertia for init {start + 1}/{n_starts}: {inertia}")
            if inertia < lowest:
                best, lowest = centers, inertia
        return best
