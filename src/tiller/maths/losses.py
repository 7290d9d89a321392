"""Losses, one value a step or a pair. The loops decide how to average them."""

import torch
from torch import Tensor

from tiller.maths.likelihoods import bradley_terry


def reinforce_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """The loss of REINFORCE, which makes an action likelier in proportion to its advantage.

    L = −A·log π(a|s), whose gradient is minus the policy gradient (Williams, 1992).

    Args:
        log_probs: `[steps]`. log π of each action that was taken, with gradients.
        advantages: `[steps]`. The advantage A of each, with no gradient.

    Returns:
        `[steps]`. The loss of each step.
    """
    return -advantages * log_probs


def clipped_loss(log_ratios: Tensor, advantages: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
    """PPO's clipped surrogate loss, which stops rewarding a change once the policy has moved far enough.

    L = −min(ρ·A, clip(ρ, 1 − low, 1 + high)·A), with ρ = π/π_old (Schulman et al., 2017).

    At ρ = 1 its gradient is REINFORCE's.

    Args:
        log_ratios: `[steps]`. log π − log π_old, where π_old is the policy before this batch's first update.
        advantages: `[steps]`. The advantage A of each action.
        low: How far ρ may fall below 1.
        high: How far ρ may rise above 1.

    Returns:
        The loss of each step, and whether the clip took its gradient away. Both are `[steps]`.
    """
    ratio = log_ratios.exp()
    free, bounded = ratio * advantages, ratio.clamp(1 - low, 1 + high) * advantages
    return -torch.minimum(free, bounded), bounded < free


def capped_loss(log_probs: Tensor, log_ratios: Tensor, advantages: Tensor, high: float) -> tuple[Tensor, Tensor]:
    """CISPO's loss: REINFORCE with a capped importance weight.

    L = −min(ρ, 1 + high)·A·log π, with ρ = π/π_old and no gradient through ρ (MiniMax, 2025).

    Unlike PPO's clip, the cap leaves every token a gradient.

    Args:
        log_probs: `[steps]`. log π of each action, with gradients.
        log_ratios: `[steps]`. log π − log π_old.
        advantages: `[steps]`. The advantage A of each action.
        high: How far the weight may rise above 1.

    Returns:
        The loss of each step, and whether the cap applied to it. Both are `[steps]`.
    """
    return importance_weight(log_ratios, 1 + high) * reinforce_loss(log_probs, advantages), log_ratios.exp() > 1 + high


def importance_weight(log_ratios: Tensor, cap: float) -> Tensor:
    """The weight that corrects for an action having been drawn from another policy, μ.

    w = min(π/μ, cap). The cap trades a little bias for variance.

    Args:
        log_ratios: `[steps]`. log π − log μ of each action.
        cap: The largest weight.

    Returns:
        `[steps]`. The weights, with no gradient.
    """
    return log_ratios.detach().exp().clamp(max=cap)


def sequence_log_ratios(log_ratios: Tensor, sequences: Tensor) -> Tensor:
    """Give all the tokens of a sequence one probability ratio, as GSPO does.

    log s = (1/T)·Σ_t log ρ_t, so s is the geometric mean of the sequence's T ratios (Zheng et al., 2025).

    Args:
        log_ratios: `[tokens]`. log π − log π_old of each token.
        sequences: `[tokens]`. The number of the sequence that each token belongs to.

    Returns:
        `[tokens]`. log s of each token's sequence.
    """
    counts = sequences.bincount().clamp(min=1)
    return (log_ratios.new_zeros(len(counts)).index_add(0, sequences, log_ratios) / counts).index_select(0, sequences)


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """The critic's loss: its squared error in predicting the return.

    L = ½·(V(s) − target)².

    Args:
        values: `[steps]`. The critic's V(s), with gradients.
        targets: `[steps]`. The returns that it should have predicted.

    Returns:
        `[steps]`. The loss of each step.
    """
    return 0.5 * (values - targets).square()


def entropy(logits: Tensor) -> Tensor:
    """The entropy of a policy over discrete actions, which is high while it still explores.

    H = −Σ_a π(a)·log π(a).

    Args:
        logits: `[..., actions]`. An impossible action may have −∞, and adds 0.

    Returns:
        `[...]`. The entropy in each state.
    """
    log_probs = logits.log_softmax(-1).clamp(min=torch.finfo(logits.dtype).min)
    return -(log_probs.exp() * log_probs).sum(-1)


def dpo_loss(
    first_log_ratio: Tensor, second_log_ratio: Tensor, beta: float, first_wins: Tensor | float = 1.0
) -> Tensor:
    """The loss of direct preference optimisation, which trains a policy on pairs with no reward model.

    L = −log σ(β·(log π/π_ref of the winner − log π/π_ref of the loser)) (Rafailov et al., 2023).

    This is Bradley-Terry with β·log(π/π_ref) as the reward.

    Args:
        first_log_ratio: `[pairs]`. log π − log π_ref of each pair's first reply.
        second_log_ratio: `[pairs]`. The same of its second reply.
        beta: β. A larger one keeps the policy nearer to the reference.
        first_wins: `[pairs]` or one number. 1 if the first won, 0 if the second did, and ½ for a tie.

    Returns:
        `[pairs]`. The loss of each pair. A tie counts half each way.
    """
    return bradley_terry(beta * first_log_ratio, beta * second_log_ratio, first_wins)


def ipo_loss(
    first_log_ratio: Tensor, second_log_ratio: Tensor, beta: float, first_wins: Tensor | float = 1.0
) -> Tensor:
    """The loss of identity preference optimisation, which asks the winner to lead by a fixed gap.

    L = (log π/π_ref of the winner − log π/π_ref of the loser − 1/(2β))² (Azar et al., 2023).

    DPO widens that gap without end, and this stops at 1/(2β).

    Args:
        first_log_ratio: `[pairs]`. log π − log π_ref of each pair's first reply.
        second_log_ratio: `[pairs]`. The same of its second reply.
        beta: β. A larger one keeps the policy nearer to the reference.
        first_wins: `[pairs]` or one number. 1 if the first won, 0 if the second did, and ½ for a tie.

    Returns:
        `[pairs]`. The loss of each pair. A tie counts half each way.
    """
    gap, aim = first_log_ratio - second_log_ratio, 1 / (2 * beta)
    return first_wins * (gap - aim).square() + (1 - first_wins) * (gap + aim).square()


def kto_loss(log_ratios: Tensor, is_good: Tensor, reference_point: float, beta: float) -> Tensor:
    """The loss of Kahneman-Tversky optimisation, which trains a policy on good and bad labels.

    L = 1 − σ(β·(r − z)) for a good reply, and 1 − σ(β·(z − r)) for a bad one (Ethayarajh et al., 2024).

    Args:
        log_ratios: `[replies]`. r = log π − log π_ref of each reply.
        is_good: `[replies]`. True for a good label, and false for a bad one.
        reference_point: z, an estimate of KL(π ‖ π_ref). So a reply gains only by rising more than others do.
        beta: β. A larger one keeps the policy nearer to the reference.

    Returns:
        `[replies]`. The loss of each reply, from 0 to 1.
    """
    gains = beta * (log_ratios - reference_point)
    return 1 - torch.where(is_good, gains, -gains).sigmoid()


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """A squared error that weighs errors of one sign more, as in implicit Q-learning.

    L = |τ − 1(u < 0)|·u².

    Args:
        errors: `[...]`. u, the target less the prediction.
        expectile: τ, between 0 and 1. ½ fits the mean of the targets, and τ → 1 their maximum.

    Returns:
        `[...]`. The loss of each prediction.
    """
    return torch.where(errors < 0, 1 - expectile, expectile) * errors.square()
