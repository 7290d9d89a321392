"""How likely a piece of feedback is, given rewards. Each function returns a negative log-likelihood."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def bradley_terry(
    first: Tensor, second: Tensor, first_wins: Tensor | float = 1.0, margin: Tensor | float = 0.0
) -> Tensor:
    """The loss of a preference between two items.

    L = −p·log σ(r₁ − r₂ − m) − (1 − p)·log σ(r₂ − r₁ − m) (Bradley and Terry, 1952).

    p is 1 or 0 for a win and ½ for a tie, which pulls the two rewards together. A margin m asks that a strong
    preference be won by more (Touvron et al., 2023).

    Args:
        first: `[...]`. The reward r₁ of the first item.
        second: `[...]`. The reward r₂ of the second.
        first_wins: `[...]` or one number. The probability p that the first is the better.
        margin: `[...]` or one number. The margin m.

    Returns:
        `[...]`. The loss of each pair.
    """
    gap = first - second
    return -(first_wins * logsigmoid(gap - margin) + (1 - first_wins) * logsigmoid(-gap - margin))


def with_slips(loss: Tensor, chance: Tensor) -> Tensor:
    """Allow for a teacher who sometimes gives the opposite answer by mistake.

    L = −log(ε + (1 − 2ε)·e^{−loss}), where an answer is the wrong way round with chance ε (Christiano et al., 2017).

    A plain loss grows without limit, so one slip on an obvious pair would outweigh many sound answers.

    Args:
        loss: `[...]`. The negative log-likelihood of each answer, if there were no slips.
        chance: The chance ε of a slip, below ½. It is broadcast against `loss`.

    Returns:
        `[...]`. The loss of each answer, which is at most −log ε.
    """
    return -(chance + (1 - 2 * chance) * (-loss).exp()).log()


def plackett_luce(rewards: Tensor) -> Tensor:
    """The loss of a ranking.

    L = −Σ_i log(e^{r_i} / Σ_{j≥i} e^{r_j}): the best is chosen from all, then the next from the rest, and so on.

    With two items this is Bradley-Terry (Plackett, 1975; Luce, 1959).

    Args:
        rewards: `[..., items]`. The rewards in the teacher's order, best first.

    Returns:
        `[...]`. The loss of each ranking.
    """
    return (rewards.flip(-1).logcumsumexp(-1).flip(-1) - rewards).sum(-1)


def first_chosen(rewards: Tensor) -> Tensor:
    """The loss of one item being chosen from several, as in a demonstration or a correction.

    L = −log(e^{r_1} / Σ_j e^{r_j}): the first item was chosen, and the others were what else might have been.

    With sampled behaviour as the others, this is maximum-entropy inverse RL with a sampled normaliser.

    Args:
        rewards: `[..., items]`. The reward of the chosen item, and then those of the others.

    Returns:
        `[...]`. The loss of each choice.
    """
    return rewards.logsumexp(-1) - rewards[..., 0]


def ordinal(rewards: Tensor, labels: Tensor, threshold: Tensor) -> Tensor:
    """The loss of a good, neutral or bad label.

    L = −log P(label), where P(good) = σ(r − θ), P(bad) = σ(−r − θ), and neutral has the rest (McCullagh, 1980).

    Args:
        rewards: `[...]`. The reward r of each item.
        labels: `[...]`. 1 for good, 0 for neutral and −1 for bad.
        threshold: θ > 0, which is broadcast against the rewards. The larger it is, the more items are neutral.

    Returns:
        `[...]`. The loss of each label.
    """
    neutral = logsigmoid(threshold - rewards) + logsigmoid(threshold + rewards) + (-torch.expm1(-2 * threshold)).log()
    return -torch.where(labels == 0, neutral, logsigmoid(labels * rewards - threshold))


def gaussian(predictions: Tensor, ratings: Tensor) -> Tensor:
    """The loss of ratings that have Gaussian noise of variance 1, up to a constant.

    L = ½·Σ_k (prediction_k − rating_k)².

    Args:
        predictions: `[..., objectives]`.
        ratings: `[..., objectives]`. NaN stands for an objective that was not rated, and adds nothing.

    Returns:
        `[...]`. The loss of each item.
    """
    return 0.5 * ((predictions - ratings.nan_to_num()).square() * ~ratings.isnan()).sum(-1)


def poisson(rates: Tensor, counts: Tensor) -> Tensor:
    """The loss of counts of events, up to a constant.

    L = Σ_k (rate_k − count_k·log rate_k).

    Args:
        rates: `[..., objectives]`. The number of events that the model expects.
        counts: `[..., objectives]`. The number that were reported. NaN stands for none given, and adds nothing.

    Returns:
        `[...]`. The loss of each item.
    """
    return ((rates - counts.nan_to_num() * rates.clamp(min=1e-30).log()) * ~counts.isnan()).sum(-1)
