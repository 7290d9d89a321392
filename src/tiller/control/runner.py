"""One copy of an environment, stepped by hand, so that no automatic reset can pass for a transition."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tiller.console import notice_once
from tiller.control.spaces import Array
from tiller.control.world import World
from tiller.errors import RewardError, brief
from tiller.optimise.batching import derive_seed


class Runner:
    """Each episode has its own seed. That and the actions so far bring a simulator back to where it was."""

    def __init__(self, world: World, seed: int, purpose: str, copy: int = 0, render: bool = False) -> None:
        self.world, self.env = world, world.make(render)
        self._first_seed = derive_seed(seed, purpose, copy)
        self.episode = -1
        self.reset()

    def reset(self) -> None:
        self.episode += 1
        self._actions: list[Any] = []
        try:
            self.observation, _ = self.env.reset(seed=(self._first_seed + self.episode) % 2**31)
        except Exception as error:
            raise self._failure("reset", error) from error

    def step(self, action: Any) -> tuple[float, bool, bool, Mapping[str, float]]:
        """The reward, whether the task terminated, whether time ran out, and the reward's shaping parts."""
        try:
            self.observation, reward, terminated, truncated, info = self.env.step(action)
            reward = float(reward)
        except Exception as error:
            raise self._failure("step", error) from error
        self._actions.append(action)
        if not math.isfinite(reward):
            raise RewardError(f"{self.world.name} paid {reward} on reaching {brief(self.observation)}")
        if len(self._actions) >= self.world.step_limit and not (terminated or truncated):
            truncated = True
            if not self.world.has_limit:
                notice_once(f"An episode was cut at {len(self._actions)} steps; --max-episode-steps sets the limit.")
        return reward, bool(terminated), bool(truncated), info["shaping"] if self.world.grid else {}

    @property
    def time(self) -> int:
        return len(self._actions)

    def catch_up(self, actions: Array, state: Array, observation: Array) -> None:
        """Take over from a stand-in, which took these actions in this episode."""
        self._actions += list(actions)
        vars(self.env.unwrapped)["state"], self.observation = state, observation

    def state_dict(self) -> dict[str, Any]:
        return {
            "episode": self.episode,
            "actions": [self.world.actions.flatten(action) for action in self._actions],
            "observation": self.world.observations.flatten(self.observation),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Returns whether the episode under way could be brought back."""
        self.episode = state["episode"] - 1
        self.reset()
        ended = any(any(self.step(self.world.actions.restore(np.array(action)))[1:3]) for action in state["actions"])
        if not ended and self.world.observations.flatten(self.observation) == state["observation"]:
            return True
        notice_once(f"{self.world.name} does not repeat itself from a seed, so its episodes start afresh.")
        self.reset()
        return False

    def _failure(self, method: str, error: Exception) -> RewardError:
        return RewardError(f"{method}() of {self.world.name} failed with {type(error).__name__}: {error}")
