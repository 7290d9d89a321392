"""The backflip demo's environment: Gymnasium's Hopper, which may fall and turn over. Its reward is still Hopper's."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation
from numpy.typing import NDArray

HEIGHT, SINE, COSINE = 0, 1, 2


def make(render_mode: str | None = None) -> gym.Env[Any, Any]:
    """The torso's angle grows with every turn, so it is observed as its sine and cosine."""
    options: dict[str, Any] = {"terminate_when_unhealthy": False, "width": 400, "height": 300}
    hopper = gym.make("Hopper-v5", render_mode=render_mode, disable_env_checker=True, **options).unwrapped
    space = gym.spaces.Box(-np.inf, np.inf, (12,), np.float64)
    return TransformObservation(hopper, lambda seen: np.r_[seen[0], np.sin(seen[1]), np.cos(seen[1]), seen[2:]], space)


def turned_back(observations: NDArray[Any], next_observations: NDArray[Any]) -> NDArray[Any]:
    """How far the torso turned backwards in each step, in turns."""
    before, after = (each[:, COSINE] + 1j * each[:, SINE] for each in (observations, next_observations))
    return np.asarray(np.angle(before / after) / (2 * np.pi))
