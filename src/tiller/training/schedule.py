"""How the learning rate rises and falls over a run."""

import math
from typing import Literal, NamedTuple


class RateSchedule(NamedTuple):
    steps: int
    warmup: int = 0
    shape: Literal["constant", "linear", "cosine"] = "constant"

    def at(self, step: int) -> float:
        """The share of the full rate. It would reach 0 just after the last step."""
        done = step / self.steps
        left = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[self.shape]
        return min((step + 1) / max(self.warmup, 1), 1.0) * left
