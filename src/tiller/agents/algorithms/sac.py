"""Soft actor-critic (Haarnoja et al., 2018), with returns over a few steps."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.algorithms.learner import share_left
from tiller.agents.algorithms.limits import Limits
from tiller.agents.algorithms.replay import NStepReturns, ReplayBuffer, normalised_rewards
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.statistics import EpisodeStatistics
from tiller.agents.envs.transitions import Transitions
from tiller.agents.envs.vector import VecEnv
from tiller.agents.exploration.noise import CorrelatedNoise
from tiller.agents.networks.soft_actor import SoftActor, TwinQ
from tiller.agents.reward.functions import RewardFunction
from tiller.maths.soft_values import soft_policy_loss, soft_target, temperature_loss
from tiller.settings.agents import Train
from tiller.training.learner import Update
from tiller.training.optimiser import Optimiser
from tiller.training.seeds import random_numbers, seeded

STEPS_A_COPY = 64
WARM_UP_SHARE, LONGEST_WARM_UP = 0.1, 10_000
WARM_UP_CORRELATION, CORRELATION = 40, 2
"""The longest time for which a copy's noise lasts, in steps."""
BATCHES_A_TARGET, BATCHES_AN_ACTOR_STEP = 16, 4
"""A small network's time goes on calls and not on arithmetic, so targets are computed for many batches at once."""
RESTARTING_WARM_UPS, RESTARTING_SHARE, RESTART_CHANCE = 5, 0.75, 0.4
TARGET_RATE = 0.01
FIRST_ALPHA, ALPHA_RATE = 0.01, 1e-2
ENTROPY_AN_ACTION = -0.5


class Sac:
    """An `AgentAlgorithm` whose update plays a few steps in every copy, and then learns from the replay buffer.

    Nothing is learned during the warm-up. A policy that was `trained_before` then waits as long again for its critic.
    """

    def __init__(
        self,
        actor: SoftActor,
        envs: VecEnv,
        reward_function: RewardFunction | None,
        settings: Train,
        trained_before: bool,
        limits: Limits,
    ) -> None:
        assert settings.lr and settings.gamma is not None
        self._actor, self._envs, self._reward_function, self._settings = actor, envs, reward_function, settings
        self._gamma, self._limits = settings.gamma, limits
        self._critic = TwinQ(actor.width + actor.actions.size, actor.architecture.widths).to(actor.device)
        self._target = deepcopy(self._critic).requires_grad_(False)
        self._log_alpha = nn.Parameter(torch.tensor(math.log(FIRST_ALPHA), device=actor.device))
        critic_weights = [*self._critic.parameters(), *actor.encoders.parameters()]
        self._critic_optimiser = Optimiser((critic_weights, settings.lr), max_grad_norm=settings.max_grad_norm)
        groups = (actor.actor.parameters(), settings.lr), ([self._log_alpha], ALPHA_RATE)
        self._actor_optimiser = Optimiser(*groups, max_grad_norm=settings.max_grad_norm)
        self._buffer = ReplayBuffer(actor.observations, actor.actions, envs.copies, len(limits.most))
        self._warm_up = min(WARM_UP_SHARE * (settings.steps or math.inf), LONGEST_WARM_UP)
        self._actor_waits = (1 + trained_before) * self._warm_up
        self._revision: int | None = None
        self.longest_update = STEPS_A_COPY * envs.copies
        self.statistics = EpisodeStatistics(envs.copies)
        self.taken: Transitions | None = None

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update:
        random = random_numbers(self._settings.seed, "acting", step)
        rate_scale = min(1.0, 2 * share_left(self.statistics, steps_left, episodes_left))
        played = self._collect(math.ceil(min(STEPS_A_COPY, steps_left / self._envs.copies)), random)
        self._restart_early(random)
        metrics = self.statistics.metrics()
        if self.statistics.steps < self._warm_up:
            return Update(metrics)

        began, settings, rewards = time.perf_counter(), self._settings, self._scaled_rewards()
        generator, logged = seeded(settings.seed, "learning", step), defaultdict(list)
        for _ in range(math.ceil(played / settings.steps_per_update / BATCHES_A_TARGET)):
            returns = self._buffer.sample(
                BATCHES_A_TARGET * settings.batch_size, settings.n_step, self._gamma, rewards, random
            )
            with _without_denormals():
                for name, value in self._learn(returns, generator, rate_scale):
                    logged[name].append(value)
        metrics |= {name: fmean(values) for name, values in logged.items()}
        return Update(
            {**metrics, "temperature": math.exp(self._log_alpha.item()), "seconds_update": time.perf_counter() - began}
        )

    def _collect(self, steps: int, random: np.random.Generator) -> int:
        noise = CorrelatedNoise(random, WARM_UP_CORRELATION if self.statistics.steps < self._warm_up else CORRELATION)
        played, function = self._envs.play_steps(self._actor.acting(noise), steps), self._reward_function
        self.taken = played.transitions
        rewards = played.env_rewards if function is None else function(self.taken, played.env_rewards)
        self._actor.adapt(self.taken.observations)
        costs = self._limits.costs(self.taken, played.costs)
        self.statistics.add_played(played, rewards, **self._limits.by_name(costs))
        self._buffer.add(played, rewards, costs)
        if function and (function.revision is None or function.revision != self._revision):
            self._buffer.relabel(function, self._limits)
            self._revision = function.revision
        self._limits.update_units(self._buffer["rewards"], self._buffer["costs"], self.statistics.episodes)
        return len(rewards)

    def _restart_early(self, random: np.random.Generator) -> None:
        """Early in training, restart some copies at random. The last few, whose noise lasts longest, play on.

        A new policy soon gets stuck, as a body does on its back, and would then learn mostly about being there.
        """
        if self.statistics.steps < RESTARTING_WARM_UPS * self._warm_up:
            copies = self._envs.copies
            chosen = (random.random(copies) < RESTART_CHANCE) & (np.arange(copies) < int(RESTARTING_SHARE * copies))
            for part in self._buffer, self.statistics:
                part.abandon(chosen)
            self._envs.restart(chosen)

    def _scaled_rewards(self) -> Array:
        buffer = self._buffer
        return normalised_rewards(buffer["rewards"], buffer["terminated"], buffer["costs"] @ self._limits.prices)

    def _learn(
        self, returns: NStepReturns, generator: torch.Generator, rate_scale: float
    ) -> Iterator[tuple[str, float]]:
        actor, size = self._actor, self._settings.batch_size

        def draw(features: Tensor) -> tuple[Tensor, Tensor]:
            return actor.draw(
                features, torch.randn(len(features), actor.actions.size, generator=generator).to(features)
            )

        with torch.no_grad():
            alpha, next_q, next_log_probs = self._log_alpha.exp(), [], []
            for reached in torch.from_numpy(returns.reached).split(4 * size):
                samples, log_probs = draw(features := actor.features(reached))
                next_q.append(self._target(features, samples))
                next_log_probs.append(log_probs)
            rewards, discounts = (torch.from_numpy(each).to(alpha) for each in (returns.rewards, returns.discounts))
            targets = soft_target(rewards, discounts, torch.cat(next_q, 1), torch.cat(next_log_probs), alpha)

        # With no encoder, nothing on the way to the features is learned, so they too are computed at once.
        seen = torch.from_numpy(returns.observations) if actor.encoders else actor.features(returns.observations)
        taken = actor.as_samples(returns.actions).to(actor.device)
        batches = zip(seen.split(size), taken.split(size), targets.split(size), strict=True)
        for number, (inputs, samples, target) in enumerate(batches, 1):
            features = actor.features(inputs) if actor.encoders else inputs
            value_loss = nn.functional.mse_loss(self._critic(features, samples), target.expand(2, -1))
            value_loss.backward()
            self._critic_optimiser.step(rate_scale)
            yield "value_loss", value_loss.item()
            if number % BATCHES_AN_ACTOR_STEP == 0 and self.statistics.steps >= self._actor_waits:
                samples, log_probs = draw(features.detach())
                loss = soft_policy_loss(self._critic(features.detach(), samples, frozen=True), log_probs, alpha)
                entropy = -log_probs.mean()
                (loss + temperature_loss(self._log_alpha, entropy, ENTROPY_AN_ACTION * actor.actions.size)).backward()
                yield "grad_norm", self._actor_optimiser.step(rate_scale)
                yield from (("loss", loss.item()), ("entropy", entropy.item()))

        for follower, weight in zip(self._target.parameters(), self._critic.parameters(), strict=True):
            follower.lerp_(weight.detach(), 1 - (1 - TARGET_RATE) ** BATCHES_A_TARGET)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimisers": [self._critic_optimiser.state_dict(), self._actor_optimiser.state_dict()],
            "target": self._target.state_dict(),
            "scale": self._actor.extractor.statistics.state_dict(),
            "buffer": self._buffer.state_dict(),
            "schedule": [self._warm_up, self._actor_waits],
            "revision": self._revision,
            "envs": self._envs.state_dict(),
            "statistics": self.statistics.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for optimiser, saved in zip((self._critic_optimiser, self._actor_optimiser), state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self._target.load_state_dict(state["target"])
        self._actor.extractor.statistics.load_state_dict(state["scale"])
        (self._warm_up, self._actor_waits), self._revision = state["schedule"], state["revision"]
        restored = self._envs.load_state_dict(state["envs"])
        self._buffer.load_state_dict(state["buffer"])
        self._buffer.abandon(~np.array(restored))
        self.statistics.load_state_dict(state["statistics"], restored)


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Flush denormal numbers to 0. Adam's moments for a dead ReLU decay into them, and a CPU is very slow with them."""
    was_on = bool(torch.tensor(1e-40) == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)
