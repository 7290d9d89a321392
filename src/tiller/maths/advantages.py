"""Advantages: how much better an action turned out than was to be expected."""

import torch
from torch import Tensor

from tiller.maths.returns import reward_to_go

EPSILON = 1e-4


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
    around_mean, count = _centre(rewards, kept)
    return around_mean * count / (count - 1).clamp(min=1)


def group_advantage(rewards: Tensor, kept: Tensor | None = None, level: Tensor | None = None) -> Tensor:
    """A_i = (r_i − group mean) / (group std + ε) (Shao et al., 2024).

    Dividing by the standard deviation gives each prompt the same say, at the price of bias.

    In a `level` group only the KL penalty differs. Dividing by its own tiny standard deviation would make that
    penalty as loud as a right answer, whatever β is, so such a group takes the mean of the others'.

    rewards, kept: as for `leave_one_out`. level: [groups].
    """
    around_mean, count = _centre(rewards, kept)
    std = (around_mean.square().sum(1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    return _divided(around_mean, std, level)


def _divided(around_mean: Tensor, scales: Tensor, level: Tensor | None) -> Tensor:
    if level is not None:
        scales[level] = 1.0 if level.all() else scales[~level].mean()
    return around_mean / (scales + EPSILON)


def centred(rewards: Tensor, kept: Tensor | None = None) -> Tensor:
    """A_i = r_i − group mean (Dr. GRPO; Liu et al., 2025). Arguments as for `leave_one_out`."""
    return _centre(rewards, kept)[0]


def batch_advantage(rewards: Tensor, kept: Tensor) -> Tensor:
    """A_i = (r_i − group mean) / (std of the whole batch + ε). Arguments as for `leave_one_out`."""
    return centred(rewards, kept) / (rewards[kept].std(correction=min(int(kept.sum()) - 1, 1)) + EPSILON)


def likelihood_advantage(rewards: Tensor, kept: Tensor, level: Tensor | None = None) -> Tensor:
    """A_i = (r_i − group mean) / (group mean − the group's lowest + ε). Arguments as for `group_advantage`.

    With rewards of 0 and 1, the divisor is the chance p of being right, so the gradient is that of log p and not of p.
    A prompt that is seldom answered rightly then pulls as hard as an easy one, and is not given up for the others.
    """
    around_mean = centred(rewards, kept)
    return _divided(around_mean, -around_mean.amin(1, keepdim=True), level)


def without_the_shared(advantages: Tensor, actions: Tensor, groups: Tensor) -> Tensor:
    """A_t − max(1 − 2/G, 0) · the mean A of that action, which was taken in G groups. All three are `[steps]`.

    What all prompts have in common, such as "refund more often", adds up G times over. It swings the policy from one
    answer to the other, and drowns what tells the prompts apart. Here it counts only twice.
    """
    kinds, kind, counts = actions.unique(return_inverse=True, return_counts=True)
    means = advantages.new_zeros(len(kinds)).index_add_(0, kind, advantages) / counts
    spread = torch.stack([kind, groups]).unique(dim=1)[0].bincount()
    shared: Tensor = (1 - 2 / spread).clamp(min=0) * means
    return advantages - shared[kind]


def _centre(rewards: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    """With the number of replies that each group keeps."""
    if rewards.shape[1] < 2:
        raise ValueError("a group baseline needs at least two replies a group")
    kept = torch.ones_like(rewards, dtype=torch.bool) if kept is None else kept
    first = rewards.gather(1, kept.long().argmax(1, keepdim=True))
    shifted, count = (rewards - first) * kept, kept.sum(1, keepdim=True)  # equal rewards give exactly 0
    return (shifted - shifted.sum(1, keepdim=True) / count.clamp(min=1)) * kept, count
