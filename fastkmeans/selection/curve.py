"""The evidence for each k: how sharply the inertia bends there, and how far valleys back that."""

import numpy as np

from fastkmeans._typing import Doubles
from fastkmeans.valleys.evidence import Valleys

# Added to both slopes of a ratio. In many columns the slope past any k is near 0, and would make every ratio large.
SLOPE_FLOOR = 0.05
LIKELY, CLEAR = 2.0, 3.0  # standard errors: about 1 in 200 sets of noise has a k whose valleys are all likely
WEAKEST_PART = 1 / 3  # of a k's backing. More misses sets in which one pair of many overlaps, and less splits clusters.
SHARPEST = 3.0  # the most that a bend can make up for a doubtful valley, since outliers bend the curve at will
AFTER_ELBOW = 0.2  # a power: 0.1 to 0.3 did as well on labelled sets
KS_PAST_ELBOW, KS_PER_GROUP = 3, 3  # how far a range widens: less stopped short of the true k on made-up sets
SETTLED = 0.7  # of the range


def log_inertias(inertias: Doubles) -> Doubles:
    return np.log(np.maximum(inertias, np.finfo(float).tiny))


class Curve:
    """The arrays have a value for each k. `beyond` holds the valleys of rough fits with far more centres."""

    def __init__(self, inertias: dict[int, float], valleys: dict[int, Valleys], beyond: list[Valleys]) -> None:
        self.ks, self.inertias = list(inertias), np.array(list(inertias.values()))
        self.counts = [found.n_clusters for found in valleys.values()]  # without the outliers
        depths = [found.depths.tolist() or [0.0] for found in (*valleys.values(), *beyond)]
        self.likely_groups, self.clear_groups = (
            1 + max(sum(depth > level for depth in each) for each in depths) for level in (LIKELY, CLEAR)
        )
        self.valleys = np.array([min(each) for each in depths[: len(valleys)]])
        slopes = -np.diff(log_inertias(self.inertias)) / np.diff(np.log(self.ks)) + SLOPE_FLOOR
        self.sharpness = np.concatenate([[np.nan], slopes[:-1] / slopes[1:], [np.nan]])[: len(self.ks)]
        self.scores = self._score(depths[: len(valleys)])
        # The highest of many scores after a sharp elbow can pass 1 by chance, so there a doubtful one needs more.
        sharpest = np.fmax.accumulate(np.fmax(self.scores, 1))
        self.noise = np.where(self.valleys > CLEAR, 1, sharpest**AFTER_ELBOW)
        # The position of the elbow with the most clusters. Those before it are groups of its clusters.
        elbows = np.flatnonzero(self.scores > self.noise).tolist()
        self.elbow: int | None = max(elbows, key=lambda at: (self.counts[at], self.scores[at]), default=None)

    def _score(self, depths: list[list[float]]) -> Doubles:
        """The root of the sharpness, as far as the valleys back it. Noise scores below 1."""
        mean = np.array([sum(min(depth, LIKELY) for depth in each) / len(each) for each in depths])
        backing = np.maximum(mean + WEAKEST_PART * (np.minimum(self.valleys, LIKELY) - mean), 0) / LIKELY
        scores = backing * np.sqrt(np.minimum(self.sharpness, np.where(self.valleys < LIKELY, SHARPEST, np.inf)))
        if not (scores > 1).any():  # long or uneven clusters may not bend the curve, so clear valleys count alone
            np.divide(self.valleys, CLEAR, out=scores, where=(self.valleys > CLEAR) & ~np.isnan(scores))
        return scores

    @property
    def n_groups(self) -> int:
        """The most that valleys have parted at any k. Against a firm elbow, only clear ones count."""
        firm = (at := self.elbow) is not None and self.sharpness[at] > 1 and self.valleys[at] > CLEAR
        return self.clear_groups if firm else self.likely_groups

    @property
    def is_open(self) -> bool:
        """Whether the next k is worth a fit. Groups that no elbow explains may each hold several clusters."""
        k, explained = (1, 1) if self.elbow is None else (self.ks[self.elbow], self.counts[self.elbow])
        reach = max(k + KS_PAST_ELBOW, KS_PER_GROUP * self.likely_groups if self.likely_groups > explained else 0)
        return bool(self.inertias[-1] > 0 and self.ks[-1] < reach)

    @property
    def is_settled(self) -> bool:
        """Whether it has gone so far past an elbow, with no sign of more, that a far larger k need not be tried."""
        past = self.elbow is not None and self.ks[self.elbow] <= SETTLED * self.ks[-1]
        return bool(self.inertias[-1] == 0 or (past and not self.is_open))
