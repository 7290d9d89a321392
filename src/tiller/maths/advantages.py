"""Advantages: how much better an action turned out than was to be expected."""

import torch
from torch import Tensor

from tiller.maths.returns import reward_to_go

EPSILON = 1e-4
"""Added to a divisor, so that a group whose rewards are equal divides by no 0."""


def mean_baseline(returns: Tensor, mask: Tensor) -> Tensor:
    """Estimate the return to expect at each step, from the other episodes of the batch.

    b_{i,t} = the mean of G_{j,t} over the other episodes j that reached step t, or 0 if none did.

    It does not depend on episode i's actions, so subtracting it adds no bias. A lone episode has no others and
    gets the mean of its own returns, which is biased.

    Args:
        returns: `[episodes, time]`. The return G that each step is credited with.
        mask: `[episodes, time]`. True on real steps, and false on padding.

    Returns:
        `[episodes, time]`. The baseline to subtract from each return.
    """
    kept = returns * mask
    if len(returns) == 1:
        return (kept.sum() / mask.sum()).expand_as(returns)
    return (kept.sum(0) - kept) / (mask.sum(0) - mask.long()).clamp(min=1)


def normalise(values: Tensor, mask: Tensor) -> Tensor:
    """Standardise values, so that the size of an update does not depend on the reward's scale.

    (x − mean) / std, over the entries that the mask keeps.

    Both statistics depend on the actions taken, so this trades a little bias for variance. Equal values give 0.

    Args:
        values: `[...]`. Usually advantages.
        mask: `[...]`. True for the entries that count.

    Returns:
        `[...]`. The standardised values, and 0 where the mask is false.
    """
    kept = values[mask] - values[mask][0]  # exactly 0 when all are equal, which subtracting a rounded mean is not
    standard = (kept - kept.mean()) / kept.std(correction=0).clamp(min=torch.finfo(values.dtype).tiny)
    return torch.zeros_like(values).masked_scatter(mask, standard)


def gae(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, ends: Tensor, gamma: float, lam: float
) -> Tensor:
    """Generalised advantage estimation: a discounted sum of temporal-difference errors.

    A_t = Σ_k (γλ)^k·δ_{t+k}, with δ_t = r_t + γ·V(s_{t+1}) − V(s_t) (Schulman et al., 2016).

    V(s_{t+1}) counts as 0 only where the task terminated: a time limit ends the sum, but not the future.
    λ = 1 gives reward-to-go less V, and λ = 0 gives δ.

    Args:
        rewards: `[batch, time]`. The reward r_t of each step.
        values: `[batch, time]`. The critic's V(s_t).
        next_values: `[batch, time]`. The critic's V(s_{t+1}).
        terminated: `[batch, time]`. True where s_{t+1} is a terminal state.
        ends: `[batch, time]`. True on an episode's last step, whether it terminated or was truncated.
        gamma: The discount γ.
        lam: λ, from 0 to 1. A lower one trusts the critic more, which gives less variance and more bias.

    Returns:
        `[batch, time]`. The advantage of each step.
    """
    td_errors = rewards + gamma * next_values * ~terminated - values
    return reward_to_go(td_errors, gamma * lam, ends)


def leave_one_out(rewards: Tensor, kept: Tensor | None = None) -> Tensor:
    """The advantage of RLOO: compare each reply with the other replies to its prompt.

    A_i = r_i − the mean of the other rewards in its group (Ahmadian et al., 2024).

    No reply is part of its own baseline, so the gradient is unbiased.

    Args:
        rewards: `[groups, replies]`. A group is at least two replies to one prompt.
        kept: `[groups, replies]`. False for a reply that is in no baseline. By default all are kept.

    Returns:
        `[groups, replies]`. The advantages, and 0 for a reply that is not kept.
    """
    around_mean, count = _centre(rewards, kept)
    return around_mean * count / (count - 1).clamp(min=1)


def group_advantage(rewards: Tensor, kept: Tensor | None = None, tied: Tensor | None = None) -> Tensor:
    """The advantage of GRPO: standardise the rewards within each group.

    A_i = (r_i − group mean) / (group std + ε) (Shao et al., 2024).

    Dividing by the standard deviation gives each prompt the same weight, at the price of bias.

    In a tied group, the replies got equal rewards and only their KL penalties differ. Dividing by that tiny standard
    deviation would make the penalty count as much as a right answer, whatever β is. So a tied group is divided by the
    mean standard deviation of the other groups, or by 1 if all are tied.

    Args:
        rewards: `[groups, replies]`, with any KL penalty taken off.
        kept: `[groups, replies]`. False for a reply that is in no baseline. By default all are kept.
        tied: `[groups]`. True where all of a group's rewards were equal before the KL penalty.

    Returns:
        `[groups, replies]`. The advantages, and 0 for a reply that is not kept.
    """
    around_mean, count = _centre(rewards, kept)
    std = (around_mean.square().sum(1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    return _divided(around_mean, std, tied)


def _divided(around_mean: Tensor, scales: Tensor, tied: Tensor | None) -> Tensor:
    """(r − group mean) / (scale + ε), where a tied group takes the mean scale of the others.

    `around_mean` is `[groups, replies]`, `scales` is `[groups, 1]` and is overwritten, and `tied` is `[groups]`.
    """
    if tied is not None:
        scales[tied] = 1.0 if tied.all() else scales[~tied].mean()
    return around_mean / (scales + EPSILON)


def centred(rewards: Tensor, kept: Tensor | None = None) -> Tensor:
    """The advantage of Dr. GRPO: subtract the group's mean, and divide by nothing.

    A_i = r_i − group mean (Liu et al., 2025).

    Args:
        rewards: `[groups, replies]`.
        kept: `[groups, replies]`. False for a reply that is in no baseline. By default all are kept.

    Returns:
        `[groups, replies]`. The advantages, and 0 for a reply that is not kept.
    """
    return _centre(rewards, kept)[0]


def batch_advantage(rewards: Tensor, kept: Tensor) -> Tensor:
    """Centre the rewards within each group, and scale all groups alike.

    A_i = (r_i − group mean) / (std of the whole batch + ε).

    Args:
        rewards: `[groups, replies]`.
        kept: `[groups, replies]`. False for a reply that counts in neither statistic.

    Returns:
        `[groups, replies]`. The advantages, and 0 for a reply that is not kept.
    """
    return centred(rewards, kept) / (rewards[kept].std(correction=min(int(kept.sum()) - 1, 1)) + EPSILON)


def likelihood_advantage(rewards: Tensor, kept: Tensor, tied: Tensor | None = None) -> Tensor:
    """An advantage for right-or-wrong rewards, which maximises the log-likelihood of being right.

    A_i = (r_i − group mean) / (group mean − the group's lowest + ε).

    With rewards of 0 and 1, the divisor is the chance p of being right, so the gradient is that of log p and not of p.
    A prompt that is seldom answered rightly then pulls as hard as an easy one, and is not given up for the others.

    Args:
        rewards: `[groups, replies]`.
        kept: `[groups, replies]`. False for a reply that is in no baseline.
        tied: `[groups]`. A tied group takes the mean divisor of the others, as in `group_advantage`.

    Returns:
        `[groups, replies]`. The advantages, and 0 for a reply that is not kept.
    """
    around_mean = centred(rewards, kept)
    return _divided(around_mean, -around_mean.amin(1, keepdim=True), tied)


def without_the_shared(advantages: Tensor, actions: Tensor, groups: Tensor) -> Tensor:
    """Take out most of the advantage that an action has in all groups alike.

    A′_t = A_t − max(1 − 2/G, 0) · (the mean A of the action a_t), where that action was taken in G groups.

    What all prompts have in common, such as "refund more often", adds up G times over. It swings the policy from one
    answer to the other, and drowns what tells the prompts apart. Here it counts only twice.

    Args:
        advantages: `[steps]`.
        actions: `[steps]`. The action of each step as a whole number, such as a token.
        groups: `[steps]`. The number of the group that each step belongs to.

    Returns:
        `[steps]`. The new advantages. Those of an action that only one or two groups took are unchanged.
    """
    kinds, kind, counts = actions.unique(return_inverse=True, return_counts=True)
    means = advantages.new_zeros(len(kinds)).index_add_(0, kind, advantages) / counts
    spread = torch.stack([kind, groups]).unique(dim=1)[0].bincount()
    shared: Tensor = (1 - 2 / spread).clamp(min=0) * means
    return advantages - shared[kind]


def _centre(rewards: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return r − group mean, `[groups, replies]`, and how many replies each group keeps, `[groups, 1]`."""
    if rewards.shape[1] < 2:
        raise ValueError("a group baseline needs at least two replies a group")
    kept = torch.ones_like(rewards, dtype=torch.bool) if kept is None else kept
    first = rewards.gather(1, kept.long().argmax(1, keepdim=True))
    shifted, count = (rewards - first) * kept, kept.sum(1, keepdim=True)  # equal rewards give exactly 0
    return (shifted - shifted.sum(1, keepdim=True) / count.clamp(min=1)) * kept, count
