"""Values with a bonus for entropy, as soft actor-critic has them (Haarnoja et al., 2018)."""

from torch import Tensor


def soft_target(rewards: Tensor, discounts: Tensor, next_q: Tensor, next_log_probs: Tensor, alpha: Tensor) -> Tensor:
    """The value that soft actor-critic's two critics are trained to predict.

    y = r + γ·(Q(s′, a′) − α·log π(a′ | s′)), with Q halfway between the lower of the two critics and their mean.

    The lower alone would underestimate whatever is new.

    Args:
        rewards: `[batch]`. The reward r on the way to s′.
        discounts: `[batch]`. The discount γ of s′, which is 0 if that is a terminal state.
        next_q: `[2, batch]`. Each target critic's value of s′, with an action a′ drawn from the policy.
        next_log_probs: `[batch]`. log π(a′ | s′).
        alpha: The temperature α, a scalar that weighs the entropy bonus.

    Returns:
        `[batch]`. The targets y.
    """
    return rewards + discounts * ((next_q.amin(0) + next_q.mean(0)) / 2 - alpha * next_log_probs)


def soft_policy_loss(q: Tensor, log_probs: Tensor, alpha: Tensor) -> Tensor:
    """The loss of soft actor-critic's policy, which seeks a high value and a high entropy.

    L = mean(α·log π(a | s) − Q(s, a)), with Q the mean of the two critics.

    Args:
        q: `[2, batch]`. Each critic's value of an action drawn from π, with the gradient flowing through that action.
        log_probs: `[batch]`. log π of the same actions.
        alpha: The temperature α, a scalar.

    Returns:
        The loss of the batch, a scalar.
    """
    return (alpha * log_probs - q.mean(0)).mean()


def temperature_loss(log_alpha: Tensor, entropy: Tensor, target: float) -> Tensor:
    """The loss that tunes the temperature α, so that the policy keeps a chosen entropy.

    L = log α·(H − H_target), so α falls while the policy has more entropy than its target.

    Args:
        log_alpha: log α, a scalar with a gradient.
        entropy: The policy's mean entropy H, a scalar. No gradient flows through it.
        target: H_target.

    Returns:
        The loss, a scalar.
    """
    return log_alpha * (entropy.detach() - target)
