"""SpectralKMeans."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastkmeans._typing import Doubles, Ints, Random
from fastkmeans.algorithms import spectral
from fastkmeans.algorithms.lloyd import Settings, lloyd
from fastkmeans.algorithms.seeding import greedy_plusplus, spawn
from fastkmeans.data.protocol import Access, Data, check_all_rows
from fastkmeans.data.sampling import Sample
from fastkmeans.estimators.base import Clusterer, warn_if_too_few
from fastkmeans.estimators.inputs import (
    check_centers,
    check_enough_rows,
    check_room,
    check_rows,
    open_data,
    require_in_memory,
)
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import COUNT, RULES, Rule, check_parameters, integer, make_random, one_of

MIN_LANDMARKS, LANDMARKS_PER_CLUSTER = 1000, 20
ROWS_PER_LANDMARK = 100  # in the sample that places and links them
# Landmarks need only be spread evenly, not converged.
PLACEMENT = Settings(max_iter=5, tol=0.0, dtype=np.dtype(np.float64))
N_STARTS = 10  # of k-means on the embedding


class SpectralKMeans(Clusterer):
    """Spectral clustering, for clusters with curved boundaries, in time and memory linear in the rows.

    K-means places landmarks, the rows near them link them into a graph, and k-means on the graph's eigenvectors
    gives each landmark a cluster. A row belongs to the cluster of its nearest landmark. Clusters are told apart by
    the gaps or the valleys of density between them, so columns should be on comparable scales. Where there are more
    separate groups than clusters, the nearest groups share one.

    Parameters
    ----------
    n_clusters : int, default=8
    n_landmarks : "auto" or int, default="auto"
        More resolve finer shapes and take longer. "auto" is 1000, or 20 a cluster if that is more. With no more
        distinct rows than this, each is a landmark. With over 100 rows a landmark, the graph comes from a sample.
    n_neighbors : int, default=10
        How many landmarks each row links. More bridge wider gaps.
    random_state : int, RandomState, Generator or None, default=None
    n_jobs : int or None, default=None
        Threads, as in `KMeans`.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        Always equal to `predict(X)`.
    landmarks_ : float64 array of shape (at most n_landmarks, n_features)
    landmark_labels_ : int32 array of shape (len(landmarks_),)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X has column names that are all strings.

    Notes
    -----
    This joins the k-means landmarks of Yan, Huang and Jordan (2009), the landmark graph of Chen and Cai (2011), the
    local scaling of Zelnik-Manor and Perona (2004) and the embedding of Ng, Jordan and Weiss (2001).

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from sklearn.metrics import adjusted_rand_score
    >>> from fastkmeans import SpectralKMeans
    >>> X, rings = make_circles(500, noise=0.05, factor=0.5, random_state=0)
    >>> adjusted_rand_score(rings, SpectralKMeans(2, random_state=0).fit_predict(X))
    1.0
    """

    _rules: ClassVar[Mapping[str, Rule]] = {**RULES, "n_landmarks": one_of("auto") | COUNT, "n_neighbors": integer(2)}

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_landmarks: int | str = "auto",
        n_neighbors: int = 10,
        random_state: int | Random | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_landmarks = n_landmarks
        self.n_neighbors = n_neighbors
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the landmarks and their clusters.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Finite and not negative. A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : SpectralKMeans
        """
        with self._fitting(X) as rows:
            require_in_memory(rows, type(self).__name__)
            k, m = int(self.n_clusters), self._count_landmarks()
            check_enough_rows(rows.shape[0], k)
            check_room(rows, min(m, rows.shape[0]), access := Access(self.n_jobs, reused=False), 1)
            data, random = open_data(rows, sample_weight, access), make_random(self.random_state)
            check_all_rows(data)
            # Drawn first, so that rows which are all landmarks cluster alike whether weighted or repeated.
            later = spawn(random)
            indices, weights = data.sample(ROWS_PER_LANDMARK * m, later.spawn(1)[0])
            sample = data.subset(Sample(indices, np.ones(len(indices)) if weights is None else weights / weights.max()))
            self.landmarks_ = _place_landmarks(sample, m, random)
            self.landmark_labels_ = self._cluster_landmarks(sample, k, later)
            self.labels_ = self.landmark_labels_[data.predict(self.landmarks_)]
        return self

    def predict(self, X: ArrayLike) -> Any:
        """Give each row the cluster of its nearest landmark.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        labels : int32 array of shape (n_samples,)
        """
        check_is_fitted(self, "landmarks_")
        check_parameters(type(self).__name__, {"n_jobs": self.n_jobs})
        rows = require_in_memory(check_rows(X, self, reset=False), type(self).__name__)
        landmarks = check_centers(self.landmarks_, None, rows.shape[1], "landmarks_")
        with locating(rows, X):
            return self.landmark_labels_[open_data(rows, None, Access(self.n_jobs, reused=False)).predict(landmarks)]

    def _count_landmarks(self) -> int:
        if self.n_landmarks == "auto":
            return max(MIN_LANDMARKS, LANDMARKS_PER_CLUSTER * int(self.n_clusters))
        if int(self.n_landmarks) < self.n_clusters:
            raise ValueError(f"n_landmarks={self.n_landmarks} should be >= n_clusters={self.n_clusters}.")
        return int(self.n_landmarks)

    def _cluster_landmarks(self, sample: Data, k: int, random: Random) -> Ints:
        landmarks, m = self.landmarks_, len(self.landmarks_)
        warn_if_too_few(m, k)
        if m <= k or k == 1:
            return np.arange(m, dtype=np.int32) % k
        count, weights = min(int(self.n_neighbors), m), sample.weights
        assert weights is not None
        scales = spectral.local_scales(open_data(landmarks, None, Access(self.n_jobs)).nearest(landmarks, count)[0])
        tree = spectral.spanning_tree(landmarks, scales, self.n_jobs)
        if (labels := spectral.split_at_gaps(tree, k)) is not None:
            return labels
        distances, indices = sample.nearest(landmarks, count)
        masses = np.bincount(indices[:, 0], weights, m)
        links = spectral.shared_rows(distances, indices, weights, scales)
        links = links + np.median(masses) * spectral.bridges(tree)
        points = spectral.embed(spectral.favour_density(links, scales), k, random)
        model = KMeans(k, n_init=N_STARTS, random_state=random, n_jobs=self.n_jobs)
        return model.fit_predict(points, sample_weight=masses)


def _place_landmarks(sample: Data, m: int, random: Random) -> Doubles:
    """At most m distinct points in sorted order, each the nearest to some row."""
    if sample.shape[0] <= m:
        points = sample.take(np.arange(sample.shape[0]))
    else:
        points = lloyd(sample, greedy_plusplus(sample, m, random), PLACEMENT).centers
    points = np.unique(points, axis=0)
    return points[np.unique(sample.predict(points))]
