"""Losses, one value a step or a pair. The loops decide how to average them."""

import torch
from torch import Tensor

from tiller.maths.likelihoods import bradley_terry


def reinforce_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """L = −A·log π(a|s), whose gradient is minus the policy gradient (Williams, 1992)."""
    return -advantages * log_probs


def clipped_loss(log_ratios: Tensor, advantages: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
    """L = −min(ρ·A, clip(ρ, 1 − low, 1 + high)·A), with ρ = π/π_old (Schulman et al., 2017).

    At ρ = 1 its gradient is REINFORCE's. Returns the loss, and where the clip took the gradient away.
    """
    ratio = log_ratios.exp()
    free, bounded = ratio * advantages, ratio.clamp(1 - low, 1 + high) * advantages
    return -torch.minimum(free, bounded), bounded < free


def capped_loss(log_probs: Tensor, log_ratios: Tensor, advantages: Tensor, high: float) -> tuple[Tensor, Tensor]:
    """L = −min(ρ, 1 + high)·A·log π, with no gradient through ρ (CISPO; MiniMax, 2025).

    Unlike the clip, the cap leaves every token a gradient. Returns the loss, and where the cap applied.
    """
    return importance_weight(log_ratios, 1 + high) * reinforce_loss(log_probs, advantages), log_ratios.exp() > 1 + high


def importance_weight(log_ratios: Tensor, cap: float) -> Tensor:
    """min(π/μ, cap) for an action drawn from μ, with no gradient. The cap trades a little bias for variance."""
    return log_ratios.detach().exp().clamp(max=cap)


def sequence_log_ratios(log_ratios: Tensor, sequences: Tensor) -> Tensor:
    """Each token gets the mean of its sequence's, the log of their ratios' geometric mean (GSPO; Zheng et al., 2025).

    Both [tokens]. sequences: the number of each token's sequence.
    """
    counts = sequences.bincount().clamp(min=1)
    return (log_ratios.new_zeros(len(counts)).index_add(0, sequences, log_ratios) / counts).index_select(0, sequences)


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """L = ½·(V(s) − target)²."""
    return 0.5 * (values - targets).square()


def entropy(logits: Tensor) -> Tensor:
    """H = −Σ_a π(a)·log π(a), over the last axis. An impossible action adds 0."""
    log_probs = logits.log_softmax(-1).clamp(min=torch.finfo(logits.dtype).min)
    return -(log_probs.exp() * log_probs).sum(-1)


def dpo_loss(
    first_log_ratio: Tensor, second_log_ratio: Tensor, beta: float, first_wins: Tensor | float = 1.0
) -> Tensor:
    """L = −log σ(β·(log π/π_ref of the winner − log π/π_ref of the loser)) (Rafailov et al., 2023).

    This is Bradley-Terry with β·log(π/π_ref) as the reward. A tie (`first_wins` ½) counts half each way.
    """
    return bradley_terry(beta * first_log_ratio, beta * second_log_ratio, first_wins)


def ipo_loss(
    first_log_ratio: Tensor, second_log_ratio: Tensor, beta: float, first_wins: Tensor | float = 1.0
) -> Tensor:
    """L = (log π/π_ref of the winner − log π/π_ref of the loser − 1/2β)² (Azar et al., 2023).

    DPO widens that gap without end, and this stops at 1/2β. A tie (`first_wins` ½) counts half each way.
    """
    gap, aim = first_log_ratio - second_log_ratio, 1 / (2 * beta)
    return first_wins * (gap - aim).square() + (1 - first_wins) * (gap + aim).square()


def kto_loss(log_ratios: Tensor, is_good: Tensor, reference_point: float, beta: float) -> Tensor:
    """L = 1 − σ(β·(r − z)) for a good reply, and 1 − σ(β·(z − r)) for a bad one (Ethayarajh et al., 2024).

    r = log π/π_ref of the reply. The reference point z estimates the KL, so a reply gains only by rising above others.
    """
    gains = beta * (log_ratios - reference_point)
    return 1 - torch.where(is_good, gains, -gains).sigmoid()


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """L = |τ − 1(u < 0)|·u², where u is the target less the prediction. τ = ½ fits the mean, and τ → 1 the maximum."""
    return torch.where(errors < 0, 1 - expectile, expectile) * errors.square()
