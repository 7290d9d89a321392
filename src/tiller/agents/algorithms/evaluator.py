"""Measuring an agent on episodes of its own, apart from training."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from tiller.agents.algorithms.limits import Limits
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act, Experience
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.policy import Acting
from tiller.agents.reward.functions import RewardFunction
from tiller.maths.statistics import mean_interval

COPIES = 20
EPISODES_TESTED, EPISODES_FOR_A_LIMIT = 20, 200
LEAST_LEARNED_COST = 0.5
"""A learned cost is never quite 0. From here on, the episode would more likely get the worst rating than the best."""


class EpisodeEvaluator:
    """Tests policies in copies of the environment that training never uses. Every call plays new episodes.

    Two evaluators with the same `seed` and `purpose` get the same starting states. A different `purpose` keeps the
    episodes that stop training apart from those that report on it.
    """

    def __init__(self, spec: EnvSpec, seed: int, purpose: str, episodes: int) -> None:
        self._episodes = episodes
        self._envs = VecEnv.of(spec, seed, purpose, min(episodes, COPIES))

    def skip_to(self, episode: int) -> None:
        self._envs.skip_to(episode)

    def play(self, act: Act, least_steps: int = 0) -> Iterator[Experience]:
        """Yield the episodes, some at a time. More are played if it takes that to reach `least_steps`."""
        left = self._episodes
        while left > 0 or least_steps > 0:
            yield (played := self._envs.play_episodes(act, left if left > 0 else None))
            left, least_steps = left - int(played.ended.sum()), least_steps - len(played.env_rewards)

    def measure_costs(self, limits: Limits, policy: Acting) -> dict[str, Any]:
        """Return the result's "limits": the greedy policy's mean costs, and how often it breaks each limit."""
        totals = np.zeros((0, len(limits.most)))
        for played in self.play(policy.acting()):
            costs = limits.costs(played.transitions, played.costs)
            totals = np.concatenate([totals, np.transpose([np.bincount(played.copy, each) for each in costs.T])])
        figures: dict[str, dict[str, Any]] = {}
        for (name, most), own in zip(limits.most.items(), totals.T, strict=True):
            interval = mean_interval(own.tolist())
            least = LEAST_LEARNED_COST * limits.is_learned(name)
            figures[name] = {
                "limit": most,
                "cost": float(own.mean()),
                "cost_interval": interval and [max(end, 0.0) for end in interval],
            }
            figures[name] |= {"broken": float((own > max(most, least)).mean()), "kept": bool(own.mean() <= most)}
            figures[name] |= {"cost_is": "learned" if least else "the environment's", "tested_on": len(own)}
        return {"limits": figures}

    def measure(
        self, policy: Acting, reward_function: RewardFunction | None = None, random: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """Play the episodes, and return their means.

        Args:
            policy: The agent.
            reward_function: A reward whose mean return to give as "learned_return".
            random: The generator to sample actions with. With None, the policy is greedy.

        Returns:
            The "return" by the task's own reward with no shaping, its interval, the "length", the share that
            "terminated", and the "success_rate" if the task reports success.
        """
        returns: list[float] = []
        successes: list[float] = []
        learned, steps, terminated = 0.0, 0, 0
        for played in self.play(policy.acting(random)):
            returns += np.bincount(played.copy, played.task_rewards).tolist()
            learned += float(reward_function(played.transitions, played.env_rewards).sum()) if reward_function else 0.0
            successes += played.success[played.ended].tolist()
            terminated += int(played.transitions.terminated.sum())
            steps += len(played.env_rewards)
        return {
            "return": fmean(returns),
            "return_interval": mean_interval(returns),
            **({"learned_return": learned / len(returns)} if reward_function else {}),
            "length": steps / len(returns),
            "terminated": terminated / len(returns),
            **({} if np.isnan(successes).all() else {"success_rate": float(np.nansum(successes)) / len(returns)}),
        }
