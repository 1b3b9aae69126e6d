"""Which features set a cluster apart, and which clusters and features to show when there is no room for all."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from fastkmeans.summary.features import GAP_KINDS

if TYPE_CHECKING:
    from fastkmeans.summary.summary import Summary

MIN_STRENGTH = 0.2  # standard deviations, which by convention is a small effect
MIN_SHARE_GAP = 0.05  # a rare level has so small a deviation that a few rows would give it a high score
SHARE_KINDS = ("flag", "category", *GAP_KINDS)


class Ranking:
    def __init__(self, summary: "Summary") -> None:
        self._summary, kinds = summary, np.array(summary.feature_kinds, str)
        self._is_level, self._is_share = kinds == "category", np.isin(kinds, SHARE_KINDS)
        # The levels of a category share a family, and every other feature has its own.
        self._families = np.where(self._is_level, -1 - summary.feature_columns, np.arange(len(kinds)))

    def top(self, c: int, n: int) -> list[int]:
        """Up to n features that set cluster c apart, the strongest first."""
        summary = self._summary
        strengths = np.abs(summary.scores[c]) * summary.coverage[c]
        slight = self._is_share & (np.abs(summary.means[c] - summary.other_means[c]) < MIN_SHARE_GAP)
        found = np.flatnonzero((strengths >= MIN_STRENGTH) & ~slight)
        lacked = self._is_level[found] & (summary.scores[c, found] < 0)
        found = found[np.lexsort((-strengths[found], lacked))]
        found = found[np.unique(self._families[found], return_index=True)[1]]
        return found[np.lexsort((found, -strengths[found].round(9)))][:n].tolist()

    def clusters(self, n: int) -> list[int]:
        """The n largest, in their own order."""
        return np.sort(np.argsort(-self._summary.shares, kind="stable")[:n]).tolist()

    def features(self, clusters: list[int], n: int) -> list[int]:
        """Up to n that vary. Each cluster names its strongest in turn, and the best explained fill the rest."""
        summary, explained = self._summary, self._summary.feature_explained
        named = itertools.chain(*itertools.zip_longest(*(self.top(c, n) for c in clusters)))
        best = np.argsort(-explained, kind="stable")[: min(n, np.count_nonzero(explained >= 0))].tolist()
        chosen = [f for f in dict.fromkeys([*named, *best]) if f is not None][:n]
        if len(chosen) == n and not self._is_share[chosen].any():
            # Among many numbers, such as words, those of one cluster read best together.
            peaks = np.nan_to_num(summary.scores[np.ix_(clusters, chosen)], nan=-np.inf).argmax(axis=0)
            return [chosen[at] for at in np.lexsort((-explained[chosen], peaks))]
        leading = {family: explained[self._families == family].max() for family in self._families[chosen]}
        return sorted(chosen, key=lambda f: (-leading[self._families[f]], f))
