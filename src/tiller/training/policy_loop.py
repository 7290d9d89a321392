"""The one policy loop: collect and score, charge for KL, estimate advantages, update."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from tiller import ranks
from tiller.errors import RewardError
from tiller.maths import kl, losses
from tiller.training.algorithms import Algorithm
from tiller.training.learner import Update
from tiller.training.optimiser import Optimiser
from tiller.training.rollout import Actor, Rollout
from tiller.training.seeds import seeded

KL_HORIZON = 200
"""Episodes over which β reacts. Ziegler et al. use 10,000, for runs a hundred times as long as a laptop's."""


@dataclass
class PolicyLoop:
    actor: Actor
    algorithm: Algorithm
    optimiser: Optimiser
    seed: int = 0
    epochs: int = 1
    minibatches: int = 1
    entropy_bonus: float = 0.0
    kl_beta: float = 0.0
    kl_target: float | None = None
    rate_scale: float = 1.0

    def update(self, step: int) -> Update:
        rollout = self.actor.collect(step)
        _require_finite_rewards(rollout)
        began = time.perf_counter()
        rollout, group_metrics = _mark_level_groups(rollout)
        rollout, kl_metrics = self._charge_for_kl(rollout)
        if rollout.skipped is not None:
            rollout = replace(rollout, mask=rollout.mask & ~rollout.skipped[:, None])
        if not rollout.mask.any():
            return Update({**rollout.metrics, **kl_metrics}, rollout.samples)
        advantages, targets = self.algorithm.advantage(rollout)

        generator = seeded(self.seed, "minibatches", step)
        batches = [steps for _ in range(self.epochs) for steps in _split(rollout, self.minibatches, generator)]
        logged = []
        for index, steps in enumerate(batches):
            terms = self.accumulate_gradient(rollout, steps, advantages, targets, on_policy=index == 0)
            logged.append(terms | {"grad_norm": self.optimiser.step(self.rate_scale)})

        means = {name: fmean(each[name] for each in logged if name in each) for name in logged[0]}
        metrics = {
            **rollout.metrics,
            **group_metrics,
            **kl_metrics,
            **means,
            "seconds_update": time.perf_counter() - began,
        }
        return Update(metrics, rollout.samples)

    def accumulate_gradient(
        self, rollout: Rollout, steps: Tensor, advantages: Tensor, targets: Tensor | None, on_policy: bool
    ) -> dict[str, float]:
        """Backpropagate the loss of one minibatch. The divisor is fixed first, so micro-batches cannot change it."""
        divisor = len(steps) * self.algorithm.reduction(rollout)
        sums: dict[str, Tensor] = {}
        for seen in self.actor.evaluate(rollout, steps):
            # Before the first update the policy is the old one, so the ratio is exactly 1 at any precision.
            old = seen.log_probs.detach() if on_policy else rollout.log_probs.take(seen.steps).to(seen.log_probs)
            surrogate, clipped = self.algorithm.surrogate(seen.log_probs, old, advantages.take(seen.steps).to(old))
            terms = {"loss": surrogate.sum(), "entropy": seen.entropy.sum(), "clipped": clipped.sum()}
            if on_policy and rollout.reference_log_probs is not None:  # rounding, which is charged as KL
                terms["sampler_gap"] = (old - rollout.log_probs.take(seen.steps).to(old)).abs().sum()
            loss = (terms["loss"] - self.entropy_bonus * terms["entropy"]) / divisor
            if targets is not None and seen.values is not None:
                terms["value_loss"] = losses.value_loss(seen.values, targets.take(seen.steps).to(old)).sum()
                loss = loss + terms["value_loss"] / len(steps)
            if seen.extra_loss is not None:
                loss = loss + seen.extra_loss.sum() / len(steps)
            loss.backward()
            sums = {name: term.detach() + sums.get(name, 0) for name, term in terms.items()}
        return ranks.add_up_named({name: float(total) / len(steps) for name, total in sums.items()})

    def _charge_for_kl(self, rollout: Rollout) -> tuple[Rollout, dict[str, float]]:
        if rollout.reference_log_probs is None:
            return rollout, {}
        both, episodes = (rollout.log_probs, rollout.reference_log_probs), len(rollout.mask)
        metrics = {"kl": float(kl.k1(*both)[rollout.mask].sum()) / episodes, "kl_beta": self.kl_beta}
        rewards = kl.penalised_rewards(rollout.rewards, *both, rollout.mask, self.kl_beta)
        if self.kl_target is not None:
            self.kl_beta = kl.adapt_kl_coefficient(self.kl_beta, metrics["kl"], self.kl_target, episodes, KL_HORIZON)
        return replace(rollout, rewards=rewards), metrics

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self.optimiser.state_dict(), "kl_beta": self.kl_beta}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.kl_beta = state["kl_beta"]


def _split(rollout: Rollout, count: int, generator: torch.Generator) -> list[Tensor]:
    """Shuffle the rollout's steps into at most `count` minibatches."""
    steps = torch.arange(rollout.mask.numel()).view_as(rollout.mask)
    if not rollout.whole_rows:
        kept = steps[rollout.mask]
        return list(kept[torch.randperm(len(kept), generator=generator)].tensor_split(min(count, len(kept))))
    groups = torch.arange(len(steps)).view(-1, rollout.group_size)
    order = groups[torch.randperm(len(groups), generator=generator)].flatten()
    order = order[rollout.mask[order].any(1)]
    return [steps[rows][rollout.mask[rows]] for rows in order.tensor_split(min(count, len(order)))]


def _mark_level_groups(rollout: Rollout) -> tuple[Rollout, dict[str, float]]:
    if rollout.group_size == 1:
        return rollout, {}
    totals = rollout.rewards.sum(1).view(-1, rollout.group_size)
    skipped = torch.zeros_like(totals, dtype=torch.bool) if rollout.skipped is None else rollout.skipped.view_as(totals)
    level = totals.masked_fill(skipped, -torch.inf).amax(1) <= totals.masked_fill(skipped, torch.inf).amin(1)
    return replace(rollout, level=level), {"level_groups": float(level.double().mean())}


def _require_finite_rewards(rollout: Rollout) -> None:
    if not rollout.rewards.isfinite().all():
        row, t = (~rollout.rewards.isfinite()).nonzero()[0].tolist()
        raise RewardError(
            f"the reward is {float(rollout.rewards[row, t])} at step {t} of episode {row}; it must be finite"
        )
