"""The one policy loop: collect and score, charge for KL, estimate advantages, update."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from tiller import ranks
from tiller.errors import RewardError
from tiller.maths import kl, losses, returns
from tiller.training.algorithms import Algorithm
from tiller.training.learner import Update
from tiller.training.learning_rate import RateControl, effective_length
from tiller.training.optimiser import Optimiser
from tiller.training.rollout import SURE, Actor, Rollout
from tiller.training.seeds import seeded

MOST_IMPORTANCE = 2.0
"""The cap on π_trainer/π_sampler of one action."""
ROUNDING = 1e-5
"""An advantage counts as 0 below this share of the rollout's largest."""
EPISODES_MEASURED = 16
"""An update's KL is measured on whole groups, until they hold this many distinct episodes."""
BRAKING_DISTANCE = 1.4
"""The KL that the brake keeps a policy under, as a multiple of the KL at which it begins."""
KL_HORIZON = 200
"""Episodes over which β reacts. Ziegler et al. use 10,000, for runs a hundred times as long as a laptop's."""


@dataclass
class PolicyLoop:
    """The `Learner` behind every policy-gradient algorithm, for text and for agents."""

    actor: Actor
    algorithm: Algorithm
    optimiser: Optimiser
    seed: int = 0
    epochs: int = 1
    """Passes over each rollout."""
    minibatches: int = 1
    """Optimiser steps in each pass."""
    entropy_bonus: float = 0.0
    kl_beta: float = 0.0
    """The coefficient of the KL penalty, which applies if rollouts have `reference_log_probs`."""
    kl_target: float | None = None
    """If given, `kl_beta` adapts so that the KL approaches this many nats an episode."""
    rate_scale: float = 1.0
    """What the learning rate is multiplied by. A caller with a schedule sets it before each update."""
    rate_control: RateControl | None = None
    """If given, it measures each update's KL, and adapts the rate or shortens the update."""
    kl_brake: float = 0.0
    """The KL past which its penalty rises, in nats an episode for each square root of its steps. 0 is none."""

    def update(self, step: int) -> Update:
        """Collect a rollout, take the KL penalty off its rewards, and train on it."""
        rollout = self.actor.collect(step)
        _require_finite_rewards(rollout)
        began = time.perf_counter()
        rollout, group_metrics = _mark_tied_groups(rollout)
        needs_old = rollout.reference_log_probs is not None or self.epochs * self.minibatches > 1
        if needs_old and rollout.trainer_log_probs is None:
            rollout = replace(rollout, trainer_log_probs=self._log_probs(rollout, rollout.mask))
        rollout, kl_metrics = self._charge_for_kl(rollout)
        if rollout.skipped is not None:
            rollout = replace(rollout, mask=rollout.mask & ~rollout.skipped[:, None])
        learned = self._learn(rollout, step) if rollout.mask.any() else {}
        timing = {"seconds_update": time.perf_counter() - began}
        return Update({**rollout.metrics, **group_metrics, **kl_metrics, **learned, **timing}, rollout.samples)

    def _learn(self, rollout: Rollout, step: int) -> dict[str, float]:
        advantages, targets = self.algorithm.advantage(rollout)
        if rollout.whole_rows and targets is None and not _have_an_advantage(rollout, advantages).any():
            return {"loss": 0.0, "clipped": 0.0, "grad_norm": 0.0, "trained": 0.0}
        generator = seeded(self.seed, "minibatches", step)
        batches = [steps for _ in range(self.epochs) for steps in _split(rollout, self.minibatches, generator)]
        logged, scale = [], self.rate_scale * (self.rate_control.multiplier if self.rate_control else 1)
        measured = _to_measure(rollout, advantages) if self.rate_control else None
        before = rollout.trainer_log_probs
        if measured is not None and before is None:
            before = self._log_probs(rollout, measured)
        for index, steps in enumerate(batches):
            terms = self.accumulate_gradient(rollout, steps, advantages, targets, on_policy=index == 0)
            logged.append(terms | {"grad_norm": self.optimiser.step(scale)})
        means = {name: fmean(each[name] for each in logged if name in each) for name in logged[0]}
        if self.rate_control and before is not None and measured is not None and measured.any():
            if not rollout.is_stale:
                self.rate_control.rounding = _distance(rollout, before, rollout.sampler_log_probs, measured)
            means["step_kl"] = self.rate_control.less_rounding(
                _distance(rollout, before, self._log_probs(rollout, measured), measured)
            )
            if share := self.rate_control.adjust(means["step_kl"] / self.rate_scale**2):
                self.optimiser.take_back(share, self.rate_control.takes_back_momentum)
        return means | {"lr": self.optimiser.rates[0] * scale}

    def accumulate_gradient(
        self, rollout: Rollout, steps: Tensor, advantages: Tensor, targets: Tensor | None, on_policy: bool
    ) -> dict[str, float]:
        """Backpropagate the loss of one minibatch. Its divisors are fixed first, so micro-batches change nothing.

        Args:
            rollout: The experience, with any KL penalty in its rewards.
            steps: `[steps]`. The minibatch, as indices into the flattened `[batch, time]`.
            advantages: `[batch, time]`.
            targets: `[batch, time]`. What the critic should predict, if there is one.
            on_policy: Whether the weights are still as they were before this rollout's first update.

        Returns:
            The minibatch's metrics, as means over its steps.
        """
        count, width, divisors = len(steps), rollout.mask.shape[1], self.algorithm.reduction(rollout)
        sums, trained = dict[str, Tensor](), {}
        if rollout.whole_rows and targets is None:  # a row with no advantage has no gradient
            steps = steps[_have_an_advantage(rollout, advantages)[steps // width]]
            trained = {"trained": len(steps) / count}
            if not self.algorithm.sequence_ratio:
                steps = steps[_before_the_sure_ending(rollout).take(steps)]
        for seen in self.actor.evaluate(rollout, steps):
            rows, now = seen.steps // width, seen.log_probs
            # Before the first update the policy is the old one, so the ratio is exactly 1 at any precision.
            known = None if on_policy else rollout.trainer_log_probs
            old = now.detach() if known is None else known.take(seen.steps).to(now)
            log_ratios = now - old
            if self.algorithm.sequence_ratio:
                log_ratios = losses.sequence_log_ratios(log_ratios, rows.to(now.device))
            surrogate, clipped = self.algorithm.surrogate(now, log_ratios, advantages.take(seen.steps).to(now))
            terms = {"clipped": clipped.sum()}
            if rollout.trainer_log_probs is not rollout.sampler_log_probs:
                gap = old - rollout.sampler_log_probs.take(seen.steps).to(now)
                surrogate = surrogate * losses.importance_weight(gap, MOST_IMPORTANCE)
                terms["sampler_gap"] = gap.abs().sum()
            own_divisors = divisors[rows].to(now)
            loss = terms["loss"] = (surrogate / own_divisors).sum()
            if seen.entropy is not None:
                terms["entropy"] = seen.entropy.sum()
                loss = loss - self.entropy_bonus * (seen.entropy / own_divisors).sum()
            if targets is not None and seen.values is not None:
                terms["value_loss"] = losses.value_loss(seen.values, targets.take(seen.steps).to(now)).sum()
                loss = loss + terms["value_loss"]
            if seen.extra_loss is not None:
                loss = loss + seen.extra_loss.sum()
            (loss / count).backward()
            sums |= {name: term.detach() + sums.get(name, 0) for name, term in terms.items()}
        return trained | ranks.add_up_named({name: float(total) / count for name, total in sums.items()})

    @torch.no_grad()
    def _log_probs(self, rollout: Rollout, mask: Tensor) -> Tensor:
        """Return `[batch, time]`: the log-probability under the present weights where `mask` is true, and else 0."""
        found = torch.zeros_like(rollout.sampler_log_probs)
        for seen in self.actor.evaluate(rollout, mask.flatten().nonzero()[:, 0]):
            found.put_(seen.steps, seen.log_probs.cpu())
        return ranks.add_up(found)

    def _charge_for_kl(self, rollout: Rollout) -> tuple[Rollout, dict[str, float]]:
        if rollout.reference_log_probs is None or rollout.trainer_log_probs is None:
            return rollout, {}
        both, episodes = (rollout.trainer_log_probs, rollout.reference_log_probs), len(rollout.mask)
        distance, beta = float(kl.k1(*both)[rollout.mask].sum()) / episodes, self.kl_beta
        if self.kl_brake:
            threshold = self.kl_brake * math.sqrt(rollout.mask.sum() / episodes)
            beta = kl.braked_kl_coefficient(beta, distance, threshold, BRAKING_DISTANCE * threshold)
        metrics = {"kl": distance, "kl_beta": beta}
        rewards = kl.penalised_rewards(rollout.rewards, *both, rollout.mask, beta)
        if self.kl_target is not None:
            self.kl_beta = kl.adapt_kl_coefficient(self.kl_beta, metrics["kl"], self.kl_target, episodes, KL_HORIZON)
        return replace(rollout, rewards=rewards), metrics

    def state_dict(self) -> dict[str, Any]:
        control = {"pace": self.rate_control.multiplier} if self.rate_control else {}
        return {"optimiser": self.optimiser.state_dict(), "kl_beta": self.kl_beta, **control}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.kl_beta = state["kl_beta"]
        if self.rate_control:
            self.rate_control.multiplier = state["pace"]


def _distance(rollout: Rollout, before: Tensor, after: Tensor, mask: Tensor) -> float:
    """Estimate the KL between two policies from their log-probabilities, in the unit of `RateControl.budget`."""
    rows, surprise = mask.any(1), -rollout.sampler_log_probs * rollout.mask
    length, entropy = (float(each[rows].sum() / rows.sum()) for each in (rollout.mask, surprise))
    return float(kl.k2(before, after)[mask].sum() / rows.sum()) / math.sqrt(effective_length(length, entropy))


def _have_an_advantage(rollout: Rollout, advantages: Tensor) -> Tensor:
    """Return `[batch]`: which rows have an advantage that is more than the rounding error of their KL penalty."""
    largest = (advantages * rollout.mask).abs().amax(1)
    return (largest > ROUNDING * largest.max()) | ~largest.isfinite()  # a run that has diverged must stop, not skip


def _before_the_sure_ending(rollout: Rollout) -> Tensor:
    """Return `[batch, time]`: the steps up to a row's last uncertain action.

    What follows that, such as the closing brackets of a tool call, has next to no gradient.
    """
    return returns.reward_to_go(-rollout.sampler_log_probs * rollout.mask, 1.0) > SURE


def _to_measure(rollout: Rollout, advantages: Tensor) -> Tensor:
    """Return `[batch, time]`: the steps to measure an update's KL on, from the first groups with an advantage."""
    has_advantage = _have_an_advantage(rollout, advantages).view(-1, rollout.group_size).any(1)
    totals = rollout.sampler_log_probs.sum(1).view(-1, rollout.group_size).sort(1).values
    distinct = (1 + (totals.diff(dim=1) != 0).sum(1)) * has_advantage  # equal episodes are equally likely
    chosen = has_advantage & (distinct.cumsum(0) - distinct < EPISODES_MEASURED)
    return _before_the_sure_ending(rollout) & chosen.repeat_interleave(rollout.group_size)[:, None]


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


def _mark_tied_groups(rollout: Rollout) -> tuple[Rollout, dict[str, float]]:
    if rollout.group_size == 1:
        return rollout, {}
    totals = rollout.rewards.sum(1).view(-1, rollout.group_size)
    skipped = torch.zeros_like(totals, dtype=torch.bool) if rollout.skipped is None else rollout.skipped.view_as(totals)
    tied = totals.masked_fill(skipped, -torch.inf).amax(1) <= totals.masked_fill(skipped, torch.inf).amin(1)
    return replace(rollout, tied=tied), {"level_groups": float(tied.double().mean())}


def _require_finite_rewards(rollout: Rollout) -> None:
    if not rollout.rewards.isfinite().all():
        row, t = (~rollout.rewards.isfinite()).nonzero()[0].tolist()
        raise RewardError(
            f"the reward is {float(rollout.rewards[row, t])} at step {t} of episode {row}; it must be finite"
        )
