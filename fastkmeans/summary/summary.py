"""`summarize` and its result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastkmeans._typing import Array, Doubles, Longs
from fastkmeans.capacity import require_tables
from fastkmeans.data.weights import check_weights
from fastkmeans.estimators.inputs import to_host, unwrap
from fastkmeans.estimators.parameters import ARRAY, BOOLEAN, COUNT, NONE, check_parameters, one_of
from fastkmeans.pickling import Versioned
from fastkmeans.summary.columns import is_from
from fastkmeans.summary.features import read_features
from fastkmeans.summary.frames import TABLES, as_frame
from fastkmeans.summary.inputs import read_labels, read_table
from fastkmeans.summary.moments import Groups
from fastkmeans.summary.notebook import as_html
from fastkmeans.summary.ranking import Ranking
from fastkmeans.summary.statistics import compare
from fastkmeans.summary.terminal import as_text

PEAK_TABLES = 14  # of clusters by columns
_RULES = {
    "feature_names": ARRAY | NONE,
    "standardize": one_of("auto") | BOOLEAN,
    "table": one_of(*TABLES),
    "library": one_of("pandas", "polars") | NONE,
    **dict.fromkeys(["n", "max_features", "max_clusters"], COUNT),
}


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Versioned):
    """What `summarize` found. Printing it, or showing it in a notebook, gives the main tables.

    Each column of X gives *features*, which are things that have a mean. A column of numbers, flags, dates or durations
    gives one. A category gives the share of each level, such as "plan = team". A column with gaps also gives their
    share, as "age is missing" or "age is infinite". In the arrays below, dates are seconds since 1970 by the column's
    own clock, durations are seconds, and NaN means that there is no value.

    Attributes
    ----------
    clusters : ndarray of shape (n_clusters,)
        The labels, sorted, or in their own order if they are categorical. Those that are not numbers become text.
    sizes : ndarray of shape (n_clusters,)
        The number of rows in each cluster, or their total weight.
    shares : ndarray of shape (n_clusters,)
        Each size as a share of the whole.
    counts : ndarray of shape (n_clusters,)
        The number of rows, whatever their weights.
    spreads : ndarray of shape (n_clusters,)
        If `standardized`, the root of the mean over the columns of the cluster's variance divided by that of all rows:
        0 is a point, and 1 is as wide as the whole table. Otherwise the root mean squared distance to its mean.
    variance_explained : float
        If `standardized`, the mean of `column_explained` over the columns that vary. Otherwise 1 - inertia / total sum
        of squares.
    standardized : bool
        Whether each column counts the same in those two, whatever its units.
    columns : list of str
        The name of each column, made distinct.
    column_kinds : list of str
        "number", "flag", "date", "duration" or "category". Only the gaps are described of an "identifier", in which no
        value is common, an "empty" column, or any "other".
    column_explained : ndarray of shape (n_columns,)
        The share of each column's variance that lies between the clusters, among the rows that have a value. For a
        category both variances are summed over its features, which gives Goodman and Kruskal's tau.
    features : list of str
        The name of each feature.
    feature_kinds : list of str
        The kind of its column, or "missing" or "infinite".
    feature_columns : ndarray of shape (n_features,)
        The position of its column.
    feature_explained : ndarray of shape (n_features,)
        The share of its own variance that lies between the clusters.
    means : ndarray of shape (n_clusters, n_features)
        The mean in each cluster, in the column's own units.
    stds : ndarray of shape (n_clusters, n_features)
        The standard deviation (ddof=0) in each cluster.
    coverage : ndarray of shape (n_clusters, n_features)
        The share of the cluster that has a value, and so counts in those two.
    other_means : ndarray of shape (n_clusters, n_features)
        The mean of the rows outside each cluster.
    scores : ndarray of shape (n_clusters, n_features)
        How far each cluster stands out, as (means - other_means) / overall_stds.
    overall_means : ndarray of shape (n_features,)
        The mean of all rows.
    overall_stds : ndarray of shape (n_features,)
        The standard deviation of all rows.
    library : str or None
        "pandas" or "polars", if X came from one of them.

    See Also
    --------
    summarize : Makes a `Summary`.

    References
    ----------
    .. [1] L. Goodman and W. Kruskal, "Measures of association for cross classifications", Journal of the American
       Statistical Association, 1954.

    Examples
    --------
    >>> from fastkmeans import summarize
    >>> summary = summarize([[1, 10], [3, 30], [7, 10], [9, 30]], ["a", "a", "b", "b"])
    >>> summary.means.tolist(), summary.column_explained.tolist(), summary.variance_explained
    ([[2.0, 20.0], [8.0, 20.0]], [0.9, 0.0], 0.45)
    """

    clusters: Array
    sizes: Array
    shares: Doubles
    counts: Longs
    spreads: Doubles
    variance_explained: float
    standardized: bool
    columns: list[str]
    column_kinds: list[str]
    column_explained: Doubles
    features: list[str]
    feature_kinds: list[str]
    feature_columns: Longs
    feature_explained: Doubles
    means: Doubles
    stds: Doubles
    coverage: Doubles
    other_means: Doubles
    scores: Doubles
    overall_means: Doubles
    overall_stds: Doubles
    library: str | None

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def top_features(self, n: int = 3) -> dict[Any, list[str]]:
        """Name the features that set each cluster apart, the strongest first.

        They are ranked by the size of their score times their coverage, which must reach 0.2. A share must also differ
        by 5 points. A category gives one level at most, and if possible one that the cluster has more of.

        Parameters
        ----------
        n : int, default=3
            The most features for each cluster.

        Returns
        -------
        features : dict
            A list of names from `features` for each label.
        """
        check_parameters("top_features", locals(), _RULES)
        ranking = Ranking(self)
        return {label: [self.features[f] for f in ranking.top(c, n)] for c, label in enumerate(self.clusters.tolist())}

    def to_frame(self, table: str = "clusters", *, library: str | None = None) -> Any:
        """Return one of the summary's tables in full, as a data frame.

        Parameters
        ----------
        table : {"clusters", "columns", "features"}, default="clusters"
            "clusters" has a row for each cluster, with its size, share and spread, what sets it apart, and the mean of
            every feature. "columns" has a row for each column of X, with its kind, the variance explained and the share
            that is missing. "features" has a row for each cluster and feature, with the mean, the standard deviation,
            the score and what they are compared with. Its dates and durations are in seconds.
        library : {"pandas", "polars"} or None, default=None
            The kind of frame. None means that of X, or else the first of these that is installed.

        Returns
        -------
        frame : pandas or polars DataFrame
            The table. In pandas, the cluster, column or feature that a row is about is its index.
        """
        check_parameters("to_frame", locals(), _RULES)
        return as_frame(self, table, library)

    def plot(self, ax: Any = None, *, max_features: int = 25, max_clusters: int = 30) -> Any:
        """Draw the profiles as a heat map, with scores as colours and means as text. It needs the `plot` extra.

        Parameters
        ----------
        ax : matplotlib Axes or None, default=None
            Where to draw. None makes a new figure of a size that suits the map.
        max_features : int, default=25
            The most features to show. Those that set the clusters apart come first.
        max_clusters : int, default=30
            The most clusters to show. The largest come first.

        Returns
        -------
        ax : matplotlib Axes
            The axes that were drawn on.
        """
        check_parameters("plot", locals(), _RULES)
        from fastkmeans.summary.plot import draw

        return draw(self, ax, max_features, max_clusters)


def summarize(
    X: Any,
    labels: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    feature_names: ArrayLike | None = None,
    standardize: bool | str = "auto",
) -> Summary:
    """Describe each cluster in the units of your own table: its size, spread and means, and what sets it apart.

    X need not be what was clustered. Pass the table as it was before scaling and encoding, with any further columns.

    Parameters
    ----------
    X : data frame, series, array-like or sparse matrix of shape (n_samples, n_columns) or (n_samples,)
        A table in memory, from pandas, polars, Arrow, NumPy or SciPy. It may hold numbers, flags, categories, text,
        dates and durations. Missing and infinite values are left out of the means, and their share is described. Of a
        category with over 30 levels, those are described that are common overall or in some cluster. The empty
        columns of a very wide sparse matrix are left out.
    labels : array-like of shape (n_samples,)
        The cluster of each row, by position, whatever the index of X. Labels may be of any type, but not missing.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
    feature_names : array-like of shape (n_columns,), default=None
        Names for the columns of X, such as a vectorizer's `get_feature_names_out()`. None means X's own, or x0, x1, ...
    standardize : bool or "auto", default="auto"
        Whether the spreads and the overall variance explained count each column the same, whatever its units. False
        takes the numbers and flags as they are, as k-means does, and leaves out the other columns. "auto" means True,
        unless X is sparse. Nothing else depends on it.

    Returns
    -------
    summary : Summary
        Print it, or call its `to_frame`, `top_features` or `plot`.

    See Also
    --------
    Summary : The result, and the definition of each figure.
    plot_silhouette : Shows how well the clusters are separated.

    References
    ----------
    .. [1] L. Goodman and W. Kruskal, "Measures of association for cross classifications", Journal of the American
       Statistical Association, 1954.

    Examples
    --------
    >>> from fastkmeans import summarize
    >>> rows = [[23, "free"], [27, "free"], [None, "free"], [58, "team"], [62, "team"], [66, "free"]]
    >>> summary = summarize(rows, [0, 0, 0, 1, 1, 1], feature_names=["age", "plan"])
    >>> summary.top_features(2)
    {0: ['plan = free', 'age'], 1: ['age', 'plan = team']}
    """
    check_parameters("summarize", locals(), _RULES)
    table = read_table(X, feature_names)
    clusters, codes = read_labels(labels, table.n)
    weights, k = check_weights(to_host(unwrap(sample_weight)), table.n), len(clusters)
    require_tables(PEAK_TABLES, k, len(table.names))
    groups = Groups(codes, k, weights)
    standardized = not sparse.issparse(X) if standardize == "auto" else bool(standardize)
    libraries = (name for name in ("pandas", "polars") for kind in ("DataFrame", "Series") if is_from(name, kind, X))
    with np.errstate(over="ignore", invalid="ignore"):  # `compare` names a column whose squares overflow
        features, column_kinds = read_features(table, groups)
        statistics = compare(features, groups.totals, table.names, standardized)
    return Summary(
        clusters=clusters,
        sizes=np.bincount(codes, weights),
        shares=groups.totals / groups.totals.sum(),
        counts=np.bincount(codes),
        standardized=standardized,
        columns=table.names,
        column_kinds=column_kinds,
        features=features.names,
        feature_kinds=features.kinds,
        feature_columns=features.sources,
        library=next(libraries, None),
        **statistics,
    )
