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
from fastkmeans.data.cosine import directions, mean_directions
from fastkmeans.data.protocol import Access, Data, LocalData
from fastkmeans.data.weights import weighted_sum
from fastkmeans.estimators.export import Exportable
from fastkmeans.estimators.index import check_width
from fastkmeans.estimators.inputs import (
    check_enough_rows,
    check_room,
    like_rows,
    require_in_memory,
    result_dtype,
)
from fastkmeans.estimators.numbering import Renumberable
from fastkmeans.estimators.parameters import BOOLEAN, COUNT, NON_NEGATIVE, NONE, RULES, integer, make_random
from fastkmeans.simd.arrays import squared_norms

SEED_TRIALS = 16  # for each seed; on a small sample they cost little more than 2 + log(k), and give better seeds
MAX_RESEEDINGS = 2  # of a first batch with outliers; heavy tails would offer new ones for ever


class MiniBatchKMeans(Renumberable, Exportable):
    """K-means from small random batches of the rows, or from a stream of batches.

    Each centre is the running mean of the rows that batches have given it. `fit` draws the batches from X, and
    `partial_fit` takes them one at a time, so the data never has to be in memory at once.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    init : {"k-means++", "random"}, callable or array-like of shape (n_clusters, n_features), default="k-means++"
        How the first centres are chosen. "k-means++" draws rows that lie far apart, and "random" draws rows by
        weight alone. A callable is called as `init(X, n_clusters, random_state=...)` and returns the centres. An
        array gives the centres themselves.
    max_iter : int, default=100
        `fit` draws at most this many times as many rows as X has.
    batch_size : int, default=1024
        The number of rows in each batch that `fit` draws.
    verbose : int, default=0
        If it is not 0, print the inertia of every batch.
    compute_labels : bool, default=True
        Whether to keep `labels_` and their `inertia_`. If so, `fit` ends with one Lloyd iteration over all rows.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose the first centres and the batches.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    tol : float, default=0.0
        If it is positive, `fit` ends when the squared moves of the centres in one step add up to at most `tol` times
        the mean variance of the columns.
    max_no_improvement : int or None, default=10
        `fit` ends after this many steps in a row in which the smoothed inertia of the batches reaches no new low.
        None switches that rule off.
    init_size : int or None, default=None
        The number of rows from which the first centres are chosen. None means 3 * batch_size, or 3 * n_clusters if
        that would be fewer than n_clusters.
    n_init : "auto" or int, default="auto"
        How many sets of first centres `fit` compares before it goes on from the best. "auto" means 3 if `init` is
        "random" or a callable, and otherwise 1.
    reassignment_ratio : float, default=0.01
        A centre with less than this fraction of the heaviest centre's weight is moved to a random row. A small
        cluster is spared if losing it would cost more than an average cluster's inertia.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" clusters rows by their direction, as in `KMeans`. Each centre is then the direction of a running mean
        of unit rows, and `inertia_` is the sum of 1 - cosine.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres. They are float32 if X is, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
        The cluster of each row of X, or of the last batch. It exists only if `compute_labels` is set.
    cluster_sizes_ : float64 array of shape (n_clusters,)
        The total weight of each cluster's rows. It exists only after `fit` with `compute_labels`, and until the next
        `partial_fit`. Without it, `renumber` takes `cluster_weights_` for the sizes.
    inertia_ : float
        The weighted sum of squared distances from those rows to their centres. Without `compute_labels`, `fit`
        estimates it from the batches.
    n_iter_ : int
        The rows that `fit` drew, divided by the rows of X and rounded up.
    n_steps_ : int
        The number of batches so far.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The weight that each centre has absorbed.
    mean_error_ : float
        The recent mean squared distance of a row, against which `partial_fit` notices a new kind of rows.
    n_samples_seen_ : int
        The number of rows of positive weight in all batches so far.
    typical_weight_ : float
        The geometric mean of their weights.
    stray_centers_ : ndarray of shape (at most 32, n_features)
        Far groups of rows that `partial_fit` holds aside, because they weigh too little to earn a centre.
    stray_weights_ : ndarray of shape (at most 32,)
        The weight of each of those groups.
    running_means_ : ndarray of shape (n_clusters, n_features)
        The centres in float64, so that small updates are not rounded away. It exists only after `partial_fit` on
        float32 data, and under cosine, where it holds the means that the centres are the directions of.
    zero_rows_ : int64 ndarray
        The positions of the rows of zeros in X or the last batch. It exists only if metric="cosine".
    n_features_in_ : int
        The number of columns that the fit saw.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It exists only if X was a data frame whose column names are all strings.

    See Also
    --------
    KMeans : Uses every row in every iteration. With effort="fast" it also trains on a sample.

    References
    ----------
    .. [1] D. Sculley, "Web-scale k-means clustering", WWW, 2010.

    Examples
    --------
    >>> from fastkmeans import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [10]])
    >>> for batch in ([[0], [2], [9]], [[1], [11], [10]]):
    ...     model = model.partial_fit(batch)
    >>> model.cluster_centers_.ravel().tolist()
    [1.0, 10.0]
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
        metric: str = "euclidean",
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
        self.metric = metric

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres from random batches of X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to cluster. They must be in memory or memory-mapped.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
            A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : MiniBatchKMeans
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        with self._fitting(X) as rows:
            access, random = self._access(reused=False), spawn(make_random(self.random_state))
            require_in_memory(rows, "MiniBatchKMeans", joined=False)
            rows, columns = self._columns_to_fit(rows, self.n_clusters, access, 1)
            data = cast(LocalData, self._open_to_fit(rows, sample_weight, access))
            centers = self._first_centers(rows, data, self._count_starts(default=3), random)
            n, size = rows.shape[0], min(int(self.batch_size), rows.shape[0])
            # Batches may miss a bad row, so without a last pass there is a first one.
            whole = data.start().assign(centers[:1].copy()) if self.tol or not self.compute_labels else None
            tolerance = self.tol * columns.fraction * data.variance(whole) if whole and self.tol else 0.0
            patience, ratio = self.max_no_improvement, self.reassignment_ratio
            schedule = Schedule(self.max_iter * n // size, size, tolerance, patience, ratio, bool(self.verbose))
            counts, self.n_steps_, self.mean_error_ = descend(data, centers, schedule, random, self.n_jobs)
            self.n_iter_, self.n_samples_seen_ = math.ceil(self.n_steps_ * size / n), self.n_steps_ * size
            weight, count, self.typical_weight_ = measure_weights(data)
            self.cluster_weights_ = counts * (weight / count)
            self.stray_centers_, self.stray_weights_ = np.empty((0, columns.width)), np.empty(0)
            for stale in ("labels_", "cluster_sizes_", "running_means_"):
                self.__dict__.pop(stale, None)
            means = centers
            if access.cosine:  # unit rows are at a mean squared distance of 1 - length² from their mean
                centers, self.mean_error_ = mean_directions(means), 2 - 2 * max(1 - self.mean_error_, 0) ** 0.5
            if self.compute_labels:
                self._publish(solution := finish(data, centers, result_dtype(rows)), rows, columns)
                centers = solution.centers
            else:
                self.cluster_centers_ = columns.widen(like_rows(centers, rows))
                self.inertia_ = self.mean_error_ * weight / (1 + access.cosine)
            if access.cosine:
                self.running_means_ = columns.widen(centers * np.sqrt(squared_norms(means))[:, None])
            self._record_zero_rows(data)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the centres with one batch.

        Rows that the centres serve far worse than usual form new clusters, and the cheapest clusters are merged to make
        room. So a stream that is sorted by cluster does about as well as a shuffled one. A new cluster needs the weight
        of up to 16 rows to get a centre, so outliers neither take a centre nor move one far.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch. The first one gives the first centres, so it needs at least `n_clusters` rows.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
            A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : MiniBatchKMeans
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        begun = "cluster_weights_" in vars(self)
        with self._fitting(X, reset=not begun) as rows:
            access, rows = self._access(reused=False), require_in_memory(rows, "MiniBatchKMeans", joined=False)
            batch = cast(LocalData, self._open_to_fit(rows, sample_weight, access))
            stream = self._resume(rows) if begun else self._begin(rows, batch)
            measure = batch.measurer()
            stream.step(batch, measure, self.reassignment_ratio, self._step_random, self.n_jobs, bool(self.verbose))
            like = getattr(self.cluster_centers_, "dtype", None) if begun else result_dtype(rows)
            if like == np.float32 or access.cosine:
                centers = mean_directions(stream.means) if access.cosine else stream.means
                self.running_means_ = stream.means
                self.cluster_centers_ = centers.astype(np.float32 if like == np.float32 else np.float64)
            else:
                self.cluster_centers_ = stream.means
                self.__dict__.pop("running_means_", None)
            self.stray_centers_, self.stray_weights_ = stream.strays, stream.stray_weights
            self.mean_error_, self.n_samples_seen_, self.n_steps_ = stream.mean_inertia, stream.n_rows, stream.n_steps
            self.cluster_weights_, self.typical_weight_ = stream.weights, stream.typical_weight
            self.__dict__.pop("cluster_sizes_", None)
            if self.compute_labels:
                self.labels_, squares = measure(self.cluster_centers_.astype(np.float64, copy=False))
                self.inertia_ = weighted_sum(squares, batch.weights) / (1 + access.cosine)
            else:
                self.__dict__.pop("labels_", None)
            self._record_zero_rows(batch)
        return self

    def _access(self, *, reused: bool) -> Access:
        return Access(self.n_jobs, reused, self.metric == "cosine")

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
            if self.metric == "cosine":  # an edited centre gives only a direction
                kept = mean_directions(running).astype(np.float32) == centers.astype(np.float32)
                centers = directions(centers) * np.sqrt(squared_norms(running))[:, None]
                np.copyto(centers, running, where=kept.all(axis=1, keepdims=True))
            else:
                np.copyto(centers, running, where=running.astype(np.float32) == centers)
        elif self.metric == "cosine":
            centers = directions(centers)
        usual = self.mean_error_, self.n_samples_seen_, self.typical_weight_
        return Stream(centers, weights, self.stray_centers_, self.stray_weights_, *usual, self.n_steps_)

    def _restore(self, state: dict[str, Any], version: int) -> None:
        if version < 2 and "cluster_weights_" in state:
            state["stray_centers_"], state["stray_weights_"] = np.empty((0, state["n_features_in_"])), np.empty(0)
            state["typical_weight_"] = 1.0  # the weights were not recorded, so the rows are counted as if they had none
            state["n_samples_seen_"] = max(1, round(float(np.sum(state["cluster_weights_"]))))
        super()._restore({"metric": "euclidean"} | state, version)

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
            sample, seen = data.subset(drawn), rows[drawn.indices] if callable(self.init) else None
            check, state = (
                check or sample,
                np.random.RandomState(random.bit_generator) if callable(self.init) else random,
            )
            centers = self._seed(seen, sample, k, state, n_trials=SEED_TRIALS).centers
            centers = directions(centers) if self.metric == "cosine" else centers
            if self.verbose:
                print(f"Init {start}/{n_starts} with method {self.init}")
                print(f"Inertia for init {start}/{n_starts}: {check.inertia(centers)}")
            return centers

        if n_starts == 1:
            return seed(1)
        starts = map(seed, range(1, n_starts + 1))
        return best_of(conclude(cast(Data, check).start(), centers, []) for centers in starts).centers
