"""How far each labeller can be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from tiller.feedback.records import content_key, labeller_key
from tiller.reward.dataset import FeedbackDataset

PRIOR_RIGHT, PRIOR_WRONG = 4.5, 0.5
"""Imagined judgements, so that a labeller with few real ones counts as sound."""
ROUNDS = 50


def has_several_labellers(dataset: FeedbackDataset[Any]) -> bool:
    return len({labeller_key(each.origin.labeller) for each in dataset.judgements}) > 1


def weigh_labellers(
    dataset: FeedbackDataset[Any], numbers: Sequence[int], support: Tensor
) -> dict[str, dict[str, float]]:
    """Labeller ℓ says what is so with chance η_ℓ, and else the opposite (Dawid and Skene, 1979; Chen et al., 2013).

    η is 1 for a sound labeller, ½ for a random one and 0 for a contrary one. It is found by expectation maximisation
    from `support`, the model's log-odds that each judgement is right, and from others' answers to the same question.
    A judgement's trust becomes 2η − 1, relative to the best labeller's and never below 0.
    """
    judgements = [dataset.judgements[at] for at in numbers]
    spelt = {labeller_key(each.origin.labeller): each.origin.labeller for each in dataset.judgements}
    names = sorted(spelt)
    number = {name: at for at, name in enumerate(names)}
    who = np.array([number[labeller_key(each.origin.labeller)] for each in judgements])
    questions, sides = [], np.zeros(len(judgements))
    for at, each in enumerate(judgements):
        keys = [item.key for item in each.items]
        questions.append(content_key([each.kind, each.value.get("objective"), sorted(keys)]))
        if each.kind == "preference":
            sides[at] = np.sign(each.value["first_wins"] - 0.5) * (1 if keys[0] < keys[1] else -1)
        elif each.kind == "label":
            sides[at] = {"good": 1, "bad": -1}.get(each.value["label"], 0)
    question = np.unique(questions, return_inverse=True)[1]
    takes_a_side = (sides != 0) | np.array([each.kind not in ("preference", "label") for each in judgements])
    counts = np.bincount(who, takes_a_side, len(names))

    reliability = np.full(len(names), PRIOR_RIGHT / (PRIOR_RIGHT + PRIOR_WRONG))
    for _ in range(ROUNDS):
        own = logit(reliability)[who]
        others = sides * (np.bincount(question, sides * own)[question] - sides * own)
        right = expit(support.numpy() + others + own) * takes_a_side
        reliability = (np.bincount(who, right, len(names)) + PRIOR_RIGHT) / (counts + PRIOR_RIGHT + PRIOR_WRONG)
    skill = (2 * reliability - 1).clip(min=0)
    weights = skill / skill.max() if skill.any() else np.ones(len(names))
    dataset.trust = torch.tensor(
        [weights[number[labeller_key(each.origin.labeller)]] for each in dataset.judgements]
    ).float()
    return {
        spelt[names[at]] or "unnamed": {
            "reliability": float(reliability[at]),
            "weight": float(weights[at]),
            "judgements": int((who == at).sum()),
        }
        for at in np.argsort(-reliability, kind="stable")
    }
