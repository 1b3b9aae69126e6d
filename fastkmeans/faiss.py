"""`Kmeans` with the interface of faiss's, for programs that build indexes. It needs no faiss."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastkmeans._typing import Doubles, Floats, Longs
from fastkmeans.algorithms.lloyd import Settings, best_of, conclude, lloyd
from fastkmeans.algorithms.seeding import Seeds
from fastkmeans.capacity import SMALL, require_room
from fastkmeans.data.cosine import directions
from fastkmeans.data.descent import Solution
from fastkmeans.data.protocol import Access, Data, check_all_rows
from fastkmeans.data.sampling import draw_sample
from fastkmeans.data.weights import check_weights
from fastkmeans.dense.serving.live import Copy, is_readable
from fastkmeans.estimators.index import CenterIndex, check_width
from fastkmeans.estimators.inputs import (
    check_centers,
    check_enough_rows,
    check_room,
    check_rows,
    is_plain,
    open_data,
    require_in_memory,
    to_host,
)
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import BOOLEAN, COUNT, Rule, check_parameters, integer
from fastkmeans.pickling import Versioned
from fastkmeans.simd.arrays import squared_norms

PADDED_VALUES = 2**23  # of the rows that a search by inner product copies at a time
_FLAG = BOOLEAN | integer(0)
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("d", "k", "nredo", "max_points_per_centroid"), COUNT),
    **dict.fromkeys(("niter", "min_points_per_centroid"), integer(0)),
    **dict.fromkeys(("spherical", "verbose", "gpu"), _FLAG),
    "seed": integer(-(2**31)),
}


def _lengths(rows: Any) -> Doubles:
    return open_data(rows, None, Access(reused=False)).row_norms()


def _pad(rows: Any) -> Any:
    """With a last column of zeros."""
    n, d = rows.shape
    if not isinstance(rows, np.ndarray):
        return sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=(n, d + 1))
    padded = np.zeros((n, d + 1), rows.dtype)
    padded[:, :d] = rows
    return padded


class Index(Versioned):
    """Exact search among the centroids, as by faiss's IndexFlatL2, or its IndexFlatIP if they are spherical."""

    __slots__ = ("_prepared",)  # a slot is no part of a pickle
    _prepared: tuple[CenterIndex, float]

    def __init__(self, centroids: Floats, spherical: bool, device: str) -> None:
        self.ntotal, self.d = centroids.shape
        self._model = KMeans.from_centers(centroids, metric="cosine" if spherical else "euclidean", device=device)

    def search(self, x: ArrayLike, k: int) -> tuple[Floats, Longs]:
        """Find the k best centroids for each row, exactly.

        Parameters
        ----------
        x : array-like of shape (n, d)
            The rows to look up.
        k : int
            How many centroids to find for each.

        Returns
        -------
        values : float32 ndarray of shape (n, k)
            The squared distances, or the inner products if the centroids are spherical, best first.
        indices : int64 ndarray of shape (n, k)
            Those centroids. If there are fewer than k, the rest have index -1.
        """
        if type(k) is not int or k < 1:
            check_parameters("search", {"k": k}, _RULES)
        spherical, count = self._model.metric == "cosine", min(k, self.ntotal)
        n = np.shape(x)[0]
        if (size := n * (12 * k + 16 * count)) > SMALL:
            require_room(size, f"{n:,} x {k:,} distances and their indices")
        values, indices = np.empty((n, count), np.float32), np.empty((0, count), np.int64)
        if n:
            rows = x if is_plain(x) else require_in_memory(check_rows(x), "fastkmeans.faiss")
            with locating(rows, x):
                indices = (self._search_by_product if spherical else self._search_by_distance)(rows, values)
        if count == k:
            return values, indices
        rest, worst = ((0, 0), (0, k - count)), np.finfo(np.float32).max * (-1 if spherical else 1)
        return np.pad(values, rest, constant_values=worst), np.pad(indices, rest, constant_values=-1)

    def _prepare(self) -> tuple[CenterIndex, float]:
        """An index of the centroids, and if they are spherical, the one length that a further column gives them all.

        Cosines then rank as the inner products do.
        """
        if not hasattr(self, "_prepared"):
            model, length = self._model, 1.0
            if model.metric == "cosine":
                squares = squared_norms(centroids := model.cluster_centers_.astype(np.float64))
                length = (longest := squares.max() or 1.0) ** 0.5
                padded = np.column_stack([centroids, np.sqrt(longest - squares)])
                model = KMeans.from_centers(padded, metric="cosine", device=model.device)
            self._prepared = model.to_index(), length
        return self._prepared

    def _search_by_distance(self, rows: Any, squares: Floats) -> Longs:
        distances, indices = self._prepare()[0].nearest(rows, squares.shape[1])
        np.square(distances, out=squares)
        return indices

    def _search_by_product(self, rows: Any, products: Floats) -> Longs:
        check_width(rows, self._model.cluster_centers_)
        (index, length), (n, d), dense = self._prepare(), rows.shape, isinstance(rows, np.ndarray)
        indices, step = np.empty(products.shape, np.int64), PADDED_VALUES // d + 1 if dense else n
        for start in range(0, n, step):
            block = rows[(span := slice(start, start + step))]
            distances, indices[span] = index.nearest(_pad(block), products.shape[1])
            lengths = np.sqrt(squared_norms(block.astype(np.float64, copy=False))) if dense else _lengths(block)
            products[span] = (1 - distances) * (lengths * length)[:, None]
        return indices


class Kmeans(Versioned):
    """K-means with the parameters and results of `faiss.Kmeans`, for programs that build vector indexes.

    It starts from random rows, trains on a sample, and makes a fixed number of iterations. It does not need faiss.

    Parameters
    ----------
    d : int
        The number of columns.
    k : int
        The number of centroids.
    niter : int, default=25
        The number of iterations.
    nredo : int, default=1
        How many times to start from other rows. The start with the best objective wins.
    seed : int, default=1234
        The seed of the random draws. A negative one gives another run each time.
    spherical : bool, default=False
        Whether to keep the centroids at unit length, and assign rows by inner product.
    verbose : bool, default=False
        Whether to print the inertia of every iteration.
    max_points_per_centroid : int, default=256
        If there are more than k times this many rows, train on a sample of that size.
    min_points_per_centroid : int, default=39
        If there are fewer than k times this many rows, give a warning.
    gpu : bool, default=False
        Whether to run on one NVIDIA GPU. It needs the `gpu` extra.
    **unsupported
        Any other option of faiss raises a `TypeError` that names it.

    Attributes
    ----------
    centroids : float32 ndarray of shape (k, d)
        The centres, or None before `train`.
    obj : ndarray of shape (niter,)
        The objective on the sample at the start of each iteration, or None before `train`. It is the sum of squared
        distances, or of inner products if the model is spherical.
    index : Index
        An exact search among the centroids.

    See Also
    --------
    fastkmeans.KMeans : The estimator for new code. With effort="fast" it also trains on a sample.

    References
    ----------
    .. [1] M. Douze and others, "The Faiss library", arXiv:2401.08281, 2024.

    Examples
    --------
    >>> from fastkmeans.faiss import Kmeans
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> model = Kmeans(d=2, k=2, min_points_per_centroid=1)
    >>> model.train(X, init_centroids=[[0, 0], [9, 9]])
    16.0
    >>> squared_distances, labels = model.assign([[10, 5]])
    >>> squared_distances.tolist(), labels.tolist()
    ([9.0], [1])
    """

    __slots__ = ("_indexed",)  # a slot is no part of a pickle
    _indexed: tuple[Copy, tuple[bool, str], Index]

    obj: Doubles | None = None

    def __init__(
        self,
        d: int,
        k: int,
        *,
        niter: int = 25,
        nredo: int = 1,
        seed: int = 1234,
        spherical: bool = False,
        verbose: bool = False,
        max_points_per_centroid: int = 256,
        min_points_per_centroid: int = 39,
        gpu: bool = False,
        **unsupported: Any,
    ) -> None:
        if unsupported:
            raise TypeError(f"fastkmeans.faiss.Kmeans does not support the option {', '.join(map(repr, unsupported))}.")
        check_parameters("Kmeans", locals(), _RULES)
        self.d, self.k, self.niter, self.nredo, self.seed = d, k, niter, nredo, seed
        self.spherical, self.verbose, self.gpu = bool(spherical), bool(verbose), gpu
        self.max_points_per_centroid, self.min_points_per_centroid = max_points_per_centroid, min_points_per_centroid
        self.centroids: Floats | None = None

    @property
    def index(self) -> Index:
        if self.centroids is None:
            raise ValueError("There are no centroids yet: call train first.")
        centroids, options = np.asarray(self.centroids), (self.spherical, self._device)
        copy, before, index = getattr(self, "_indexed", (None, None, None))
        if copy is None or index is None or before != options or not copy.matches(centroids):
            index = Index(centroids, *options)
            if is_readable(centroids):  # they may be edited in place, which only a comparison can tell
                self._indexed = Copy(centroids, None), options, index
        return index

    @property
    def _device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def train(self, x: ArrayLike, weights: ArrayLike | None = None, init_centroids: ArrayLike | None = None) -> float:
        """Find the centroids.

        Parameters
        ----------
        x : array-like of shape (n, d)
            The rows to cluster.
        weights : array-like of shape (n,), default=None
            How much each row counts. None gives each a weight of 1.
        init_centroids : array-like of shape (at most k, d), default=None
            Centroids to start from. Random rows make up the rest.

        Returns
        -------
        objective : float
            The last entry of `obj`.
        """
        rows = require_in_memory(check_rows(x), "fastkmeans.faiss")
        if rows.shape[1] != self.d:
            raise ValueError(f"x has {rows.shape[1]} columns, but d={self.d}.")
        check_enough_rows(rows.shape[0], self.k)
        if rows.shape[0] < self.k * self.min_points_per_centroid:
            wanted = self.k * self.min_points_per_centroid
            warnings.warn(
                f"Clustering {rows.shape[0]} points to {self.k} centroids: {wanted} or more are advised.", stacklevel=2
            )
        given = np.empty((0, self.d))
        if init_centroids is not None:
            given = check_centers(init_centroids, None, self.d, "init_centroids")
        random = np.random.default_rng(self.seed if self.seed >= 0 else None)
        check_room(rows, self.k, Access(cosine=self.spherical), 2 * (self.nredo > 1))
        with locating(rows, x):
            sample = self._open_sample(rows, weights, random)
            runs = (self._descend(sample, given[: self.k], random) for _ in range(self.nredo))
            best = best_of(runs)
        # A run that came to rest would only repeat its last objective.
        history = np.pad(best.history, (0, self.niter), "edge")[: self.niter]
        self.obj = objectives = best.totals.weights.sum() - history if self.spherical else history
        self.centroids = best.centers.astype(np.float32)
        return float(objectives[-1]) if self.niter else 0.0

    def assign(self, x: ArrayLike) -> tuple[Floats, Longs]:
        """Find the nearest centroid of each row.

        Parameters
        ----------
        x : array-like of shape (n, d)
            The rows to assign.

        Returns
        -------
        values : float32 ndarray of shape (n,)
            The squared distance to that centroid, or the inner product with it if the model is spherical.
        indices : int64 ndarray of shape (n,)
            Its index.
        """
        values, indices = self.index.search(x, 1)
        return values.ravel(), indices.ravel()

    def _open_sample(self, rows: Any, weights: Any, random: np.random.Generator) -> Data:
        n, weights = rows.shape[0], check_weights(to_host(weights), rows.shape[0])
        size = self.k * self.max_points_per_centroid
        if self.spherical:  # faiss averages the rows as they are, so a long row counts for more
            weights = check_weights(_lengths(rows) * (1 if weights is None else weights), n)
        elif size < n:
            check_all_rows(open_data(rows, None, Access(reused=False)))
        if size < n:
            indices, weights = draw_sample(n, weights, size, random)
            rows = rows[indices]
        return open_data(rows, weights, Access(cosine=self.spherical, device=self._device))

    def _descend(self, sample: Data, given: Doubles, random: np.random.Generator) -> Solution:
        drawn = random.permutation(sample.sample(self.k, random).indices)
        start = np.vstack([given, sample.take(np.resize(drawn, self.k - len(given)))]) if len(given) < self.k else given
        if self.niter == 0:
            return conclude(sample.start(), directions(start) if self.spherical else start, [])
        return lloyd(sample, Seeds(start), Settings(self.niter, 0.0, np.dtype(np.float32), self.verbose))
