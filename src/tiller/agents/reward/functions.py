"""What an agent can be trained on or judged by, in place of the environment's reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Transitions
from tiller.errors import RewardError, brief


class RewardFunction(Protocol):
    @property
    def revision(self) -> int | None:
        """Changes whenever the same step may get another reward. With None, that may happen at any time."""

    def __call__(self, steps: Transitions, env_rewards: Array) -> Array:
        """From steps, and the environment's rewards for them, to a reward for each."""

    def metrics(self, steps: Transitions) -> dict[str, float]:
        """Signs that its rewards for these steps cannot be trusted."""


@dataclass
class UserRewardFunction:
    """A user's function of (observations, actions, next_observations), which gives a number a step."""

    function: Callable[..., Any]
    role: str
    may_sum: bool = False
    """Whether one number for all the steps will do."""
    revision: int = 0

    def __call__(self, steps: Transitions, env_rewards: Array | None = None) -> Array:
        try:
            given = self.function(steps.observations, steps.actions, steps.next_observations)
            rewards = np.array(given, float).ravel()
        except Exception as error:
            raise RewardError(f"the {self.role}'s function raised {type(error).__name__}: {error}") from error
        if len(rewards) not in (len(steps), self.may_sum or len(steps)) or not np.isfinite(rewards).all():
            raise RewardError(f"the {self.role}'s function should give a finite number a step, not {brief(rewards)}")
        return rewards

    def metrics(self, steps: Transitions) -> dict[str, float]:
        return {}
