"""How likely a piece of feedback is, given rewards. Each function returns a negative log-likelihood."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def bradley_terry(
    first: Tensor, second: Tensor, first_wins: Tensor | float = 1.0, margin: Tensor | float = 0.0
) -> Tensor:
    """L = −p·log σ(r₁ − r₂ − m) − (1 − p)·log σ(r₂ − r₁ − m) (Bradley and Terry, 1952).

    p is 1 or 0 for a win and ½ for a tie, which pulls the two rewards together. A margin m asks that a strong
    preference be won by more (Touvron et al., 2023).
    """
    gap = first - second
    return -(first_wins * logsigmoid(gap - margin) + (1 - first_wins) * logsigmoid(-gap - margin))


def with_slips(loss: Tensor, chance: Tensor) -> Tensor:
    """L = −log(ε + (1 − 2ε)·e^{−loss}), where an answer is the wrong way round with chance ε (Christiano et al., 2017).

    A plain loss grows without limit, so one slip on an obvious pair would outweigh many sound answers.
    """
    return -(chance + (1 - 2 * chance) * (-loss).exp()).log()


def plackett_luce(rewards: Tensor) -> Tensor:
    """L = −Σ_i log(e^{r_i} / Σ_{j≥i} e^{r_j}): the best is chosen from all, then the next from the rest, and so on.

    With two items this is Bradley-Terry (Plackett, 1975; Luce, 1959). rewards: [..., items], best first.
    """
    return (rewards.flip(-1).logcumsumexp(-1).flip(-1) - rewards).sum(-1)


def first_chosen(rewards: Tensor) -> Tensor:
    """L = −log(e^{r_1} / Σ_j e^{r_j}): the first item was chosen, and the others were what else might have been.

    With sampled behaviour as the others, this is maximum-entropy inverse RL with a sampled normaliser.
    """
    return rewards.logsumexp(-1) - rewards[..., 0]


def ordinal(rewards: Tensor, labels: Tensor, threshold: Tensor) -> Tensor:
    """P(good) = σ(r − θ), P(bad) = σ(−r − θ), and neutral has the rest (McCullagh, 1980). labels: 1, 0 or −1; θ > 0."""
    neutral = logsigmoid(threshold - rewards) + logsigmoid(threshold + rewards) + (-torch.expm1(-2 * threshold)).log()
    return -torch.where(labels == 0, neutral, logsigmoid(labels * rewards - threshold))


def gaussian(predictions: Tensor, ratings: Tensor) -> Tensor:
    """L = ½·Σ_k (prediction_k − rating_k)², over the last axis. A rating of NaN is a gap, and adds nothing."""
    return 0.5 * ((predictions - ratings.nan_to_num()).square() * ~ratings.isnan()).sum(-1)


def poisson(rates: Tensor, counts: Tensor) -> Tensor:
    """L = Σ_k (rate_k − count_k·log rate_k), over the last axis. A count of NaN is a gap, and adds nothing."""
    return ((rates - counts.nan_to_num() * rates.clamp(min=1e-30).log()) * ~counts.isnan()).sum(-1)
