"""`tiller.LearnedReward`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.envs.spec import Env, require_spaces
from tiller.agents.envs.transitions import Transitions
from tiller.agents.reward.learned import LearnedRewardFunction
from tiller.agents.reward.model import EnvRewardModel, open_env_reward
from tiller.reward.aggregation import Aggregation


class LearnedReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Gives a learned reward in place of the environment's, which is passed on as `info["true_reward"]`.

    The options are those of `tiller train`: weights by `objective`, how to `combine` an ensemble and the `caution`
    to take off it, a `clip` of (low, high), and an `env_weight` for the environment's own reward.
    """

    def __init__(
        self,
        env: Env,
        reward: str | Path | EnvRewardModel,
        *,
        objective: Mapping[str, float] | None = None,
        combine: Literal["mean", "min"] = "mean",
        caution: float = 0.0,
        clip: Sequence[float] = (),
        env_weight: float = 0.0,
    ) -> None:
        options = {
            "objective": objective,
            "combine": combine,
            "caution": caution,
            "clip": clip,
            "env_weight": env_weight,
        }
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True, **options)
        gym.Wrapper.__init__(self, env)
        model = open_env_reward(reward, Aggregation(objective, combine, caution))
        self._observations, self._actions = own = FlatSpace(env.observation_space), FlatSpace(env.action_space)
        require_spaces(own, (model.network.observations, model.network.actions), "the reward model")
        self._reward_function = LearnedRewardFunction(model, clip, env_weight)
        self._last = np.zeros(self._observations.size, self._observations.dtype)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = self._observations.flatten(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, env_rewards, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, self._observations.flatten(observation)
        taken = np.clip([self._actions.flatten(action)], self._actions.low, self._actions.high)
        step = Transitions(before[None], taken, self._last[None], np.array([terminated]))
        reward = float(self._reward_function(step, np.array([float(env_rewards)]))[0])
        return observation, reward, terminated, truncated, {**info, "true_reward": env_rewards}
