"""BisectingKMeans."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Longs, Random
from fastkmeans.algorithms.bisecting import bisect
from fastkmeans.algorithms.lloyd import Settings, best_of, conclude, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Data
from fastkmeans.estimators.export import Exportable
from fastkmeans.estimators.inputs import open_data, require_in_memory, result_dtype
from fastkmeans.estimators.numbering import Renumberable
from fastkmeans.estimators.parameters import CALLABLE, COUNT, RULES, make_random, one_of


class BisectingKMeans(Renumberable, Exportable):
    """K-means by repeated splits in two, which is quick for many clusters and seldom leaves a tiny one.

    It starts with all rows in one cluster, and splits a cluster with 2-means until there are enough. Every row is then
    labelled with the nearest centre, which lowers the inertia. scikit-learn instead walks down the tree of splits.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    init : {"k-means++", "random"} or callable, default="random"
        How the two first centres of each split are chosen. "k-means++" draws rows that lie far apart, and "random"
        draws rows by weight alone. A callable is called as `init(X, 2, random_state=...)` with the cluster's rows.
    n_init : int, default=1
        How many times each split is tried. The try with the lowest inertia wins.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose the first centres.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    max_iter : int, default=300
        The most iterations that one split may make.
    verbose : int, default=0
        If it is not 0, print the inertia of every iteration and the centres of every split.
    tol : float, default=1e-4
        A split ends when the squared moves of its centres add up to at most `tol` times the variance of the cluster,
        summed over the columns.
    copy_x : bool, default=True
        This is accepted for compatibility with scikit-learn and has no effect, because X is never written to.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        This is accepted for compatibility with scikit-learn. Both give the same result, and the quickest way to
        skip distances is chosen for you.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default="biggest_inertia"
        Which cluster to split next: the one with the largest inertia, or the one with the largest total weight.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres. They are float32 if X is, and otherwise float64.
        A fit lists them as the leaves of the tree of splits, from left to right.
    labels_ : int32 array of shape (n_samples,)
        The cluster of each row. It equals `predict(X)`, except at ties after `renumber` without X.
    cluster_sizes_ : float64 array of shape (n_clusters,)
        The total weight of each cluster's rows, which without weights is their number.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_features_in_ : int
        The number of columns that the fit saw.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It exists only if X was a data frame whose column names are all strings.

    See Also
    --------
    KMeans : Moves all centres together, and usually ends at a lower inertia.

    References
    ----------
    .. [1] M. Steinbach, G. Karypis and V. Kumar, "A comparison of document clustering techniques", KDD Workshop
       on Text Mining, 2000.

    Examples
    --------
    >>> from fastkmeans import BisectingKMeans
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [2], [10], [12], [50], [52]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [1.0, 11.0, 51.0]
    """

    _rules: ClassVar = {
        **RULES,
        "init": one_of("k-means++", "random") | CALLABLE,
        "n_init": COUNT,
        "bisecting_strategy": one_of("biggest_inertia", "largest_cluster"),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: int | Random | None = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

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
        self : BisectingKMeans
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        with self._fitting(X) as rows:
            access, random = self._access(reused=True), make_random(self.random_state)
            require_in_memory(rows, "BisectingKMeans", joined=False)
            rows, columns = self._columns_to_fit(rows, self.n_clusters, access)
            data = open_data(rows, sample_weight, access)
            settings = Settings(self.max_iter, self.tol * rows.shape[1], np.dtype(np.float64), bool(self.verbose))

            def split(part: Data, indices: Longs) -> Solution:
                starts = (self._two_seeds(rows, indices, part, random) for _ in range(self.n_init))
                best = best_of(lloyd(part, seeds, settings) for seeds in starts)
                if self.verbose:
                    print(f"New centroids from bisection: {best.centers}")
                return best

            centers = bisect(data, int(self.n_clusters), split, by_size=self.bisecting_strategy == "largest_cluster")
            self._publish(conclude(data.start(), centers.astype(result_dtype(rows)), []), rows, columns)
        return self

    def _two_seeds(self, rows: Any, indices: Longs, part: Data, random: Random) -> Seeds:
        if self.init == "random" and part.weights is None:  # a draw by weight takes as long as several iterations
            first, second = (random.random(2) * (len(indices), len(indices) - 1)).astype(np.int64)
            return Seeds(part.take(np.array([first, second + (second >= first)])))
        return self._seed(rows[indices] if callable(self.init) else None, part, 2, random)
