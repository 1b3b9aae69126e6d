"""KMeans, and the two functions that go with it."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from fastkmeans._typing import Array, Longs, Random
from fastkmeans.algorithms.lloyd import Settings, Solution, best_of, lloyd
from fastkmeans.algorithms.refine import THOROUGH, refine
from fastkmeans.algorithms.seeding import choose_seeds, spawn
from fastkmeans.algorithms.subsample import fit_on_subsample, training_rows
from fastkmeans.capacity import require_tables
from fastkmeans.data.numeric import column_names
from fastkmeans.data.protocol import Access, Data
from fastkmeans.estimators.base import CenterModel
from fastkmeans.estimators.inputs import (
    check_centers,
    check_enough_rows,
    check_rows,
    like_rows,
    open_data,
    result_dtype,
)
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import borrow_random, check_parameters, make_random
from fastkmeans.progress import progress_bar

KEPT_TABLES = 2  # a solution's centres and means, which stay while another is sought


class KMeans(CenterModel):
    """K-means clustering: scikit-learn's run, with exact labels.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, callable or array-like of shape (n_clusters, n_features), default="k-means++"
        Greedy k-means++, rows drawn by weight, the result of `init(X, n_clusters, random_state=...)`, or the centres.
    n_init : "auto" or int, default="auto"
        How many starts to run; the lowest inertia wins. "auto" is 10 for "random" or a callable, else 1.
    max_iter : int, default=300
        The most iterations from one start.
    tol : float, default=1e-4
        Stop when the centres' squared shifts sum to at most this share of the columns' mean variance.
    verbose : int, default=0
        Print the inertia of every iteration.
    random_state : int, RandomState, Generator or None, default=None
    copy_x : bool, default=True
        Has no effect: X is never written to.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both name the same run, and the engine chooses its own bounds.
    n_jobs : int or None, default=None
        Threads. None and -1 mean every core that the process may use, -2 all but one. Results do not depend on it.
    effort : {"fast", "standard", "best"}, default="standard"
        "standard" is scikit-learn's run. "best" goes on from it to a lower inertia by moving centres and single rows.
        "fast" trains on a sample of 384 rows a centre, coarse to fine, and then labels every row exactly.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: centres have unit length, and distances are 1 - cosine, not squared in
        `inertia_`. A row of zeros gets label 0 and distance 1, and has no weight.
    device : str, default="cpu"
        "cuda" or "cuda:N" runs on an NVIDIA GPU. It needs the `gpu` extra.
    memory_limit : int or None, default=None
        Bytes for caches. None means the larger of X's size and 256 MB, and less for data on disk.
    progress : bool, default=False
        Show a bar that counts seeds and iterations. It needs the `progress` extra.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 data, else float64.
    labels_ : int32 array of shape (n_samples,)
        Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    inertia_history_ : ndarray
        The inertia at the start of each iteration (of the sample, for "fast"), then the final one. For "best", each
        improvement follows.
    n_iter_ : int
        The iterations of the winning start.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X has column names that are all strings.

    Examples
    --------
    >>> from fastkmeans import KMeans
    >>> model = KMeans(2, init=[[4], [11]]).fit([[2], [4], [10], [12], [3], [20], [30], [11], [25]])
    >>> model.cluster_centers_.ravel().tolist(), model.inertia_
    ([7.0, 25.0], 150.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | Random | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
        effort: str = "standard",
        metric: str = "euclidean",
        device: str = "cpu",
        memory_limit: int | None = None,
        progress: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.n_jobs = n_jobs
        self.effort = effort
        self.metric = metric
        self.device = device
        self.memory_limit = memory_limit
        self.progress = progress

    @classmethod
    def from_centers(cls, centers: ArrayLike, **parameters: Any) -> Self:
        """Make a model that is ready to predict from saved centres.

        Parameters
        ----------
        centers : array-like of shape (n_clusters, n_features)
            A data frame's column names become `feature_names_in_`.
        **parameters
            Any but `n_clusters` and `init`, which come from the centres: a later `fit` starts from them.

        Returns
        -------
        model : KMeans
            It has `cluster_centers_` and `n_features_in_`, but no attribute that describes training rows.
        """
        exact = check_centers(centers, None, None, "centers")
        typed = np.asarray(centers) if column_names(centers) else centers
        published = like_rows(exact, typed if hasattr(type(typed), "dtype") or issparse(typed) else exact)
        model = cls(len(exact), init=published, **parameters)  # one array for both, so that a pickle holds it once
        check_parameters(cls.__name__, vars(model))
        model.cluster_centers_, model.n_features_in_ = published, exact.shape[1]
        if column_names(centers) is not None:
            validate_data(model, centers, skip_check_array=True)
        return model

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Also a sparse matrix, a Zarr or HDF5 array, a Dask array or data frame, or a CUDA tensor.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Finite and not negative. A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : KMeans
        """
        with self._fitting(X) as rows:
            k, n_starts = int(self.n_clusters), self._count_starts(default=10)
            access = self._access(reused=self.effort != "fast" or rows.shape[0] <= training_rows(k))
            tables = (
                KEPT_TABLES * (n_starts > 1)
                + {"standard": 0, "fast": KEPT_TABLES, "best": 4 * KEPT_TABLES}[self.effort]
            )
            rows, columns = self._columns_to_fit(rows, k, access, tables)
            if self.algorithm == "elkan" and k == 1:
                message = "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            data = open_data(rows, sample_weight, access)
            if data.weights is not None and not data.weights.any():
                raise ValueError("Every row of positive weight is zero, and metric='cosine' needs a direction.")
            steps = n_starts * (self.max_iter + k * isinstance(self.init, str))
            with progress_bar(self.progress, "KMeans", steps) as tick:
                full_stop = "." if self.algorithm == "lloyd" or k == 1 else ""
                settings = Settings(
                    self.max_iter,
                    self.tol * columns.fraction,
                    result_dtype(rows),
                    bool(self.verbose),
                    full_stop,
                    tick=tick,
                )
                self._publish(solution := self._solve(rows, data, n_starts, settings), rows, columns)
                self._record(solution)
        return self

    def _solve(self, rows: Any, data: Data, n_starts: int, settings: Settings) -> Solution:
        random = (make_random if callable(self.init) else borrow_random)(self.random_state)
        best = best_of(self._descend(rows, data, settings, random) for _ in range(n_starts))
        return refine(data, best, settings, spawn(random), THOROUGH) if self.effort == "best" else best

    def _descend(self, rows: Any, data: Data, settings: Settings, random: Random) -> Solution:
        k = int(self.n_clusters)
        if self.effort == "fast" and isinstance(self.init, str) and self.init == "k-means++":
            return fit_on_subsample(data, k, None, settings, spawn(random))
        seeds = self._seed(rows, data, k, random, tick=settings.tick)
        if self.verbose:
            print("Initialization complete")
        return (
            fit_on_subsample(data, k, seeds.centers, settings, spawn(random))
            if self.effort == "fast"
            else lloyd(data, seeds, settings)
        )

    def _record(self, solution: Solution) -> None:
        self.n_iter_, self.inertia_history_ = solution.n_iter, np.array(solution.history)

    def _access(self, *, reused: bool) -> Access:
        return Access(self.n_jobs, reused, self.metric == "cosine", str(self.device), self.memory_limit)


def k_means(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: int | Random | None = None,
    copy_x: bool = True,
    algorithm: str = "lloyd",
    return_n_iter: bool = False,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Fit a `KMeans`, whose parameters these are, and return its results.

    Returns
    -------
    centers, labels, inertia : ndarray, ndarray, float
    n_iter : int
        Only with `return_n_iter`.
    """
    check_parameters("k_means", arguments := dict(locals()))
    parameters = {
        name: value for name, value in arguments.items() if name not in ("X", "sample_weight", "return_n_iter")
    }
    model = KMeans(**parameters).fit(X, sample_weight=sample_weight)
    return (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)[: 4 if return_n_iter else 3]


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: int | Random | None = None,
    n_local_trials: int | None = None,
    n_jobs: int | None = None,
) -> tuple[Array, Longs]:
    """Choose first centres by greedy k-means++: the rows that scikit-learn chooses from the data as float64.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), default=None
    x_squared_norms : array-like of shape (n_samples,), default=None
        Not needed; only its length is checked.
    random_state : int, RandomState, Generator or None, default=None
    n_local_trials : int or None, default=None
        Rows tried for each centre. None means 2 + log(n_clusters), and 1 is plain k-means++.
    n_jobs : int or None, default=None
        As in `KMeans`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        The rows of X that they are.
    """
    check_parameters("kmeans_plusplus", locals())
    rows = check_rows(X)
    check_enough_rows(rows.shape[0], n_clusters)
    if x_squared_norms is not None and np.shape(x_squared_norms)[:1] != rows.shape[:1]:
        raise ValueError(
            f"The length of x_squared_norms {np.size(x_squared_norms)} should be equal to the length of "
            f"n_samples {rows.shape[0]}."
        )
    require_tables(3, n_clusters, rows.shape[1])
    with locating(rows, X):
        data = open_data(rows, sample_weight, Access(n_jobs))
        seeds = choose_seeds(data, int(n_clusters), borrow_random(random_state), "k-means++", n_local_trials)
    assert seeds.indices is not None
    return seeds.centers.astype(result_dtype(rows)), seeds.indices
