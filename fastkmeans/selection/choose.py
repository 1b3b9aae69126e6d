"""`choose_k`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Doubles, Random
from fastkmeans.data.numeric import column_names
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.parameters import COUNT, NONE, RULES, check_parameters, one_of
from fastkmeans.metrics import silhouette_score
from fastkmeans.progress import progress_bar
from fastkmeans.selection import criteria
from fastkmeans.selection.choice import Choice
from fastkmeans.selection.curve import Curve
from fastkmeans.selection.fits import Fits, first_range
from fastkmeans.selection.noise import box_inertias

_RULES = {**RULES, "method": one_of("elbow", "silhouette", "calinski_harabasz", "gap"), "sample_size": COUNT | NONE}


def choose_k(
    X: ArrayLike,
    ks: Iterable[int] | None = None,
    *,
    method: str = "elbow",
    metric: str = "euclidean",
    sample_weight: ArrayLike | None = None,
    random_state: int | Random | None = None,
    sample_size: int | None = 5000,
    n_jobs: int | None = None,
    memory_limit: int | None = None,
    progress: bool = False,
) -> Choice:
    """Choose the number of clusters, or say why the data gives none.

    Each k starts from the solution for the k before it and is then refined, so the inertia never rises with k. The
    rows between each two neighbouring clusters are then searched for a valley, which noise of any shape lacks.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, in any form that `KMeans.fit` takes on the CPU. "silhouette" needs them in memory.
    ks : iterable of int or None, default=None
        The numbers of clusters to try, at least three. The largest cannot be chosen, so go past the k that you expect.
        None tries 1 to 10, and goes on for as long as the valleys point to more clusters, up to 128.
    method : {"elbow", "silhouette", "calinski_harabasz", "gap"}, default="elbow"
        "elbow" takes the largest k after which the inertia stops falling steeply and whose clusters are all parted by
        valleys. It gives None if there is no such k. "gap" compares the inertia with that of uniform noise [1]_, and
        gives 1 for data without valleys. "silhouette" [2]_ and "calinski_harabasz" [3]_ take the k with the highest
        such score, even for noise.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" clusters the rows by their direction, as it does in `KMeans`.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
        Weights do not count as more evidence than the rows that carry them. "silhouette" takes no weights.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that choose the centres, the samples and the noise.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    sample_size : int or None, default=5000
        The number of rows on which "silhouette" scores each k. None uses all.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.
    memory_limit : int or None, default=None
        The most bytes to spend on caches that speed a fit up. None means the size of X or 256 MB, whichever is
        larger, and less for data on disk.
    progress : bool, default=False
        Whether to show a bar that counts the values of k. It needs the `progress` extra.

    Returns
    -------
    choice : Choice
        The chosen k, the reason, the inertia and score of every k, and a fitted model for each.

    See Also
    --------
    KMeans : Clusters the rows when you know k.
    silhouette_score : Scores any one clustering.

    References
    ----------
    .. [1] R. Tibshirani, G. Walther and T. Hastie, "Estimating the number of clusters in a data set via the gap
       statistic", Journal of the Royal Statistical Society B, 2001.
    .. [2] P. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
       analysis", Journal of Computational and Applied Mathematics, 1987.
    .. [3] T. Caliński and J. Harabasz, "A dendrite method for cluster analysis", Communications in
       Statistics, 1974.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from fastkmeans import choose_k
    >>> X, _ = make_blobs(600, 8, centers=4, random_state=0)
    >>> choice = choose_k(X, random_state=0)
    >>> choice.k, choice.model.cluster_centers_.shape
    (4, (4, 8))
    """
    check_parameters("choose_k", locals(), _RULES)
    if method == "silhouette" and sample_weight is not None:
        raise ValueError("method='silhouette' takes no sample_weight.")
    asked = None if ks is None else _check_ks(ks)
    template = KMeans(random_state=random_state, n_jobs=n_jobs, effort="best", metric=metric, memory_limit=memory_limit)
    with template._fitting(X) as rows:
        fits = Fits(template, rows, sample_weight, asked)
        silhouettes = []
        with progress_bar(progress, "choose_k", len(asked or first_range(rows.shape[0]))) as tick:
            for model in fits.run():
                if method == "silhouette":
                    silhouettes.append(_silhouette(rows, model, sample_size, fits.seed))
                if tick:
                    tick()
        curve, inertias = fits.curve, np.array([model.inertia_ for model in fits.models.values()])
        verdict = _judge(method, fits, curve, inertias, np.array(silhouettes))
        reason = verdict.reason + _remark_on_scale(fits, column_names(X))
    tried = np.array(list(fits.models))
    scores, valleys, noise = (values[-len(tried) :] for values in (verdict.scores, curve.valleys, verdict.noise))
    choice = Choice(verdict.k, reason, method, tried, inertias, scores, None, valleys, noise, fits.models)
    return choice if verdict.k is None else replace(choice, model=choice.model_for(verdict.k))


def _check_ks(ks: Any) -> list[int]:
    values = list(ks) if isinstance(ks, Iterable) else []
    if not all(map(COUNT.accepts, values)) or len(set(values)) < 3:
        raise ValueError(f"ks must hold at least three different positive integers, such as range(1, 11). Got {ks!r}.")
    return sorted(set(map(int, values)))


def _silhouette(rows: Any, model: KMeans, sample_size: int | None, seed: int) -> float:
    if not 1 < np.count_nonzero(model.cluster_sizes_) < rows.shape[0]:
        return np.nan
    options: dict[str, Any] = {"metric": model.metric, "n_jobs": model.n_jobs}
    return silhouette_score(rows, model.labels_, sample_size=sample_size, random_state=seed, **options)


def _judge(method: str, fits: Fits, curve: Curve, inertias: Doubles, silhouettes: Doubles) -> criteria.Verdict:
    ks, data = list(fits.models), fits.data
    if inertias[0] == 0:
        distinct, nothing = np.count_nonzero(fits.last.totals.weights), np.full(len(ks), np.nan)
        return criteria.Verdict(nothing, nothing, None, f"there are at most {distinct} distinct rows")
    if method == "silhouette":
        return criteria.highest(ks, silhouettes, "silhouette")
    if method == "calinski_harabasz":
        n = data.shape[0] if data.weights is None else int(np.count_nonzero(data.weights))
        return criteria.calinski_harabasz(ks, inertias, fits.total_inertia(), n)
    if method == "gap":
        references = box_inertias(data, ks, fits.access, fits.seed)
        return criteria.gap(curve, ks, inertias / fits.last.totals.weights.sum(), references)
    exact = fits.models[ks[inertias.argmin()]]  # the first k without error, if there is one
    if exact.inertia_ == 0 and exact.cluster_sizes_.all() and exact.n_clusters <= min(ks[-2], data.shape[0] // 2):
        return criteria.copies(curve, exact.cluster_centers_) or criteria.elbow(curve)
    return criteria.elbow(curve)


def _remark_on_scale(fits: Fits, names: Sequence[Any] | None) -> str:
    if (found := fits.dominant_column()) is None:
        return ""
    column, share = found
    name, amount = repr(names[column]) if names else column, "over 99%" if share > 0.995 else f"about {share:.0%}"
    return f". Column {name} holds {amount} of the variance, so the others hardly count until you scale them"
