"""Steps of experience, alone and as several copies of an environment went through them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.feedback.records import Clip


@dataclass(frozen=True)
class Transitions:
    """A batch of steps. Observations and actions are flat vectors, `[steps, size]`, and `terminated` is `[steps]`."""

    observations: Array
    actions: Array
    next_observations: Array
    terminated: Array

    def __len__(self) -> int:
        return len(self.terminated)

    def at(self, rows: Any) -> "Transitions":
        return Transitions(*(values[rows] for values in vars(self).values()))


class Act(Protocol):
    """A policy as a plain function."""

    def __call__(self, observations: Array, masks: Array | None = None, /) -> Array:
        """Turn flat observations, `[batch, size]`, into flat actions.

        `masks`, `[batch, options]`, flag what is allowed.
        """


def steps_of(clips: Sequence[Clip]) -> Transitions:
    """Join the steps of some clips end to end."""
    ends = np.zeros(sum(clip.length for clip in clips), bool)
    ends[np.cumsum([clip.length for clip in clips]) - 1] = [clip.terminated for clip in clips]
    return Transitions(
        np.concatenate([clip.observations[:-1].reshape(clip.length, -1) for clip in clips]),
        np.concatenate([clip.actions for clip in clips]),
        np.concatenate([clip.observations[1:].reshape(clip.length, -1) for clip in clips]),
        ends,
    )


@dataclass(frozen=True)
class Experience:
    """A rollout of several copies of an environment, with a row for each step in the order that they were taken.

    `copy` says which copy took each step, and `time` how many steps that copy had taken before it in this rollout.
    """

    transitions: Transitions
    env_rewards: Array
    truncated: Array
    shaping: Mapping[str, Array]
    copy: Array
    time: Array
    masks: Array | None
    """The options that were allowed, if the environment says."""
    success: Array
    """At an episode's last step, 1 or 0 if the environment gives `is_success`. Elsewhere it is NaN."""
    costs: Array
    """`[steps, costs]`: what `info` gave for each of the costs that have a limit."""

    @property
    def ended(self) -> Array:
        ended: Array = self.transitions.terminated | self.truncated
        return ended

    @property
    def task_rewards(self) -> Array:
        """The environment's rewards with no shaping."""
        return self.env_rewards - sum(self.shaping.values(), np.zeros(len(self.env_rewards)))

    def episodes(self) -> Iterator[Array]:
        """The rows of each episode, or of as much of it as was played."""
        for copy in np.unique(self.copy):
            rows = np.flatnonzero(self.copy == copy)
            ends = np.flatnonzero(self.ended[rows[:-1]]) + 1
            yield from np.split(rows, ends)

    def clips(self, length: int | None = None) -> list[tuple[Clip, Array]]:
        """Each episode whole, or cut into clips of `length` steps or what is left, with the rows of each."""
        clips = []
        for episode in self.episodes():
            name = self.name(episode)
            pieces = np.split(episode, range(length, len(episode), length)) if length else [episode]
            clips += [(self.clip(rows, name), rows) for rows in pieces]
        return clips

    def clip(self, rows: Array, episode: str) -> Clip:
        steps = self.transitions
        observations = np.concatenate([steps.observations[rows], steps.next_observations[rows[-1:]]])
        return Clip(observations, steps.actions[rows], bool(steps.terminated[rows[-1]]), episode)

    def name(self, episode: Array) -> str:
        """Name the episode in these rows by a digest of its steps."""
        content = self.transitions.observations[episode].tobytes() + self.transitions.actions[episode].tobytes()
        return hashlib.blake2b(content, digest_size=16).hexdigest()
