"""Implicit Q-learning (Kostrikov et al., 2022), which never asks what an action that nobody recorded is worth.

V(s) is an upper expectile of Q(s, a) over the recorded actions, and so nearly the value of the best of them.
Q(s, a) follows r + γ·V(s′). The policy imitates each recorded step with the weight exp(β·(Q − V)).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.algorithms.replay import normalised_rewards
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import steps_of
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import mlp
from tiller.agents.networks.soft_actor import TwinQ
from tiller.feedback.records import Clip
from tiller.maths.losses import expectile_loss
from tiller.settings.agents import Train
from tiller.training.learner import Update
from tiller.training.optimiser import Optimiser
from tiller.training.seeds import random_numbers

EXPECTILE, SHARPNESS, MOST_WEIGHT = 0.8, 1.0, 50.0
"""β is the `SHARPNESS` over the standard deviation of the advantages, so the reward's units do not matter."""
BATCH, BATCHES_A_TARGET, TARGETS_AN_UPDATE = 256, 10, 25
N_STEP, TARGET_RATE = 3, 0.02
LEAST_LOG_STD = -2.0


class ImplicitQLearning:
    """A `Learner` that trains `agent` on recorded episodes. `rewards`, `[steps]`, are for their steps end to end."""

    def __init__(self, agent: ActorCritic, episodes: Sequence[Clip], rewards: Array, settings: Train) -> None:
        assert settings.lr and settings.steps and settings.gamma is not None
        self._agent, self._seed, self._total = agent, settings.seed, settings.steps
        self._steps = steps = steps_of(episodes)
        self._samples = agent.as_samples(steps.actions).to(agent.device)
        choices = torch.from_numpy(agent.actions.encode(steps.actions)[:, agent.quantities :]).to(self._samples)
        self._actions = torch.cat([self._samples[:, : agent.quantities], choices], 1)
        self._returns, self._discounts, self._last = _n_step(
            episodes, normalised_rewards(rewards, steps.terminated), settings.gamma
        )

        widths = agent.architecture.widths
        self._q = TwinQ(agent.width + self._actions.shape[1], widths).to(agent.device)
        self._target = deepcopy(self._q).requires_grad_(False)
        self._v = mlp(agent.width, widths, 1, nn.ReLU).to(agent.device)
        groups = agent.actor_parameters(), self._q.parameters(), self._v.parameters()
        self._optimiser = Optimiser(*((each, settings.lr) for each in groups), max_grad_norm=settings.max_grad_norm)
        self._done = 0

    def update(self, step: int) -> Update:
        random, logged = random_numbers(self._seed, "offline", step), defaultdict(list)
        for _ in range(TARGETS_AN_UPDATE):
            if count := min(BATCHES_A_TARGET, self._total - self._done):
                for name, value in self._learn(random.integers(len(self._steps), size=count * BATCH)):
                    logged[name].append(value)
        return Update({name: fmean(values) for name, values in logged.items()}, done=self._done)

    def _learn(self, rows: Array) -> Iterator[tuple[str, float]]:
        """Take a gradient step on each batch in `rows`, and yield its metrics.

        A small network's time goes on calls, so the targets of all the batches are computed at once.
        """
        agent, steps = self._agent, self._steps
        with torch.no_grad():
            features, actions = agent.features(steps.observations[rows]), self._actions[rows]
            best = self._target(features, actions).amin(0)
            after = self._v(agent.features(steps.next_observations[self._last[rows]]))[:, 0]
            targets = self._returns[rows].to(after) + self._discounts[rows].to(after) * after
            advantages = best - self._v(features)[:, 0]
            weights = (SHARPNESS * advantages / advantages.std().clamp(min=1e-12)).exp().clamp(max=MOST_WEIGHT)
            weights = weights / weights.mean().clamp(min=1e-12)
        for start in range(0, len(rows), BATCH):
            own = slice(start, start + BATCH)
            seen = agent.features(steps.observations[rows[own]]) if agent.encoders else features[own]
            loss = (weights[own] * agent.imitation_loss(seen, self._samples[rows[own]])).mean()
            value_loss = expectile_loss(best[own] - self._v(features[own])[:, 0], EXPECTILE).mean()
            value_loss = value_loss + (self._q(features[own], actions[own]) - targets[own]).square().mean()
            (loss + value_loss).backward()
            yield "grad_norm", self._optimiser.step(min(1.0, 2 * (1 - self._done / self._total)))
            yield from (("loss", loss.item()), ("value_loss", value_loss.item()))
            agent.log_std.data.clamp_(min=LEAST_LOG_STD)
            self._done += 1
        for follower, weight in zip(self._target.parameters(), self._q.parameters(), strict=True):
            follower.lerp_(weight.detach(), 1 - (1 - TARGET_RATE) ** BATCHES_A_TARGET)

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._optimiser.state_dict(), "target": self._target.state_dict(), "done": self._done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        self._target.load_state_dict(state["target"])
        self._done = state["done"]


def _n_step(episodes: Sequence[Clip], rewards: Array, gamma: float) -> tuple[Tensor, Tensor, Array]:
    """For each step, Σ_k γ^k·r_k over up to `N_STEP` steps, the weight of what they reach, and the last one's row."""
    lengths, first = [each.length for each in episodes], np.arange(len(rewards))
    ends = np.repeat(np.cumsum(lengths) - 1, lengths)
    last = np.minimum(first + N_STEP - 1, ends)
    total = sum(gamma**k * rewards[np.minimum(first + k, last)] * (first + k <= last) for k in range(N_STEP))
    goes_on = (last < ends) | ~np.repeat([bool(each.terminated) for each in episodes], lengths)
    return torch.from_numpy(total), torch.from_numpy(gamma ** (last - first + 1.0) * goes_on), last
