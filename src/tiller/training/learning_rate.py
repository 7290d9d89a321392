"""The learning rate over a run: its schedule, and the control that holds each update to a budget of KL.

A fixed rate moves a policy too far in Adam's first steps, and too little later on. How far a rate moves it also
depends on the model, the adapter and the task. So each update is measured, in KL from the policy before it.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

FIRST, SLOWEST, FASTEST = 0.25, 0.05, 3.0
"""As multiples of the given rate. Rounding alone looks like some KL, and must not bring training to a halt."""
MOST_GROWTH = 2.0
MOST_OVERSHOOT = 2.0
"""An update with more than so many times the budget's KL is shortened at once."""
MOST_PUT_DOWN_TO_ROUNDING = 0.75
"""Of an update's measured KL, since a sampler may be coarser than the trainer."""
FEWEST_STEPS, STEPS_A_NAT = 2, 3


class RateSchedule(NamedTuple):
    """A linear warm-up over `warmup` updates, multiplied by a decay of this `shape` over all `steps`."""

    steps: int
    warmup: int = 0
    shape: Literal["constant", "linear", "cosine"] = "constant"

    def at(self, step: int) -> float:
        """Return the share of the full rate for this update. A decay would reach 0 just after the last one."""
        done = step / self.steps
        left = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[self.shape]
        return min((step + 1) / max(self.warmup, 1), 1.0) * left


def effective_length(length: float, entropy: float) -> float:
    """Return an episode's length in steps, or less if its entropy in nats shows that few steps were real choices.

    Sixty tokens of tool calls may hold one real choice, which the KL of sixty tokens of prose would settle at a stroke.
    """
    return min(length, FEWEST_STEPS + STEPS_A_NAT * entropy)


@dataclass
class RateControl:
    """Adapts the learning rate, so that each update moves the policy by about the same KL."""

    budget: float
    """The KL that an update should have: nats an episode, divided by the square root of its `effective_length`."""
    multiplier: float = FIRST
    """What the learning rate is multiplied by in the next update."""
    takes_back_momentum: ClassVar[bool] = False
    rounds: bool = False
    """Whether the trainer's own rounding is coarse enough to look like KL."""
    rounding: float = 0.0
    """The KL between the sampler and the trainer, when they last had the same weights."""

    def less_rounding(self, kl: float) -> float:
        """Return a measured KL without the part that rounding alone would explain."""
        return kl - self.rounds * min(self.rounding, MOST_PUT_DOWN_TO_ROUNDING * kl)

    def adjust(self, kl: float) -> float:
        """Adapt the multiplier after an update of this KL, and return the share of that update to undo.

        KL grows as the square of a step's size. One measurement is noisy, so the multiplier goes half of the way.
        """
        before, fitting = self.multiplier, (self.budget / max(kl, 1e-12)) ** 0.5
        if kl > MOST_OVERSHOOT * self.budget:
            self.multiplier = max(before * fitting, SLOWEST)
            return 1 - self.multiplier / before
        self.multiplier = min(max(before * min(fitting**0.5, MOST_GROWTH), SLOWEST), FASTEST)
        return 0.0


class StepCap(RateControl):
    """Shortens each update that exceeds the budget, and does not adapt the rate.

    It is for a policy with few choices, whose KL may be a hundred times larger in one update than in the next. That
    says little about the rate, so the multiplier just warms up to 1. Adam's momentum is shortened too, or it would
    carry the policy on until it always chose alike, and had nothing more to learn from.
    """

    takes_back_momentum = True

    def adjust(self, kl: float) -> float:
        self.multiplier = min(self.multiplier * MOST_GROWTH, 1.0)
        return 1 - math.sqrt(self.budget / max(kl, self.budget))
