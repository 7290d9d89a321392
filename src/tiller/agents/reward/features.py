"""What a reward model sees of a transition: a table with a smooth part, named features, or a network's last layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.envs.transitions import Transitions
from tiller.agents.networks.encoders import ImageEncoder
from tiller.agents.networks.extractor import INPUT_LIMIT
from tiller.reward.head import Standardiser

MOST_TABLE_ENTRIES = 100_000
WAVES = 48
WIDTH = 64
FEW_QUANTITIES = 6
"""With no more, the gap between each two is an input. Layers need many labels to find a distance by themselves."""
COARSE_GAIN = 0.1
"""With a few hundred labels, a reward would use an image's coarse grid to learn the clips by heart."""
POTENTIAL_GAIN = 4.0
REST_GAIN, CHANGE_AT_REST = 32.0, 1e-3
"""A soft crash and a landing differ by speeds too small for the layers to see, so coming to rest is a feature."""
CHANGE_WEIGHT, ENDING_GAIN, STEPS_AT_FULL_GAIN = 0.5, 2.0, 4


@dataclass(frozen=True)
class Sparse:
    """A matrix of a few scaled ones a row, with a dense block on its right. Only its product is ever formed."""

    columns: Tensor
    scales: Tensor
    dense: Tensor

    def __matmul__(self, weight: Tensor) -> Tensor:
        """weight: `[members, width, outputs]`."""
        flat = weight.transpose(0, 1).flatten(1)
        picked = flat.index_select(0, self.columns.flatten()).view(*self.columns.shape, -1)
        product = (picked * self.scales[:, None]).sum(1) + self.dense @ flat[-self.dense.shape[1] :]
        return product.view(len(product), len(weight), -1).transpose(0, 1)


class TableFeatures(nn.Module):
    """For finite spaces: an entry for the state reached, the state left, the action and the move, and smooth waves.

    A feature's scale is the width of its prior. The state reached is widest, so it takes the credit unless the data
    says otherwise, and one rating of a cell serves every way into it. The waves carry a trend to unrated cells.
    """

    frequencies: Tensor

    def __init__(self, observations: FlatSpace, actions: FlatSpace) -> None:
        super().__init__()
        self._observations, self._actions = observations, actions
        states, moves = int(observations.count), int(actions.count)
        self._starts = np.cumsum([0, states, states, moves, states * moves])
        self.width = int(self._starts[-1]) + 2 * WAVES
        self.register_buffer("frequencies", torch.randn(observations.size, WAVES) * torch.linspace(0.5, 4, WAVES))

    def prepare(self, steps: Transitions) -> Sparse:
        left, reached = map(self._observations.numbers, (steps.observations, steps.next_observations))
        action = self._actions.numbers(steps.actions)
        columns = np.stack([reached, left, action, left * int(self._actions.count) + action], 1) + self._starts[:-1]
        span = np.maximum(self._observations.high - self._observations.low, 1)
        phases = torch.from_numpy((steps.next_observations - self._observations.low) / span).float() @ self.frequencies
        waves = torch.cat([phases.sin(), phases.cos()], 1) * (2 / WAVES**0.5)
        return Sparse(torch.from_numpy(columns), torch.tensor([1.0, 0.1, 0.1, 0.1]), waves)

    def forward(self, prepared: Sparse) -> Sparse:
        return prepared


class NamedFeatures(nn.Module):
    """For finite spaces: stated properties of the state reached, so that the reward is a weight on each."""

    table: Tensor

    def __init__(self, observations: FlatSpace, names: Sequence[str]) -> None:
        super().__init__()
        self._observations, self.names, self.width = observations, list(names), len(names)
        self.register_buffer("table", torch.zeros(int(observations.count), len(names)))
        self.scale = Standardiser(len(names))

    def prepare(self, steps: Transitions) -> Tensor:
        return self.table[self._observations.numbers(steps.next_observations)] / self.scale.std

    def forward(self, prepared: Tensor) -> Tensor:
        return prepared


class Prepared(NamedTuple):
    """What `NetworkFeatures` works out from some steps before any weight is used. The first format has two parts."""

    inputs: Tensor
    """`[steps, inputs]`, standardised."""
    steps: Transitions
    states: Tensor | None = None
    """`[2·steps, numbers]`: the observations left and then those reached, on one scale."""
    rest: Tensor | None = None
    """`[steps, numbers]`: above 0 for each number of the observation that did not change."""


class NetworkFeatures(nn.Module):
    """Two hidden layers for each member of the ensemble, run side by side, and the inputs themselves.

    The inputs are the action, any `gaps`, `terminated`, the observation reached and how it changed. Passing them on
    lets a trend, such as "faster is better", hold beyond what was judged. Members share the encoders of images, which
    see only the observation reached. One more layer gives a potential, as Φ(s') − Φ(s): it credits progress, and sums
    to nothing on a round trip. The `first_format` had both observations for inputs, and the hidden layers alone for
    features.
    """

    gain: Tensor

    def __init__(
        self, observations: FlatSpace, actions: FlatSpace, members: int, first_format: bool, gaps: bool
    ) -> None:
        super().__init__()
        self._first_format, self._actions = first_format, actions
        self.encoders = nn.ModuleList(
            ImageEncoder(layout, COARSE_GAIN) for layout in ([] if first_format else observations.images)
        )
        self.columns: Array | slice
        self._numbers, self.columns = observations.without_images if self.encoders else (observations, slice(None))
        self._seen = self._numbers.width + len(self._numbers.choices)
        quantities = np.flatnonzero(~self._numbers.is_category).tolist()
        pairs = combinations(quantities, 2) if gaps and len(quantities) <= FEW_QUANTITIES else ()
        self._pairs = np.array(list(pairs), int).reshape(-1, 2)
        self.scale = Standardiser(2 * self._seen + actions.width + len(self._pairs) + 1)
        inputs = self.scale.outputs + sum(cast(ImageEncoder, encoder).width for encoder in self.encoders)
        self.width = WIDTH if first_format else 3 * WIDTH + self.scale.outputs + self._seen
        self.direct = slice(WIDTH, WIDTH + self.scale.outputs)
        """The features that are the inputs themselves."""
        self.weights = nn.ParameterList(torch.randn(members, size, WIDTH) / math.sqrt(size) for size in (inputs, WIDTH))
        self.biases = nn.ParameterList(0.5 * torch.randn(members, 1, WIDTH) for _ in range(2))
        self.register_buffer("gain", torch.ones(()), persistent=not first_format)
        if not first_format:
            self.potential_weight = nn.Parameter(torch.randn(members, self._seen, WIDTH) / math.sqrt(self._seen or 1))
            self.potential_bias = nn.Parameter(0.5 * torch.randn(members, 1, WIDTH))

    def adapt(self, steps: Transitions, clip_length: float) -> None:
        """Fix the scale of each input from the steps that will be fitted to, whose clips are typically this long."""
        raw = self._raw(steps)
        self.scale.adapt(raw)
        is_flag = (raw.abs() == raw.square()).all(0)  # a rare flag would become huge
        self.scale.std[is_flag] = 1.0
        # Changes add up to little over a clip, so comparisons hardly check them, and they should count for less.
        self.scale.std[len(raw.T) - 2 * self._seen :][: self._seen] /= CHANGE_WEIGHT
        self.gain.fill_(min(STEPS_AT_FULL_GAIN / clip_length, 1.0))  # so that one rate suits clips of any length

    def prepare(self, steps: Transitions) -> Prepared:
        numbers = self.scale(raw := self._raw(steps))
        if self._first_format:
            return Prepared(numbers, steps)
        first = raw.shape[1] - self._seen
        reached = numbers[:, first:]
        change = raw[:, first - self._seen : first] / self.scale.std[first:]
        states = torch.cat([reached - change, reached]).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        rest = (-change.abs() / CHANGE_AT_REST).exp() / (self._seen or 1)
        return Prepared(numbers.clamp(-INPUT_LIMIT, INPUT_LIMIT), steps, states, rest)

    def forward(self, prepared: Prepared) -> Tensor:
        """Return the features, `[members, steps, width]`."""
        numbers, steps, states, rest = prepared
        hidden = numbers
        if self.encoders:
            hidden = torch.cat(
                [numbers, *(encoder(torch.from_numpy(steps.next_observations)) for encoder in self.encoders)], 1
            )
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = nn.functional.silu(torch.baddbmm(bias, hidden.expand(len(weight), -1, -1), weight))
        if states is None or rest is None:
            return hidden
        ends, members = torch.from_numpy(steps.terminated)[:, None], len(hidden)
        potentials = torch.baddbmm(self.potential_bias, states.expand(members, -1, -1), self.potential_weight)
        left, reached = nn.functional.silu(potentials).split(len(numbers), 1)
        progress = (reached - left) * (POTENTIAL_GAIN * ~ends)
        at_the_end = ENDING_GAIN * ends * hidden  # one step must be able to outweigh a whole clip
        direct = torch.cat([self.gain * numbers, REST_GAIN * ends * rest], 1).expand(members, -1, -1)
        return torch.cat([self.gain * hidden, direct, at_the_end, progress], 2)

    def _raw(self, steps: Transitions) -> Tensor:
        """Return the unscaled inputs, `[steps, inputs]`.

        A category comes both one-hot and as its number, because a grid's coordinates have an order.
        """
        numbers = self._numbers
        left, reached = (
            np.concatenate([numbers.encode(vectors), vectors[:, numbers.is_category]], 1, dtype=float)
            for vectors in (steps.observations[:, self.columns], steps.next_observations[:, self.columns])
        )
        gaps = np.abs(np.diff(steps.next_observations[:, self.columns][:, self._pairs].astype(float)))[..., 0]
        parts = [self._actions.encode(steps.actions), gaps, steps.terminated[:, None]]
        parts += [left if self._first_format else reached - left, reached]
        return torch.from_numpy(np.concatenate(parts, 1, dtype=np.float32))


Features = TableFeatures | NamedFeatures | NetworkFeatures


def fits_a_table(observations: FlatSpace, actions: FlatSpace) -> bool:
    return observations.count * actions.count <= MOST_TABLE_ENTRIES


def make_features(card: dict[str, Any], observations: FlatSpace, actions: FlatSpace) -> Features:
    if card["features"] == "table":
        return TableFeatures(observations, actions)
    if card["features"] == "network":
        return NetworkFeatures(observations, actions, card["members"], not card.get("changes"), card.get("gaps", False))
    return NamedFeatures(observations, card["feature_names"])
