"""`choose_k` and its result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Doubles, Longs, Random
from fastkmeans.algorithms.incremental import fit_incrementally
from fastkmeans.algorithms.lloyd import Settings
from fastkmeans.estimators.inputs import check_enough_rows, check_room, check_rows, open_data, result_dtype
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import COUNT, NONE, RULES, check_parameters, make_random, one_of
from fastkmeans.metrics import silhouette_score
from fastkmeans.pickling import Versioned
from fastkmeans.progress import progress_bar
from fastkmeans.selection import criteria
from fastkmeans.selection.noise import Noise

_RULES = {**RULES, "method": one_of("elbow", "silhouette", "calinski_harabasz", "gap"), "sample_size": COUNT | NONE}


@dataclass(frozen=True, repr=False, eq=False)
class Choice(Versioned):
    """What `choose_k` found. Printing it shows the choice, the reason and a table of every k.

    Attributes
    ----------
    k : int or None
        The number of clusters, or None if the data or the range gives none.
    reason : str
        Why, in words.
    method : str
        The method that made the choice.
    ks : ndarray
        The numbers of clusters that were asked for, in ascending order.
    inertias : ndarray
        The inertia of each.
    scores : ndarray
        The method's score for each. It is NaN where there is none, such as at the two ends for "elbow".
    model : KMeans or None
        A model that is fitted with the chosen k.

    See Also
    --------
    choose_k : Makes a `Choice`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from fastkmeans import choose_k
    >>> X, _ = make_blobs(600, 8, centers=4, random_state=0)
    >>> choice = choose_k(X, random_state=0)
    >>> choice.ks[choice.scores[1:-1].argmax() + 1].item(), choice.model.n_clusters
    (4, 4)
    """

    k: int | None
    reason: str
    method: str
    ks: Longs
    inertias: Doubles
    scores: Doubles
    model: KMeans | None

    def __repr__(self) -> str:
        lines = [f"k={self.k} by {self.method}: {self.reason}", f"{'k':>5} {'inertia':>13} {'score':>10}"]
        for k, inertia, score in zip(self.ks.tolist(), self.inertias, self.scores, strict=True):
            shown = "" if np.isnan(score) else f"{score:.4g}"
            lines.append(f"{k:>5} {inertia:>13.6g} {shown:>10}{'  <-' * (k == self.k)}".rstrip())
        return "\n".join(lines)

    def plot(self, ax: Any = None) -> Any:
        """Draw the inertia against k, with the choice marked. It needs the `plot` extra.

        Parameters
        ----------
        ax : matplotlib Axes or None, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ax : matplotlib Axes
            The axes that were drawn on.
        """
        from fastkmeans.selection.plot import draw

        return draw(self, ax)


def choose_k(
    X: ArrayLike,
    ks: Iterable[int] = range(1, 11),
    *,
    method: str = "elbow",
    sample_weight: ArrayLike | None = None,
    random_state: int | Random | None = None,
    sample_size: int | None = 5000,
    n_jobs: int | None = None,
    memory_limit: int | None = None,
    progress: bool = False,
) -> Choice:
    """Choose the number of clusters, or say why the data gives none.

    Each k starts from the solution for the k before it and is then refined, so the inertia never rises with k.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, in any form that `KMeans.fit` takes on the CPU. "silhouette" needs a dense array in memory.
    ks : iterable of int, default=range(1, 11)
        The numbers of clusters to try, at least three. The largest cannot be chosen, so go past the k that you expect.
    method : {"elbow", "silhouette", "calinski_harabasz", "gap"}, default="elbow"
        "elbow" looks for the k after which the inertia stops falling steeply, and gives None if noise bends as much.
        "gap" compares the inertia with that of uniform noise [1]_. "silhouette" [2]_ and "calinski_harabasz" [3]_
        take the k with the highest such score, even for noise.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
        "silhouette" takes no weights.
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
        The chosen k, the reason, the inertia and score of every k, and a fitted model.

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
    asked, model = _check_ks(ks), KMeans(random_state=random_state, n_jobs=n_jobs, memory_limit=memory_limit)
    rows = check_rows(X, model)
    check_enough_rows(rows.shape[0], asked[-1])
    check_room(rows, asked[-1], model._access(reused=True), 9 + 2 * sum(asked) // asked[-1])
    with locating(rows, X):
        return _choose(rows, sample_weight, model, asked, method, sample_size, progress)


def _choose(
    rows: Any, sample_weight: Any, model: KMeans, asked: list[int], method: str, sample_size: int | None, progress: bool
) -> Choice:
    data, n_jobs = open_data(rows, sample_weight, model._access(reused=True)), model.n_jobs
    seed = int(make_random(model.random_state).random() * 2**32)
    # An elbow at the first k shows only against the k before it.
    tried = [asked[0] - 1, *asked] if method == "elbow" and asked[0] > 1 else asked
    solutions, silhouettes = [], []
    with progress_bar(progress, "choose_k", len(tried)) as tick:
        for solution in fit_incrementally(data, tried, Settings(model.max_iter, model.tol, result_dtype(rows)), seed):
            if method == "silhouette":
                scored = 1 < np.count_nonzero(solution.totals.weights) < rows.shape[0]
                options: dict[str, Any] = {"sample_size": sample_size, "random_state": seed, "n_jobs": n_jobs}
                silhouettes.append(silhouette_score(rows, solution.labels, **options) if scored else np.nan)
            kept = solution.totals._replace(means=solution.totals.means.copy())
            solutions.append(solution._replace(labels=None, totals=kept))
            if tick:
                tick()
    inertias, totals = np.array([solution.inertia for solution in solutions]), solutions[0].totals
    if inertias[0] == 0:
        verdict = criteria.Verdict(np.full(len(tried), np.nan), None, f"there are at most {tried[0]} distinct rows")
    elif method == "silhouette":
        verdict = criteria.highest(tried, np.array(silhouettes), "silhouette")
    elif method == "calinski_harabasz":
        n = data.shape[0] if data.weights is None else int(np.count_nonzero(data.weights))
        verdict = criteria.calinski_harabasz(tried, inertias, totals.variance * totals.weights.sum() * data.shape[1], n)
    else:
        rule = criteria.elbow if method == "elbow" else criteria.gap
        verdict = rule(tried, inertias / totals.weights.sum(), Noise(data, n_jobs, seed))
    if verdict.k is not None:
        chosen = solutions[tried.index(verdict.k)]
        model.set_params(n_clusters=verdict.k, effort="best")
        model._publish(chosen._replace(labels=data.predict(chosen.centers)), rows)
        model._record(chosen)
    shown = slice(len(tried) - len(asked), None)
    curve = np.array(asked), inertias[shown], verdict.scores[shown]
    return Choice(verdict.k, verdict.reason, method, *curve, model if verdict.k else None)


def _check_ks(ks: Any) -> list[int]:
    values = list(ks) if isinstance(ks, Iterable) else []
    if not all(map(COUNT.accepts, values)) or len(set(values)) < 3:
        raise ValueError(f"ks must hold at least three different positive integers, such as range(1, 11). Got {ks!r}.")
    return sorted(set(map(int, values)))
