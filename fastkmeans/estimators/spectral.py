"""SpectralKMeans."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastkmeans._typing import Doubles, Ints, Longs, Random
from fastkmeans.algorithms import spectral
from fastkmeans.algorithms.lloyd import Settings, lloyd
from fastkmeans.algorithms.seeding import greedy_plusplus, spawn
from fastkmeans.data.protocol import Access, Data, check_all_rows
from fastkmeans.data.sampling import Sample
from fastkmeans.estimators import ordering
from fastkmeans.estimators.fitting import Clusterer, warn_if_too_few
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
    """Spectral clustering, for clusters with curved boundaries, in time and memory that are linear in the rows.

    K-means places landmarks, the rows near them link them into a graph, and k-means on the graph's eigenvectors gives
    each landmark a cluster. A row belongs to the cluster of its nearest landmark. Clusters are told apart by the gaps
    or the valleys of density between them, so the columns should be on comparable scales. Where there are more
    separate groups than clusters, the nearest groups share one.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    n_landmarks : "auto" or int, default="auto"
        The number of points that stand in for the rows. More of them resolve finer shapes and take longer. "auto"
        means 1000, or 20 for each cluster if that is more. If there are no more distinct rows than this, each is a
        landmark. With over 100 rows for each landmark, the graph comes from a sample.
    n_neighbors : int, default=10
        How many landmarks each row links together. More of them bridge wider gaps.
    random_state : int, RandomState, Generator or None, default=None
        The source of the random draws that place and cluster the landmarks.
        Pass an int to get the same result on every call. None uses NumPy's global generator.
    n_jobs : int or None, default=None
        The number of threads. None and -1 mean every core that the process may use, and -2 all but one.
        The result is the same for any number.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        The cluster of each row, which always equals `predict(X)`.
    cluster_sizes_ : float64 array of shape (n_clusters,)
        The total weight of each cluster's rows, which without weights is their number.
    landmarks_ : float64 array of shape (at most n_landmarks, n_features)
        The landmarks.
    landmark_labels_ : int32 array of shape (len(landmarks_),)
        The cluster of each landmark.
    n_features_in_ : int
        The number of columns that the fit saw.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It exists only if X was a data frame whose column names are all strings.

    See Also
    --------
    KMeans : Does better on round clusters that overlap.

    Notes
    -----
    This joins k-means landmarks [1]_, a graph of landmarks [2]_, local scaling [3]_ and a normalised embedding [4]_.

    References
    ----------
    .. [1] D. Yan, L. Huang and M. Jordan, "Fast approximate spectral clustering", KDD, 2009.
    .. [2] X. Chen and D. Cai, "Large scale spectral clustering with landmark-based representation", AAAI, 2011.
    .. [3] L. Zelnik-Manor and P. Perona, "Self-tuning spectral clustering", NIPS, 2004.
    .. [4] A. Ng, M. Jordan and Y. Weiss, "On spectral clustering: analysis and an algorithm", NIPS, 2001.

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
            The rows to cluster. They must be in memory or memory-mapped.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Weights must be finite and not negative, and None gives each row a weight of 1.
            A row of weight 0 gets a label and has no other effect.

        Returns
        -------
        self : SpectralKMeans
            The fitted model. If the fit fails or is interrupted, the model stays as it was.
        """
        with self._fitting(X) as rows:
            rows = require_in_memory(rows, type(self).__name__)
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
            self.cluster_sizes_ = np.bincount(self.labels_, data.weights, k).astype(np.float64)
        return self

    def predict(self, X: ArrayLike) -> Any:
        """Give each row the cluster of its nearest landmark.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to label, with the columns that the fit saw.

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            The cluster of each row.
        """
        check_is_fitted(self, "landmarks_")
        check_parameters(type(self).__name__, {"n_jobs": self.n_jobs})
        rows = require_in_memory(check_rows(X, self, reset=False), type(self).__name__)
        landmarks = check_centers(self.landmarks_, None, rows.shape[1], "landmarks_")
        with locating(rows, X):
            return self.landmark_labels_[open_data(rows, None, Access(self.n_jobs, reused=False)).predict(landmarks)]

    def renumber(self, by: Any = None) -> Self:
        """Give the clusters new numbers: by size, along a column, or to match another model's.

        This changes the model in place. The landmarks keep their order, so no row changes cluster, even on a tie.

        Parameters
        ----------
        by : "size", str, int, fitted model, or array-like of shape (m, n_features), default=None
            As for `KMeans.renumber`, with landmarks in place of centres. A column orders the clusters by the mean of
            their landmarks. A model, which may be another `SpectralKMeans`, is matched so that as many landmarks as
            possible have the number of its nearest landmark or centre. That also tells nested rings apart.

        Returns
        -------
        self : SpectralKMeans
            The renumbered model. If the call fails, the model stays as it was.

        See Also
        --------
        KMeans.renumber : The same for a model with centres.

        Examples
        --------
        >>> from fastkmeans import SpectralKMeans
        >>> model = SpectralKMeans(2, n_neighbors=2, random_state=0).fit([[0], [1], [50], [51], [52]])
        >>> model.renumber("size").labels_.tolist()
        [1, 1, 0, 0, 0]
        """
        check_is_fitted(self, "landmarks_")
        order = self._find_order(by)
        numbers = ordering.new_numbers(order)
        changes: dict[str, Any] = {name: numbers[getattr(self, name)] for name in ("labels_", "landmark_labels_")}
        if hasattr(self, "cluster_sizes_"):
            changes["cluster_sizes_"] = self.cluster_sizes_[order]
        self.__dict__.update(changes)
        return self

    def _find_order(self, by: Any) -> Longs:
        landmarks, own = check_centers(self.landmarks_, None, None, "landmarks_"), self.landmark_labels_
        counts = np.bincount(own, minlength=len(getattr(self, "cluster_sizes_", ())))
        k, d = len(counts), landmarks.shape[1]
        if ordering.asks_for_size(self, by):
            return ordering.order_by_size(self, k)
        if ordering.COLUMN.accepts(by):
            sums = np.bincount(own, landmarks[:, ordering.find_column(self, by, d)], k)
            return np.argsort(np.divide(sums, counts, out=np.full(k, np.inf), where=counts > 0), kind="stable")
        check_parameters(type(self).__name__, {"n_jobs": self.n_jobs})
        points, labels = ordering.read_reference(self, by, d, landmarks=True)
        with locating(landmarks, landmarks):
            theirs = labels[open_data(landmarks, None, Access(self.n_jobs, reused=False)).predict(points)]
        shared = np.zeros((k, labels.max() + 1))
        np.add.at(shared, (own, theirs), 1)
        return ordering.order_by_match(-shared)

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
