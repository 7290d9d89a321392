"""Noise that keeps its direction for a while (Eberhard et al., 2023).

Independent noise cancels itself out, so a car in a valley only trembles. Noise that lasts makes it swing.
"""

from typing import Protocol

import numpy as np
from scipy.special import log_ndtr

from tiller.agents.envs.spaces import Array


class Noise(Protocol):
    """NumPy's generator is one."""

    def standard_normal(self, size: tuple[int, ...], dtype: type[np.float32], /) -> Array: ...

    def gumbel(self, *, size: tuple[int, ...]) -> Array: ...


class CorrelatedNoise:
    """x′ = ρ·x + √(1 − ρ²)·ε, with ρ = 1 − 1/τ. Each draw alone is distributed as independent noise would be.

    A row is a copy of the environment. Half of the copies have τ = 1, which is independent noise. The others' τ rise to
    `longest`, since a task's own is unknown.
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
