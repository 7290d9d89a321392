"""KL(π ‖ π_ref): estimators from sampled actions, the exact sum, and the penalty built on them."""

import torch
from torch import Tensor


def k1(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """The plain estimator of KL(π ‖ π_ref), from actions that π drew.

    d = log π − log π_ref. Unbiased, but a single sample may be negative.

    Args:
        log_probs: `[...]`. log π of each action.
        reference_log_probs: `[...]`. log π_ref of the same actions.

    Returns:
        `[...]`. An estimate for each action.
    """
    return log_probs - reference_log_probs


def k2(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """An estimator of KL(π ‖ π_ref) with low variance.

    d²/2, with d = log π − log π_ref. It is never negative. It is biased, but little while the two policies are close.

    Args:
        log_probs: `[...]`. log π of each action that π drew.
        reference_log_probs: `[...]`. log π_ref of the same actions.

    Returns:
        `[...]`. An estimate for each action.
    """
    return 0.5 * k1(log_probs, reference_log_probs).square()


def k3(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """The estimator of KL(π ‖ π_ref) that the GRPO paper adds to its loss.

    e^(−d) − 1 + d, with d = log π − log π_ref. It is unbiased and never negative. But as a loss, its gradient is that
    of KL(π_ref ‖ π), so Tiller trains with `penalised_rewards`, and this one is here for comparison.

    Args:
        log_probs: `[...]`. log π of each action that π drew.
        reference_log_probs: `[...]`. log π_ref of the same actions.

    Returns:
        `[...]`. An estimate for each action.
    """
    difference = k1(log_probs, reference_log_probs)
    return torch.expm1(-difference) + difference


def exact_kl(logits: Tensor, reference_logits: Tensor) -> Tensor:
    """KL(π ‖ π_ref), summed over every possible action.

    Σ_a π(a)·(log π(a) − log π_ref(a)).

    Args:
        logits: `[..., actions]`. The policy's logits.
        reference_logits: `[..., actions]`. The reference policy's logits.

    Returns:
        `[...]`. The KL in each state.
    """
    lowest = torch.finfo(logits.dtype).min  # keeps 0·∞ out of the sum
    log_probs = logits.log_softmax(-1).clamp(min=lowest)
    return (log_probs.exp() * (log_probs - reference_logits.log_softmax(-1).clamp(min=lowest))).sum(-1)


def penalised_rewards(
    rewards: Tensor, log_probs: Tensor, reference_log_probs: Tensor, mask: Tensor, beta: float
) -> Tensor:
    """Take the KL penalty off each step's reward.

    r_t − β·log(π(a_t)/π_ref(a_t)). The best policy for it is π_ref·exp(r/β)/Z. The penalty is part of the reward, and
    no gradient flows through it.

    Args:
        rewards: `[batch, time]`.
        log_probs: `[batch, time]`. log π of each action.
        reference_log_probs: `[batch, time]`. log π_ref of the same actions.
        mask: `[batch, time]`. True on real steps.
        beta: The KL coefficient β.

    Returns:
        `[batch, time]`. The penalised rewards, and 0 on padding.
    """
    return torch.where(mask, rewards - beta * k1(log_probs, reference_log_probs).detach(), 0.0)


def adapt_kl_coefficient(beta: float, kl: float, target: float, episodes: int, horizon: float) -> float:
    """Raise β while the KL is above a target, and lower it while it is below.

    β ← β·(1 + clip(KL/target − 1, ±0.2)·n/horizon), after n episodes (Ziegler et al., 2019).

    Unlike the paper, n/horizon is capped at 1, so that a huge batch cannot turn β negative.

    Args:
        beta: The coefficient so far.
        kl: The KL that the last batch had.
        target: The KL to aim at, in the same unit.
        episodes: n, the number of episodes in that batch.
        horizon: The number of episodes over which β may change by a fifth.

    Returns:
        The coefficient for the next batch.
    """
    error = min(max(kl / target - 1, -0.2), 0.2)
    return beta * (1 + error * min(episodes / horizon, 1))


def braked_kl_coefficient(beta: float, kl: float, threshold: float, limit: float) -> float:
    """Raise β steeply as the KL nears a limit.

    β / room², with room = (limit − KL) / (limit − threshold), kept from 0.1 to 1.

    A fixed β lets KL climb for as long as the reward does, and further the larger the reward's scale.

    Args:
        beta: The coefficient to use below the threshold.
        kl: The KL of this batch.
        threshold: The KL at which the coefficient begins to rise.
        limit: The KL to stay under. It must be above the threshold.

    Returns:
        The coefficient for this batch, from β to 100·β.
    """
    room = (limit - kl) / (limit - threshold)
    return beta / min(max(room, 0.1), 1.0) ** 2
