"""KL(π ‖ π_ref): estimators from sampled actions, the exact sum, and the penalty built on them."""

import torch
from torch import Tensor


def k1(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """d = log π − log π_ref. Unbiased, but a single sample may be negative."""
    return log_probs - reference_log_probs


def k2(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """d²/2. Never negative; biased, but little while the two policies are close."""
    return 0.5 * k1(log_probs, reference_log_probs).square()


def k3(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """e^(−d) − 1 + d. Unbiased and never negative. As a loss its gradient follows the forward KL instead."""
    difference = k1(log_probs, reference_log_probs)
    return torch.expm1(-difference) + difference


def exact_kl(logits: Tensor, reference_logits: Tensor) -> Tensor:
    """Σ_a π(a)·(log π(a) − log π_ref(a)), over the last axis."""
    lowest = torch.finfo(logits.dtype).min  # keeps 0·∞ out of the sum
    log_probs = logits.log_softmax(-1).clamp(min=lowest)
    return (log_probs.exp() * (log_probs - reference_logits.log_softmax(-1).clamp(min=lowest))).sum(-1)


def penalised_rewards(
    rewards: Tensor, log_probs: Tensor, reference_log_probs: Tensor, mask: Tensor, beta: float
) -> Tensor:
    """r_t − β·log(π(a_t)/π_ref(a_t)), and 0 on padding. The best policy for it is π_ref·exp(r/β)/Z.

    All [batch, time]. The penalty is part of the reward, and no gradient flows through it.
    """
    return torch.where(mask, rewards - beta * k1(log_probs, reference_log_probs).detach(), 0.0)


def adapt_kl_coefficient(beta: float, kl: float, target: float, episodes: int, horizon: float) -> float:
    """β ← β·(1 + clip(KL/target − 1, ±0.2)·n/horizon), after n episodes (Ziegler et al., 2019).

    Unlike the paper, n/horizon is capped at 1, so that a huge batch cannot turn β negative.
    """
    error = min(max(kl / target - 1, -0.2), 0.2)
    return beta * (1 + error * min(episodes / horizon, 1))


def braked_kl_coefficient(beta: float, kl: float, threshold: float, limit: float) -> float:
    """β / room², where room falls from 1 at the threshold towards 0 at the limit. It is at most 100·β.

    A fixed β lets KL climb for as long as the reward does, and further the larger the reward's scale.
    """
    room = (limit - kl) / (limit - threshold)
    return beta / min(max(room, 0.1), 1.0) ** 2
