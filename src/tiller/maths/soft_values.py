"""Values with a bonus for entropy, as soft actor-critic has them (Haarnoja et al., 2018)."""

from torch import Tensor


def soft_target(rewards: Tensor, discounts: Tensor, next_q: Tensor, next_log_probs: Tensor, alpha: Tensor) -> Tensor:
    """y = r + γ·(Q(s′, a′) − α·log π(a′ | s′)), with Q halfway between the lower of two and their mean.

    The lower alone would be too gloomy about whatever is new. next_q: [2, batch]; the rest: [batch].
    """
    return rewards + discounts * ((next_q.amin(0) + next_q.mean(0)) / 2 - alpha * next_log_probs)


def soft_policy_loss(q: Tensor, log_probs: Tensor, alpha: Tensor) -> Tensor:
    """L = α·log π(a | s) − Q(s, a), with a drawn from π so that the gradient flows through it. q: [2, batch]."""
    return (alpha * log_probs - q.mean(0)).mean()


def temperature_loss(log_alpha: Tensor, entropy: Tensor, target: float) -> Tensor:
    """L = log α·(H − H_target), so α falls while the policy has more entropy than its target."""
    return log_alpha * (entropy.detach() - target)
