"""How the clusters differ, from the moments of their features."""

from typing import Any

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.errors import NotFiniteError
from fastkmeans.summary.features import GAP_KINDS, Features
from fastkmeans.summary.moments import Moments, pool, ratio


def _sums_of_others(table: Doubles) -> Doubles:
    """For each cluster, the sum over the others. Taking it from the total would cancel beside a huge one."""
    sums = np.zeros_like(table)
    np.cumsum(table[:, :-1], axis=1, out=sums[:, 1:])
    sums[:, :-1] += np.cumsum(table[:, :0:-1], axis=1)[:, ::-1]
    return sums


def _profiles(moments: Moments, overall: Moments, totals: Doubles) -> dict[str, Doubles]:
    found, stds = moments.weights > 0, np.sqrt(overall.variances)
    means = np.where(found, moments.means, np.nan)
    others = ratio(_sums_of_others(moments.weights * moments.means), _sums_of_others(moments.weights))
    return {
        "means": means.T,
        "stds": np.where(found, np.sqrt(moments.variances), np.nan).T,
        "coverage": ratio(moments.weights, totals, 0).T,
        "other_means": others.T,
        "scores": ((means - others) * ratio(1, stds, 0)).T,
        "overall_means": np.where(overall.weights > 0, overall.means, np.nan)[:, 0],
        "overall_stds": np.where(overall.weights > 0, stds, np.nan)[:, 0],
    }


def compare(features: Features, totals: Doubles, columns: list[str], standardize: bool) -> dict[str, Any]:
    """The statistics of a `Summary`, by the names of its attributes."""
    moments, sources, kinds = features.moments, features.sources, np.array(features.kinds, str)
    overall, between = pool(moments, np.zeros(1, np.int64))
    variances, between = overall.variances[:, 0], between[:, 0]
    for f in np.flatnonzero(~np.isfinite(variances))[:1]:
        raise NotFiniteError(
            f"Column {columns[sources[f]]!r} of X holds values too large for their squares to fit float64: rescale "
            "them, or replace them with NaN if they stand for missing values."
        )
    counted = ~np.isin(kinds, GAP_KINDS)
    column_variances = np.bincount(sources, variances * counted, len(columns))
    # What each feature's variance is multiplied by, before they are all added up
    factors = ratio(counted, column_variances[sources], 0) if standardize else np.isin(kinds, ("number", "flag")) * 1.0
    within = np.einsum("f,fc->c", factors, moments.variances)
    # A cluster's spread is taken over the columns in which it has a value.
    whole = np.einsum("f,fc->c", factors * variances, moments.weights > 0) if standardize else totals > 0
    return {
        "spreads": np.sqrt(ratio(within, whole)),
        "variance_explained": float(ratio((factors * between).sum(), (factors * variances).sum())),
        "column_explained": ratio(np.bincount(sources, between * counted, len(columns)), column_variances),
        "feature_explained": ratio(between, variances),
        **_profiles(moments, overall, totals),
    }
