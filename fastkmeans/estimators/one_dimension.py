"""KMeans1D."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastkmeans._typing import Array, Doubles
from fastkmeans.data.protocol import Access
from fastkmeans.data.weights import check_weights
from fastkmeans.estimators import ordering
from fastkmeans.estimators.export import Exportable
from fastkmeans.estimators.fitting import warn_if_too_few
from fastkmeans.estimators.inputs import as_column, check_enough_rows, require_in_memory, to_host, unwrap
from fastkmeans.optimal_1d.batch import solve


class KMeans1D(Exportable):
    """The optimal k-means clustering of one column, which is also known as Jenks' natural breaks.

    No other clustering has a lower inertia, apart from rounding, and nothing is random. Every method takes X of shape
    (n_samples,) as well as (n_samples, 1).

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number. A fit uses only one, and `predict` uses them all.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, 1)
        The centres, in ascending order. If there are fewer distinct values than clusters, the last is repeated and a
        warning says so.
    breaks_ : float64 array of shape (n_clusters - 1,)
        The midpoints between the centres. A value on one belongs to the lower cluster. The break before a repeated
        centre is infinite.
    labels_ : int32 array of shape (n_samples,)
        The cluster of each row, which always equals `predict(X)`.
    cluster_sizes_ : float64 array of shape (n_clusters,)
        The total weight of each cluster's rows, which without weights is their number.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
        The number of sweeps over the sorted values.
    n_features_in_ : int
        The number of columns that the fit saw.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It exists only if X was a data frame whose column names are all strings.

    See Also
    --------
    KMeans : Takes any number of columns, and finds a local optimum.

    References
    ----------
    .. [1] A. Grønlund, K. G. Larsen, A. Mathiasen, J. S. Nielsen, S. Schneider and M. Song, "Fast exact k-means,
       k-medians and Bregman divergence clustering in 1D", arXiv:1701.07204, 2017.

    Examples
    --------
    >>> from fastkmeans import KMeans1D
    >>> model = KMeans1D(3).fit([2, 4, 10, 12, 3, 20, 30, 11, 25])
    >>> model.cluster_centers_.ravel().tolist(), model.breaks_.tolist()
    ([3.0, 11.0, 25.0], [7.0, 18.0])
    """

    def __init__(self, n_clusters: int = 8, *, n_jobs: int | None = None) -> None:
        self.n_clusters = n_clusters
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the optimal centres.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            The values to cluster.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
            A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : KMeans1D
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        with self._fitting(as_column(X)) as rows:
            require_in_memory(rows, type(self).__name__)
            if rows.shape[1] != 1:
                raise ValueError(f"KMeans1D takes one column, but X has {rows.shape[1]}: pick one, or use KMeans.")
            check_enough_rows(rows.shape[0], self.n_clusters)
            self._solve(np.asarray(rows)[:, 0], check_weights(to_host(unwrap(sample_weight)), rows.shape[0]))
        return self

    def renumber(self, by: Any = None) -> Self:
        """Accept the order of the column, which the clusters have already, and refuse any other.

        `breaks_` needs ascending centres. That order is also the best match to any other `KMeans1D` with as many
        clusters.

        Parameters
        ----------
        by : str or int, default=None
            The column's name or position. The other orders of `KMeans.renumber` raise a `ValueError`.

        Returns
        -------
        self : KMeans1D
            The model, unchanged.

        See Also
        --------
        KMeans.renumber : Also orders by size, or matches another model.

        Examples
        --------
        >>> from fastkmeans import KMeans1D
        >>> KMeans1D(2).fit([9, 1, 8]).renumber(0).labels_.tolist()
        [1, 0, 1]
        """
        d = self._checked_centers().shape[1]
        if ordering.asks_for_size(self, by) or not ordering.COLUMN.accepts(by):
            raise ValueError(
                "KMeans1D keeps its centres in ascending order, which breaks_ relies on. For another order, use "
                "KMeans(model.n_clusters, init=model.cluster_centers_).fit(X).renumber(by), with X as one column."
            )
        ordering.find_column(self, by, d)
        return self

    def _solve(self, column: Array, weights: Doubles | None) -> None:
        values = column if column.dtype == np.float32 else column.astype(np.float64, copy=False)
        found = solve(values, weights, np.array([0, len(values)]), int(self.n_clusters), self.n_jobs)
        warn_if_too_few(int(np.count_nonzero(found.sizes)), self.n_clusters)
        # The centres stay float64 for any data: under a large offset, float32 would round the optimum away.
        self.cluster_centers_, self.breaks_ = found.centers.reshape(-1, 1), _midpoints(found.centers[0])
        self.labels_, self.cluster_sizes_ = found.labels, found.sizes[0]
        self.inertia_, self.n_iter_ = float(found.inertias[0]), int(found.sweeps[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def _open(self, X: Any, access: Access, sample_weight: ArrayLike | None = None) -> Any:
        return super()._open(as_column(X), access, sample_weight)

    def _search(self, X: Any, count: int) -> Any:
        return super()._search(as_column(X), count)


def _midpoints(centers: Doubles) -> Doubles:
    below, above = centers[:-1], centers[1:]
    middles = (below + above) / 2
    # One that was rounded up is nearer to the centre above.
    np.nextafter(middles, below, out=middles, where=middles - below > above - middles)
    middles[below == above] = np.inf
    return middles
