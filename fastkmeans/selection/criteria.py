"""Rules that read a k off the curve of inertias. Each returns a score for every k, a choice, and its reason."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.selection.noise import Noise

# Added to both slopes of a ratio. In many columns the slope past any k is near 0, and would make every ratio large.
SLOPE_FLOOR = 0.05
MIN_SHARPNESS = 1.45  # the weakest true elbow of 11 labelled sets scored 1.68; of 350 sets of noise, 3 got a k
OVER_NOISE = 1.3
SOFT_SHARPNESS, SOFT_FALL = 1.2, 0.1  # iris and the Palmer penguins pass these, and none of those sets of noise
STEEP = 1.5  # times the slope of noise
SHARPEST_NOISE = 3.0  # a box of sides 2 and 1 scores 2.4 at k=2
CLEAR_LEAD = 0.35  # in log sharpness over one draw of noise, which more draws would not overturn
KINDS = ("uniform", "normal")
NOISE_DRAWS = 3  # of each kind
GAP_DRAWS = 5


class Verdict(NamedTuple):
    scores: Doubles
    k: int | None
    reason: str


def _slopes(ks: list[int], inertias: Doubles) -> Doubles:
    """How fast log inertia falls against log k, from each k to the next. For noise in d columns that is about 2 / d."""
    return -np.diff(np.log(np.maximum(inertias, 1e-30 * inertias[0]))) / np.diff(np.log(ks))


def _sharpness(slopes: Doubles) -> Doubles:
    return (slopes[..., :-1] + SLOPE_FLOOR) / (slopes[..., 1:] + SLOPE_FLOOR)


def _noise_slopes(noise: Noise, kind: str, ks: list[int]) -> Iterator[Doubles]:
    """Drawn as they are asked for, since each costs as much as a fit."""
    return (_slopes(ks, noise.inertias(kind, draw, ks)) for draw in range(NOISE_DRAWS))


def _beats_noise(score: float, ks: list[int], noise: Noise) -> bool:
    """Noise has elbows too, such as a square's at 4, and the fewer its rows the more they vary."""
    lead = np.log(score / OVER_NOISE) - 0.75 * np.sqrt(ks[1] / noise.n)
    if not 0 < lead < np.log(SHARPEST_NOISE):
        return bool(lead > 0)
    chance: list[Doubles] = []
    for slopes in zip(*(_noise_slopes(noise, kind, ks) for kind in KINDS), strict=True):
        chance.append(np.log(_sharpness(np.array(slopes)))[:, 0])
        if len(chance) == 1 and lead > max(chance[0].max(), 0) + CLEAR_LEAD:
            return True
    return bool(lead > max(np.mean(chance, axis=0).max(), 0) + np.std(chance, axis=0, ddof=1).mean())


def _sharpest(ks: list[int], scores: Doubles, noise: Noise) -> int | None:
    """The position of the highest score that noise does not explain."""
    for at in 1 + np.argsort(-scores[1:-1], kind="stable"):
        if scores[at] >= MIN_SHARPNESS and _beats_noise(scores[at], ks[at - 1 : at + 2], noise):
            return int(at)
    return None


def _soft(ks: list[int], inertias: Doubles, scores: Doubles, noise: Noise) -> int | None:
    """The position of a mild bend at 2 or 3 by which the inertia has fallen much further than noise's does.

    A few overlapping groups look like that.
    """
    margin = max(SOFT_FALL, 2 / np.sqrt(noise.n))
    for at in (1, 2) if ks[:4] == [1, 2, 3, 4] else ():
        fall = np.log(inertias[0] / inertias[at])
        by_chance = (np.mean([*_noise_slopes(noise, kind, [1, ks[at]])]) * np.log(ks[at]) for kind in KINDS)
        if (
            scores[at] >= SOFT_SHARPNESS
            and fall > margin
            and all(fall > own + margin * max(own, 1) for own in by_chance)
        ):
            return at
    return None


def _falls_faster_than_noise(slope: float, ks: list[int], noise: Noise) -> bool:
    by_chance = (slopes[0] for kind in KINDS for slopes in _noise_slopes(noise, kind, ks))
    return slope > STEEP * SLOPE_FLOOR and all(slope > STEEP * (own + SLOPE_FLOOR) for own in by_chance)


def elbow(ks: list[int], inertias: Doubles, noise: Noise) -> Verdict:
    """The k after which the curve flattens most sharply, if it does so more than noise of the same shape and size."""
    slopes = _slopes(ks, inertias)
    scores = np.concatenate([[np.nan], _sharpness(slopes), [np.nan]])
    sharp, last = _sharpest(ks, scores, noise), slopes[-1] + SLOPE_FLOOR
    steepening = sharp is None or last > STEEP * (slopes[sharp] + SLOPE_FLOOR)
    if steepening and _falls_faster_than_noise(last, ks[-2:], noise):
        reason = f"the range looks too short: at k={ks[-1]} the inertia still falls faster than that of noise"
        return Verdict(scores, None, reason)
    if sharp is not None:
        reason = f"the inertia falls {scores[sharp]:.3g} times as steeply just before k={ks[sharp]} as just after"
        return Verdict(scores, ks[sharp], reason)
    if (soft := _soft(ks, inertias, scores, noise)) is not None:
        reason = f"a soft elbow: by k={ks[soft]} the inertia has fallen further than that of noise, and then it slows"
        return Verdict(scores, ks[soft], reason)
    return Verdict(scores, None, f"there is no elbow up to k={ks[-1]}: the curve bends no more than that of noise")


def highest(ks: list[int], scores: Doubles, name: str) -> Verdict:
    if np.isnan(scores).all():
        return Verdict(scores, None, f"the {name} is defined for no k of the range")
    k = ks[int(np.nanargmax(scores))]
    if k == ks[-1]:
        return Verdict(scores, None, f"the range looks too short: the {name} is highest at its end, k={k}")
    return Verdict(scores, k, f"the {name} is highest at k={k}")


def calinski_harabasz(ks: list[int], inertias: Doubles, total: float, n: int) -> Verdict:
    counts = np.array(ks)
    with np.errstate(all="ignore"):
        scores = (total - inertias) / (counts - 1) / (inertias / (n - counts))
    return highest(ks, np.where((counts > 1) & (counts < n), scores, np.nan), "Calinski-Harabasz index")


def gap(ks: list[int], mean_inertias: Doubles, noise: Noise) -> Verdict:
    """The gap statistic (Tibshirani, Walther and Hastie, 2001).

    The choice is the first k within one standard error of the highest gap. The paper's rule, the first k within one
    of the next, stops at the first pause in the curve, which with many clusters comes early.
    """
    references = np.log([noise.inertias("box", draw, ks) for draw in range(GAP_DRAWS)])
    scores = references.mean(axis=0) - np.log(np.maximum(mean_inertias, 1e-30 * mean_inertias[0]))
    top = scores.argmax()
    k = ks[int(np.argmax(scores >= scores[top] - references[:, top].std(ddof=1) * np.sqrt(1 + 1 / GAP_DRAWS)))]
    if k == ks[-1]:
        return Verdict(scores, None, f"the range looks too short: the gap is highest at its end, k={k}")
    return Verdict(scores, k, f"k={k} is the first within one standard error of the highest gap")
