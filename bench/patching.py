"""What `patch_sklearn` and `renumber` gain, as Markdown tables: python -m bench.patching"""

import time
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
from sklearn.base import clone
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import KBinsDiscretizer

from bench.datasets import flights
from fastkmeans import KMeans, patch_sklearn

MONTH, DAY = 0, 1  # columns


def timed_answers(model, X: np.ndarray) -> tuple[float, np.ndarray]:
    clone(model).fit(X[::10])  # loads the kernels
    start = time.perf_counter()
    fitted = clone(model).fit(X)
    return time.perf_counter() - start, fitted.predict(X) if hasattr(fitted, "predict") else fitted.transform(X)


def compare_patched(rows: np.ndarray) -> None:
    """The flights' columns are whole numbers before scaling, and two have fewer than 64 distinct values."""
    normal = np.random.default_rng(0).normal(size=(200_000, 10))
    bins = partial(KBinsDiscretizer, strategy="kmeans", encode="ordinal", random_state=0)
    print("| Fit | Seconds | Patched | Equal answers |\n|---|---|---|---|")
    for name, model, X in (
        ("64 bins of normal columns", bins(64), normal),
        ("10 bins of flights", bins(10), rows),
        ("64 bins of flights", bins(64), rows),
        ("20 Gaussians on flights", GaussianMixture(20, covariance_type="diag", random_state=0), rows),
    ):
        before, expected = timed_answers(model, X)
        with patch_sklearn():
            after, found = timed_answers(model, X)
        print(f"| {name} | {before:.2f} | {after:.2f} | {np.mean(found == expected):.2%} |")


def compare_renumbered(months: list[np.ndarray]) -> None:
    """The share of a month's rows to which its own model gives the number that the last month's does."""
    print("| k | Refit | Both by size | Matched |\n|---|---|---|---|")
    for k in (5, 8, 20, 50):
        shares = []
        for last, rows in pairwise(months):
            old, new = (KMeans(k, random_state=0).fit(X) for X in (last, rows))
            refit = np.mean(old.predict(rows) == new.labels_)
            kept = old.renumber("size").predict(rows)
            shares.append([refit, *(np.mean(kept == new.renumber(by).labels_) for by in ("size", old))])
        print(f"| {k} | {' | '.join(f'{share:.0%}' for share in np.mean(shares, axis=0))} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # about empty bins
    table = np.asarray(flights())
    rows = np.delete(table, [MONTH, DAY], axis=1)
    compare_patched(rows)
    print()
    compare_renumbered([rows[table[:, MONTH] == month] for month in np.unique(table[:, MONTH])])
