"""What can be known of a task from its recorded clips alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tiller.agents.envs.hooks import EnvHooks
from tiller.agents.envs.spaces import Array, FlatSpace, Space
from tiller.errors import TillerError
from tiller.feedback.records import Clip, Judgement

MOST_OPTIONS = 32
"""Actions that are whole numbers are taken for choices if they have no more values than this."""


class RecordedSpace(FlatSpace):
    """A space that is inferred from clips. They hold flat vectors, so it suits any space that flattens to those."""

    def flatten(self, value: Any) -> Array:
        return _flat(value).astype(self.dtype)

    def suits(self, own: FlatSpace, are_actions: bool) -> bool:
        if self.size != own.size or not are_actions:
            return self.size == own.size
        return self.choices == own.choices and bool((self.low == own.low)[self.is_category].all())


class RecordedTask:
    """A task that is known only from its clips. It takes the place of an `EnvSpec` wherever no simulator is needed."""

    name, hooks, model = "the recorded task", EnvHooks(), None
    has_fixed_horizon = can_terminate = False

    def __init__(self, judgements: Sequence[Judgement[Clip]]) -> None:
        clips, first = [clip for each in judgements for clip in each.items], _sizes(judgements[0].items[0])
        for each in judgements:
            if odd := next((own for own in map(_sizes, each.items) if own != first), None):
                raise TillerError(
                    f"{each.where}: its observations and actions have {odd[0]} and {odd[1]} numbers, "
                    f"and those of {judgements[0].where} have {first[0]} and {first[1]}"
                )
        self.observations = RecordedSpace(_observation_space(clips[0]))
        self.actions = RecordedSpace(_action_space(np.concatenate([each.as_vectors().actions for each in clips])))


def _sizes(clip: Clip) -> tuple[int, int]:
    return clip.observations[0].size, clip.actions[0].size


def _observation_space(clip: Clip) -> Space:
    seen = clip.observations
    if seen.dtype == np.uint8 and clip.has_images:
        return spaces.Box(0, 255, seen.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, (seen[0].size,), np.float64)


def _action_space(actions: Array) -> Space:
    low, high = actions.min(0), actions.max(0)
    if (actions != actions.round()).any() or (high - low).max() >= MOST_OPTIONS:
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    counts, starts = (high - low + 1).astype(int), low.astype(int)
    return (
        spaces.MultiDiscrete(counts, start=starts) if len(counts) > 1 else spaces.Discrete(counts[0], start=starts[0])
    )


def _flat(value: Any) -> Array:
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value))
    return np.concatenate(list(map(_flat, value))) if isinstance(value, tuple) else np.ravel(value)
