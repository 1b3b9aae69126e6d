"""What gets timed. A track's function prepares, off the clock, and returns the call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from bench import features
from bench.peers import LLOYD_CONTESTANTS, OURS, SKLEARN, Contestant
from bench.problem import Call, Outcome, Problem

MAX_DISTANCES = 50_000_000  # Keeps the output of `transform` within 400 MB.
SPECIAL_CASES = ("tfidf-100", "values-16", "moons-2", "blobs-256")
FEW_CASES = ("china-256", "flights-8", "flights-64", "fashion-10", "minilm-100")
SMALL_ROWS, SMALL_K = 200, 8


class Track(NamedTuple):
    prepare: Callable[[Contestant, Problem], Call]
    contestants: tuple[str, ...] = (OURS, SKLEARN)
    cases: tuple[str, ...] = ()  # Empty for all but those of SPECIAL_CASES.

    def runs_on(self, case: str) -> bool:
        return case in self.cases if self.cases else case not in SPECIAL_CASES


def iterations(who: Contestant, problem: Problem) -> Call:
    return lambda: who.iterate(who, problem)


def default(who: Contestant, problem: Problem) -> Call:
    return lambda: who.fit(who.model(problem, problem.k, random_state=0), problem.X)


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


TRACKS = {
    "iterations": Track(iterations, LLOYD_CONTESTANTS),
    "default": Track(default, (OURS, SKLEARN, "intelex", "fastkmeanspp")),
    "predict": Track(predict),
    "transform": Track(transform),
    "seeding": Track(seeding),
    "predict-one": Track(lambda who, problem: predict(who, problem, n_rows=1)),
    "small-fit": Track(small_fit),
    "fast": Track(features.fast, (OURS, "faiss", "superkmeans-f32")),
    "faiss-adapter": Track(features.faiss_adapter, (OURS, "faiss"), ("fashion-256", "minilm-1024")),
    "nearest": Track(features.nearest, (OURS, SKLEARN, "faiss"), ("cities-1000", "flights-64", "minilm-1024")),
    "cosine": Track(features.cosine, (OURS, "faiss"), ("minilm-100",)),
    "sparse": Track(features.sparse, (OURS, SKLEARN, "sparsekmeans"), ("tfidf-100",)),
    "mini-batch": Track(partial(features.variant, "MiniBatchKMeans"), cases=FEW_CASES),
    "bisecting": Track(partial(features.variant, "BisectingKMeans"), cases=FEW_CASES),
    "silhouette": Track(features.silhouette, cases=("retina-16", "flights-8", "flights-64", "minilm-100")),
    "choose-k": Track(features.choose_k, cases=("flights-8",)),
    "one-dimension": Track(features.one_dimension, (OURS, "ckmeans"), ("values-16",)),
    "spectral": Track(features.spectral, cases=("moons-2",)),
    "dask": Track(features.on_dask, (OURS, "dask-ml", "in-memory"), ("blobs-256",)),
}
