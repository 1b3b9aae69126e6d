"""New numbers for the clusters of a model with centres."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Doubles, Ints, Longs
from fastkmeans.algorithms.lloyd import conclude
from fastkmeans.capacity import require_tables
from fastkmeans.data.cosine import directions
from fastkmeans.data.protocol import Access
from fastkmeans.estimators import ordering
from fastkmeans.estimators.base import CenterModel
from fastkmeans.estimators.fitting import keep_labels
from fastkmeans.estimators.inputs import is_lazy, like_rows, open_data
from fastkmeans.estimators.locating import locating

BY_CLUSTER = ("cluster_sizes_", "cluster_weights_", "running_means_")  # beside the centres, if the model has them
TABLES = 5  # of the centres' size: the published ones, and copies of them and of a reference, also at unit length


class Renumberable(CenterModel):
    """A model whose centres may stand in any order."""

    def renumber(self, by: Any = None, *, X: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Give the clusters new numbers: by size, along a column, or to match another model's.

        A fit numbers its clusters arbitrarily, so a refit scrambles whatever is keyed on them. This changes the model
        in place. Its attributes become new arrays, so those that you already hold keep the old numbers.

        Parameters
        ----------
        by : "size", str, int, fitted model, or array-like of shape (m, n_features), default=None
            - "size" or None puts the cluster of the largest total weight first. If a column is named "size", that
              word is refused: pass None for the sizes, or the column's position.
            - A column's name or position puts the centres in ascending order of that column.
            - A model with `cluster_centers_`, a pipeline that ends in one, or the centres themselves, gives each
              cluster the number of its partner there. The pairing has the least total distance between partners,
              which under metric="cosine" is measured between unit vectors. Columns are paired by name if both sides
              have names, and otherwise by position. A pipeline's centres are taken as they are, so both models must
              see rows that are scaled alike.

            Clusters of equal size or value keep their order. If `by` has fewer clusters, those without a partner come
            last. If it has more, those whose partner's number is `n_clusters` or above take the numbers that are left.
        X : array-like or sparse matrix of shape (n_samples, n_features), default=None
            The rows that `labels_` describes. They are needed only to decide ties anew: see the notes.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that those rows had in the fit. It goes with X.

        Returns
        -------
        self : estimator
            The renumbered model. If the call fails, the model stays as it was.

        See Also
        --------
        KMeans.from_centers : Makes a model from saved centres.

        Notes
        -----
        `predict` gives a tie to the lowest number, so new numbers can change the winner. `labels_` follows that for
        equal centres, and for rows of zeros under metric="cosine". Without X it cannot for a row that is exactly as
        near to two different centres, as integers can be. That row stays in its cluster, which is still a nearest one,
        while `predict` may name the other. With X, `labels_` equals `predict(X)` and `cluster_sizes_` counts those
        labels, although an order by size is that of the sizes before the tied rows moved.

        A model that was pickled without `cluster_sizes_` and `zero_rows_` counts its rows without their weights, and
        needs X for its rows of zeros.

        Examples
        --------
        >>> from fastkmeans import KMeans
        >>> january = KMeans(3, random_state=0).fit([[0], [2], [10], [11], [12], [30]])
        >>> january.renumber("size").cluster_centers_.ravel().tolist()
        [11.0, 1.0, 30.0]
        >>> february = KMeans(3, random_state=0).fit([[1], [3], [12], [28], [29], [30]])
        >>> february.renumber(january).labels_.tolist()
        [1, 1, 0, 2, 2, 2]
        """
        if X is None and sample_weight is not None:
            raise ValueError("sample_weight goes with X. An order by size already uses the weights of the fit.")
        fitted, access, centers = vars(self), self._reading(), self._checked_centers()
        require_tables(TABLES, *centers.shape)
        held = {name: np.asarray(fitted[name]) for name in BY_CLUSTER if name in fitted}
        for name, values in held.items():
            if len(values) != len(centers):
                raise ValueError(f"cluster_centers_ and {name} differ in length.")
        order = ordering.keep_twins_in_order(self._find_order(by, centers, access), centers)
        changes = {name: values[order] for name, values in held.items()}
        like = self.cluster_centers_ if hasattr(type(self.cluster_centers_), "dtype") else centers
        changes["cluster_centers_"] = like_rows(centers[order], like)
        if fitted.get("init") is self.cluster_centers_:  # from_centers promises that a fit starts from the centres
            changes["init"] = changes["cluster_centers_"]
        if X is not None:
            changes |= self._label_again(X, sample_weight, order)
        elif "labels_" in fitted:
            changes["labels_"] = _relabel(self.labels_, ordering.new_numbers(order))
            if "zero_rows_" in fitted:
                changes["labels_"][self.zero_rows_] = 0
        self.__dict__.update(changes)
        return self

    def _find_order(self, by: Any, centers: Doubles, access: Access) -> Longs:
        k, d = centers.shape
        if ordering.asks_for_size(self, by):
            return ordering.order_by_size(self, k)
        if ordering.COLUMN.accepts(by):
            return np.argsort(centers[:, ordering.find_column(self, by, d)], kind="stable")
        others = ordering.read_reference(self, by, d)[0]
        if access.cosine:
            centers, others = directions(centers), directions(others)
        # Squared distances would pass numbers along a chain of clusters that stayed, to spare one that moved far. Over
        # refits on a year of flights at k = 20, they kept the numbers of 61% of the rows, and plain ones of 66%.
        with locating(centers, centers):
            costs = open_data(centers, None, Access(access.n_jobs, reused=False)).distances(others, np.float64)
        return ordering.order_by_match(costs)

    def _label_again(self, X: Any, sample_weight: ArrayLike | None, order: Longs) -> dict[str, Any]:
        if not hasattr(self, "labels_"):
            raise ValueError("X serves to bring labels_ up to date, and this model has none. Leave X out.")
        with self._open(X, self._reading(), sample_weight) as (_, data, centers):
            solution = conclude(data.start(), centers[order], [])
            labels, sizes = keep_labels(solution), solution.totals.weights.copy()
        if len(labels) != len(self.labels_):
            raise ValueError(f"X must be the {len(self.labels_)} rows that labels_ describes, but has {len(labels)}.")
        if not hasattr(self, "cluster_sizes_"):
            return {"labels_": labels}
        if not np.isclose(found := sizes.sum(), wanted := np.sum(self.cluster_sizes_), atol=0):
            raise ValueError(f"The rows weigh {found:g}, but weighed {wanted:g} in the fit. Pass its sample_weight.")
        return {"labels_": labels, "cluster_sizes_": sizes}


def _relabel(labels: Any, numbers: Ints) -> Any:
    """A new array of the same kind and in the same place: NumPy's, Dask's or a tensor."""
    if is_lazy(labels):
        return labels.map_blocks(numbers.take, meta=numbers[:0])
    return (labels.new_tensor(numbers) if hasattr(labels, "new_tensor") else numbers)[labels]
