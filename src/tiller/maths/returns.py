"""Returns: what an action is credited with."""

import torch
from torch import Tensor


def reward_to_go(rewards: Tensor, gamma: float, ends: Tensor | None = None) -> Tensor:
    """Credit each action with the discounted rewards that follow it.

    G_t = r_t + γ·r_{t+1} + γ²·r_{t+2} + …, up to the end of the episode.

    An action cannot change the rewards before it, so leaving them out removes noise and adds no bias.

    Args:
        rewards: `[batch, time]`, and 0 on padding.
        gamma: The discount γ.
        ends: `[batch, time]`. True on an episode's last step. It is needed only if a row holds several episodes.

    Returns:
        `[batch, time]`. The return G_t of each step.
    """
    discounts = torch.full_like(rewards, gamma) if ends is None else gamma * ~ends
    returns = [torch.zeros_like(rewards[:, 0])]
    for reward, discount in zip(rewards.unbind(1)[::-1], discounts.unbind(1)[::-1], strict=True):
        returns.append(reward + discount * returns[-1])
    return torch.stack(returns[:0:-1], 1)


def episode_return(rewards: Tensor, gamma: float) -> Tensor:
    """Credit every action with the return of its whole episode.

    R = Σ_t γ^t·r_t.

    Args:
        rewards: `[episodes, time]`, and 0 on padding.
        gamma: The discount γ.

    Returns:
        `[episodes, time]`. Each row holds its episode's R at every step.
    """
    return reward_to_go(rewards, gamma)[:, :1].expand_as(rewards)
