"""Each kind of feedback as a likelihood over the same scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tiller.feedback.records import OVERALL, Judgement
from tiller.maths import likelihoods

LABELS = {"good": 1.0, "neutral": 0.0, "bad": -1.0}
WEIGHT_OF_SILENCE = 0.25
"""A critique that passes over an objective counts this much as a neutral rating of it. People mostly name faults,
and faults alone would teach that everything is bad."""


@dataclass(frozen=True)
class Judged:
    """Some judgements of one kind, and what a model makes of their items."""

    total: Tensor
    """`[members, judgements, items]`: each item's reward, on the scale of log-odds."""
    objectives: Tensor
    """`[members, judgements, items, objectives + 1]`: each item's objectives and then its total, standardised."""
    threshold: Tensor
    targets: Tensor
    """`[judgements, ...]`: what `Kind.targets` gave."""


@dataclass(frozen=True)
class Kind:
    targets: Callable[[Judgement[Any], Sequence[str]], list[float]]
    """A judgement as numbers, given the names of the objectives."""
    loss: Callable[[Judged], Tensor]
    """The negative log-likelihood, `[members, judgements]`."""


def rating_targets(judgement: Judgement[Any], names: Sequence[str]) -> list[float]:
    """A column an objective, then one for an overall rating of a model that has other objectives."""
    ratings = judgement.value["ratings"]
    return [
        *(ratings.get(name, math.nan) for name in names),
        math.nan if OVERALL in names else ratings.get(OVERALL, math.nan),
    ]


def _preference_targets(judgement: Judgement[Any], names: Sequence[str]) -> list[float]:
    """Who wins, by how much, and in which column of `Judged.objectives`."""
    value = judgement.value
    column = list(names).index(value["objective"]) if value.get("objective") in names else len(names)
    return [value["first_wins"], value.get("strength", 0.0), column]


def _preference(judged: Judged) -> Tensor:
    first_wins, strength, column = judged.targets.T
    compared = judged.objectives.take_along_dim(column.long()[None, :, None, None], -1)[..., 0]
    return likelihoods.bradley_terry(compared[..., 0], compared[..., 1], first_wins, strength)


def _critique(judged: Judged) -> Tensor:
    signs = judged.targets[:, :-1].nan_to_num()
    losses = likelihoods.bradley_terry(2 * judged.objectives[:, :, 0, :-1], signs * 0, (signs + 1) / 2)
    return (losses * (signs != 0).float().clamp(min=WEIGHT_OF_SILENCE)).sum(-1)


def _in_order(judgement: Judgement[Any], names: Sequence[str]) -> list[float]:
    """For the kinds in which the order of the items says it all."""
    return []


KINDS = {
    "preference": Kind(_preference_targets, _preference),
    "ranking": Kind(_in_order, lambda judged: likelihoods.plackett_luce(judged.total)),
    "rating": Kind(rating_targets, lambda judged: likelihoods.gaussian(judged.objectives[:, :, 0], judged.targets)),
    "label": Kind(
        lambda judgement, _: [LABELS[judgement.value["label"]]],
        lambda judged: likelihoods.ordinal(judged.total[..., 0], judged.targets[:, 0], judged.threshold),
    ),
    "critique": Kind(rating_targets, _critique),
    "correction": Kind(_in_order, lambda judged: likelihoods.first_chosen(judged.total)),
    "demonstration": Kind(_in_order, lambda judged: likelihoods.first_chosen(judged.total)),
}
