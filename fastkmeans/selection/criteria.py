"""Rules that read a k off the fits. Each returns a score for every k, a choice, and its reason."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles, Longs
from fastkmeans.valleys.evidence import MIN_ROWS, Valleys

# Added to both slopes of a ratio. In many columns the slope past any k is near 0, and would make every ratio large.
SLOPE_FLOOR = 0.05
LIKELY, CLEAR = 2.0, 3.0  # standard errors: about 1 in 200 sets of noise has a k whose valleys are all likely
SHARPEST = 3.0  # the most that a bend can make up for a doubtful valley, since outliers bend the curve at will


class Curve(NamedTuple):
    """The evidence at each k."""

    ks: list[int]
    inertias: Doubles
    valleys: Doubles  # the depth of the weakest, in standard errors
    counts: Longs  # of the clusters that are not outliers
    likely_groups: int  # the most that likely valleys have parted, at these ks or past them
    clear_groups: int  # and clear ones


def make_curve(inertias: dict[int, float], valleys: dict[int, Valleys], beyond: list[Valleys]) -> Curve:
    weakest = np.array([found.depths.min() if len(found.depths) else 0.0 for found in valleys.values()])
    counts = np.array([found.n_clusters for found in valleys.values()])
    seen = [found.depths for found in (*valleys.values(), *beyond)]
    likely, clear = (1 + max(int(np.count_nonzero(depths > level)) for depths in seen) for level in (LIKELY, CLEAR))
    return Curve(list(inertias), np.array(list(inertias.values())), weakest, counts, likely, clear)


class Verdict(NamedTuple):
    scores: Doubles
    noise: Doubles  # the score that noise stays below, or NaN
    k: int | None
    reason: str


def _logs(inertias: Doubles) -> Doubles:
    return np.log(np.maximum(inertias, np.finfo(float).tiny))


def sharpness(curve: Curve) -> Doubles:
    """How many times as steeply log inertia falls against log k just before each k as just after."""
    slopes = -np.diff(_logs(curve.inertias)) / np.diff(np.log(curve.ks)) + SLOPE_FLOOR
    return np.concatenate([[np.nan], slopes[:-1] / slopes[1:], [np.nan]])[: len(curve.ks)]


def elbow_scores(curve: Curve) -> Doubles:
    """The sharpness, as far as the valleys back it. Above 1, there is an elbow."""
    backing, sharp = np.clip(curve.valleys / LIKELY, 0, 1), sharpness(curve)
    return backing * np.where(backing < 1, np.minimum(sharp, SHARPEST), sharp)


def finest_elbow(curve: Curve) -> int | None:
    """The position of the elbow with the most clusters. Those before it are groups of its clusters."""
    scores = elbow_scores(curve)
    return max(np.flatnonzero(scores > 1).tolist(), key=lambda at: (curve.counts[at], scores[at]), default=None)


def is_open(curve: Curve) -> bool:
    """Whether the next k is worth a fit. An elbow needs a few after it, and the valleys between groups hide more."""
    k, explained = (1, 1) if (at := finest_elbow(curve)) is None else (curve.ks[at], curve.counts[at])
    reach = max(k + 3, 3 * curve.likely_groups if curve.likely_groups > explained else 0)
    return bool(curve.inertias[-1] > 0 and curve.ks[-1] < reach)


def is_settled(curve: Curve) -> bool:
    """Whether the curve has gone so far past an elbow, with no sign of more, that a far larger k need not be tried."""
    at = finest_elbow(curve)
    return curve.inertias[-1] == 0 or (at is not None and curve.ks[at] <= 0.7 * curve.ks[-1] and not is_open(curve))


def elbow(curve: Curve) -> Verdict:
    at, last, verdict = (
        finest_elbow(curve),
        curve.ks[-1],
        Verdict(elbow_scores(curve), np.ones(len(curve.ks)), None, ""),
    )
    groups = curve.likely_groups if at is None else curve.clear_groups
    if groups >= last:
        reason = f"the range looks too short: it ends at k={last}, and valleys part the rows into {groups} groups"
        return verdict._replace(reason=reason)
    if at is None:
        return verdict._replace(reason=f"there is no elbow up to k={last}: {_lack(curve)}")
    k, outliers = curve.ks[at], curve.ks[at] - curve.counts[at]
    reason = (
        f"the inertia falls {sharpness(curve)[at]:.3g} times as steeply just before k={k} as just after, and the rows "
        f"thin out between neighbouring clusters by at least {curve.valleys[at]:.1f} standard errors"
    )
    if outliers:
        reason += f", not counting {outliers} with fewer than {MIN_ROWS} rows"
    if coarser := [curve.ks[i] for i in np.flatnonzero(verdict.scores[:at] > verdict.scores[at])]:
        reason += f"; these clusters form larger groups at k={', '.join(map(str, coarser))}"
    return verdict._replace(k=k, reason=reason)


def _lack(curve: Curve) -> str:
    """What is missing from data without an elbow."""
    if curve.counts.max() < 2:
        return f"no two clusters have the {MIN_ROWS} rows that it takes to show a valley between them"
    if curve.valleys.max() > LIKELY:
        k = curve.ks[curve.valleys.argmax()]
        return f"valleys part the clusters at k={k}, but the curve is not seen to bend there"
    return "at no k do the rows clearly thin out between all neighbouring clusters"


def highest(ks: list[int], scores: Doubles, name: str) -> Verdict:
    noise = np.full(len(ks), np.nan)
    if np.isnan(scores).all():
        return Verdict(scores, noise, None, f"the {name} is defined for no k of the range")
    k = ks[int(np.nanargmax(scores))]
    if k == ks[-1]:
        return Verdict(scores, noise, None, f"the range looks too short: the {name} is highest at its end, k={k}")
    return Verdict(scores, noise, k, f"the {name} is highest at k={k}")


def calinski_harabasz(ks: list[int], inertias: Doubles, total: float, n: int) -> Verdict:
    counts = np.array(ks)
    with np.errstate(all="ignore"):
        scores = (total - inertias) / (counts - 1) / (inertias / (n - counts))
    return highest(ks, np.where((counts > 1) & (counts < n), scores, np.nan), "Calinski-Harabasz index")


def gap(curve: Curve, ks: list[int], mean_inertias: Doubles, references: Doubles) -> Verdict:
    """The gap statistic (Tibshirani, Walther and Hastie, 2001), given a row of mean inertias for each draw of noise.

    The choice is the first k within one standard error of the highest gap. The paper's rule, the first k within one
    of the next, stops at the first pause in the curve, which with many clusters comes early. Skewed and discrete noise
    also has a gap to uniform noise, so the data must show valleys as well.
    """
    logs = _logs(references)
    scores, errors = logs.mean(axis=0) - _logs(mean_inertias), logs.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(logs))
    k = ks[int(np.argmax(scores >= scores.max() - errors[scores.argmax()]))]
    if k > 1 and finest_elbow(curve) is None and curve.clear_groups < 3:
        return Verdict(scores, errors, 1 if ks[0] == 1 else None, f"the gap points to k={k}, but {_lack(curve)}")
    if k == ks[-1]:
        return Verdict(scores, errors, None, f"the range looks too short: the gap is highest at its end, k={k}")
    return Verdict(scores, errors, k, f"k={k} is the first within one standard error of the highest gap")
