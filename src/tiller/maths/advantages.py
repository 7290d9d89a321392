"""Advantages: how much better an action turned out than was to be expected."""

import torch
from torch import Tensor

from tiller.maths.returns import reward_to_go


def mean_baseline(returns: Tensor, mask: Tensor) -> Tensor:
    """b_{i,t} = the mean of G_{j,t} over the other episodes j that reached step t, or 0 if none did.

    It does not depend on episode i's actions, so subtracting it adds no bias. A lone episode has no others and
    gets the mean of its own returns, which is biased.

    returns, mask: [episodes, time]. Returns the same shape.
    """
    kept = returns * mask
    if len(returns) == 1:
        return (kept.sum() / mask.sum()).expand_as(returns)
    return (kept.sum(0) - kept) / (mask.sum(0) - mask.long()).clamp(min=1)


def normalise(values: Tensor, mask: Tensor) -> Tensor:
    """(x − mean) / std over the unmasked entries, which makes the step size independent of the reward's scale.

    Both statistics depend on the actions taken, so this trades a little bias for variance. Equal values give 0.
    """
    kept = values[mask] - values[mask][0]  # exactly 0 when all are equal, which subtracting a rounded mean is not
    standard = (kept - kept.mean()) / kept.std(correction=0).clamp(min=torch.finfo(values.dtype).tiny)
    return torch.zeros_like(values).masked_scatter(mask, standard)


def gae(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, ends: Tensor, gamma: float, lam: float
) -> Tensor:
    """A_t = Σ_k (γλ)^k·δ_{t+k}, with δ_t = r_t + γ·V(s_{t+1}) − V(s_t) (Schulman et al., 2016).

    V(s_{t+1}) counts as 0 only where the task terminated: a time limit ends the sum, but not the future.
    λ = 1 gives reward-to-go less V, and λ = 0 gives δ.

    All [batch, time]. ends: terminated or truncated.
    """
    td_errors = rewards + gamma * next_values * ~terminated - values
    return reward_to_go(td_errors, gamma * lam, ends)


def leave_one_out(rewards: Tensor, kept: Tensor | None = None) -> Tensor:
    """A_i = r_i − the mean of the other rewards in its group (Ahmadian et al., 2024).

    No reply is part of its own baseline, so the gradient is unbiased.

    rewards, kept: [groups, replies], at least two replies. One that is not kept gets 0, and is in no baseline.
    """
    centred, count = _centre(rewards, kept)
    return centred * count / (count - 1).clamp(min=1)


def group_advantage(
    rewards: Tensor, kept: Tensor | None = None, level: Tensor | None = None, epsilon: float = 1e-4
) -> Tensor:
    """A_i = (r_i − group mean) / (group std + ε) (Shao et al., 2024).

    Dividing by the standard deviation gives each prompt the same say, at the price of bias.

    In a `level` group only the KL penalty differs. Dividing by its own tiny standard deviation would make that
    penalty as loud as a right answer, whatever β is, so such a group takes the mean of the others'.

    rewards, kept: as for `leave_one_out`. level: [groups].
    """
    centred, count = _centre(rewards, kept)
    std = (centred.square().sum(1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    if level is not None:
        std[level] = 1.0 if level.all() else std[~level].mean()
    return centred / (std + epsilon)


def _centre(rewards: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    """With the number of replies that each group keeps."""
    if rewards.shape[1] < 2:
        raise ValueError("a group baseline needs at least two replies a group")
    kept = torch.ones_like(rewards, dtype=torch.bool) if kept is None else kept
    first = rewards.gather(1, kept.long().argmax(1, keepdim=True))
    shifted, count = (rewards - first) * kept, kept.sum(1, keepdim=True)  # equal rewards give exactly 0
    return (shifted - shifted.sum(1, keepdim=True) / count.clamp(min=1)) * kept, count
