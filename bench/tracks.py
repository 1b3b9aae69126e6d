"""What gets timed. A track's function prepares, off the clock, and returns the call to time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bench.peers import CONTESTANTS, OURS, SKLEARN, Contestant
from bench.problem import Outcome, Problem

Call = Callable[[], Outcome]

MAX_DISTANCES = 50_000_000  # Keeps the output of `transform` within 400 MB.
SMALL_ROWS, SMALL_K = 200, 8


class Track(NamedTuple):
    prepare: Callable[[Contestant, Problem], Call]
    contestants: tuple[str, ...] = (OURS, SKLEARN)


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
    "iterations": Track(iterations, tuple(CONTESTANTS)),
    "default": Track(default, (OURS, SKLEARN, "intelex", "fastkmeanspp")),
    "predict": Track(predict),
    "transform": Track(transform),
    "seeding": Track(seeding),
    "predict-one": Track(lambda who, problem: predict(who, problem, n_rows=1)),
    "small-fit": Track(small_fit),
}
