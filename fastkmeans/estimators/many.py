"""KMeansMany."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastkmeans._typing import Array, Doubles, Ints, Longs
from fastkmeans.algorithms.many import fit_batch, inertias
from fastkmeans.capacity import require_room
from fastkmeans.data.descent import Limits
from fastkmeans.data.protocol import Access
from fastkmeans.data.totals import WEIGHTS
from fastkmeans.dense.small import batch as small
from fastkmeans.dense.small.steps import GAVE_UP
from fastkmeans.errors import NotFiniteError
from fastkmeans.estimators.inputs import check_centers, check_enough_rows, to_host
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import (
    INTEGERS,
    RULES,
    borrow_random,
    check_parameters,
    is_array_like,
    make_random,
    one_of,
)
from fastkmeans.estimators.problems import BATCH_VALUES, Problems, naming
from fastkmeans.optimal_1d.batch import solve as solve_columns
from fastkmeans.pickling import Versioned
from fastkmeans.progress import progress_bar
from fastkmeans.threads.task import count_threads

_RULES = {**RULES, "algorithm": one_of("lloyd", "elkan", "optimal")}


class _Quiet(KMeans):
    """One problem's fit, which leaves the warning about too few clusters to its owner."""

    _publish = KMeans._store


class _Found(NamedTuple):
    """The results of all problems, as they come in."""

    centers: Array
    labels: Ints
    inertias: Doubles
    sizes: Doubles
    n_iter: Longs  # GAVE_UP until the problem is solved


class KMeansMany(Versioned, BaseEstimator):
    """Thousands of separate k-means problems in one call: the groups of a table, thumbnails or a quantiser's subspaces.

    Every problem has the same columns and `n_clusters`. With an integer `random_state`, each gets exactly the result
    that `KMeans` gives it alone. Threads take whole problems while those are small, and otherwise share one at a time.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters in each problem.
    init : {"k-means++", "random"}, callable or array-like, default="k-means++"
        As in `KMeans`. An array of shape (n_clusters, n_features) starts every problem alike, and one of shape
        (n_problems, n_clusters, n_features) gives each its own start.
    n_init : "auto" or int, default="auto"
        As in `KMeans`.
    max_iter : int, default=300
        As in `KMeans`.
    tol : float, default=1e-4
        As in `KMeans`, with each problem's own variance.
    verbose : int, default=0
        As in `KMeans`.
    random_state : int, RandomState, Generator or None, default=None
        The seed of every problem. Anything but an int is used to draw that seed, and None uses NumPy's generator.
    copy_x : bool, default=True
        It has no effect, because X is never written to.
    algorithm : {"lloyd", "elkan", "optimal"}, default="lloyd"
        The first two are the same. "optimal" is for problems of one column, and gives each the result of `KMeans1D`.
        It ignores the parameters that guide a search.
    n_jobs : int or None, default=None
        The number of threads, as in `KMeans`. The result is the same for any number.
    effort : {"fast", "standard", "best"}, default="standard"
        As in `KMeans`.
    metric : {"euclidean", "cosine"}, default="euclidean"
        As in `KMeans`.
    device : str, default="cpu"
        As in `KMeans`.
    memory_limit : int or None, default=None
        As in `KMeans`, for each problem.
    progress : bool, default=False
        Whether to show a bar that counts the problems. It needs the `progress` extra.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_problems, n_clusters, n_features)
        The centres. They are float32 if every problem is and `algorithm` is not "optimal", and otherwise float64.
    labels_ : int32 array of shape (n_problems, n_samples), or a list of int32 arrays
        The cluster of each row, in the form that X had.
    inertia_ : ndarray of shape (n_problems,)
        Each problem's weighted sum of squared distances from the rows to their centres.
    n_iter_ : ndarray of shape (n_problems,)
        The number of iterations of each problem's winning start, or the sweeps of "optimal".
    cluster_sizes_ : ndarray of shape (n_problems, n_clusters)
        The total weight of each cluster's rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It exists only if the problems were data frames whose column names are all strings.

    See Also
    --------
    KMeans : Fits one problem.
    KMeans1D : Finds the optimal clusters of one column.

    Notes
    -----
    Sparse problems, a callable `init`, `verbose`, and any `effort` or `device` but the default are fitted one after
    another, which is no quicker than a loop over `KMeans`. A product quantiser is described in [1]_.

    References
    ----------
    .. [1] H. Jégou, M. Douze and C. Schmid, "Product quantization for nearest neighbor search", IEEE Transactions on
       Pattern Analysis and Machine Intelligence, 2011.

    Examples
    --------
    >>> from fastkmeans import KMeansMany
    >>> groups = [[[0], [1], [10]], [[5], [7], [20], [22]]]
    >>> model = KMeansMany(2, algorithm="optimal").fit(groups)
    >>> model.cluster_centers_[:, :, 0].tolist()
    [[0.5, 10.0], [6.0, 21.0]]
    >>> [labels.tolist() for labels in model.predict([[[9]], [[9], [19]]])]
    [[1], [0, 1]]
    """

    __init__: ClassVar[Any] = KMeans.__init__

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Find the centres of every problem.

        Parameters
        ----------
        X : array of shape (n_problems, n_samples, n_features), or a list of 2-D arrays or data frames
            The problems. An array may have any strides, and is never copied whole. Those of a list may
            differ in length.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array of shape (n_problems, n_samples) or (n_samples,), or a list of arrays, default=None
            How much each row counts. Weights must be finite and not negative, and each problem needs a positive one.

        Returns
        -------
        self : KMeansMany
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        parameters = self.get_params(deep=False)
        check_parameters(type(self).__name__, parameters, _RULES)
        problems, k = Problems(X, sample_weight, columns := KMeans(), reset=True), int(self.n_clusters)
        with naming(shortest := int(problems.sizes.argmin())):
            check_enough_rows(problems.sizes[shortest], k)
        found, seed = self._make_room(problems, k), self.random_state
        seed = int(seed) if isinstance(seed, INTEGERS) else int(make_random(seed).random() * 2**32)
        one = _Quiet(**parameters | {"random_state": seed, "progress": False})
        names = getattr(columns, "feature_names_in_", None)
        starts = self._check_starts(problems, k, names)
        with progress_bar(self.progress, "KMeansMany", len(problems)) as tick:
            if self.algorithm == "optimal":
                self._solve_optimally(problems, found, tick)
            else:
                one.n_init = one._count_starts(default=10)
                self._fit_small(problems, one, starts, found, tick)
                self._fit_others(problems, one, starts, found, tick)
        _warn_if_too_few(found.sizes)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(columns).items() if name.endswith("_in_")})
        self.cluster_centers_, self.labels_, self.inertia_ = found.centers, problems.split(found.labels), found.inertias
        self.n_iter_, self.cluster_sizes_ = found.n_iter, found.sizes
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Any:
        """Find the centres of every problem, and return the cluster of each row.

        Parameters
        ----------
        X : array of shape (n_problems, n_samples, n_features), or a list of 2-D arrays or data frames
            The problems.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array of shape (n_problems, n_samples) or (n_samples,), or a list of arrays, default=None
            How much each row counts.

        Returns
        -------
        labels : int32 array of shape (n_problems, n_samples), or a list of int32 arrays
            The same as `labels_`.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Find each row's nearest centre among those of its own problem, exactly.

        Parameters
        ----------
        X : array of shape (n_problems, n_samples, n_features), or a list of 2-D arrays or data frames
            New rows for each of the problems that the fit saw. A problem may have none.

        Returns
        -------
        labels : int32 array of shape (n_problems, n_samples), or a list of int32 arrays
            The index of each row's nearest centre, in the form that X has. The lowest index wins a tie.
        """
        if "cluster_centers_" not in vars(self):
            check_is_fitted(self, "cluster_centers_")
        reading = {name: vars(self)[name] for name in ("n_jobs", "metric", "device", "memory_limit")}
        check_parameters(type(self).__name__, reading, defaults=KMeans.__init__.__kwdefaults__)
        centers = np.asarray(self.cluster_centers_)
        if (found := self._label_stacked(X, centers)) is not None:
            return found
        problems = Problems(X, None, self, reset=False)
        if centers.ndim != 3 or (len(centers), centers.shape[2]) != (len(problems), problems.d) or not centers.size:
            raise ValueError(f"X has {len(problems)} problems, but cluster_centers_ has shape {centers.shape}.")
        labels, k = np.empty(problems.starts[-1], np.int32), centers.shape[1]
        done = problems.dense & small.is_small(problems.sizes, problems.d, k, small.AMONG_MANY) & self._on_cpu
        for span in problems.batches(done, k):
            batch, zero_rows = problems.as_batch(span, access := self._access)
            results = small.label(
                batch, int(problems.sizes[span].max()), centers[span], self.n_jobs, cosine=access.cosine
            )
            results.labels[zero_rows] = 0
            labels[problems.starts[span.start] : problems.starts[span.stop]] = results.labels
            done[span] = results.counts[:, 0] != GAVE_UP
        for p in np.flatnonzero(~done & (problems.sizes > 0)).tolist():
            with naming(p):
                own = KMeans.from_centers(centers[p], **reading).predict(problems.rows[p])
            labels[problems.starts[p] : problems.starts[p + 1]] = to_host(own)
        return problems.split(labels)

    def _label_stacked(self, X: Any, centers: Array) -> Ints | None:
        """A quantiser's usual call, in which checking X as a list of problems would take longer than the labels."""
        if type(X) is not np.ndarray or not X.ndim == centers.ndim == 3 or X.shape[::2] != centers.shape[::2]:
            return None
        (count, n, d), k = X.shape, centers.shape[1]
        plain = X.dtype.kind in "fiub" and self.metric == "euclidean" and "feature_names_in_" not in vars(self)
        fitting = k > 0 and 0 < X.size <= BATCH_VALUES and small.is_small(n, d, k, small.AMONG_MANY)
        if not (plain and fitting and self._on_cpu):
            return None
        results = small.label(small.as_batch(X, None, np.arange(0, count * n + 1, n)), n, centers, self.n_jobs)
        return None if GAVE_UP in results.counts[:, 0].tolist() else results.labels.reshape(count, n)

    @property
    def _on_cpu(self) -> bool:
        return str(self.device) == "cpu"

    @property
    def _access(self) -> Access:
        return Access(self.n_jobs, reused=False, cosine=self.metric == "cosine")

    def _make_room(self, problems: Problems, k: int) -> _Found:
        count, n, narrow = len(problems), int(problems.starts[-1]), problems.float32.all()
        dtype = np.dtype(np.float32 if narrow and self.algorithm != "optimal" else np.float64)
        require_room(4 * n + count * k * (problems.d * dtype.itemsize + 8), f"The results of {count:,} problems")
        centers, labels = np.empty((count, k, problems.d), dtype), np.empty(n, np.int32)
        return _Found(centers, labels, np.empty(count), np.empty((count, k)), np.full(count, GAVE_UP))

    def _check_starts(self, problems: Problems, k: int, names: Any) -> Doubles | None:
        """Each problem's first centres, if they are given."""
        if not is_array_like(self.init) or self.algorithm == "optimal":
            return None
        shape = (len(problems), k, problems.d)
        if np.ndim(self.init) != 3:
            return np.broadcast_to(check_centers(self.init, k, problems.d, names=names), shape)
        if np.shape(self.init) != shape:
            raise ValueError(f"init has shape {np.shape(self.init)}, but the problems need {shape} or {shape[1:]}.")
        return check_centers(np.reshape(to_host(self.init), (-1, problems.d)), None, None).reshape(shape)

    def _fit_small(self, problems: Problems, one: KMeans, starts: Any, found: _Found, tick: Any) -> None:
        k = found.sizes.shape[1]
        usual = self._on_cpu and self.effort == "standard" and not self.verbose and not callable(self.init)
        times = small.AMONG_MANY if len(problems) >= count_threads(self.n_jobs) else 1
        chosen = problems.dense & small.is_small(problems.sizes, problems.d, k, times) & usual
        limits, new_random = Limits(int(self.max_iter), float(self.tol), 0.0), partial(borrow_random, one.random_state)
        for span in problems.batches(chosen, k):
            batch, zero_rows = problems.as_batch(span, access := self._access)
            work = small.Work(0, small.NO_FRACTIONS, limits, bool(problems.float32[span.start]), access.cosine)
            init = one.init if starts is None else starts[span]
            results = fit_batch(batch, init, k, int(one.n_init), work, new_random, self.n_jobs)
            results.labels[zero_rows] = 0
            n_iter = results.counts[:, 0]
            results.centers[n_iter == GAVE_UP] = results.summaries[n_iter == GAVE_UP] = 0
            own = _Found(results.centers, results.labels, inertias(results), results.summaries[:, WEIGHTS], n_iter)
            _keep(found, problems, span, own, tick)

    def _fit_others(self, problems: Problems, one: KMeans, starts: Any, found: _Found, tick: Any) -> None:
        for p in np.flatnonzero(found.n_iter == GAVE_UP).tolist():
            one.init = one.init if starts is None else starts[p]
            with naming(p):
                one.fit(problems.given[p], sample_weight=problems.weights_of(p))
            centers, labels = to_host(one.cluster_centers_), to_host(one.labels_)
            own = _Found(centers, labels, np.array(one.inertia_), one.cluster_sizes_, np.array(one.n_iter_))
            _keep(found, problems, slice(p, p + 1), own, tick)

    def _solve_optimally(self, problems: Problems, found: _Found, tick: Any) -> None:
        if problems.d != 1 or not problems.dense.all() or self.metric != "euclidean" or not self._on_cpu:
            raise ValueError(
                "algorithm='optimal' takes dense problems of one column, by the default metric and device."
            )

        def solve(span: slice) -> _Found:
            values, weights, starts = problems.read(span, np.float32 if problems.float32[span.start] else np.float64)
            own = solve_columns(values.ravel(), weights, starts, found.sizes.shape[1], self.n_jobs)
            return _Found(own.centers[..., None], own.labels, own.inertias, own.sizes, own.sweeps)

        for span in problems.batches(problems.dense, found.sizes.shape[1]):
            try:
                _keep(found, problems, span, solve(span), tick)
            except NotFiniteError:
                for p in range(span.start, span.stop):
                    with naming(p), locating(problems.rows[p], problems.given[p]):
                        solve(slice(p, p + 1))
                raise


def _keep(found: _Found, problems: Problems, span: slice, own: _Found, tick: Callable[[int], object] | None) -> None:
    found.labels[problems.starts[span.start] : problems.starts[span.stop]] = own.labels
    found.centers[span], found.inertias[span], found.sizes[span] = own.centers, own.inertias, own.sizes
    found.n_iter[span] = own.n_iter
    if tick:
        tick(int(np.count_nonzero(found.n_iter[span] != GAVE_UP)))


def _warn_if_too_few(sizes: Doubles) -> None:
    if len(short := np.flatnonzero(~sizes.all(axis=1))):
        warnings.warn(
            f"{len(short)} of the problems have fewer distinct clusters than n_clusters ({sizes.shape[1]}), first "
            f"problem {short[0]}. Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=3,
        )
