"""KMeans."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.validation import validate_data

from fastkmeans._typing import Random
from fastkmeans.algorithms.lloyd import Settings, best_of, lloyd
from fastkmeans.algorithms.refine import THOROUGH, refine
from fastkmeans.algorithms.seeding import spawn
from fastkmeans.algorithms.subsample import fit_on_subsample, trains_on_all
from fastkmeans.data.descent import Solution
from fastkmeans.data.numeric import column_names
from fastkmeans.data.protocol import Access, Data
from fastkmeans.estimators.export import Exportable
from fastkmeans.estimators.inputs import check_centers, like_rows, result_dtype
from fastkmeans.estimators.numbering import Renumberable
from fastkmeans.estimators.parameters import borrow_random, check_parameters, make_random
from fastkmeans.progress import progress_bar

KEPT_TABLES = 2  # a solution's centres and means, which stay while another is sought


class KMeans(Renumberable, Exportable):
    """K-means clustering: the clusters that scikit-learn finds, sooner and with exact labels.

    K-means places `n_clusters` centres so that the inertia, which is the sum of squared distances from each row to its
    nearest centre, is low. With the same parameters and `random_state`, this class makes the run that scikit-learn's
    `KMeans` makes on the data as float64. Every label names the centre that is nearest in float64.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    init : {"k-means++", "random"}, callable or array-like of shape (n_clusters, n_features), default="k-means++"
        How the first centres are chosen. "k-means++" draws rows that lie far apart, and "random" draws rows by
        weight alone. A callable is called as `init(X, n_clusters, random_state=...)` and returns the centres. An
        array gives the centres themselves.
    n_init : "auto" or int, default="auto"
        How many times to start from other first centres. The start with the lowest inertia wins. "auto" means 10
        if `init` is "random" or a callable, and otherwise 1.
    max_iter : int, default=300
        The most iterations that one start may make.
    tol : float, default=1e-4
        A start ends when the squared moves of the centres in one iteration add up to at most `tol` times the mean
        variance of the columns. It also ends when no label changes.
    verbose : int, default=0
        If it is not 0, print the inertia of every iteration.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose the first centres.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    copy_x : bool, default=True
        This is accepted for compatibility with scikit-learn and has no effect, because X is never written to.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        This is accepted for compatibility with scikit-learn. Both give the same result, and the quickest way to
        skip distances is chosen for you.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.
    effort : {"fast", "standard", "best"}, default="standard"
        How hard to look for a low inertia. "standard" is scikit-learn's run. "best" goes on from that run by moving
        centres and single rows, so it is never worse. "fast" trains on a sample of 256 to 384 rows for each centre,
        with approximate distances, and then labels every row exactly.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" clusters rows by their direction, which is known as spherical k-means. The centres then have unit
        length, a distance is 1 - cosine, and `inertia_` is the sum of those. A row of zeros gets label 0 and
        distance 1, and has no weight.
    device : str, default="cpu"
        Where to compute. "cuda" or "cuda:N" runs on an NVIDIA GPU, and needs the `gpu` extra.
    memory_limit : int or None, default=None
        The most bytes to spend on caches that speed a fit up. None means the size of X or 256 MB, whichever is
        larger, and less for data on disk.
    progress : bool, default=False
        Whether to show a bar that counts the first centres and the iterations. It needs the `progress` extra.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres. They are float32 if X is, and otherwise float64.
    labels_ : int32 array of shape (n_samples,)
        The cluster of each row. It equals `predict(X)`, except at ties after `renumber` without X.
    cluster_sizes_ : float64 array of shape (n_clusters,)
        The total weight of each cluster's rows, which without weights is their number.
    zero_rows_ : int64 array
        The positions of the rows of zeros, which have label 0 and no weight. It exists only if metric="cosine".
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    inertia_history_ : ndarray
        The inertia at the start of each iteration, and then the final one. With effort="fast" the iterations are
        those on the sample. With effort="best" each later improvement follows.
    n_iter_ : int
        The number of iterations of the winning start.
    n_features_in_ : int
        The number of columns that the fit saw.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It exists only if X was a data frame whose column names are all strings.

    See Also
    --------
    choose_k : Finds a number of clusters that suits the data.
    MiniBatchKMeans : Learns from small batches, or from a stream.
    KMeans1D : Finds the optimal clusters of one column.
    SpectralKMeans : Finds clusters that are bent or nested.

    Notes
    -----
    The iterations are Lloyd's [1]_, from a greedy k-means++ start [2]_. They skip most distances with the bounds of
    Hamerly [3]_, Exponion [4]_ or Yinyang [5]_, which changes no result. effort="best" uses random swap [6]_ and
    breathing k-means [7]_.

    References
    ----------
    .. [1] S. Lloyd, "Least squares quantization in PCM", IEEE Transactions on Information Theory, 1982.
    .. [2] D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", SODA, 2007.
    .. [3] G. Hamerly, "Making k-means even faster", SDM, 2010.
    .. [4] J. Newling and F. Fleuret, "Fast k-means with accurate bounds", ICML, 2016.
    .. [5] Y. Ding, Y. Zhao, X. Shen, M. Musuvathi and T. Mytkowicz, "Yinyang k-means", ICML, 2015.
    .. [6] P. Fränti, "Efficiency of random swap clustering", Journal of Big Data, 2018.
    .. [7] B. Fritzke, "Breathing k-means", arXiv:2006.15666, 2020.

    Examples
    --------
    >>> from fastkmeans import KMeans
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> model = KMeans(2, random_state=0).fit(X)
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[10.0, 2.0], [1.0, 2.0]], 16.0)
    >>> model.predict([[0, 0], [12, 3]]).tolist()
    [1, 0]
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
        """Make a model that is ready to predict, from centres that you have saved.

        Parameters
        ----------
        centers : array-like of shape (n_clusters, n_features)
            The centres. If they are a data frame, later input must have the same column names.
        **parameters
            Any parameters of `KMeans` but `n_clusters` and `init`, which come from the centres. Pass `metric` if
            the centres were found with another than the default.

        Returns
        -------
        model : KMeans
            It has `cluster_centers_` and `n_features_in_`, but no attribute that describes training rows. A later
            `fit` starts from these centres.

        Examples
        --------
        >>> from fastkmeans import KMeans
        >>> KMeans.from_centers([[0, 0], [10, 0]]).predict([[9, 1]]).tolist()
        [1]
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
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to cluster. They may also be a Zarr or HDF5 array, a Dask array or data frame, or a CUDA tensor.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
            A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : KMeans
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        with self._fitting(X) as rows:
            k, n_starts = int(self.n_clusters), self._count_starts(default=10)
            access = self._access(reused=self.effort != "fast" or trains_on_all(rows.shape[0], k))
            tables = KEPT_TABLES * ((n_starts > 1) + {"standard": 0, "fast": 2, "best": 4}[self.effort])
            rows, columns = self._columns_to_fit(rows, k, access, tables)
            if self.algorithm == "elkan" and k == 1:
                message = "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            data = self._open_to_fit(rows, sample_weight, access)
            steps = n_starts * (self.max_iter + k * isinstance(self.init, str))
            with progress_bar(self.progress, "KMeans", steps) as tick:
                full_stop = "." if self.algorithm == "lloyd" or k == 1 else ""
                tol = self.tol * columns.fraction
                settings = Settings(self.max_iter, tol, result_dtype(rows), bool(self.verbose), full_stop, tick=tick)
                self._publish(solution := self._solve(rows, data, n_starts, settings), rows, columns)
                self._record(solution, data)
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
        if self.effort == "fast":
            return fit_on_subsample(data, k, seeds.centers, settings, spawn(random))
        return lloyd(data, seeds, settings)

    def _record(self, solution: Solution, data: Data) -> None:
        self.n_iter_, self.inertia_history_ = solution.n_iter, np.array(solution.history)
        self._record_zero_rows(data)

    def _access(self, *, reused: bool) -> Access:
        return Access(self.n_jobs, reused, self.metric == "cosine", str(self.device), self.memory_limit)
