"""Holding costs under limits while the reward is maximised, by Lagrange multipliers (Tessler et al., 2019).

The agent is paid r − Σ_k λ_k·c_k. A price λ_k rises while an episode's mean cost is too high, and otherwise falls.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Transitions
from tiller.errors import TillerError

AIM = 0.5
"""The share of a limit to aim at. A price swings about its balance, and the last swing must not break the limit."""
FALL_IN_A_RUN, FASTEST_RISE = 4.0, 6.0
"""How far log λ falls over a whole run that has no cost, and how many times as fast it may rise."""
LOWEST, HIGHEST = math.log(1e-3), math.log(3)
"""The bounds of log λ, where λ is in episodes' worth of reward."""


class LearnedCosts(Protocol):
    """The part of a reward model that `Limits` needs."""

    @property
    def cost_names(self) -> Collection[str]:
        """The names of the costs that it has learned."""

    def costs(self, steps: Transitions) -> Mapping[str, Array]:
        """Return each of those costs for each step, as `[steps]` values that are 0 or more."""


@dataclass
class Limits:
    """The `most` that each cost may be in an episode on average, and its present price.

    A cost is learned if the reward `model` has it, and is otherwise read from the environment's `info`.
    """

    most: Mapping[str, float]
    model: LearnedCosts | None = None
    log_prices: dict[str, float] = field(default_factory=dict)
    units: dict[str, float] = field(default_factory=dict)
    """An episode's worth of reward, for each unit of cost."""

    def is_learned(self, name: str) -> bool:
        return bool(self.model and name in self.model.cost_names)

    def require_known(self, spec: EnvSpec, to_come: Collection[str] = ()) -> None:
        """Refuse a limit on a cost that nothing gives. Those `to_come` are costs that a loop has yet to learn."""
        for name in self.most:
            if not (self.is_learned(name) or name in to_come or name in spec.info_names):
                known = sorted({*(self.model.cost_names if self.model else ()), *to_come, *map(str, spec.info_names)})
                raise TillerError(
                    f"--limit {name}: that is no key of the environment's info, nor a cost of the reward, which needs "
                    f"clips rated both ways for it. There are: {', '.join(known) or 'none'}"
                )

    def costs(self, steps: Transitions, given: Array) -> Array:
        """Return the costs, `[steps, limits]`: those that the environment has `given`, with the learned ones put in."""
        learned = self.model.costs(steps) if self.model and self.most else {}
        return np.column_stack([given[:, :0], *(learned.get(name, given[:, at]) for at, name in enumerate(self.most))])

    def by_name(self, costs: Array) -> dict[str, Array]:
        return {f"cost/{name}": own for name, own in zip(self.most, costs.T, strict=True)}

    def update_units(self, rewards: Array, costs: Array, episodes: int) -> None:
        """Set `units` from the rewards and costs of some steps, which make up so many `episodes`."""
        worth = float(np.abs(rewards).sum()) / max(episodes, 1) or 1.0
        for (name, most), own in zip(self.most.items(), costs.T, strict=True):
            self.units[name] = worth / max(most, float(own.max()), 1.0)

    @property
    def prices(self) -> Array:
        return np.array([self.units[name] * math.exp(self.log_prices.get(name, 0.0)) for name in self.most])

    def update_prices(self, metrics: Mapping[str, float], share: float) -> dict[str, float]:
        """Move each price after an update that took this `share` of the budget, and return the prices as metrics."""
        for name, most in self.most.items():
            if (cost := metrics.get(f"cost/{name}")) is not None:
                excess = min(cost / (AIM * most) - 1, FASTEST_RISE)
                moved = self.log_prices.get(name, 0.0) + FALL_IN_A_RUN * share * excess
                self.log_prices[name] = min(max(moved, LOWEST), HIGHEST)
        return {f"price/{name}": float(price) for name, price in zip(self.most, self.prices, strict=True)}
