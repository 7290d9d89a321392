"""Simulated teachers with the habits of B-Pref (Lee et al., 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

NOISE, MYOPIA, POOR, CLOSE = 0.25, 0.9, 0.25, 0.2
Rewards = Sequence[float]
"""What the teacher holds each step of a clip to be worth. A reply is one step."""


@dataclass(frozen=True)
class Temperament:
    """Every threshold is relative to the returns on show, so it suits rewards of any sign and scale."""

    noise: float = 0.0
    """P(first wins) = σ((R₁ − R₂) / (noise · spread of returns))."""
    mistakes: float = 0.0
    """The chance of giving the opposite answer."""
    memory: float = 1.0
    """A step counts this much for each later one."""
    poor: float = 0.0
    """No answer is given if both returns are below this quantile."""
    close: float = 0.0
    """Returns within this many spreads are a tie."""

    def compare(self, pairs: Sequence[tuple[Rewards, Rewards]], random: np.random.Generator) -> list[float | None]:
        """For each pair, 1 if the first wins, 0 if the second does, ½ for a tie, or None for no answer."""
        returns = np.array([[self._remembered(side) for side in pair] for pair in pairs]).reshape(-1, 2)
        if not len(returns):
            return []
        gaps, spread = returns[:, 0] - returns[:, 1], returns.std()
        chances = expit(gaps / (self.noise * spread)) if self.noise and spread else (gaps > 0).astype(float)
        wins = (random.random(len(gaps)) < chances) ^ (random.random(len(gaps)) < self.mistakes)
        tied = np.abs(gaps) <= max(self.close, 1e-9) * spread
        skipped = returns.max(1) < np.quantile(returns, self.poor)
        return [
            None if skip else 0.5 if tie else float(win) for win, tie, skip in zip(wins, tied, skipped, strict=True)
        ]

    def _remembered(self, rewards: Rewards) -> float:
        return float(np.dot(rewards, self.memory ** np.arange(len(rewards))[::-1]))


TEACHERS = {
    "oracle": Temperament(),
    "noisy": Temperament(noise=NOISE),
    "mistaken": Temperament(mistakes=0.1),
    "myopic": Temperament(memory=MYOPIA),
    "skipping": Temperament(poor=POOR),
    "tie-prone": Temperament(close=CLOSE),
}
