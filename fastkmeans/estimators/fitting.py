"""What the estimators' fits share: all or nothing, the first centres, and the publishing of a solution."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from fastkmeans._typing import Array, Random
from fastkmeans.algorithms.seeding import Seeds, choose_seeds
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Access, Data
from fastkmeans.estimators.inputs import (
    check_centers,
    check_enough_rows,
    check_room,
    check_rows,
    is_lazy,
    like_rows,
    open_data,
)
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import RULES, Rule, check_parameters, is_array_like
from fastkmeans.pickling import Versioned
from fastkmeans.sparse.matrix import Columns, drop_empty_columns


class Clusterer(Versioned, ClusterMixin, BaseEstimator):
    """A model whose fit is all or nothing."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _access(self, *, reused: bool) -> Access:
        return Access(self.n_jobs, reused)

    @contextlib.contextmanager
    def _fitting(self, X: Any, *, reset: bool = True) -> Iterator[Any]:
        """Check the parameters and yield X's rows. The model stays as it was if the fit fails or is interrupted."""
        before = self.__dict__.copy()
        check_parameters(type(self).__name__, before, self._rules, type(self).__init__.__kwdefaults__)
        try:
            with locating(rows := check_rows(X, self, reset=reset), X):
                yield rows
        except BaseException:
            self.__dict__ = before
            raise


def warn_if_too_few(distinct: int, k: int) -> None:
    if distinct < k:
        warnings.warn(
            f"Number of distinct clusters ({distinct}) found smaller than n_clusters ({k}). "
            "Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=4,
        )


def keep_labels(solution: Solution) -> Any:
    """Its labels, in a form that no longer depends on the rows."""
    if not is_lazy(solution.labels):
        return solution.labels
    from fastkmeans.dask.chunks import fetch_labels

    return fetch_labels(solution.labels, len(solution.centers))


class CenterFitter(Clusterer):
    """A model whose fit ends in `cluster_centers_`."""

    cluster_centers_: Array

    def _count_starts(self, default: int) -> int:
        """Resolve `n_init`; `default` is for "auto" with a cheap, random `init`."""
        given = is_array_like(self.init)
        if self.n_init == "auto":
            return 1 if given or self.init == "k-means++" else default
        if given and self.n_init != 1:
            warnings.warn(
                f"Explicit initial center position passed: performing only one init in {type(self).__name__} "
                f"instead of n_init={self.n_init}.",
                RuntimeWarning,
                stacklevel=3,
            )
        return 1 if given else int(self.n_init)

    def _seed(self, rows: Any, data: Data, k: int, random: Random, **options: Any) -> Seeds:
        if isinstance(self.init, str):
            return choose_seeds(data, k, random, self.init, **options)
        centers = self.init if is_array_like(self.init) else self.init(rows, k, random_state=random)
        return Seeds(check_centers(centers, k, data.shape[1], names=vars(self).get("feature_names_in_")))

    def _columns_to_fit(self, rows: Any, k: int, access: Access, tables: int = 0) -> tuple[Any, Columns]:
        """The columns to fit on, if there are enough rows and memory. A given start may have values in any column."""
        check_enough_rows(rows.shape[0], k)
        rows, columns = drop_empty_columns(rows) if isinstance(self.init, str) else (rows, Columns(None, rows.shape[1]))
        check_room(rows, k, access, tables, columns.width)
        return rows, columns

    @staticmethod
    def _open_to_fit(rows: Any, sample_weight: ArrayLike | None, access: Access) -> Data:
        data = open_data(rows, sample_weight, access)
        if data.weights is not None and not data.weights.any():
            raise ValueError("Every row of positive weight is zero, and metric='cosine' needs a direction.")
        return data

    def _record_zero_rows(self, data: Data) -> None:
        self.__dict__.pop("zero_rows_", None)
        if self.metric == "cosine":
            self.zero_rows_ = data.zero_rows  # type: ignore[attr-defined]

    def _publish(self, solution: Solution, rows: Any, columns: Columns | None = None) -> None:
        warn_if_too_few(int(np.count_nonzero(solution.totals.weights)), len(solution.centers))
        self._store(solution, rows, columns)

    def _store(self, solution: Solution, rows: Any, columns: Columns | None = None) -> None:
        centers = like_rows(solution.centers, rows)
        self.cluster_centers_ = centers if columns is None else columns.widen(centers)
        self.labels_, self.inertia_ = keep_labels(solution), solution.inertia
        self.cluster_sizes_ = solution.totals.weights.copy()
