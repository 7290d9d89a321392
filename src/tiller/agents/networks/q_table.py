"""A table of action values, with its greedy policy."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.envs.transitions import Act
from tiller.agents.exploration.noise import Noise
from tiller.errors import TillerError, brief

MOST_ENTRIES = 10_000_000


class QTable(nn.Module):
    values: Tensor

    def __init__(self, observations: FlatSpace, actions: FlatSpace) -> None:
        super().__init__()
        for what, space in ("observations", observations), ("actions", actions):
            if math.isinf(space.count):
                raise TillerError(f"q-learning needs finite {what}, not {brief(space.space)}; try --algo ppo")
        if observations.count * actions.count > MOST_ENTRIES:
            raise TillerError(f"a Q-table for this environment is over the limit of {MOST_ENTRIES:,} entries; try ppo")
        self.observations, self.actions = observations, actions
        self.expects_masks = self.is_large = False
        options = (actions.every() - actions.low)[:, actions.is_category].astype(int)
        self.flags = np.cumsum([0, *actions.choices])[:-1] + options
        """For each action, the places of its options in a mask."""
        self.register_buffer("values", torch.zeros(int(observations.count), int(actions.count), dtype=torch.float64))

    def acting(self, noise: Noise | None = None) -> Act:
        """Return the greedy policy. A table has no distribution to sample, so `noise` is ignored."""
        actions, values = self.actions.every(), self.values.numpy()

        def act(observations: Array, masks: Array | None = None) -> Array:
            rows = values[self.observations.numbers(observations)]
            if masks is not None:
                rows = np.where(self.allowed(masks), np.nan_to_num(rows), -np.inf)
            return np.asarray(actions[rows.argmax(1)])

        return act

    def allowed(self, masks: Array) -> Array:
        """From flags for the options of each choice, to flags for the table's actions."""
        return np.asarray(masks[..., self.flags].all(-1))
