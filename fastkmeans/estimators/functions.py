"""The two functions that scikit-learn has beside its estimators."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Array, Longs, Random
from fastkmeans.algorithms.seeding import choose_seeds
from fastkmeans.capacity import require_tables
from fastkmeans.data.protocol import Access
from fastkmeans.estimators.inputs import check_enough_rows, check_rows, open_data, result_dtype
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import borrow_random, check_parameters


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
    """Cluster the rows with `KMeans`, and return the results rather than a model.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to cluster, in any form that `KMeans.fit` takes on the CPU.
    n_clusters : int
        The number of clusters to find.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
    init : {"k-means++", "random"}, callable or array-like of shape (n_clusters, n_features), default="k-means++"
        How the first centres are chosen. "k-means++" draws rows that lie far apart, and "random" draws rows by
        weight alone. A callable is called as `init(X, n_clusters, random_state=...)` and returns the centres. An
        array gives the centres themselves.
    n_init : "auto" or int, default="auto"
        How many times to start from other first centres. The start with the lowest inertia wins. "auto" means 10
        if `init` is "random" or a callable, and otherwise 1.
    max_iter : int, default=300
        The most iterations that one start may make.
    verbose : bool, default=False
        Whether to print the inertia of every iteration.
    tol : float, default=1e-4
        A start ends when the squared moves of the centres in one iteration add up to at most `tol` times the mean
        variance of the columns. It also ends when no label changes.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose the first centres.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    copy_x : bool, default=True
        This is accepted for compatibility with scikit-learn and has no effect, because X is never written to.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        This is accepted for compatibility with scikit-learn. Both give the same result, and the quickest way to
        skip distances is chosen for you.
    return_n_iter : bool, default=False
        Whether to return the number of iterations too.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The centres.
    labels : int32 array of shape (n_samples,)
        The cluster of each row.
    inertia : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter : int
        The number of iterations of the winning start, if `return_n_iter` is set.

    See Also
    --------
    KMeans : The same as an estimator, which can also label new rows.

    References
    ----------
    .. [1] S. Lloyd, "Least squares quantization in PCM", IEEE Transactions on Information Theory, 1982.

    Examples
    --------
    >>> from fastkmeans import k_means
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> centers, labels, inertia = k_means(X, 2, random_state=0)
    >>> labels.tolist(), inertia
    ([1, 1, 1, 0, 0, 0], 16.0)
    """
    check_parameters("k_means", arguments := dict(locals()))
    parameters = {name: arguments[name] for name in arguments.keys() - {"X", "sample_weight", "return_n_iter"}}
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
    """Choose rows that lie far apart, as first centres for k-means.

    Each centre is the best of a few rows that are drawn by their squared distance to the centres so far. These are the
    rows that scikit-learn's function of this name chooses from the data as float64.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to choose from.
    n_clusters : int
        The number of rows to choose.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
    x_squared_norms : array-like of shape (n_samples,), default=None
        This is accepted for compatibility with scikit-learn. Only its length is checked.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose the rows.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    n_local_trials : int or None, default=None
        How many rows are tried for each centre. None means 2 + log(n_clusters), and 1 is plain k-means++.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The chosen rows.
    indices : ndarray of shape (n_clusters,)
        Their positions in X.

    See Also
    --------
    KMeans : Starts from such centres by default.

    References
    ----------
    .. [1] D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", SODA, 2007.

    Examples
    --------
    >>> from fastkmeans import kmeans_plusplus
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> centers, indices = kmeans_plusplus(X, 2, random_state=0)
    >>> centers.tolist(), indices.tolist()
    ([[10.0, 2.0], [1.0, 0.0]], [3, 2])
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
