"""What is measured of an agent in training beside its reward: doubts about that reward, and a judge's opinion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiller.control.evaluation import Examiner
from tiller.control.policy import Chooser
from tiller.control.reward_model import LearnedPay
from tiller.control.spaces import Array
from tiller.control.transitions import Payer, Transitions
from tiller.errors import RewardError, brief
from tiller.optimise.batching import random_numbers

STEPS_LOOKED_AT = 256
JUDGINGS, EPISODES_JUDGED = 30, 5


@dataclass
class FunctionPay:
    """A user's function of (observations, actions, next_observations), which gives a number a step."""

    function: Callable[..., Any]
    role: str
    may_sum: bool = False
    """Whether one number for all the steps will do."""
    revision: int = 0

    def __call__(self, steps: Transitions, paid: Array | None = None) -> Array:
        try:
            given = self.function(steps.observations, steps.actions, steps.next_observations)
            rewards = np.array(given, float).ravel()
        except Exception as error:
            raise RewardError(f"the {self.role}'s function raised {type(error).__name__}: {error}") from error
        if len(rewards) not in (len(steps), self.may_sum or len(steps)) or not np.isfinite(rewards).all():
            raise RewardError(f"the {self.role}'s function should give a finite number a step, not {brief(rewards)}")
        return rewards


@dataclass(frozen=True)
class Watch:
    chooser: Chooser
    pay: LearnedPay | None
    judge: Payer | None
    examiner: Examiner | None

    def measure(self, step: int, taken: Transitions | None, before: float, after: float) -> dict[str, float]:
        """`taken` are an update's steps, and `before` and `after` the shares of the budget that were spent by then."""
        metrics = {}
        if self.pay and taken:
            rows = np.linspace(0, len(taken) - 1, min(len(taken), STEPS_LOOKED_AT)).astype(int)
            metrics = self.pay.doubts(taken.at(rows))
        early = step & (step + 1) == 0  # updates 1, 2, 4, …, where learning is quickest
        if self.judge and self.examiner and (early or int(after * JUDGINGS) > int(before * JUDGINGS)):
            self.examiner.skip_to(step)
            # Actions are drawn, as they were for the reward that this is compared with.
            drawn = random_numbers(0, "judging", step)
            metrics["judge"] = self.examiner.measure(self.chooser, self.judge, drawn)["learned_return"]
        return metrics
