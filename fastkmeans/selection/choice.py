"""What `choose_k` returns."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.parameters import COUNT, check_parameters
from fastkmeans.pickling import Versioned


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
        The numbers of clusters that were tried, in ascending order.
    inertias : ndarray
        The inertia of each.
    scores : ndarray
        The method's score for each. It is NaN where there is none, such as at the two ends for "elbow".
    model : KMeans or None
        A model that is fitted with the chosen k. `model_for` gives that of any other.
    valleys : ndarray
        For each k, by how many standard errors the rows thin out between the two neighbouring clusters that are
        parted least. Noise seldom reaches 2.
    noise : ndarray
        For each k, the top of the band of scores that noise gets. It is NaN for a method that has no such band.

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
    >>> choice.model_for(6).cluster_centers_.shape
    (6, 8)
    """

    k: int | None
    reason: str
    method: str
    ks: Longs
    inertias: Doubles
    scores: Doubles
    model: KMeans | None
    valleys: Doubles
    noise: Doubles
    _models: dict[int, KMeans]  # with labels as narrow as can be

    def __repr__(self) -> str:
        lines = [f"k={self.k} by {self.method}: {self.reason}", f"{'k':>5} {'inertia':>13} {'valley':>8} {'score':>10}"]
        for k, inertia, valley, score in zip(self.ks.tolist(), self.inertias, self.valleys, self.scores, strict=True):
            depth = "" if k == 1 or np.isnan(valley) else f"{valley:z.1f}"
            shown = "" if np.isnan(score) else f"{score:.4g}"
            lines.append(f"{k:>5} {inertia:>13.6g} {depth:>8} {shown:>10}{'  <-' * (k == self.k)}".rstrip())
        return "\n".join(lines)

    def model_for(self, k: int) -> KMeans:
        """Give the fitted model for any k that was tried, without fitting again.

        Parameters
        ----------
        k : int
            One of `ks`.

        Returns
        -------
        model : KMeans
            A new copy, with `labels_` for the rows that `choose_k` saw and the `inertia_` that `inertias` lists.
        """
        check_parameters("model_for", {"k": k}, {"k": COUNT})
        if k not in self._models:
            raise ValueError(f"There is no model for k={k}. This choice holds those for {list(self._models)}.")
        model = copy.deepcopy(self._models[k])
        model.labels_ = model.labels_.astype(np.int32)
        return model

    def _restore(self, state: dict[str, Any], version: int) -> None:
        """Version 1 knew no valleys, and kept only the chosen model."""
        unknown, models = np.full(len(state["ks"]), np.nan), {state["k"]: state["model"]} if state["k"] else {}
        super()._restore({"valleys": unknown, "noise": unknown, "_models": models} | state, version)

    def plot(self, ax: Any = None) -> Any:
        """Draw the inertia and the score against k, with the choice and the band of noise. It needs the `plot` extra.

        Parameters
        ----------
        ax : matplotlib Axes or None, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ax : matplotlib Axes
            The axes of the inertia. The score has its own on the right-hand side.
        """
        from fastkmeans.selection.plot import draw

        return draw(self, ax)
