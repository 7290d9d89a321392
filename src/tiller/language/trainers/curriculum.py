"""Which prompts to draw replies to. Under a check, only those whose replies disagree teach anything."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tiller.training.batching import shuffled

REST_IF_SOLVED, REST_IF_TIED = 7, 1
"""Passes over the prompts that one sits out. A solved one does come back, since a policy may forget."""


class Curriculum:
    """Goes through the prompts again and again, in a new order each time, and passes over those that rest."""

    def __init__(self, prompts: int, seed: int) -> None:
        self._prompts, self._seed, self.position = prompts, seed, 0
        self._resting: dict[int, tuple[int, float | None]] = {}
        """The pass after the one in which each was last drawn, and the reward that all its replies got, if any."""
        self.lowest, self.highest = math.inf, -math.inf

    @property
    def passes(self) -> float:
        return self.position / self._prompts

    @property
    def retired(self) -> float:
        """The share of the prompts that rest because they are solved."""
        return sum(self._is_top(reward) for _, reward in self._resting.values()) / self._prompts

    def take(self, count: int) -> tuple[list[int], list[float | None]]:
        """The next prompts' numbers, and the last rewards of those that were passed over."""
        taken, passed = list[int](), list[float | None]()
        while len(taken) < count:
            turn, place = divmod(self.position, self._prompts)
            at = shuffled(self._prompts, self._seed, turn)[place]
            self.position += 1
            if turn < self._comes_back(at):
                passed.append(self._resting[at][1])
            else:
                self._resting.pop(at, None)
                taken.append(at)
        return taken, passed

    def note(self, prompts: Sequence[int], groups: Sequence[Sequence[float]]) -> None:
        """Record the rewards of each prompt's replies, and rest the prompts whose rewards are tied."""
        for rewards in filter(None, groups):
            self.lowest, self.highest = min(self.lowest, *rewards), max(self.highest, *rewards)
        for at, rewards in zip(prompts, groups, strict=True):
            if len(rewards) != 1 and len(set(rewards)) <= 1:
                self._resting[at] = math.ceil(self.passes), rewards[0] if rewards else None

    def is_solved(self, rewards: Sequence[float]) -> bool:
        return bool(rewards) and all(map(self._is_top, rewards))

    def _comes_back(self, at: int) -> int:
        """It is decided only now, since the reward may have shown more of its range in the meantime."""
        if at not in self._resting:
            return 0
        since, reward = self._resting[at]
        return since + (REST_IF_SOLVED if self._is_top(reward) else REST_IF_TIED)

    def _is_top(self, reward: float | None) -> bool:
        return reward == self.highest > self.lowest

    def state_dict(self) -> dict[str, Any]:
        resting = [[at, *rest] for at, rest in self._resting.items()]
        return {"position": self.position, "resting": resting, "range": [self.lowest, self.highest]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.position, (self.lowest, self.highest) = state["position"], state["range"]
        self._resting = {at: (turn, reward) for at, turn, reward in state["resting"]}
