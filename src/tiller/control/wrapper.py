"""`tiller.LearnedReward`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from tiller.control.reward_model import EnvRewardModel, LearnedPay
from tiller.control.reward_network import CARD, RewardNetwork
from tiller.control.transitions import Transitions
from tiller.control.world import Env, require_spaces
from tiller.errors import TillerError
from tiller.reward.blend import Blend
from tiller.runs.folder import locate_model


def open_env_reward(reward: Any, blend: Blend) -> EnvRewardModel:
    """`reward` is a run's name or a loaded model, which keeps its own blend unless another is asked for."""
    if isinstance(reward, EnvRewardModel):
        return reward if blend == Blend() else EnvRewardModel(reward._network, blend)
    folder = Path(locate_model(reward, "reward")[0]) if isinstance(reward, str | Path) else None
    if folder is None or not (folder / CARD).exists():
        cause = "there is no such folder" if folder and not folder.exists() else "make one with tiller fit --env"
        raise TillerError(f"{reward} is not an environment's reward model: {cause}")
    return EnvRewardModel(RewardNetwork.load(folder), blend)


class LearnedReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Pays a learned reward in place of the environment's, which is passed on as `info["true_reward"]`.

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
        model = open_env_reward(reward, Blend(objective, combine, caution))
        self._observations, self._actions = model._network.observations, model._network.actions
        require_spaces(env, self._observations, self._actions, "the reward model")
        self._pay = LearnedPay(model, clip, env_weight)
        self._last: list[float] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = self._observations.flatten(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, paid, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, self._observations.flatten(observation)
        taken = np.clip([self._actions.flatten(action)], self._actions.low, self._actions.high)
        step = Transitions(np.array([before], float), taken, np.array([self._last], float), np.array([terminated]))
        reward = float(self._pay(step, np.array([float(paid)]))[0])
        return observation, reward, terminated, truncated, {**info, "true_reward": paid}
