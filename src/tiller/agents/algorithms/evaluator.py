"""Measuring an agent on episodes of its own, apart from training."""

from statistics import fmean
from typing import Any

import numpy as np

from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.policy import Acting
from tiller.agents.reward.functions import RewardFunction
from tiller.maths.statistics import mean_interval

COPIES = 20
EPISODES_TESTED = 20


class Evaluator:
    """Every call plays new episodes. `purpose` keeps those that stop training apart from those that report on it."""

    def __init__(self, spec: EnvSpec, seed: int, purpose: str, episodes: int) -> None:
        self._episodes = episodes
        self._envs = VecEnv.of(spec, seed, purpose, min(episodes, COPIES))

    def skip_to(self, episode: int) -> None:
        self._envs.skip_to(episode)

    def measure(
        self, policy: Acting, reward_function: RewardFunction | None = None, random: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """`return` is the task's own, with no shaping. With no `random` the policy is greedy."""
        returns: list[float] = []
        successes: list[float] = []
        learned, steps, terminated = 0.0, 0, 0
        while left := self._episodes - len(returns):
            played = self._envs.play_episodes(policy.acting(random), left)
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
