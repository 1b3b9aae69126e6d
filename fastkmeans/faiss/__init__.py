"""`Kmeans` with the interface of faiss's, for programs that build indexes. It needs no faiss."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkmeans._typing import Doubles, Floats, Longs
from fastkmeans.algorithms.lloyd import best_of
from fastkmeans.algorithms.seeding import greedy_plusplus
from fastkmeans.data.cosine import directions
from fastkmeans.data.protocol import Access, Data, check_all_rows
from fastkmeans.data.sampling import draw_sample
from fastkmeans.data.weights import check_weights
from fastkmeans.dense.serving.live import Copy
from fastkmeans.dense.small.batch import MAX_VALUES
from fastkmeans.estimators.inputs import (
    check_centers,
    check_enough_rows,
    check_room,
    check_rows,
    open_data,
    require_in_memory,
    to_host,
)
from fastkmeans.estimators.locating import locating
from fastkmeans.estimators.parameters import check_parameters
from fastkmeans.faiss.index import Index, choose_device, measure_rows, open_index
from fastkmeans.faiss.options import DEFAULTS, RULES, Options
from fastkmeans.faiss.training import Start, round_half_away
from fastkmeans.pickling import Versioned

__all__ = ["Index", "Kmeans"]

INNER_PRODUCT = 0  # faiss's number for that metric


class Kmeans(Versioned):
    """K-means with the parameters and results of `faiss.Kmeans`, for programs that build vector indexes.

    It starts from random rows, trains on a sample, and iterates up to a fixed number of times. It does not need faiss.

    Parameters
    ----------
    d : int
        The number of columns.
    k : int
        The number of centroids. A float is cut to an int.
    niter : int, default=25
        The most iterations that a run makes.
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
    gpu : bool, int or None, default=False
        Whether to run on one NVIDIA GPU, which needs the `gpu` extra. Without one, the CPU does the work.
    **options
        The other fields of faiss's `ClusteringParameters`. With `frozen_centroids`, the `init_centroids` of `train` do
        not move. `int_centroids` rounds the centroids after each iteration. A run ends once its objective changes by
        less than the fraction `early_stop_threshold`. An `init_method` other than 0 means k-means++. The rest have no
        effect, and any other name raises a `TypeError`.

    Attributes
    ----------
    cp : object
        The options, which may be changed before `train`. Each is also an attribute of the model itself.
    centroids : float32 ndarray of shape (k, d)
        The centres, or None before `train`.
    obj : ndarray
        The objective on the sample at the start of each iteration, or None before `train`. It is the sum of squared
        distances, or of inner products if the model is spherical. It ends when the run converges. With `nredo`, it
        covers the starts up to the best.
    iteration_stats : list of dict
        For each entry of `obj`: `obj`, `time`, `time_search`, `imbalance_factor` and `nsplit`. It is None before
        `train`.
    index : Index or a faiss index
        An exact search among the centroids, which is empty before `train`. Where faiss is installed it is an
        `IndexFlatL2` or `IndexFlatIP`. You may assign any index of faiss: `train` then fills it, and `assign` uses it.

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

    __slots__ = ("_filled", "_own", "_starts")  # a slot is no part of a pickle
    _filled: tuple[Copy, Any]  # the centroids that an index was last given, and that index
    _own: tuple[Copy, tuple[bool, bool], Index]  # for `assign`, which should not have to import faiss
    _starts: list[Start]  # whose statistics nobody has asked for yet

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
        gpu: bool | int | None = False,
        **options: Any,
    ) -> None:
        if unknown := sorted(options.keys() - DEFAULTS.keys()):
            raise TypeError(f"fastkmeans.faiss.Kmeans does not support the option {', '.join(map(repr, unknown))}.")
        vars(self).update(DEFAULTS | options)
        self.d, self.k, self.niter, self.nredo, self.seed = d, k, niter, nredo, seed
        self.spherical, self.verbose, self.gpu = spherical, verbose, gpu
        self.max_points_per_centroid, self.min_points_per_centroid = max_points_per_centroid, min_points_per_centroid
        self.reset(k)
        self._check_options()

    @property
    def cp(self) -> Any:
        return Options(vars(self))

    @cp.setter
    def cp(self, cp: Any) -> None:
        vars(self).update({name: getattr(cp, name, default) for name, default in DEFAULTS.items()})

    def reset(self, k: int | None = None) -> None:
        """Forget the results, in order to train again.

        Parameters
        ----------
        k : int, default=None
            A new number of centroids. A float is cut to an int.
        """
        if k is not None:
            self.k = int(k) if isinstance(k, float | np.floating) and np.isfinite(k) else k
        self.centroids: Floats | None = None
        self.obj: Doubles | None = None
        self.iteration_stats = None

    def set_index(self) -> None:
        """Go back to a flat index of the model's own."""
        vars(self).pop("_index", None)
        vars(self).pop("_index_options", None)

    @property
    def iteration_stats(self) -> list[dict[str, Any]] | None:
        if self._starts:
            self.iteration_stats = [stats for start in self._starts for stats in start.stats()]
        return vars(self)["_stats"]

    @iteration_stats.setter
    def iteration_stats(self, stats: list[dict[str, Any]] | None) -> None:
        self._stats, self._starts = stats, []

    @property
    def index(self) -> Any:
        """The model's own follows the options, and any edit to the centroids."""
        state, options = vars(self), (bool(self.spherical), bool(self.gpu))
        if "_index" not in state or state.get("_index_options", options) != options:
            self._index, self._index_options = open_index(self.d, *options), options
        if "_index_options" in state and self.centroids is not None:
            copy, index = getattr(self, "_filled", (None, None))
            if index is not self._index or copy is None or not copy.matches(self._as_floats()):
                self._fill(self._index)
        return self._index

    @index.setter
    def index(self, index: Any) -> None:
        self.set_index()
        self._index = index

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
        self._check_options()
        rows, cp = require_in_memory(check_rows(x), "fastkmeans.faiss", joined=False), self.cp
        if rows.shape[1] != self.d:
            raise ValueError(f"x has {rows.shape[1]} columns, but d={self.d}.")
        check_enough_rows(rows.shape[0], self.k)
        if rows.shape[0] < (wanted := self.k * cp.min_points_per_centroid):
            warnings.warn(
                f"Clustering {rows.shape[0]} points to {self.k} centroids: {wanted} or more are advised.", stacklevel=2
            )
        given = np.empty((0, self.d))
        if init_centroids is not None:
            given = check_centers(init_centroids, None, self.d, "init_centroids")[: self.k]
        random = np.random.default_rng(cp.seed if cp.seed >= 0 else None)
        frozen = len(given) if cp.frozen_centroids else 0
        tables = 2 * (cp.nredo > 1) + 3 * bool(frozen or cp.int_centroids)
        check_room(rows, self.k, Access(cosine=bool(cp.spherical)), tables)
        with locating(rows, x):
            sample, starts, best = self._open_sample(rows, weights, random), list[Start](), None
            for _ in range(cp.nredo):
                starts.append(start := Start(sample, self._first_centroids(sample, given, random), cp, frozen))
                solution = vars(start).pop("solution")  # only the best is kept
                if (best := best_of([best or solution, solution])) is solution:
                    count = len(starts)
        assert best is not None
        self.centroids, self._starts = best.centers.astype(np.float32), starts[:count]
        self.obj = objectives = np.concatenate([start.objectives for start in self._starts])
        if self._given_index is not None:
            self._fill(self._given_index)
        return float(objectives[-1]) if cp.niter else 0.0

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
        if self.centroids is None:
            raise ValueError("There are no centroids yet: call train first.")
        if (index := self._given_index) is not None:
            self._fill(index)
        else:
            options, centroids = (bool(self.spherical), bool(self.gpu)), self._as_floats()
            copy, before, index = getattr(self, "_own", (None, None, None))
            if copy is None or index is None or before != options or not copy.matches(centroids):
                (index := Index(self.d, *options)).add(centroids)
                self._own = Copy(centroids, None), options, index
        values, indices = index.search(x, 1)
        return values.ravel(), indices.ravel()

    def __getstate__(self) -> dict[str, Any]:
        """An index of the model's own is stored only if something has been added to it."""
        state = super().__getstate__() | {"_stats": self.iteration_stats}
        if "_index_options" in state and self.index.ntotal == len(self._as_floats()):
            del state["_index"], state["_index_options"]
        return state

    def _restore(self, state: dict[str, Any], version: int) -> None:
        super()._restore(DEFAULTS | {"obj": None, "_stats": None} | state, version)
        self._starts = []
        if "_index_options" in state and self.centroids is not None:
            self._filled = Copy(self._as_floats(), None), self._index

    @property
    def _given_index(self) -> Any:
        return None if "_index_options" in vars(self) else vars(self).get("_index")

    def _as_floats(self) -> Floats:
        return np.require(
            np.empty((0, self.d)) if self.centroids is None else self.centroids, np.float32, ("C", "A", "E")
        )

    def _fill(self, index: Any) -> None:
        centroids = self._as_floats()
        check_centers(centroids, None, self.d, "centroids", copy=False)
        index.reset()
        if not index.is_trained:
            index.train(centroids)
        index.add(centroids)
        self._filled = Copy(centroids, None), index

    def _check_options(self) -> None:
        check_parameters("Kmeans", vars(self), RULES)
        if (index := self._given_index) is not None and index.d != self.d:
            raise ValueError(f"The index has d={index.d}, but the model d={self.d}.")
        if getattr(index, "metric_type", None) == INNER_PRODUCT and not self.spherical:
            raise ValueError("An index by inner product needs spherical=True, since training does not go through it.")

    def _open_sample(self, rows: Any, weights: Any, random: np.random.Generator) -> Data:
        n, weights = rows.shape[0], check_weights(to_host(weights), rows.shape[0])
        size, spherical = self.k * self.max_points_per_centroid, bool(self.spherical)
        if spherical:  # faiss averages the rows as they are, so a long row counts for more
            weights = check_weights(measure_rows(rows) * (1 if weights is None else weights), n)
        elif size < n:
            check_all_rows(open_data(rows, None, Access(reused=False)))
        if size < n:
            indices, weights = draw_sample(n, weights, size, random)
            rows = rows[indices]
        elif isinstance(rows, np.ndarray) and rows.size <= MAX_VALUES:  # a small start keeps them for its statistics
            rows = rows.copy()
        return open_data(rows, weights, Access(cosine=spherical, device=choose_device(self.gpu)))

    def _first_centroids(self, sample: Data, given: Doubles, random: np.random.Generator) -> Doubles:
        start = given
        if count := self.k - len(given):
            if self.cp.init_method:
                drawn = greedy_plusplus(sample, count, random).centers
            else:
                drawn = sample.take(np.resize(random.permutation(sample.sample(self.k, random).indices), count))
            start = np.vstack([given, drawn])
        start = directions(start) if self.spherical else start
        return round_half_away(start) if self.cp.int_centroids else start
