"""Held-out judgements of one kind, as a test that any way of scoring items can be put to."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from tiller.feedback.records import Item, Judgement, winners_and_losers
from tiller.feedback.splits import independent_clusters
from tiller.maths import resampling
from tiller.maths.resampling import Floats
from tiller.reward.kinds import LABELS

ValueOf = Callable[[Item], float]
Judgements = Sequence[Judgement[Any]]
ABOUT_EQUAL = 1.2
"""The most that the longer of two items may be, as a multiple of the shorter, for them to count as equally long."""


@dataclass
class HeldOut(ABC):
    """A test of scores against judgements, with intervals from a bootstrap over whole clusters."""

    chance: ClassVar[float] = 0.5
    clusters: list[int]
    """Of each observation: its prompt or episode, or several that comparisons link."""

    @cached_property
    def weights(self) -> Floats:
        return resampling.cluster_weights(self.clusters)

    @property
    def independent(self) -> int:
        """How many clusters an interval rests on."""
        return len(set(self.clusters))

    @abstractmethod
    def measure(self, value_of: ValueOf) -> Floats:
        """How well these values agree with the judgements, and then with each resample of them."""

    def interval(self, measured: Floats) -> list[float]:
        return resampling.interval_of_a_share(measured, self.independent, len(self.clusters))

    def by_length(self) -> tuple[Floats, str]:
        """The measure of the better of two rules, and which that is."""
        longer = self.measure(lambda item: item.length)
        return (longer, "longer wins") if longer[0] >= self.chance else (2 * self.chance - longer, "shorter wins")

    def difference(self, first: Floats, second: Floats) -> tuple[float, list[float]]:
        """With its interval, which is paired: both were measured on the same resamples."""
        return float(first[0] - second[0]), resampling.interval_of_a_difference(first - second, self.independent)


@dataclass
class Comparisons(HeldOut):
    """The test on winners and losers, by accuracy. Ties are left out, and two equal scores count as half right."""

    pairs: list[tuple[Item, Item]]

    @classmethod
    def among(cls, judgements: Judgements) -> "Comparisons | None":
        found = zip(judgements, _clusters(judgements), strict=True)
        return cls._of([(cluster, pair) for each, cluster in found for pair in winners_and_losers(each)])

    @classmethod
    def _of(cls, found: Sequence[tuple[int, tuple[Item, Item]]]) -> "Comparisons | None":
        return cls([cluster for cluster, _ in found], [pair for _, pair in found]) if found else None

    def measure(self, value_of: ValueOf) -> Floats:
        margins = np.array([value_of(winner) - value_of(loser) for winner, loser in self.pairs], float)
        return resampling.pairwise_accuracy(margins, self.weights)

    def of_equal_length(self) -> "Comparisons | None":
        both = zip(self.clusters, self.pairs, strict=True)
        return self._of([(cluster, pair) for cluster, pair in both if _equally_long(*pair)])


@dataclass
class Labels(HeldOut):
    """The test on labels, by the share of all pairs with different labels that are put in the right order."""

    items: list[Item]
    levels: Floats

    @classmethod
    def among(cls, judgements: Judgements) -> "Labels | None":
        levels = np.array([LABELS[each.value["label"]] for each in judgements])
        return cls(_clusters(judgements), [each.items[0] for each in judgements], levels) if np.ptp(levels) else None

    @property
    def independent(self) -> int:
        """With five bad labels among a hundred, everything rests on the five."""
        commonest = Counter(self.levels).most_common(1)[0][0]
        return len(set(np.array(self.clusters)[self.levels != commonest]))

    def measure(self, value_of: ValueOf) -> Floats:
        return resampling.area_under_roc(np.array(list(map(value_of, self.items))), self.levels, self.weights)

    def interval(self, measured: Floats) -> list[float]:
        """A coin's area varies as a share of three times the rarer labels does (Hanley and McNeil, 1982)."""
        rarer = len(self.levels) - max(Counter(self.levels).values())
        return resampling.interval_of_a_share(measured, self.independent, 3 * rarer)

    def of_equal_length(self) -> Comparisons | None:
        """Neighbours in length that were labelled differently, each in one pair at most."""
        clusters, pairs, used = [], [], set()
        for first, second in pairwise(np.argsort([item.length for item in self.items], kind="stable").tolist()):
            differ = self.levels[first] != self.levels[second]
            if differ and first not in used and _equally_long(self.items[first], self.items[second]):
                winner, loser = (first, second) if self.levels[first] > self.levels[second] else (second, first)
                clusters.append(self.clusters[winner])
                pairs.append((self.items[winner], self.items[loser]))
                used.add(second)
        return Comparisons(clusters, pairs) if pairs else None


@dataclass
class Ratings(HeldOut):
    """The test on the ratings of one objective, by Spearman's correlation."""

    chance = 0.0
    items: list[Item]
    given: Floats

    @classmethod
    def among(cls, judgements: Judgements, name: str) -> "Ratings | None":
        if not (rated := [each for each in judgements if name in each.value.get("ratings", ())]):
            return None
        given = np.array([each.value["ratings"][name] for each in rated], float)
        return cls(_clusters(rated), [each.items[0] for each in rated], given)

    def values(self, value_of: ValueOf) -> Floats:
        return np.array(list(map(value_of, self.items)), float)

    def measure(self, value_of: ValueOf) -> Floats:
        return resampling.spearman(self.values(value_of), self.given, self.weights)

    def interval(self, measured: Floats) -> list[float]:
        return resampling.interval_of_a_correlation(measured, self.independent)


def _clusters(judgements: Judgements) -> list[int]:
    return independent_clusters([each.families for each in judgements])


def _equally_long(first: Item, second: Item) -> bool:
    return max(first.length, second.length) <= ABOUT_EQUAL * min(first.length, second.length)
