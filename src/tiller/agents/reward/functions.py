"""What an agent can be trained on or judged by, in place of the environment's reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Transitions
from tiller.errors import RewardError, brief


class RewardFunction(Protocol):
    """A reward for each step of a batch, from a reward model or from the user's code."""

    @property
    def revision(self) -> int | None:
        """A number that changes whenever the same step may get another reward, so that stored rewards are renewed.

        With None, that may happen at any time.
        """

    def __call__(self, steps: Transitions, env_rewards: Array) -> Array:
        """Return the reward of each step, `[steps]`. `env_rewards`, `[steps]`, are the environment's own."""

    def metrics(self, steps: Transitions) -> dict[str, float]:
        """Return metrics that tell the guard how far these steps are from what the reward was fitted to, if any."""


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
