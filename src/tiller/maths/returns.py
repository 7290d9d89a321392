"""Returns: what an action is credited with."""

import torch
from torch import Tensor


def reward_to_go(rewards: Tensor, gamma: float, ends: Tensor | None = None) -> Tensor:
    """G_t = r_t + γ·r_{t+1} + γ²·r_{t+2} + …, up to the end of the episode.

    An action cannot change the rewards before it, so leaving them out removes noise and adds no bias.

    rewards: [batch, time], zero on padding. ends: true on an episode's last step, where a row holds several.
    """
    discounts = torch.full_like(rewards, gamma) if ends is None else gamma * ~ends
    returns = [torch.zeros_like(rewards[:, 0])]
    for reward, discount in zip(rewards.unbind(1)[::-1], discounts.unbind(1)[::-1], strict=True):
        returns.append(reward + discount * returns[-1])
    return torch.stack(returns[:0:-1], 1)


def episode_return(rewards: Tensor, gamma: float) -> Tensor:
    """R = Σ_t γ^t·r_t, credited to every step alike.

    rewards: [episodes, time], zero on padding. Returns the same shape.
    """
    return reward_to_go(rewards, gamma)[:, :1].expand_as(rewards)
