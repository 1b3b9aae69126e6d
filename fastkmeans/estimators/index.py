"""CenterIndex, and the route to the nearest centres that it shares with the estimators."""

import functools
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from fastkmeans._typing import Array, Doubles
from fastkmeans.data.numeric import column_names
from fastkmeans.data.protocol import Access
from fastkmeans.dense.serving.finder import LABELS, Finder, make_finder
from fastkmeans.estimators.inputs import as_column, check_centers, check_rows, is_lazy, open_data
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import COUNT, check_parameters
from fastkmeans.pickling import Versioned
from fastkmeans.simd.arrays import aligned, read_only


def check_width(rows: Any, centers: Array) -> None:
    if rows.shape[1] != centers.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, but cluster_centers_ has {centers.shape[1]}.")


def check_count(n: int) -> int:
    if type(n) is not int or n < 1:
        check_parameters("nearest", {"n": n}, {"n": COUNT})
    return int(n)


def needs_copy(rows: Any, count: int, access: Access) -> bool:
    """Sparse rows touch few of the centres' values, so for labels, widening them all would be most of the work."""
    return access.cosine or count != LABELS or not issparse(rows)


def search_back_end(X: Any, rows: Any, centers: Doubles, count: int, access: Access) -> Any:
    """Labels or a ranking for whatever a `Finder` declines. `rows` are X as `check_rows` returned it."""
    check_width(rows, centers)
    if count > len(centers):
        raise ValueError(f"n={count} should be <= the number of centres, {len(centers)}.")
    with locating(rows, X):
        data = open_data(rows, None, access._replace(names=column_names(X)) if is_lazy(X) else access)
        return data.predict(centers) if count == LABELS else data.nearest(centers, count)


@functools.cache
def _stand_in(name: str) -> type[BaseEstimator]:
    """scikit-learn's checks of rows need an estimator, and their messages give the name of its class."""
    return type(name, (BaseEstimator,), {})


def _frozen(values: Array) -> Array:
    copy = values.copy() if values.dtype.hasobject else aligned(values.shape, values.dtype, values)
    for array in (copy, copy.base):
        if array is not None:
            array.setflags(write=False)
    return read_only(copy)


class CenterIndex(Versioned):
    """A snapshot of a model's centres, prepared once so that it finds the nearest of them quickly, call after call.

    Get one from a model's `to_index`. Its answers are exact, and equal that model's to the bit. It cannot be changed,
    and any number of threads may use it at once. A pickle holds only the attributes below, and the centres are prepared
    anew when it is opened, for the CPU at hand.

    Attributes
    ----------
    cluster_centers_ : read-only ndarray of shape (n_clusters, n_features)
        The centres, in float32 or float64.
    metric : {"euclidean", "cosine"}
        The model's metric.
    n_features_in_ : int
        The number of columns that rows must have.
    feature_names_in_ : read-only ndarray of shape (n_features_in_,)
        Their names. It exists only if the model has them.
    n_jobs, device, memory_limit
        The model's parameters of those names, or their defaults if it has none.

    See Also
    --------
    KMeans.to_index : Makes an index.
    fastkmeans.faiss.Kmeans : Its `index` offers the same search with faiss's interface.

    Notes
    -----
    The quick route is for NumPy arrays and data frames on the CPU, of up to 4,096 rows and 4 million values, and for up
    to 256 nearest centres. All other calls run as the model's do.

    References
    ----------
    .. [1] J. Friedman, J. Bentley and R. Finkel, "An algorithm for finding best matches in logarithmic expected time",
       ACM TOMS, 1977. Centres of up to 7 columns are kept in such a tree.

    Examples
    --------
    >>> from fastkmeans import KMeans
    >>> index = KMeans.from_centers([[0], [10], [4]]).to_index()
    >>> index.predict([[3], [8]]).tolist()
    [2, 1]
    >>> distances, indices = index.nearest([[3]], n=2)
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[2, 0]])
    """

    __slots__ = ("_access", "_checker", "_find", "_find_unchecked")  # all that a pickle leaves out

    cluster_centers_: Array
    metric: str
    n_features_in_: int
    feature_names_in_: Array
    n_jobs: int | None
    device: str
    memory_limit: int | None
    _takes_1d: bool
    _access: Access
    _checker: BaseEstimator
    _find: Any
    _find_unchecked: Any

    def __init__(self) -> None:
        raise TypeError("A CenterIndex comes from a model: call to_index() on a fitted one, or on KMeans.from_centers.")

    def predict(self, X: ArrayLike) -> Any:
        """Find the nearest centre of each row. The answer is exact, and the lowest index wins a tie.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to label, with the model's columns.

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            The index of each row's nearest centre.
        """
        found = self._find_unchecked(X, LABELS)
        return self._search(X, LABELS) if found is None else found

    def nearest(self, X: ArrayLike, n: int = 1) -> tuple[Any, Any]:
        """Find each row's n nearest centres, exactly.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to look up, with the model's columns.
        n : int, default=1
            How many centres to find for each row. It may not exceed the number of centres.

        Returns
        -------
        distances : float64 array of shape (n_samples, n)
            To those centres, nearest first. They are Euclidean, or 1 - cosine if the metric is "cosine".
        indices : int64 array of shape (n_samples, n)
            Those centres. The lower index comes first on a tie.
        """
        count = n if type(n) is int and n > 0 else check_count(n)
        return self._find_unchecked(X, count) or self._search(X, count)

    def __repr__(self) -> str:
        k, d = self.cluster_centers_.shape
        return f"<CenterIndex of {k:,} centres in {d:,} columns, metric={self.metric!r}>"

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"A CenterIndex cannot be changed, so neither can its {name!r}: make a new one.")

    __delattr__ = __setattr__

    def _search(self, X: Any, count: int) -> Any:
        rows = check_rows(as_column(X) if self._takes_1d else X, self._checker, reset=False)
        if (rows is not X or self._find is not self._find_unchecked) and (found := self._find(rows, count)) is not None:
            return found
        centers = check_centers(self.cluster_centers_, None, None, copy=needs_copy(rows, count, self._access))
        return search_back_end(X, rows, centers, count, self._access)

    def _restore(self, state: dict[str, Any], version: int) -> None:
        state |= {name: _frozen(state[name]) for name in ("cluster_centers_", "feature_names_in_") if name in state}
        super()._restore(state, version)
        access = Access(self.n_jobs, False, self.metric == "cosine", self.device, self.memory_limit)
        checker, centers = _stand_in(state["_model_name"])(), self.cluster_centers_
        vars(checker).update({name: value for name, value in state.items() if name.endswith("_in_")})
        declining = Finder(centers.shape, 0).find
        find = make_finder(centers, access.cosine, access.n_jobs).find if access.device == "cpu" else declining
        unchecked = declining if "feature_names_in_" in state else find  # bare arrays then deserve a warning
        for name, value in zip(self.__slots__, (access, checker, find, unchecked), strict=True):
            object.__setattr__(self, name, value)


def new_index(
    centers: Array, access: Access, names: Array | None, model_name: str, *, takes_1d: bool = False
) -> CenterIndex:
    """From checked centres, which it copies. Its errors speak of a model of this name."""
    state = {
        "cluster_centers_": centers,
        "metric": "cosine" if access.cosine else "euclidean",
        "n_features_in_": centers.shape[1],
        "n_jobs": access.n_jobs,
        "device": access.device,
        "memory_limit": access.memory,
        "_model_name": model_name,
        "_takes_1d": takes_1d,
    }
    index = CenterIndex.__new__(CenterIndex)
    index.__setstate__(state if names is None else state | {"feature_names_in_": np.asarray(names)})
    return index
