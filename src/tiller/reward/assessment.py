"""How well a reward model predicts feedback that it was not fitted to, beside what length alone would predict."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tiller.feedback.records import Item, Judgement
from tiller.maths.intervals import share_interval


def assess(judgements: Sequence[Judgement], reward: Mapping[str, float]) -> dict[str, Any]:
    """`reward` maps an item's key to its score. Ties are left out, and two equal scores count as half right."""
    pairs = [pair for judgement in judgements for pair in winners_and_losers(judgement)]
    if not pairs:
        return {}
    accuracy = fmean(_ahead(reward[winner.key], reward[loser.key]) for winner, loser in pairs)
    longer = fmean(_ahead(winner.length, loser.length) for winner, loser in pairs)
    return {
        "accuracy": accuracy,
        "accuracy_interval": share_interval(accuracy, len(pairs)),
        "length_baseline": max(longer, 1 - longer),
        "length_baseline_rule": "longer wins" if longer >= 0.5 else "shorter wins",
    }


def winners_and_losers(judgement: Judgement) -> list[tuple[Item, Item]]:
    first, second = judgement.items
    wins = judgement.value["first_wins"]
    return [] if wins == 0.5 else [(first, second) if wins > 0.5 else (second, first)]


def _ahead(first: float, second: float) -> float:
    return 0.5 if first == second else float(first > second)
