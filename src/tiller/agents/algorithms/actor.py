"""An agent and its environments in the policy loop."""

from collections import deque
from collections.abc import Iterator, Mapping
from statistics import median_low
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiller.agents.algorithms.limits import Limits
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.statistics import EpisodeStatistics
from tiller.agents.envs.transitions import Experience, Transitions
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.reward.functions import RewardFunction
from tiller.maths.returns import reward_to_go
from tiller.training.rollout import Evaluation, Rollout
from tiller.training.seeds import random_numbers

ENCODED_AT_ONCE, ROLLOUTS_RECALLED = 256, 25


class AgentActor:
    """The `Actor` of an agent, which collects rollouts for PPO and REINFORCE and evaluates them again for each update.

    Args:
        agent: The policy and its critic.
        envs: The copies of the environment.
        steps: The steps that each copy takes for a rollout. With None, each plays one whole episode.
        reward_function: The reward to train on, or None for the environment's own.
        gamma: The discount, which sets the scale of the returns.
        uses_critic: Whether the algorithm needs values.
        seed: Decides the actions that are sampled.
        limits: Any costs whose prices are taken off the reward.
    """

    def __init__(
        self,
        agent: ActorCritic,
        envs: VecEnv,
        steps: int | None,
        reward_function: RewardFunction | None,
        gamma: float,
        uses_critic: bool,
        seed: int,
        limits: Limits | None = None,
    ) -> None:
        self._agent, self._steps, self._reward_function = agent, steps, reward_function
        self._gamma, self._uses_critic, self._seed = gamma, uses_critic, seed
        self._envs, self._limits = envs, limits or Limits({})
        self._return_sizes = deque[float](maxlen=ROLLOUTS_RECALLED)
        self._last_seen = torch.zeros(0, agent.observations.size, dtype=torch.float64)
        self.statistics = EpisodeStatistics(envs.copies)
        self.taken: Transitions | None = None
        self.episodes_left: int | None = None

    def collect(self, step: int) -> Rollout:
        agent = self._agent
        # The inputs' scale moves only here, so that acting, learning and the saved policy all see the same inputs.
        if len(self._last_seen):
            agent.adapt(self._last_seen.numpy())
        played, samples = self._play(step)
        taken = self.taken = played.transitions
        self._last_seen = observations = torch.from_numpy(taken.observations)
        if not agent.extractor.statistics.count:  # a new policy ignores its inputs, so this changes nothing that it did
            agent.adapt(taken.observations)
        rewards = (
            played.env_rewards if self._reward_function is None else self._reward_function(taken, played.env_rewards)
        )
        costs = self._limits.costs(taken, played.costs)
        self.statistics.add_played(played, rewards, **self._limits.by_name(costs))
        self._limits.update_units(rewards, costs, int(played.ended.sum()))
        rewards = rewards - costs @ self._limits.prices
        agent.expects_masks |= played.masks is not None

        def padded(values: Any) -> Tensor:
            """From a row a step to `[copies, time]`."""
            flat = torch.as_tensor(values).cpu()
            block = flat.new_zeros(played.copy.max() + 1, played.time.max() + 1, *flat.shape[1:])
            block[played.copy, played.time] = flat
            return block

        mask, scaled, values, next_values = padded(np.ones(len(taken), bool)), padded(rewards), None, None
        with torch.no_grad():
            features = self._features(observations)
            log_probs = agent.distribution(features, played.masks).log_prob(samples.to(agent.device))
            if self._uses_critic:
                values = padded(agent.value(features))
                # After a time limit the next value is that of the episode's own last observation.
                next_values = padded(agent.value(self._features(torch.from_numpy(taken.next_observations))))
                if size := float(reward_to_go(scaled, self._gamma, padded(played.ended))[mask].square().mean().sqrt()):
                    self._return_sizes.append(size)
                scaled = scaled / self.reward_scale
        inputs = observations if agent.encoders else features, samples, played.masks
        return Rollout(
            rewards=scaled.float(),
            mask=mask,
            terminated=padded(taken.terminated),
            truncated=padded(played.truncated),
            sampler_log_probs=(drawn := padded(log_probs)),
            trainer_log_probs=drawn,
            values=values,
            next_values=next_values,
            inputs=[padded(each).flatten(0, 1).to(agent.device) for each in inputs if each is not None],
            metrics=self.statistics.metrics(),
        )

    @property
    def reward_scale(self) -> float:
        """The critic works in this unit, the typical size of a return, so that any reward suits its learning rate.

        It is a median over rollouts. After one huge reward, a mean would make all the others too small to learn from.
        """
        return median_low(self._return_sizes or [1.0])

    def evaluate(self, rollout: Rollout, steps: Tensor) -> Iterator[Evaluation]:
        """Yield the present policy's log-probabilities, entropies and values for some `steps` of a rollout.

        With no encoder, nothing on the way to the features is learned, so they are kept from the rollout.
        """
        agent = self._agent
        seen, samples, *masks = (each.index_select(0, steps.to(agent.device)) for each in rollout.inputs)
        features = agent.features(seen) if agent.encoders else seen
        distribution = agent.distribution(features, *masks)
        values = agent.value(features) if self._uses_critic else None
        yield Evaluation(
            steps, distribution.log_prob(samples), distribution.entropy(), values, distribution.forbidden_loss()
        )

    def _play(self, step: int) -> tuple[Experience, Tensor]:
        """Play one rollout, and return it with the unclipped samples from which its actions were made."""
        random, samples = random_numbers(self._seed, "acting", step), []

        def act(observations: Array, masks: Array | None = None) -> Array:
            samples.append(self._agent.sample(observations, random, masks))
            return self._agent.as_actions(samples[-1])

        if self._steps:
            played = self._envs.play_steps(act, self._steps)
        else:
            played = self._envs.play_episodes(act, self.episodes_left)
        return played, torch.from_numpy(np.concatenate(samples))

    def _features(self, observations: Tensor) -> Tensor:
        parts = observations.split(ENCODED_AT_ONCE) if self._agent.encoders else [observations]
        return torch.cat([self._agent.features(part) for part in parts])

    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint must hold. The keys are fixed by the run folder's format."""
        return {
            "scales": [self._agent.extractor.statistics.state_dict()],
            "return_sizes": list(self._return_sizes),
            "last_seen": self._last_seen,
            "runners": self._envs.state_dict(),
            "tally": self.statistics.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        of_inputs, *of_returns = state["scales"]  # earlier releases kept the mean and variance of all returns
        self._agent.extractor.statistics.load_state_dict(of_inputs)
        earlier = (float((each["variance"] + each["mean"].square()).sqrt()) or 1.0 for each in of_returns)
        self._return_sizes.extend(state.get("return_sizes", earlier))
        self._last_seen = state["last_seen"]
        self.statistics.load_state_dict(state["tally"], self._envs.load_state_dict(state["runners"]))
