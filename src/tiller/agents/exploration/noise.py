"""Noise that keeps its direction for a while (Eberhard et al., 2023).

Independent noise cancels itself out, so a car in a valley only trembles. Noise that lasts makes it swing.
"""

from typing import Protocol

import numpy as np
from scipy.special import log_ndtr

from tiller.agents.envs.spaces import Array


class Noise(Protocol):
    """The random numbers that a policy samples its actions with. NumPy's generator has these methods."""

    def standard_normal(self, size: tuple[int, ...], dtype: type[np.float32], /) -> Array:
        """Return standard normal numbers for continuous actions. `size` is `(copies, quantities)`."""

    def gumbel(self, *, size: tuple[int, ...]) -> Array:
        """Return standard Gumbel numbers to add to logits. `size` is `(copies, choices, options)`."""


class CorrelatedNoise:
    """`Noise` that lasts for about τ steps: x′ = ρ·x + √(1 − ρ²)·ε, with ρ = 1 − 1/τ.

    Each draw alone is distributed as independent noise would be. A row is a copy of the environment. About half of the
    copies have τ = 1, which is independent noise. The others' τ rise to `longest`, since the best for a task is
    unknown.
    """

    def __init__(self, random: np.random.Generator, longest: float) -> None:
        self._random, self._longest = random, longest
        self._latest: dict[str, Array] = {}

    def standard_normal(self, size: tuple[int, ...], dtype: type[np.float32], /) -> Array:
        return self._next("quantities", size).astype(dtype)

    def gumbel(self, *, size: tuple[int, ...]) -> Array:
        return np.asarray(-np.log(-log_ndtr(self._next("choices", size))))

    def _next(self, name: str, size: tuple[int, ...]) -> Array:
        fresh = self._random.standard_normal(size)
        if name in self._latest:
            kept = (1 - self._longest ** -np.linspace(-0.75, 1, size[0]).clip(0)).reshape(-1, *[1] * (len(size) - 1))
            fresh = kept * self._latest[name] + np.sqrt(1 - kept**2) * fresh
        self._latest[name] = fresh
        return fresh
