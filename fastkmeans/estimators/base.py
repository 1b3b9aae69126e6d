"""What a fitted model with centres can do."""

import contextlib
import functools
import importlib.util
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastkmeans._typing import Array, Doubles
from fastkmeans.data.numeric import column_names
from fastkmeans.data.protocol import Access, Data
from fastkmeans.dense.serving.finder import LABELS
from fastkmeans.dense.serving.live import LiveFinder, is_readable
from fastkmeans.estimators.fitting import CenterFitter
from fastkmeans.estimators.index import CenterIndex, check_count, check_width, needs_copy, new_index, search_back_end
from fastkmeans.estimators.inputs import (
    check_centers,
    check_rows,
    is_lazy,
    open_data,
    result_dtype,
    to_host,
)
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import check_parameters

_NO_FINDER: tuple[Any, ...] = (lambda: None, None, None, None, None, None)


@functools.lru_cache(typed=True)
def _check_reading(owner: str, n_jobs: Any, metric: Any, device: Any, memory_limit: Any) -> None:
    """These still matter after a fit. Checking them anew would take half as long as predicting a row."""
    check_parameters(owner, locals())


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CenterFitter):
    """A model that is its `cluster_centers_`."""

    __slots__ = ("_live",)  # a slot is no part of `vars`, a pickle or a copy

    def predict(self, X: ArrayLike) -> Any:
        """Find the nearest centre of each row. The answer is exact, and the lowest index wins a tie.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to label, with the columns that the fit saw.

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            The index of each row's nearest centre.
        """
        return self._search(X, LABELS)

    def transform(self, X: ArrayLike) -> Any:
        """Give the distance from each row to each centre. It is Euclidean, or 1 - cosine if the metric is "cosine".

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to measure, with the columns that the fit saw.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            They are float32 if X and the centres both are, and otherwise float64.
        """
        with self._open(X, self._reading()) as (rows, data, centers):
            published = result_dtype(np.asarray(to_host(self.cluster_centers_)))
            return data.distances(centers, np.promote_types(result_dtype(rows), published))

    def nearest(self, X: ArrayLike, n: int = 1) -> tuple[Any, Any]:
        """Find each row's n nearest centres, exactly, without a table of all distances.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to look up, with the columns that the fit saw.
        n : int, default=1
            How many centres to find for each row. It may not exceed the number of centres.

        Returns
        -------
        distances : float64 array of shape (n_samples, n)
            What `transform` would give for those centres, nearest first.
        indices : int64 array of shape (n_samples, n)
            Those centres. The lower index comes first on a tie.

        Examples
        --------
        >>> from fastkmeans import KMeans
        >>> distances, indices = KMeans.from_centers([[0], [10], [4]]).nearest([[3]], n=2)
        >>> distances.tolist(), indices.tolist()
        ([[1.0, 3.0]], [[2, 0]])
        """
        return self._search(X, check_count(n))

    def to_index(self) -> CenterIndex:
        """Take a snapshot of the centres that is made to answer many small calls.

        The model's own `predict` and `nearest` must read all of `cluster_centers_` on every call, in case it has been
        edited. An index cannot change, so it reads only what it has prepared.

        Returns
        -------
        index : CenterIndex
            It gives this model's present answers, whatever becomes of the model. It keeps the metric, the column
            names, `n_jobs`, `device` and `memory_limit`.

        See Also
        --------
        KMeans.from_centers : Makes a model, and so an index, from centres that you have saved.

        Examples
        --------
        >>> from fastkmeans import KMeans
        >>> KMeans.from_centers([[0, 0], [10, 0]]).to_index().predict([[9, 1]]).tolist()
        [1]
        """
        access, centers = self._reading(), self._checked_centers(copy=False)
        names, takes_1d = vars(self).get("feature_names_in_"), self.__sklearn_tags__().input_tags.one_d_array
        return new_index(centers, access, names, type(self).__name__, takes_1d=takes_1d)

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Measure how well the centres serve these rows. Higher is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score, with the columns that the fit saw.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.

        Returns
        -------
        score : float
            Minus the inertia of X.
        """
        with self._open(X, self._reading(), sample_weight) as (_, data, centers):
            return -data.inertia(centers)

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Any:
        """Find the centres, and return the cluster of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to cluster.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            The same as `labels_`.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Any:
        """Find the centres, and return the distance from each row to each of them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to cluster.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            The same as `transform(X)`.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A Dask array is stored as its values and chunks, which outlast any version of Dask."""
        state = super().__getstate__()
        if is_lazy(labels := state.get("labels_")):
            state["labels_"], state["_label_chunks"] = labels.compute(scheduler="synchronous"), labels.chunks[0]  # type: ignore[union-attr]
        return state

    def _restore(self, state: dict[str, Any], version: int) -> None:
        if (chunks := state.pop("_label_chunks", None)) and importlib.util.find_spec("dask"):
            from fastkmeans.dask.chunks import hold_labels

            state["labels_"] = hold_labels(state["labels_"], chunks)
        super()._restore(state, version)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _search(self, X: Any, count: int) -> Any:
        """Labels or a ranking, by the same route as an index."""
        fitted = self.__dict__
        bare = type(X) is np.ndarray and X.ndim == 2 and "feature_names_in_" not in fitted
        bare = bare and X.shape[1] == fitted.get("n_features_in_")  # so there is nothing else to check
        if bare and (found := self._find(X, count)) is not None:
            return found
        access = self._reading()
        if "cluster_centers_" not in fitted or "n_features_in_" not in fitted:
            self._checked_centers(copy=False)
        rows = check_rows(X, self, reset=False)
        if not bare and type(rows) is np.ndarray and (found := self._find(rows, count)) is not None:
            return found
        centers = self._checked_centers(copy=needs_copy(rows, count, access))
        return search_back_end(X, rows, centers, count, access)

    def _find(self, rows: Array, count: int) -> Any:
        """The finder serves for as long as the centres and the parameters are the same objects."""
        get = self.__dict__.get
        owner, n_jobs, metric, device, memory_limit, finder = getattr(self, "_live", _NO_FINDER)
        centers: Any = get("cluster_centers_")
        same = n_jobs is get("n_jobs") and metric is get("metric")
        same = same and device is get("device") and memory_limit is get("memory_limit")
        if not (same and centers is not None and owner() is centers):
            if (access := self._reading()).device != "cpu" or not is_readable(centers):
                self._live = _NO_FINDER
                return None
            finder = LiveFinder(centers, access.cosine, access.n_jobs, access.memory)
            self._live = weakref.ref(centers), *map(get, ("n_jobs", "metric", "device", "memory_limit")), finder
        return finder.find(rows, count, centers)

    def _reading(self) -> Access:
        """How a fitted model reads rows. Its parameters may have been set since the fit."""
        get = vars(self).get
        _check_reading(
            type(self).__name__, get("n_jobs"), get("metric", "euclidean"), get("device", "cpu"), get("memory_limit")
        )
        return self._access(reused=False)

    def _checked_centers(self, *, copy: bool = True) -> Doubles:
        """People assign to `cluster_centers_`, so it is input like any other."""
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        names = vars(self).get("feature_names_in_")
        centers = check_centers(self.cluster_centers_, None, None, "cluster_centers_", copy=copy, names=names)
        self.__dict__.setdefault("n_features_in_", centers.shape[1])
        return centers

    @contextlib.contextmanager
    def _open(
        self, X: Any, access: Access, sample_weight: ArrayLike | None = None
    ) -> Iterator[tuple[Any, Data, Doubles]]:
        centers, rows = self._checked_centers(), check_rows(X, self, reset=False)
        check_width(rows, centers)
        with locating(rows, X):
            access = access._replace(names=column_names(X)) if is_lazy(X) else access
            yield rows, open_data(rows, sample_weight, access), centers
