"""The learning rate over a run: its schedule, and the steering that holds each update to a KL.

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
    steps: int
    warmup: int = 0
    shape: Literal["constant", "linear", "cosine"] = "constant"

    def at(self, step: int) -> float:
        """The share of the full rate. It would reach 0 just after the last step."""
        done = step / self.steps
        left = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[self.shape]
        return min((step + 1) / max(self.warmup, 1), 1.0) * left


def open_steps(length: float, entropy: float) -> float:
    """An episode's length, as far as its entropy in nats bears that out.

    Sixty tokens of tool calls may hold one real choice, which the KL of sixty tokens of prose would settle at a stroke.
    """
    return min(length, FEWEST_STEPS + STEPS_A_NAT * entropy)


@dataclass
class Pacing:
    budget: float
    """Nats an episode, for each square root of its `open_steps`."""
    pace: float = FIRST
    takes_back_momentum: ClassVar[bool] = False
    rounds: bool = False
    """Whether the trainer's own rounding is coarse enough to look like KL."""
    rounding: float = 0.0
    """The KL between the sampler and the trainer, when they last had the same weights."""

    def less_rounding(self, kl: float) -> float:
        return kl - self.rounds * min(self.rounding, MOST_PUT_DOWN_TO_ROUNDING * kl)

    def adjust(self, kl: float) -> float:
        """After an update with this KL, in the budget's unit. Returns the share of the update to take back.

        KL grows as the square of a step's size. One measurement is noisy, so the pace goes half of the way.
        """
        before, fitting = self.pace, (self.budget / max(kl, 1e-12)) ** 0.5
        if kl > MOST_OVERSHOOT * self.budget:
            self.pace = max(before * fitting, SLOWEST)
            return 1 - self.pace / before
        self.pace = min(max(before * min(fitting**0.5, MOST_GROWTH), SLOWEST), FASTEST)
        return 0.0


class Capping(Pacing):
    """For a policy with few choices, whose KL is a hundred times larger in one update than in the next.

    That says little about the rate, so the pace just warms up, and each update is cut back to the budget. So is its
    momentum, which would carry the policy on until it always chose alike, and had nothing more to learn from.
    """

    takes_back_momentum = True

    def adjust(self, kl: float) -> float:
        self.pace = min(self.pace * MOST_GROWTH, 1.0)
        return 1 - math.sqrt(self.budget / max(kl, self.budget))
