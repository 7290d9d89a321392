"""One copy of an environment, with episodes that can be played again."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act
from tiller.console import notice_once
from tiller.errors import RewardError, brief
from tiller.training.seeds import derive_seed

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class SeededEnv(gym.Wrapper[Any, Any, Any, Any]):
    """One copy of an environment, in which each episode has a seed of its own.

    That seed and the actions so far bring a simulator back to where it was, which is how checkpoints and films work.
    The wrapper also enforces the step limit and checks each reward. A step's `info` holds only its shaping terms.

    Args:
        spec: The environment.
        seed: The run's seed.
        purpose: A name such as "training" or "test". Each purpose gets other episodes.
        copy: The number of this copy. Each copy gets other episodes too.
        render: Whether it must be able to draw itself.

    Attributes:
        mask: The options that are allowed in the present state, if the environment says.
        success: What the latest step gave as `is_success`, if anything.
    """

    def __init__(self, spec: EnvSpec, seed: int, purpose: str, copy: int = 0, render: bool = False) -> None:
        super().__init__(spec.make(render))
        self.env_spec = spec
        self._first_seed = derive_seed(seed, purpose, copy)
        self.episode = -1
        self.observation: Any = None
        self.mask: Array | None = None
        self.success: bool | None = None
        self.costs = [0.0] * len(spec.costs)
        self._actions: list[Any] = []

    @property
    def time(self) -> int:
        return len(self._actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.episode += 1
        self._actions = []
        try:
            self.observation, info = self.env.reset(seed=(self._first_seed + self.episode) % 2**31)
        except Exception as error:
            raise self._failure("reset", error) from error
        self._read(info)
        return self.observation, {}

    def step(self, action: Any) -> StepResult:
        spec = self.env_spec
        try:
            self.observation, given, terminated, truncated, info = self.env.step(action)
            reward, self.costs = float(given), [float(info.get(name, 0)) for name in spec.costs]
        except Exception as error:
            raise self._failure("step", error) from error
        self._actions.append(action)
        self._read(info)
        if truncated and not terminated and self.time < (spec.asked_limit or 0):
            notice_once(f"{spec.name} cuts episodes short by itself, and --max-episode-steps cannot lift that limit.")
        if not math.isfinite(reward):
            raise RewardError(f"{spec.name} gave the reward {reward} on reaching {brief(self.observation)}")
        if len(self._actions) >= spec.step_limit and not (terminated or truncated):
            truncated = True
            if not spec.has_limit:
                notice_once(f"An episode was cut at {self.time} steps; --max-episode-steps sets the limit.")
        return self.observation, reward, bool(terminated), bool(truncated), spec.hooks.shaping(info)

    def choose(self, act: Act) -> Any:
        """A policy's action for the present observation."""
        seen = self.env_spec.observations.flatten(self.observation)[None]
        return self.env_spec.actions.restore(act(seen, None if self.mask is None else self.mask[None])[0])

    def state_dict(self) -> dict[str, Any]:
        return {
            "episode": self.episode,
            "actions": [self.env_spec.actions.flatten(action).tolist() for action in self._actions],
            "observation": self.env_spec.observations.flatten(self.observation).tolist(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> bool:
        """Replay the saved episode, and return whether that reached the saved observation."""
        self.episode = state["episode"] - 1
        self.reset()
        if self._replay(state["actions"]) and self.state_dict()["observation"] == state["observation"]:
            return True
        notice_once(f"{self.env_spec.name} does not repeat itself from a seed, so its episodes start afresh.")
        self.reset()
        return False

    def _replay(self, actions: Sequence[Sequence[float]]) -> bool:
        """Take these actions, and return whether the episode is still going."""
        for action in actions:
            _, _, terminated, truncated, _ = self.step(self.env_spec.actions.restore(np.array(action, float)))
            if terminated or truncated:
                return False
        return True

    def _read(self, info: Any) -> None:
        if not info:
            self.mask = self.success = None
            return
        actions, mask, success = self.env_spec.actions, info.get("action_mask"), info.get("is_success")
        self.success = None if success is None else bool(success)
        self.mask = actions.allowed(actions.flags(mask)) if mask is not None and actions.choices else None
        if mask is not None and self.mask is None:
            notice_once(f'info["action_mask"] is not used: it should have a flag for each option of {actions.space}.')

    def _failure(self, method: str, error: Exception) -> RewardError:
        return RewardError(f"{method}() of {self.env_spec.name} failed with {type(error).__name__}: {error}")
