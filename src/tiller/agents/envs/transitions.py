"""Steps of experience."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.feedback.records import Clip


@dataclass(frozen=True)
class Transitions:
    """Flat vectors, a row a step."""

    observations: Array
    actions: Array
    next_observations: Array
    terminated: Array

    def __len__(self) -> int:
        return len(self.terminated)

    def at(self, rows: Any) -> "Transitions":
        return Transitions(*(values[rows] for values in vars(self).values()))


class Act(Protocol):
    def __call__(self, observations: Array, masks: Array | None = None, /) -> Array:
        """From a batch of flat observations to their flat actions. `masks` flag the options that are allowed."""


def steps_of(clips: Sequence[Clip]) -> Transitions:
    ends = np.zeros(sum(clip.length for clip in clips), bool)
    ends[np.cumsum([clip.length for clip in clips]) - 1] = [clip.terminated for clip in clips]
    return Transitions(
        np.concatenate([clip.observations[:-1].reshape(clip.length, -1) for clip in clips]),
        np.concatenate([clip.actions for clip in clips]),
        np.concatenate([clip.observations[1:].reshape(clip.length, -1) for clip in clips]),
        ends,
    )
