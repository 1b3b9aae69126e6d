"""KMeans, and the two functions that go with it."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans.algorithms.lloyd import Settings, Solution, lloyd
from fastkmeans.algorithms.seeding import Random, greedy_plusplus
from fastkmeans.data.base import Access
from fastkmeans.estimators.base import CenterModel
from fastkmeans.estimators.inputs import check_centers, check_enough_rows, check_rows, open_data, result_dtype
from fastkmeans.estimators.parameters import check_parameters, make_random
from fastkmeans.kernels.rows import Array, Longs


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

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 data, else float64.
    labels_ : int32 array of shape (n_samples,)
        Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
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

    @classmethod
    def from_centers(cls, centers: ArrayLike, **parameters: Any) -> Self:
        """Make a model that is ready to predict from saved centres.

        Parameters
        ----------
        centers : array-like of shape (n_clusters, n_features)
        **parameters
            Any but `n_clusters` and `init`, which come from the centres: a later `fit` starts from them.

        Returns
        -------
        model : KMeans
            It has `cluster_centers_` and `n_features_in_`, but no attribute that describes training rows.
        """
        exact = check_centers(centers, None, None, "centers")
        model = cls(len(exact), init=exact, **parameters)
        with model._fitting():
            model.cluster_centers_ = exact.astype(result_dtype(centers if isinstance(centers, np.ndarray) else exact))
            model.n_features_in_ = exact.shape[1]
        return model

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Finite and not negative. A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : KMeans
        """
        with self._fitting():
            rows, k = check_rows(X, self), int(self.n_clusters)
            check_enough_rows(rows.shape[0], k)
            n_starts = self._count_starts(default=10)
            if self.algorithm == "elkan" and k == 1:
                message = "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            data = open_data(rows, sample_weight, self._access(reused=True))
            settings = Settings(
                self.max_iter,
                self.tol,
                result_dtype(rows),
                bool(self.verbose),
                "." * (self.algorithm == "lloyd" or k == 1),
            )
            random = make_random(self.random_state)
            best: Solution | None = None
            for _ in range(n_starts):
                seeds = self._seed(rows, data, k, random)
                if self.verbose:
                    print("Initialization complete")
                solution = lloyd(data, seeds, settings)
                if best is None or _improves(solution, best):
                    best = solution
            assert best is not None
            self._publish(best, settings.dtype)
        return self


def _improves(solution: Solution, best: Solution) -> bool:
    """A start that finds the same clusters under other numbers is no better, whatever its rounding."""
    new, old = solution.totals, best.totals
    return new.inertia < old.inertia and not np.allclose(
        np.sort(new.scatters), np.sort(old.scatters), rtol=1e-10, atol=0
    )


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
    check_parameters("k_means", {"return_n_iter": return_n_iter})
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        n_jobs=n_jobs,
    ).fit(X, sample_weight=sample_weight)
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
    data = open_data(rows, sample_weight, Access(n_jobs))
    seeds = greedy_plusplus(data, int(n_clusters), make_random(random_state), n_local_trials)
    assert seeds.indices is not None
    return seeds.centers.astype(result_dtype(rows)), seeds.indices
