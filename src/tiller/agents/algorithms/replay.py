"""A replay buffer whose rewards can be replaced."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tiller.agents.algorithms.limits import Limits
from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.envs.transitions import Experience, Transitions
from tiller.agents.reward.functions import RewardFunction

MOST_STEPS, MOST_BYTES = 1_000_000, 2**30
REWARD_SIZE, OUTLIERS = 0.1, 2
LARGEST_OUTLIER, LARGEST_AT_AN_ENDING = 30, 300
"""As multiples of the usual size. A huge reward at an ending is more likely the first sight of a goal."""


class NStepReturns(NamedTuple):
    """For each first step, Σ_k γ^k·r_k over up to n steps, the observation reached, and that one's weight."""

    observations: Array
    actions: Array
    rewards: Array
    reached: Array
    discounts: Array


def normalised_rewards(rewards: Array, terminated: Array, penalties: Array | float = 0.0) -> Array:
    """Return rewards less `penalties`, `[steps]`, at a size that suits a critic's learning rate.

    The largest few may be outliers, so they do not set the unit, and are clipped to a size that a critic can bear. The
    mean is taken off only if no episode terminates, because only then does a constant change no choice.
    """
    place = max(len(rewards) - 1 - OUTLIERS, 0)
    bound = np.partition(np.abs(rewards), place)[place] or np.inf
    usual = rewards.clip(-bound, bound)
    centre = 0.0 if terminated.any() else usual.mean()
    size = np.sqrt(np.square(usual - centre).mean()) or 1.0
    most = np.maximum(np.where(terminated, LARGEST_AT_AN_ENDING, LARGEST_OUTLIER) * size, bound + abs(centre))
    return np.asarray(((rewards - centre).clip(-most, most) - penalties) * REWARD_SIZE / size)


class ReplayBuffer:
    """A ring of steps in the order that they were taken, so that a copy's next step is `copies` rows further on."""

    def __init__(self, observations: FlatSpace, actions: FlatSpace, copies: int, costs: int = 0) -> None:
        step_bytes = 2 * observations.size * np.dtype(observations.dtype).itemsize
        self._copies, self._capacity = copies, min(MOST_STEPS, MOST_BYTES // step_bytes) // copies * copies
        seen = (self._capacity, observations.size), observations.dtype
        self._columns: dict[str, Array] = {
            "observations": np.zeros(*seen),
            "actions": np.zeros((self._capacity, actions.size)),
            "next_observations": np.zeros(*seen),
            **{name: np.zeros(self._capacity, bool) for name in ("terminated", "ended")},
            **{name: np.zeros(self._capacity) for name in ("env_rewards", "rewards")},
            "costs": np.zeros((self._capacity, costs)),
        }
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def __getitem__(self, name: str) -> Array:
        return self._columns[name][: len(self)]

    def add(self, played: Experience, rewards: Array, costs: Array) -> None:
        rows = (self._added + np.arange(len(rewards))) % self._capacity
        given = {
            **vars(played.transitions),
            "ended": played.ended,
            "env_rewards": played.env_rewards,
            "rewards": rewards,
            "costs": costs,
        }
        for name, values in given.items():
            self._columns[name][rows] = values
        self._added += len(rewards)

    def abandon(self, copies: Array) -> None:
        """Mark the newest step of each flagged copy as the end of its episode, so that no return runs past it."""
        self._columns["ended"][np.arange(self._added - self._copies, self._added) % self._capacity] |= copies

    def relabel(self, reward_function: RewardFunction, limits: Limits) -> None:
        """Score every stored step again, so that old steps teach the newest reward (Lee et al., 2021)."""
        steps = Transitions(self["observations"], self["actions"], self["next_observations"], self["terminated"])
        self["rewards"][:] = reward_function(steps, self["env_rewards"])
        self["costs"][:] = limits.costs(steps, self["costs"])

    def sample(self, count: int, steps: int, gamma: float, rewards: Array, random: np.random.Generator) -> NStepReturns:
        """Draw `count` returns of up to `steps` steps. A return stops at an ending or at the newest step.

        `rewards` are those of the whole buffer, in the learner's unit.

        Half of the first steps are from the newest quarter. A body that falls only at the speed that it has just
        reached learns little about that from its old steps (Wang and Ross, 2019).
        """
        last = first = self._added - 1 - (len(self) * random.random(count) ** 2).astype(int)
        total, discounts = rewards[first % self._capacity], np.full(count, gamma)
        for _ in range(steps - 1):
            goes_on = ~self["ended"][last % self._capacity] & (last + self._copies < self._added)
            last = last + goes_on * self._copies
            total = total + goes_on * discounts * rewards[last % self._capacity]
            discounts = np.where(goes_on, gamma * discounts, discounts)
        first, last = first % self._capacity, last % self._capacity
        # A time limit does not end the future, so only termination drops the value of what is reached.
        discounts = discounts * ~self["terminated"][last]
        return NStepReturns(
            self["observations"][first], self["actions"][first], total, self["next_observations"][last], discounts
        )

    def state_dict(self) -> dict[str, Any]:
        return {"added": self._added, "columns": {name: torch.from_numpy(self[name]) for name in self._columns}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._added = state["added"]
        for name, values in state["columns"].items():
            self[name][:] = values.numpy()
