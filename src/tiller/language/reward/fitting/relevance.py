"""Making a reply to another prompt lose.

People compare replies to one prompt, and both are usually on topic, so their feedback never says that it matters.
Here replies are put under other prompts, and a logistic regression learns to tell those from the real ones.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tiller.feedback.records import Reply
from tiller.language.reward.readout import OffTopicPenalty
from tiller.maths.lbfgs import minimise

MOST_COPIES, COPIES_OF_EACH, FEWEST_PROMPTS = 1500, 2, 10
PRECISION, ITERATIONS, FOLDS = 10.0, 60, 4
SHARE_SPARED = 0.97
"""Of the real replies to prompts that it has not seen. Some of the rest are off topic too."""
LEAST_SHARE_CAUGHT = 0.3
"""If it can tell fewer, these replies suit any prompt, and a penalty would be mere noise."""
SLOPE, HEAVIEST = 4.0, 5.0
"""In standard deviations of the score: for each unit of log-odds, and in all."""


def misplaced_copies(replies: Sequence[Reply]) -> list[Reply]:
    """Copy some replies under other prompts. They are picked by their keys, so a refit finds many in the cache."""
    prompts = sorted({each.family: each.prompt for each in replies if each.prompt}.items())
    if len(prompts) < FEWEST_PROMPTS:
        return []
    usable = sorted(
        (each for each in replies if each.prompt and each.text.strip() and not each.earlier), key=lambda each: each.key
    )
    copies = (
        replace(reply, prompt=random.Random(f"{reply.key} {turn}").choice(prompts)[1])
        for turn, reply in list(product(range(COPIES_OF_EACH), usable))[:MOST_COPIES]
    )
    real = {each.key for each in replies}
    return list({each.key: each for each in copies if each.key not in real}.values())


def fit_off_topic(
    penalty: OffTopicPenalty, features: Tensor, is_misplaced: Tensor, prompts: Tensor, unit: float
) -> None:
    """`prompts` numbers each row's prompt, and `unit` is the scores' standard deviation."""
    unseen = torch.zeros(len(features))
    for fold in range(FOLDS):
        own = prompts % FOLDS == fold
        weight, bias = _logistic_regression(features[~own], is_misplaced[~own])
        unseen[own] = features[own] @ weight + bias
    threshold = unseen[~is_misplaced].quantile(SHARE_SPARED).clamp(min=0)
    if (unseen[is_misplaced] > threshold).float().mean() >= LEAST_SHARE_CAUGHT:
        weight, bias = _logistic_regression(features, is_misplaced)
        penalty.weight, penalty.bias = SLOPE * unit * weight, SLOPE * unit * (bias - threshold)
        penalty.heaviest = torch.tensor(HEAVIEST * unit)


def _logistic_regression(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each class counts as much as the other."""
    weights = 0.5 / labels.long().bincount(minlength=2)[labels.long()]

    def objective(values: Tensor) -> tuple[Tensor, Tensor]:
        free = values.requires_grad_()
        loss = binary_cross_entropy_with_logits(
            features @ free[:-1] + free[-1], labels.float(), weights, reduction="sum"
        )
        loss = loss + PRECISION / 2 * (free[:-1] @ free[:-1]) / len(features)
        return loss, torch.autograd.grad(loss, free)[0]

    solution = minimise(objective, torch.zeros(features.shape[1] + 1), ITERATIONS).detach()
    return solution[:-1], solution[-1]
