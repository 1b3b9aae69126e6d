"""Time the silhouette against scikit-learn's, and `summarize` against a groupby: `python -m bench.explaining`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfTransformer

from fastkmeans import silhouette_score, summarize

Case = tuple[str, Callable[[], object], Callable[[], object]]
WORDS, LENGTH = 50_000, 100


def documents(n: int) -> sparse.csr_array:
    """TF-IDF of words that follow Zipf's law."""
    frequencies = 1 / np.arange(1, WORDS + 1)
    words = np.random.default_rng(0).choice(WORDS, n * LENGTH, p=frequencies / frequencies.sum())
    counts = sparse.csr_array((np.ones(n * LENGTH), (np.arange(n).repeat(LENGTH), words)), (n, WORDS))
    return sparse.csr_array(TfidfTransformer().fit_transform(counts).sorted_indices())


def silhouettes(rows: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    for n in (200, 2000, rows):
        scattered = sparse.random_array((n, 2000), density=0.005, format="csr", rng=0)
        inputs = {
            "dense 16": (random.normal(size=(n, 16)), ["cosine"]),
            "dense 384": (random.normal(size=(n, 384)).astype(np.float32), ["cosine"]),
            "text": (documents(n), ["cosine", "euclidean"]),
            "scattered": (scattered, ["cosine", "euclidean"]),
        }
        for name, (X, asked) in inputs.items():
            for metric, k in [(metric, k) for metric in asked for k in (10, n // 4)]:
                labels = random.permutation(n) % k
                calls = (partial(f, X, labels, metric=metric) for f in (silhouette_score, metrics.silhouette_score))
                yield f"{metric}, {name}, n={n}, k={k}", *calls


def customers(n: int) -> pd.DataFrame:
    """Ten numeric columns, of which two have missing values, and two categories, a flag and a date."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{j}": random.normal(j, 10.0 ** (j - 3), n) for j in range(10)})
    frame.iloc[::7, :2] = np.nan
    frame["plan"] = pd.Categorical.from_codes(random.integers(3, size=n), ["free", "plus", "team"])
    frame["city"] = pd.Series([f"city {c}" for c in range(200)]).take(random.integers(200, size=n)).array
    frame["active"] = random.random(n) < 0.3
    frame["joined"] = np.datetime64("2020-01-01", "us") + random.integers(10**14, size=n)
    return frame


def by_groupby(frame: pd.DataFrame, labels: np.ndarray) -> object:
    """The statistics that a summary starts from."""
    groups, texts = frame.groupby(labels), list(frame.select_dtypes(["category", "string", "object"]))
    numbers = groups[[name for name in frame if name not in texts]].agg(["count", "mean", "std"])
    return groups.size(), numbers, [groups[name].value_counts() for name in texts]


def summaries(rows: int) -> Iterator[Case]:
    table = customers(rows)
    frames = {"14 mixed columns": table, "10 numeric columns": table.iloc[:, :10], "1,000 rows": table[:1000]}
    frames["with an id column"] = table.assign(id=pd.Series(np.arange(rows)).astype(str))
    for name, frame in frames.items():
        for k in (8, 200):
            labels = np.random.default_rng(1).integers(k, size=len(frame))
            yield f"summarize, {name}, k={k}", partial(summarize, frame, labels), partial(by_groupby, frame, labels)


def best_time(call: Callable[[], object], budget: float = 0.3) -> float:
    times: list[float] = []
    while sum(times) < budget:
        began = perf_counter()
        call()
        times.append(perf_counter() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["silhouette", "summary"])
    parser.add_argument("--silhouette-rows", type=int, default=10_000)
    parser.add_argument("--summary-rows", type=int, default=1_000_000)
    options = parser.parse_args()
    tracks = {"silhouette": silhouettes(options.silhouette_rows), "summary": summaries(options.summary_rows)}
    print(f"{'':44} {'ours, ms':>10} {'peer, ms':>10} {'speed-up':>9}")
    for track in [options.only] if options.only else tracks:
        for name, ours, peer in tracks[track]:
            ours()  # compiles
            mine, theirs = best_time(ours), best_time(peer)
            print(f"{name:44} {mine * 1e3:10.2f} {theirs * 1e3:10.2f} {theirs / mine:8.1f}x", flush=True)


if __name__ == "__main__":
    main()
