"""The silhouette (Rousseeuw, 1987), with scikit-learn's values and no table of distances."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from fastkmeans._typing import Array, Doubles, Longs, Random
from fastkmeans.algorithms.seeding import spawn
from fastkmeans.data.protocol import Access, check_all_rows
from fastkmeans.estimators.inputs import check_rows, open_data, require_in_memory, result_dtype
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import NONE, RULES, check_parameters, integer, make_random, one_of
from fastkmeans.metrics.distances import own_and_nearest

MIN_SAMPLED = 10  # rows of each cluster, if it has as many
_RULES = {**RULES, "metric": one_of("euclidean", "l2", "cosine"), "sample_size": integer(1) | NONE}


def silhouette_samples(
    X: ArrayLike, labels: ArrayLike, *, metric: str = "euclidean", n_jobs: int | None = None
) -> Array:
    """Measure how well each row fits its cluster, from -1 to 1, without a table of all distances.

    A row's silhouette is (b - a) / max(a, b), where a is its mean distance to the rest of its cluster and b is its mean
    distance to the nearest other cluster. It is 0 for a row that is alone in its cluster.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, which must be in memory or memory-mapped. Sparse rows stay sparse.
    labels : array-like of shape (n_samples,)
        The cluster of each row. Labels may be of any type, and must have from 2 to n_samples - 1 distinct values.
    metric : {"euclidean", "l2", "cosine"}, default="euclidean"
        The first two both mean the Euclidean distance, whose time grows with the square of the number of rows.
        "cosine" means 1 - cosine, which is 1 for a row of zeros. Its time grows only as rows times clusters.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.

    Returns
    -------
    silhouettes : ndarray of shape (n_samples,)
        The silhouette of each row.

    See Also
    --------
    silhouette_score : The mean over all rows.

    References
    ----------
    .. [1] P. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
       analysis", Journal of Computational and Applied Mathematics, 1987.

    Examples
    --------
    >>> from fastkmeans import silhouette_samples
    >>> X, labels = [[0], [2], [9], [11]], [0, 0, 1, 1]
    >>> silhouette_samples(X, labels).tolist()
    [0.8, 0.75, 0.75, 0.8]
    """
    check_parameters("silhouette_samples", locals(), _RULES)
    rows, _, codes = _check(X, labels)
    with locating(rows, X):
        return _silhouettes(rows, codes, metric, n_jobs).astype(result_dtype(rows))


def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: int | Random | None = None,
    n_jobs: int | None = None,
) -> float:
    """Measure how well the clusters are separated, from -1 to 1, as the mean silhouette of the rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, which must be in memory or memory-mapped. Sparse rows stay sparse.
    labels : array-like of shape (n_samples,)
        The cluster of each row. Labels may be of any type, and must have from 2 to n_samples - 1 distinct values.
    metric : {"euclidean", "l2", "cosine"}, default="euclidean"
        The first two both mean the Euclidean distance, whose time grows with the square of the number of rows.
        "cosine" means 1 - cosine, which is 1 for a row of zeros. Its time grows only as rows times clusters.
    sample_size : int or None, default=None
        Estimate the score from about this many rows. Each cluster gives its part of them, but at least 10 if it has
        as many, and counts by its true size. None uses all.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose that sample.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.

    Returns
    -------
    score : float
        The mean silhouette. Higher is better.

    See Also
    --------
    silhouette_samples : The silhouette of each row, and its definition.
    plot_silhouette : Draws the silhouettes of each cluster.
    choose_k : Can choose the number of clusters by this score.

    References
    ----------
    .. [1] P. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
       analysis", Journal of Computational and Applied Mathematics, 1987.

    Examples
    --------
    >>> from fastkmeans import silhouette_score
    >>> X, labels = [[0], [2], [9], [11]], [0, 0, 1, 1]
    >>> round(silhouette_score(X, labels), 3)
    0.775
    """
    check_parameters("silhouette_score", locals(), _RULES)
    rows, _, codes = _check(X, labels)
    with locating(rows, X):
        values, _, weights = _sampled(rows, codes, metric, sample_size, random_state, n_jobs)
    return float(np.average(values, weights=weights))


def plot_silhouette(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    sample_size: int | None = 10_000,
    random_state: int | Random | None = None,
    n_jobs: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw the silhouettes of each cluster's rows as a band, from the highest to the lowest. It needs the `plot` extra.

    A band is as tall as its cluster is large, unless that would hide it. Rows to the left of 0 are nearer to another
    cluster than to their own, and the dashed line is the mean of all rows. Over 40 clusters are sorted by their means,
    which a solid line joins.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, which must be in memory or memory-mapped. Sparse rows stay sparse.
    labels : array-like of shape (n_samples,)
        The cluster of each row. Labels may be of any type, and must have from 2 to n_samples - 1 distinct values.
    metric : {"euclidean", "l2", "cosine"}, default="euclidean"
        The distance, as in `silhouette_samples`.
    sample_size : int or None, default=10000
        Draw about this many rows, chosen as in `silhouette_score`. None uses all.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose that sample.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.
    ax : matplotlib Axes or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes that were drawn on.

    See Also
    --------
    silhouette_samples : The silhouette of each row, and its definition.
    summarize : Describes what sets each cluster apart.

    References
    ----------
    .. [1] P. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
       analysis", Journal of Computational and Applied Mathematics, 1987.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastkmeans import plot_silhouette
    >>> X, labels = [[0], [2], [9], [11]], [0, 0, 1, 1]
    >>> plot_silhouette(X, labels, ax=Figure().subplots()).get_title()
    'Mean silhouette 0.775 in 2 clusters'
    """
    check_parameters("plot_silhouette", locals(), _RULES)
    from fastkmeans.metrics.plot import draw

    rows, names, codes = _check(X, labels)
    with locating(rows, X):
        values, drawn_codes, _ = _sampled(rows, codes, metric, sample_size, random_state, n_jobs)
    return draw(values, drawn_codes, names, np.bincount(codes), ax)


def _sampled(
    rows: Any, codes: Longs, metric: str, size: int | None, random_state: int | Random | None, n_jobs: int | None
) -> tuple[Doubles, Longs, Doubles | None]:
    """The silhouettes and the clusters of about `size` rows, and how many rows each stands for."""
    if size is None or size >= len(codes):
        return _silhouettes(rows, codes, metric, n_jobs), codes, None
    check_all_rows(open_data(rows, None, Access(n_jobs, reused=False)))
    drawn, weights = _draw_from_each_cluster(codes, size, spawn(make_random(random_state)))
    return _silhouettes(rows[drawn], codes[drawn], metric, n_jobs), codes[drawn], weights


def _draw_from_each_cluster(codes: Longs, size: int, random: np.random.Generator) -> tuple[Longs, Doubles]:
    """About `size` rows, and how many each stands for."""
    sizes = np.bincount(codes)
    quotas = np.minimum(sizes, np.maximum(np.round(sizes * (size / len(codes))), MIN_SAMPLED)).astype(np.int64)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    drawn = np.concatenate([random.choice(part, quotas[c], replace=False) for c, part in enumerate(members)])
    return drawn, (sizes / quotas)[codes[drawn]]


def _check(X: Any, labels: Any) -> tuple[Any, Array, Longs]:
    rows = require_in_memory(check_rows(X), "The silhouette")
    names, codes = np.unique(column_or_1d(labels), return_inverse=True)
    if len(codes) != rows.shape[0]:
        raise ValueError(f"X has {rows.shape[0]} rows, but there are {len(codes)} labels.")
    if (names != names).any():
        raise ValueError("Input labels contain NaN.")
    if not 1 < len(names) < rows.shape[0]:
        raise ValueError(f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 (inclusive)")
    return rows, names, codes


def _silhouettes(rows: Any, codes: Longs, metric: str, n_jobs: int | None) -> Doubles:
    (own, outside), sizes = own_and_nearest(rows, codes, metric, n_jobs), np.bincount(codes)[codes]
    inside = own * (sizes / np.maximum(sizes - 1, 1))  # without the row itself
    larger = np.maximum(inside, outside)
    return np.divide(outside - inside, larger, out=np.zeros_like(larger), where=(larger > 0) & (sizes > 1))
