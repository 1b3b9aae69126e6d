"""What gets timed. A track's function prepares, off the clock, and returns the call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench import features
from bench.cases import CASES
from bench.peers import LLOYD_CONTESTANTS, OURS, SKLEARN, Contestant
from bench.problem import Call, Outcome, Problem

MAX_DISTANCES = 50_000_000  # Keeps the output of `transform` within 400 MB.
SPARSE_CASES = ("tfidf-100", "hashed-20", "scattered-20")
SPECIAL_CASES = (*SPARSE_CASES, "sentinel-512", "tails-20", "values-16", "moons-2", "blobs-256")
FEW_CASES = ("china-256", "flights-8", "flights-64", "fashion-10", "minilm-100")
SMALL_ROWS, SMALL_K = 200, 8


class Track(NamedTuple):
    prepare: Callable[[Contestant, Problem], Call]
    contestants: tuple[str, ...] = (OURS, SKLEARN)
    cases: tuple[str, ...] = ()  # Of those in CASES. Empty for all but SPECIAL_CASES.
    takes_other_cases: bool = True  # Synthetic ones, and the caller's own.

    def runs_on(self, case: str) -> bool:
        if case not in CASES:
            return self.takes_other_cases
        return case in self.cases if self.cases else case not in SPECIAL_CASES


def iterations(who: Contestant, problem: Problem) -> Call:
    return lambda: who.iterate(who, problem)


def default(who: Contestant, problem: Problem) -> Call:
    return lambda: who.fit(who.model(problem, problem.k, random_state=0), problem.X)


def best(who: Contestant, problem: Problem) -> Call:
    options = {"effort": "best"} if who.module == OURS else {"n_init": 10}
    return lambda: who.fit(who.model(problem, problem.k, random_state=0, **options), problem.X)


def frame(who: Contestant, problem: Problem) -> Call:
    """A default fit on a data frame, which holds its values by column."""
    rows = pd.DataFrame(np.asfortranarray(problem.X)).rename(columns=str)

    def call() -> Outcome:
        model = who.model(problem, problem.k, random_state=0).fit(rows)
        return Outcome(problem.X, model.cluster_centers_, model.labels_, model.n_iter_)

    return call


def small_fit(who: Contestant, problem: Problem) -> Call:
    return default(who, problem._replace(X=problem.sample(SMALL_ROWS), start=problem.start[:SMALL_K]))


def seeding(who: Contestant, problem: Problem) -> Call:
    seed = who.library.kmeans_plusplus
    return lambda: Outcome(problem.X, seed(who.feed(problem.X), problem.k, random_state=0)[0])


def fitted(who: Contestant, problem: Problem) -> Any:
    """A model with plausible centres, at little cost."""
    model = who.model(problem, problem.k, init=problem.start, n_init=1, max_iter=5)
    return model.fit(who.feed(problem.sample(20 * problem.k)))


def predict(who: Contestant, problem: Problem, n_rows: int | None = None) -> Call:
    model, X = fitted(who, problem), problem.X[:n_rows]
    return lambda: Outcome(X, model.cluster_centers_, model.predict(who.feed(X)))


def transform(who: Contestant, problem: Problem) -> Call:
    model, X = fitted(who, problem), problem.sample(MAX_DISTANCES // problem.k)
    return lambda: Outcome(X, model.cluster_centers_, distances=model.transform(who.feed(X)))


def score(who: Contestant, problem: Problem) -> Call:
    model = fitted(who, problem)
    return lambda: (model.score(who.feed(problem.X)), Outcome(problem.X, model.cluster_centers_))[1]


def on_sparse_rows(prepare: Callable[[Contestant, Problem], Call]) -> Callable[[Contestant, Problem], Call]:
    return lambda who, problem: prepare(who, problem.sparse())


TRACKS = {
    "iterations": Track(iterations, LLOYD_CONTESTANTS),
    "default": Track(default, (OURS, SKLEARN, "intelex", "fastkmeanspp")),
    "predict": Track(predict),
    "transform": Track(transform),
    "score": Track(score, cases=FEW_CASES),
    "frame": Track(frame, cases=FEW_CASES),
    "best": Track(best, cases=("flights-8", "fashion-10")),
    "seeding": Track(seeding),
    "predict-one": Track(partial(predict, n_rows=1)),
    "predict-100": Track(partial(predict, n_rows=100)),
    "small-fit": Track(small_fit),
    "fast": Track(features.fast, (OURS, "faiss", "superkmeans-f32")),
    "faiss-adapter": Track(features.faiss_adapter, (OURS, "faiss"), ("fashion-256", "minilm-1024")),
    "nearest": Track(features.nearest, (OURS, SKLEARN, "faiss"), ("cities-1000", "flights-64", "minilm-1024")),
    "cosine": Track(features.cosine, (OURS, "faiss"), ("minilm-100",)),
    "sparse": Track(on_sparse_rows(features.sparse), (OURS, SKLEARN, "sparsekmeans"), ("tfidf-100",)),
    "sparse-predict": Track(on_sparse_rows(predict), cases=("tfidf-100",)),
    "sparse-mini-batch": Track(on_sparse_rows(partial(features.variant, "MiniBatchKMeans")), cases=SPARSE_CASES),
    "sparse-bisecting": Track(on_sparse_rows(partial(features.variant, "BisectingKMeans")), cases=SPARSE_CASES),
    "partial-fit": Track(features.partial_fit, cases=(*FEW_CASES, "tails-20")),
    "partial-fit-16": Track(partial(features.partial_fit, size=16, n_batches=500), cases=(*FEW_CASES, "tails-20")),
    "sentinel-fit": Track(iterations, cases=("sentinel-512",), takes_other_cases=False),
    "sentinel-predict": Track(predict, cases=("sentinel-512",), takes_other_cases=False),
    "mini-batch": Track(partial(features.variant, "MiniBatchKMeans"), cases=FEW_CASES),
    "bisecting": Track(partial(features.variant, "BisectingKMeans"), cases=FEW_CASES),
    "silhouette": Track(features.silhouette, cases=("retina-16", "flights-8", "flights-64", "minilm-100")),
    "choose-k": Track(features.choose_k, cases=("flights-8",)),
    "one-dimension": Track(features.one_dimension, (OURS, "ckmeans"), ("values-16",)),
    "spectral": Track(features.spectral, cases=("moons-2",)),
    "dask": Track(features.on_dask, (OURS, "dask-ml", "in-memory"), ("blobs-256",), takes_other_cases=False),
}
