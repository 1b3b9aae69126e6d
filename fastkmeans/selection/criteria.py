"""Rules that read a k off the fits. Each returns a score for every k, a choice, and its reason."""

from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.selection.curve import LIKELY, Curve, log_inertias
from fastkmeans.valleys.evidence import MIN_ROWS


class Verdict(NamedTuple):
    scores: Doubles
    noise: Doubles  # the score that noise stays below, or NaN
    k: int | None
    reason: str


def elbow(curve: Curve) -> Verdict:
    at, last, noise = curve.elbow, curve.ks[-1], curve.noise
    if curve.n_groups >= last:
        reason = f"the range looks too short: it ends at k={last}, and valleys part {curve.n_groups} groups of rows"
        return Verdict(curve.scores, noise, None, reason)
    if at is None:
        return Verdict(curve.scores, noise, None, f"there is no elbow up to k={last}: {_lack(curve)}")
    k, sharpness = curve.ks[at], curve.sharpness[at]
    bend = f"the inertia falls {sharpness:.3g} times as steeply just before k={k} as just after, and"
    reason = bend if sharpness > 1 else f"the curve has no elbow, but at k={k}"
    reason += f" the weakest valley between neighbouring clusters is {curve.valleys[at]:z.1f} standard errors deep"
    if outliers := k - curve.counts[at]:
        reason += f", not counting {outliers} with fewer than {MIN_ROWS} distinct rows"
    if coarser := [curve.ks[i] for i in np.flatnonzero(curve.scores[:at] > curve.scores[at])]:
        reason += f". Coarser groups stand out even more at k={', '.join(map(str, coarser))}"
    return Verdict(curve.scores, noise, k, reason)


def copies(curve: Curve, centers: Doubles) -> Verdict | None:
    """If the rows are copies of these centres, and two columns each tell all of them apart, as no grid's would."""
    if np.count_nonzero(np.diff(np.sort(centers, axis=0), axis=0).all(axis=0)) < 2:
        return None
    scores = np.where(np.equal(curve.ks, len(centers)), np.sqrt(curve.sharpness), curve.scores)
    return Verdict(scores, curve.noise, len(centers), f"the rows are copies of {len(centers)} distinct ones")


def _lack(curve: Curve) -> str:
    """What is missing from data without an elbow."""
    if max(curve.counts) < 2:
        return f"no two clusters have the {MIN_ROWS} distinct rows that it takes to show a valley between them"
    if curve.valleys.max() > LIKELY:
        return f"the valleys at k={curve.ks[curve.valleys.argmax()]} come with no bend that the range can show"
    return "at no k are there valleys between all neighbouring clusters that noise could not have made"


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
    logs = log_inertias(references)
    scores = logs.mean(axis=0) - log_inertias(mean_inertias)
    errors = logs.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(logs))
    k = ks[int(np.argmax(scores >= scores.max() - errors[scores.argmax()]))]
    if k > 1 and curve.elbow is None and curve.clear_groups < 3:
        return Verdict(scores, errors, 1 if ks[0] == 1 else None, f"the gap points to k={k}, but {_lack(curve)}")
    if k == ks[-1]:
        return Verdict(scores, errors, None, f"the range looks too short: the gap is highest at its end, k={k}")
    return Verdict(scores, errors, k, f"the gap first comes within one standard error of its highest at k={k}")
