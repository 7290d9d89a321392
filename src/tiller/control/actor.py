"""An agent and its environments in the policy loop."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiller.control.agent import Agent, RunningScale
from tiller.control.collection import Experience, play
from tiller.control.runner import Runner
from tiller.control.spaces import Array
from tiller.control.transitions import Payer, Tally, Transitions
from tiller.control.world import World
from tiller.maths.returns import reward_to_go
from tiller.optimise.batching import random_numbers
from tiller.optimise.rollout import Evaluation, Rollout


class ControlActor:
    """A rollout is `steps` steps in each copy, or with None, one whole episode in each."""

    def __init__(
        self,
        agent: Agent,
        world: World,
        copies: int,
        steps: int | None,
        payer: Payer | None,
        gamma: float,
        uses_critic: bool,
        seed: int,
    ) -> None:
        self._agent, self._steps, self._payer = agent, steps, payer
        self._gamma, self._uses_critic, self._seed = gamma, uses_critic, seed
        self._runners = [Runner(world, seed, "training", copy) for copy in range(copies)]
        self._returns = RunningScale(1)
        self._last_seen = torch.zeros(0, world.observations.size, dtype=torch.float64)
        self.tally = Tally(copies)
        self.taken: Transitions | None = None
        self.episodes_left: int | None = None

    def collect(self, step: int) -> Rollout:
        agent, draws = self._agent, []
        # The scale moves only here, so that acting, learning and the saved policy all see the same inputs.
        if len(self._last_seen):
            agent.adapt(self._last_seen.numpy())
        draw = agent.sampler(random_numbers(self._seed, "acting", step))

        def choose(observations: Array) -> Array:
            draws.append(draw(observations))
            return agent.as_actions(draws[-1])

        played = play(self._runners[: None if self._steps else self.episodes_left], choose, self._steps)
        taken = self.taken = played.transitions
        self._last_seen = torch.from_numpy(taken.observations)
        if not agent.scale.count:  # a new policy ignores its inputs, so their first scale changes nothing it did
            agent.adapt(taken.observations)
        rewards = played.paid if self._payer is None else self._payer(taken, played.paid)
        self._count(played, rewards)

        def block(values: Any) -> Tensor:
            flat = torch.as_tensor(values)
            padded = flat.new_zeros(played.copy.max() + 1, played.time.max() + 1, *flat.shape[1:])
            padded[played.copy, played.time] = flat
            return padded

        inputs, drawn = agent.inputs(taken.observations), torch.from_numpy(np.concatenate(draws))
        mask, scaled, values, next_values = block(np.ones(len(taken), bool)), block(rewards), None, None
        with torch.no_grad():
            log_probs = agent.judge(inputs, drawn)[0]
            if self._uses_critic:
                # After a time limit the next value is that of the episode's own last observation.
                following = agent.inputs(taken.next_observations)
                values, next_values = (block(agent.critic(each)[:, 0]) for each in (inputs, following))
                ends = block(taken.terminated | played.truncated)
                self._returns.update(reward_to_go(scaled, self._gamma, ends)[mask][:, None])
                scaled = scaled / self.reward_scale
        return Rollout(
            rewards=scaled.float(),
            mask=mask,
            terminated=block(taken.terminated),
            truncated=block(played.truncated),
            log_probs=block(log_probs),
            values=values,
            next_values=next_values,
            inputs=(block(inputs).flatten(0, 1), block(drawn).flatten(0, 1)),
            metrics=self.tally.metrics(),
        )

    @property
    def reward_scale(self) -> float:
        """The critic works in this unit, the typical size of a return, so that any reward suits its learning rate."""
        return float((self._returns.variance + self._returns.mean.square()).sqrt()) or 1.0

    def evaluate(self, rollout: Rollout, steps: Tensor) -> Iterator[Evaluation]:
        inputs, draws = (each.index_select(0, steps) for each in rollout.inputs)
        values = self._agent.critic(inputs)[:, 0] if self._uses_critic else None
        yield Evaluation(steps, *self._agent.judge(inputs, draws), values)

    def _count(self, played: Experience, rewards: Array) -> None:
        ends = played.transitions.terminated | played.truncated
        for copy in range(played.copy.max() + 1):
            own = np.flatnonzero(played.copy == copy)
            shaping = [played.shaping[at] for at in own.tolist()]
            self.tally.add(copy, rewards[own], played.paid[own], shaping, ends[own])

    def state_dict(self) -> dict[str, Any]:
        return {
            "scales": [self._agent.scale.state_dict(), self._returns.state_dict()],
            "last_seen": self._last_seen,
            "runners": [runner.state_dict() for runner in self._runners],
            "tally": self.tally.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for scale, saved in zip((self._agent.scale, self._returns), state["scales"], strict=True):
            scale.load_state_dict(saved)
        self._last_seen = state["last_seen"]
        restored = [each.load_state_dict(saved) for each, saved in zip(self._runners, state["runners"], strict=True)]
        self.tally.load_state_dict(state["tally"], restored)
