"""How well a reward model predicts feedback that it was not fitted to, beside what length alone would predict."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tiller.feedback.records import OVERALL, Item, Judgement, Reply
from tiller.maths.resampling import Floats
from tiller.maths.statistics import correlation, partial_correlation, rank_correlation
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.held_out import Comparisons, HeldOut, Labels, Ratings, ValueOf
from tiller.reward.head import Scores

Predictions = Mapping[str, Mapping[str, float]]
"""For "overall" and each objective, the value of each item by its key."""
Judgements = Sequence[Judgement[Any]]
WITH_LENGTH = "overall, with length put back"
"""A further prediction of a model that takes length out. People's answers include their liking for length."""

ORDERS: dict[str, Callable[[Judgements], Comparisons | Labels | None]] = {
    "preference": Comparisons.among,
    "ranking": Comparisons.among,
    "correction": Comparisons.among,
    "label": Labels.among,
    "demonstration": Comparisons.among,
}
"""The kinds that have an accuracy. The first that is there gives the one at the top of a result."""


def predictions(items: Sequence[Item], names: Sequence[str], scores: Scores) -> Predictions:
    """Turn the `scores` of these items into the members' mean for each objective in `names`, and overall."""
    columns = {
        **dict(zip(names, scores.objectives.mean(0).T.tolist(), strict=True)),
        OVERALL: scores.total.mean(0).tolist(),
    }
    if scores.length_penalty is not None:
        columns[WITH_LENGTH] = (scores.total + scores.length_penalty).mean(0).tolist()
    return {
        name: {item.key: value for item, value in zip(items, values, strict=True)} for name, values in columns.items()
    }


def assess(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    """Measure how well the predictions agree with the judgements, and return the figures of a result.

    Each kind of feedback is measured on its own, under "kinds". The accuracy at the top is that on preferences, or
    failing those, on other comparisons.
    """
    kinds = {
        kind: {"held_out": len(own), **(_accuracy(own, predictions) if kind in ORDERS else _ratings(own, predictions))}
        for kind, own in _by_kind(judgements).items()
    }
    top = next((kinds[kind] for kind in ORDERS if "accuracy" in kinds.get(kind, ())), {})
    figures = {name: value for name, value in top.items() if name != "held_out"}
    if judgements and isinstance(judgements[0].items[0], Reply):
        figures |= _length_share(distinct_items(judgements), predictions[OVERALL])
    return {**figures, "kinds": kinds}


def headline(judgements: Judgements, names: Sequence[str]) -> tuple[HeldOut, str] | None:
    """Return the test that best sums up the model, with the name of the prediction that it tests."""
    by_kind = _by_kind(judgements)
    for kind in ORDERS:
        if kind in by_kind and (ordered := ORDERS[kind](by_kind[kind])):
            return ordered, OVERALL
    rated = ((Ratings.among(judgements, name), name) for name in (OVERALL, *names))
    return next(((ratings, name) for ratings, name in rated if ratings), None)


def value_of(predicted: Mapping[str, float]) -> ValueOf:
    return lambda item: predicted[item.key]


def _by_kind(judgements: Judgements) -> dict[str, list[Judgement[Any]]]:
    by_kind = defaultdict(list)
    for judgement in judgements:
        by_kind[judgement.kind].append(judgement)
    return dict(by_kind)


def _accuracy(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    if not (test := ORDERS[judgements[0].kind](judgements)):
        return {}
    reward, (baseline, rule) = value_of(predictions[OVERALL]), test.by_length()
    figures = {
        **_beside_length("accuracy", test, test.measure(reward), baseline),
        "length_baseline": float(baseline[0]),
        "length_baseline_rule": rule,
    }
    if isinstance(judgements[0].items[0], Reply) and (equal := test.of_equal_length()):
        measured = equal.measure(reward)
        figures["accuracy_at_equal_length"] = float(measured[0])
        figures["accuracy_at_equal_length_interval"] = equal.interval(measured)
        figures["pairs_of_equal_length"] = len(equal.pairs)
    if WITH_LENGTH in predictions:
        with_length = test.measure(value_of(predictions[WITH_LENGTH]))
        figures["with_length"] = _beside_length("accuracy", test, with_length, baseline)
    return figures


def _ratings(judgements: Judgements, predictions: Predictions) -> dict[str, Any]:
    figures = {}
    for name, predicted in predictions.items():
        if test := Ratings.among(judgements, name):
            figures[name] = _correlations(test, predicted)
            if name != OVERALL and judgements[0].kind == "rating":  # the total has no units
                figures[name]["squared_error"] = float(np.square(test.values(value_of(predicted)) - test.given).mean())
            if name == OVERALL and WITH_LENGTH in predictions:
                figures[name]["with_length"] = _correlations(test, predictions[WITH_LENGTH])
    return figures


def _correlations(test: Ratings, predicted: Mapping[str, float]) -> dict[str, Any]:
    """`correlation` and `length_baseline` are Pearson's. The rest are of ranks."""
    ours, lengths = test.values(value_of(predicted)), test.values(lambda item: item.length)
    by_length = correlation(lengths, test.given)
    figures = {"correlation": correlation(ours, test.given), "length_baseline": by_length and abs(by_length)}
    if figures["correlation"] is None:
        return figures | ({} if np.ptp(test.given) else {"ratings_alike": True})
    measured = test.measure(value_of(predicted))
    if not by_length:
        return {"spearman": float(measured[0]), "spearman_interval": test.interval(measured), **figures}
    baseline = test.by_length()[0]
    with_length = (rank_correlation(side, lengths) or 0.0 for side in (ours, test.given))
    return {
        **_beside_length("spearman", test, measured, baseline),
        "length_spearman": float(baseline[0]),
        "spearman_at_equal_length": partial_correlation(float(measured[0]), *with_length),
        **figures,
    }


def _beside_length(name: str, test: HeldOut, measured: Floats, baseline: Floats) -> dict[str, Any]:
    gain, (low, high) = test.difference(measured, baseline)
    return {
        name: float(measured[0]),
        f"{name}_interval": test.interval(measured),
        "gain_over_length": gain,
        "gain_over_length_interval": [max(low, min(gain, -1)), min(high, max(gain, 1))],
    }


def _length_share(replies: Sequence[Reply], reward: Mapping[str, float]) -> dict[str, Any]:
    """The share of the score's variance that log length explains.

    A policy learns from how replies to one prompt differ, so where prompts have several, only that counts.
    """
    by_prompt = defaultdict(list)
    for reply in replies:
        by_prompt[reply.prompt].append((math.log1p(reply.length), reward[reply.key]))
    several = [group for group in by_prompt.values() if len(group) > 1]
    if sum(map(len, several)) < len(replies) / 2:
        several = [[point for group in by_prompt.values() for point in group]]
    centred = np.concatenate([np.array(group) - list(map(fmean, zip(*group, strict=True))) for group in several])
    if len(centred) < 3 or (found := correlation(*centred.T)) is None:
        return {}
    share = round(found**2, 4)
    return {"length_share": share, "length_favours": "neither" if not share else "longer" if found > 0 else "shorter"}
