"""How well a reward model predicts feedback that it was not fitted to, beside what length alone would predict."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tiller.feedback.records import OVERALL, Item, Judgement, winners_and_losers
from tiller.maths.statistics import correlation, share_interval, win_share
from tiller.reward.head import Scores
from tiller.reward.kinds import LABELS

Predictions = Mapping[str, Mapping[str, float]]
"""For "overall" and each objective, the value of each item by its key."""
Judgements = Sequence[Judgement[Any]]


def predictions(items: Sequence[Item], names: Sequence[str], scores: Scores) -> Predictions:
    columns = {
        **dict(zip(names, scores.objectives.mean(0).T.tolist(), strict=True)),
        OVERALL: scores.total.mean(0).tolist(),
    }
    return {
        name: {item.key: value for item, value in zip(items, values, strict=True)} for name, values in columns.items()
    }


def assess(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    """Each kind on its own. The accuracy at the top is that on preferences, or failing those, on other comparisons."""
    by_kind = defaultdict(list)
    for judgement in judgements:
        if judgement.kind in MEASURES:
            by_kind[judgement.kind].append(judgement)
    kinds = {kind: {"held_out": len(own), **MEASURES[kind](own, predictions)} for kind, own in by_kind.items()}
    top = next((kinds[kind] for kind in MEASURES if "accuracy" in kinds.get(kind, ())), {})
    return {**{name: value for name, value in top.items() if name != "held_out"}, "kinds": kinds}


def _comparisons(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    """Ties are left out, and two equal scores count as half right."""
    if not (pairs := [pair for judgement in judgements for pair in winners_and_losers(judgement)]):
        return {}
    reward = predictions[OVERALL]
    accuracy = fmean(_ahead(reward[winner.key], reward[loser.key]) for winner, loser in pairs)
    return _beside_length(accuracy, len(pairs), fmean(_ahead(winner.length, loser.length) for winner, loser in pairs))


def _labels(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    """The share of all pairs with different labels that the reward puts in the right order."""
    levels = [LABELS[each.value["label"]] for each in judgements]
    if len(set(levels)) < 2:
        return {}
    rewards = [predictions[OVERALL][each.items[0].key] for each in judgements]
    longer = win_share([each.items[0].length for each in judgements], levels)
    return _beside_length(win_share(rewards, levels), len(levels), longer)


def _ratings(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    figures = {}
    for name, predicted in predictions.items():
        rated = [
            (each.items[0], each.value["ratings"][name]) for each in judgements if name in each.value.get("ratings", ())
        ]
        if rated:
            given, ours = np.array([(value, predicted[item.key]) for item, value in rated]).T
            by_length = correlation([item.length for item, _ in rated], given)
            figures[name] = {
                "correlation": correlation(ours, given),
                "length_baseline": by_length and abs(by_length),
            }
            if name != OVERALL and judgements[0].kind == "rating":  # the total has no units
                figures[name]["squared_error"] = float(np.square(ours - given).mean())
    return figures


def _beside_length(accuracy: float, count: int, longer_wins: float) -> dict[str, Any]:
    return {
        "accuracy": accuracy,
        "accuracy_interval": share_interval(accuracy, count),
        "length_baseline": max(longer_wins, 1 - longer_wins),
        "length_baseline_rule": "longer wins" if longer_wins >= 0.5 else "shorter wins",
    }


def _ahead(first: float, second: float) -> float:
    return 0.5 if first == second else float(first > second)


MEASURES: dict[str, Callable[[Judgements, Predictions], dict[str, Any]]] = {
    "preference": _comparisons,
    "ranking": _comparisons,
    "correction": _comparisons,
    "label": _labels,
    "demonstration": _comparisons,
    "rating": _ratings,
    "critique": _ratings,
}
