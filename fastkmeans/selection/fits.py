"""The fits that `choose_k` makes, and how far they go."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.algorithms.series import count_pieces, fit_roughly, fit_series
from fastkmeans.data.descent import Solution
from fastkmeans.estimators.inputs import check_enough_rows, check_room, result_dtype
from fastkmeans.estimators.kmeans import KMeans
from fastkmeans.estimators.parameters import make_random
from fastkmeans.selection.curve import Curve
from fastkmeans.sparse.matrix import drop_empty_columns
from fastkmeans.valleys.evidence import MIN_ROWS, MIN_SAMPLE, Valleys, find_valleys

FIRST_RANGE, MAX_K = 10, 128
TABLES = 8  # of the pieces' size: what the folds of the valleys hold beyond a plain fit
DOMINANT = 0.9  # of the variance


def first_range(n: int) -> list[int]:
    return list(range(1, min(FIRST_RANGE, n) + 1))


class Fits:
    """One for each k that was asked for, or for a range that widens while the valleys point beyond it.

    `template` has checked the rows, and each model is a copy of it.
    """

    def __init__(self, template: KMeans, rows: Any, sample_weight: Any, asked: list[int] | None) -> None:
        self._template, self._asked, self.access = template, asked, template._access(reused=True)
        self._rows, self._columns = drop_empty_columns(rows)
        check_enough_rows(rows.shape[0], asked[-1] if asked else 1)
        self._check_room(asked or first_range(rows.shape[0]))
        self.data = template._open_to_fit(self._rows, sample_weight, self.access)
        self.seed = int(make_random(template.random_state).random() * 2**32)
        self.models: dict[int, KMeans] = {}  # their labels are as narrow as can be
        self._inertias: dict[int, float] = {}  # these two also hold the k before the range
        self._valleys: dict[int, Valleys] = {}
        self._beyond: list[Valleys] = []

    @property
    def curve(self) -> Curve:
        return Curve(self._inertias, self._valleys, self._beyond)

    def run(self) -> Iterator[KMeans]:
        for solution in fit_series(self.data, self._next_ks(), result_dtype(self._rows), self.seed):
            k = len(solution.centers)
            self._inertias[k], self._valleys[k] = solution.inertia, self._find_valleys(solution)
            if not self._asked or k >= self._asked[0]:
                self.last, self.models[k] = solution, self._model(solution)
                yield self.models[k]

    def _find_valleys(self, solution: Solution) -> Valleys:
        return find_valleys(self.data, solution.centers, solution.labels, solution.totals)

    def _model(self, solution: Solution) -> KMeans:
        model = copy.copy(self._template)
        model.n_clusters = k = len(solution.centers)
        if isinstance(solution.labels, np.ndarray):
            solution = solution._replace(labels=solution.labels.astype(np.min_scalar_type(k - 1)))
        model._store(solution, self._rows, self._columns)
        model._record(solution, self.data)
        return model

    def _next_ks(self) -> Iterator[int]:
        if asked := self._asked:
            yield from [asked[0] - 1, *asked][asked[0] == 1 :]  # an elbow shows only against the k before it
            self._look_beyond()
            return
        yield from first_range(self.data.shape[0])
        for k in range(FIRST_RANGE + 1, min(MAX_K, self.data.shape[0] // MIN_ROWS) + 1):
            if not self.curve.is_open and not (self._look_beyond() and self.curve.is_open):
                return
            try:
                self._check_room([*self.models, k])
            except MemoryError:  # the reason will say if the range is too short
                return
            yield k

    def _look_beyond(self) -> bool:
        """Many close clusters show no valleys until there are centres for a good part of them."""
        k = min(2 * max(self.models) + 4, self.data.shape[0] // MIN_ROWS)
        if looks := k > max(self.models) and not self.curve.is_settled:
            self._beyond.append(self._find_valleys(fit_roughly(self.data, k, np.random.default_rng([self.seed, k]))))
        return looks

    def _check_room(self, ks: list[int]) -> None:
        labels = self._rows.shape[0] * sum(np.min_scalar_type(k - 1).itemsize for k in ks)
        centers = sum(ks) * self._columns.width * result_dtype(self._rows).itemsize
        most = min(count_pieces(ks[-1]), max(ks[-1], self._rows.shape[0] // 2))
        check_room(self._rows, most, self.access, TABLES, self._columns.width, labels + centers)

    def total_inertia(self) -> float:
        """That of one cluster."""
        if 1 in self.models:
            return self.models[1].inertia_
        return next(fit_series(self.data, [1], np.dtype(np.float64), self.seed)).inertia

    def dominant_column(self) -> tuple[int, float] | None:
        """The column that holds nearly all the variance, and its share. The part within clusters is from a sample."""
        centers, totals = self.last.centers, self.last.totals
        if self.access.cosine or self._columns.width == 1:
            return None
        offsets = centers - centers[totals.weights.argmax()]
        offsets -= totals.weights @ offsets / totals.weights.sum()
        between = totals.weights @ offsets**2
        column, total = int(between.argmax()), between.sum() + totals.inertia
        if between[column] <= total / 2:  # three centres explain more than that of any column
            return None
        sample = self.data.sample(MIN_SAMPLE, np.random.default_rng(self.seed))
        within = totals.inertia * self.data.on_subset(sample, partial(_share_within, centers=centers, column=column))
        share, kept = (between[column] + within) / total, self._columns.kept
        return (column if kept is None else int(kept[column]), float(share)) if share >= DOMINANT else None


def _share_within(data: Any, centers: Doubles, column: int) -> float:
    """The column's share of the inertia."""
    labels, squares = data.measure(centers)
    own = (data.take_columns(np.array([column]))[0] - centers[labels, column]) ** 2
    return np.average(own, weights=data.weights) / (np.average(squares, weights=data.weights) or 1.0)
