"""Policy-gradient algorithms. Each is a choice of an advantage, a surrogate loss and a reduction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from tiller.maths import advantages, losses, returns
from tiller.training.rollout import SURE, Rollout

Advantage = Callable[[Rollout], tuple[Tensor, Tensor | None]]
"""Gives each step's advantage, and the critic's target if there is a critic. Both are `[batch, time]`."""
Surrogate = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From log π, log(π/π_old) and advantages to each step's loss and whether it was clipped. All are `[steps]`."""
Reduction = Callable[[Rollout], Tensor]
"""Gives `[batch]`: what the loss of each row's steps is divided by before the mean over all steps is taken."""
Scale = Literal["group", "batch", "none", "likelihood"]


@dataclass(frozen=True)
class Algorithm:
    """What `PolicyLoop` needs to turn a rollout into a loss."""

    advantage: Advantage
    surrogate: Surrogate
    reduction: Reduction
    needs_critic: bool = False
    sequence_ratio: bool = False
    """Whether all steps of a row share one probability ratio."""


def clipped(low: float = 0.2, high: float | None = None) -> Surrogate:
    """Make PPO's surrogate, which clips the probability ratio to 1 − `low` and 1 + `high` (by default `low`)."""
    return lambda _, log_ratios, weights: losses.clipped_loss(log_ratios, weights, low, low if high is None else high)


def capped(high: float) -> Surrogate:
    """Make CISPO's surrogate, which caps the importance weight at 1 + `high`."""
    return partial(losses.capped_loss, high=high)


def per_step(rollout: Rollout) -> Tensor:
    """The reduction that takes the mean over all steps, so that a long episode counts more than a short one."""
    return torch.ones(len(rollout.mask))


def per_episode(rollout: Rollout, length: int = 1) -> Tensor:
    """The reduction that sums each episode's steps, divides by a fixed `length`, and averages the episodes."""
    return per_step(rollout) * (length * int(rollout.mask.any(1).sum()) / int(rollout.mask.sum()))


def episode_means(rollout: Rollout) -> Tensor:
    """The reduction that averages within each episode and then over the episodes, so that all count alike."""
    return per_episode(rollout) * rollout.mask.sum(1)


CLIPPED = clipped()


def reinforce(
    gamma: float = 1.0,
    reward_to_go: bool = True,
    baseline: Literal["none", "mean", "value"] = "mean",
    normalise: bool = False,
) -> Algorithm:
    """REINFORCE: ∇J = E[Σ_t (G_t − b_t)·∇log π(a_t|s_t)]. Each row of its rollouts must be one episode.

    Args:
        gamma: The discount.
        reward_to_go: Whether G_t counts only the rewards from step t on, and not those of the whole episode.
        baseline: b_t: nothing, the mean of the other episodes' returns, or a critic's value.
        normalise: Whether to standardise the advantages over the batch.
    """

    def advantage(rollout: Rollout) -> tuple[Tensor, Tensor | None]:
        rewards = rollout.rewards
        if rollout.next_values is not None:
            rewards = rewards + gamma * rollout.next_values * (rollout.truncated & ~rollout.terminated)
        credit = (returns.reward_to_go if reward_to_go else returns.episode_return)(rewards, gamma)
        weights = credit
        if baseline == "mean":
            weights = credit - advantages.mean_baseline(credit, rollout.mask)
        elif baseline == "value":
            weights = credit - _critic(rollout)[0]
        if normalise:
            weights = advantages.normalise(weights, rollout.mask)
        return weights, credit if baseline == "value" else None

    return Algorithm(advantage, _unclipped, per_episode, needs_critic=baseline == "value")


def rloo() -> Algorithm:
    """REINFORCE leave-one-out: each episode's baseline is the mean return of the others in its group."""
    return Algorithm(_within_groups(advantages.leave_one_out), _unclipped, per_episode)


def grpo(
    surrogate: Surrogate = CLIPPED,
    scale: Scale = "group",
    reduction: Reduction = per_step,
    sequence_ratio: bool = False,
) -> Algorithm:
    """Group relative policy optimisation, and its variants.

    Unlike the paper, the KL penalty is part of the reward, and by default all tokens count alike.

    Args:
        surrogate: The loss of a step, from `clipped` or `capped`.
        scale: What a reward's lead over its group's mean is divided by: the standard deviation of the "group" or of the
            "batch", "none", or as in `advantages.likelihood_advantage`.
        reduction: How the steps' losses are averaged.
        sequence_ratio: Whether all steps of a row share one probability ratio, as in GSPO.
    """

    def advantage(rollout: Rollout) -> tuple[Tensor, Tensor | None]:
        comparisons: dict[Scale, Callable[[Tensor, Tensor], Tensor]] = {
            "group": partial(advantages.group_advantage, tied=rollout.tied),
            "batch": advantages.batch_advantage,
            "none": advantages.centred,
            "likelihood": partial(advantages.likelihood_advantage, tied=rollout.tied),
        }
        return _within_groups(comparisons[scale])(rollout)

    return Algorithm(advantage, surrogate, reduction, sequence_ratio=sequence_ratio)


def ppo(gamma: float = 1.0, lam: float = 0.95, surrogate: Surrogate = CLIPPED) -> Algorithm:
    """Proximal policy optimisation, with a critic and standardised GAE advantages of discount `gamma` and λ `lam`."""

    def advantage(rollout: Rollout) -> tuple[Tensor, Tensor | None]:
        values, next_values = _critic(rollout)
        ends = rollout.terminated | rollout.truncated
        estimates = advantages.gae(rollout.rewards, values, next_values, rollout.terminated, ends, gamma, lam)
        return advantages.normalise(estimates, rollout.mask), estimates + values

    return Algorithm(advantage, surrogate, per_step, needs_critic=True)


def damped(algorithm: Algorithm) -> Algorithm:
    """Wrap an algorithm so that an action which pays in all groups alike gets less of the update.

    See `advantages.without_the_shared`. Only actions that the policy was unsure of take part.
    """

    def advantage(rollout: Rollout) -> tuple[Tensor, Tensor | None]:
        assert rollout.actions is not None
        weights, targets = algorithm.advantage(rollout)
        groups = torch.arange(len(weights))[:, None].expand_as(weights) // rollout.group_size
        uncertain = rollout.mask & (weights != 0) & (rollout.sampler_log_probs < -SURE)
        if not uncertain.any():
            return weights, targets
        own = advantages.without_the_shared(weights[uncertain], rollout.actions[uncertain], groups[uncertain])
        return weights.masked_scatter(uncertain, own), targets

    return replace(algorithm, advantage=advantage)


def _within_groups(compare: Callable[[Tensor, Tensor], Tensor]) -> Advantage:
    """Compare the rows' total rewards within each group, and give every step of a row its advantage."""

    def advantage(rollout: Rollout) -> tuple[Tensor, Tensor | None]:
        totals = rollout.rewards.sum(1).view(-1, rollout.group_size)
        return compare(totals, rollout.mask.any(1).view_as(totals)).view(-1, 1).expand_as(rollout.rewards), None

    return advantage


def _critic(rollout: Rollout) -> tuple[Tensor, Tensor]:
    if rollout.values is None or rollout.next_values is None:
        raise ValueError("this algorithm needs a rollout with a critic's values")
    return rollout.values, rollout.next_values


def _unclipped(log_probs: Tensor, log_ratios: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    return losses.reinforce_loss(log_probs, weights), torch.zeros_like(weights, dtype=torch.bool)
