"""`tiller.LearnedReward`, which lets any RL library train on a reward model."""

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
    """A Gymnasium wrapper that replaces an environment's reward with a reward model's.

    Use it to train with another library, such as Stable-Baselines3. The reward of a step is the model's score, held
    within `clip`, plus `env_weight` times the environment's own reward. That own reward is passed on as
    `info["true_reward"]`.

    Example:
        ```python
        env = tiller.LearnedReward(gymnasium.make("Pendulum-v1"), "runs/reward")
        ```

    Args:
        env: The environment. Its observations and actions must be those that the model was fitted to.
        reward: A run of `tiller fit`, or a model from `tiller.load_reward`.
        objective: Fixed weights by objective, in place of the learned ones. An objective that is left out gets 1.
        combine: Whether to take the mean or the minimum of the ensemble's scores.
        caution: How many standard deviations of the ensemble's scores to subtract.
        clip: Bounds `(low, high)` on the model's score for a step. By default there are none.
        env_weight: How much of the environment's own reward to add.

    Raises:
        TillerError: If `reward` is no reward model for an environment, or was fitted to other spaces.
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
        """Begin an episode. Call it before the first `step`.

        Args:
            seed: Passed on to the environment.
            options: Passed on to the environment.

        Returns:
            The environment's first observation and its `info`, unchanged.
        """
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = self._observations.flatten(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take one step in the environment, and score it with the reward model.

        Args:
            action: A value of the action space. If it is out of bounds, the model scores the nearest valid action.

        Returns:
            Gymnasium's `(observation, reward, terminated, truncated, info)`. The reward is the learned one, and
            `info["true_reward"]` is the environment's.
        """
        observation, env_rewards, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, self._observations.flatten(observation)
        taken = np.clip([self._actions.flatten(action)], self._actions.low, self._actions.high)
        step = Transitions(before[None], taken, self._last[None], np.array([terminated]))
        reward = float(self._reward_function(step, np.array([float(env_rewards)]))[0])
        return observation, reward, terminated, truncated, {**info, "true_reward": env_rewards}
