"""What every policy network has: the way from observations to features, and from samples to actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.envs.transitions import Act
from tiller.agents.exploration.noise import Noise
from tiller.agents.networks.encoders import ImageEncoder, UsersEncoder
from tiller.agents.networks.extractor import FlattenExtractor
from tiller.devices import choose_device
from tiller.errors import TillerError, brief
from tiller.settings.options import as_list

WIDEST, DEEPEST = 8192, 16
LARGE = 500_000
"""The number of weights from which several threads or a GPU repay their overhead."""


class Acting(Protocol):
    """Anything that can act in an environment: one of Tiller's policies, or another library's agent."""

    def acting(self, noise: Noise | None = None) -> Act:
        """Return the policy as a function. It samples its actions with `noise`, and with None it is greedy."""


@dataclass(frozen=True)
class Architecture:
    widths: Sequence[int] = (64, 64)
    convolutions: bool = True
    """Whether images go through convolutions. In format 1 they were numbers like any others."""
    module: nn.Module | None = None
    """The user's own network from observations to features, in place of Tiller's."""

    @classmethod
    def asked(cls, network: Any) -> "Architecture":
        """Read the option `network`, which is the widths of the hidden layers, a module, or None."""
        if network is None or isinstance(network, nn.Module):
            return cls(module=network)
        words = " ".join(map(str, as_list(network))).replace(",", " ").split()
        if not words or not all(word.isdecimal() and 0 < int(word) <= WIDEST for word in words) or len(words) > DEEPEST:
            raise TillerError(
                f"--network takes up to {DEEPEST} widths of at most {WIDEST}, as in --network 256 256, "
                f"or from Python an instance of nn.Module, not {brief(network)}"
            )
        return cls(tuple(map(int, words)))


class PolicyNetwork(nn.Module):
    """The base of the policy networks, which turns observations into features and samples into actions.

    A sample is an action in the network's own units: its quantities, in which ±1 stand for the bounds, and then the
    number of each choice. A subclass gives the layers between features and samples.
    """

    def __init__(self, observations: FlatSpace, actions: FlatSpace, architecture: Architecture) -> None:
        super().__init__()
        self.observations, self.actions, self.architecture = observations, actions, architecture
        self.expects_masks = False
        encoders: list[Any] = []
        numbers, self._numbers = observations, None
        if architecture.module is not None:
            encoders = [UsersEncoder(architecture.module, observations)]
            numbers, self._numbers = observations.only([])
        elif architecture.convolutions and observations.has_images:
            encoders = list(map(ImageEncoder, observations.images))
            numbers, self._numbers = observations.without_images
        self.extractor, self.encoders = FlattenExtractor(numbers), nn.ModuleList(encoders)
        self.width: int = self.extractor.width + sum(encoder.width for encoder in encoders)

        self.quantities = int((~actions.is_category).sum())
        self.sample_columns = np.argsort(actions.is_category, kind="stable")
        low, high, is_category = (
            each[self.sample_columns] for each in (actions.low, actions.high, actions.is_category)
        )
        is_bounded = (high - low < 1e30) & ~is_category
        self.half_range = np.where(is_bounded, high - low, 2) / 2
        self.centre = np.where(is_bounded | is_category, low, 0) + np.where(is_bounded, self.half_range, 0)

    @property
    def device(self) -> torch.device:
        return self.extractor.statistics.mean.device

    @property
    def is_large(self) -> bool:
        return self.observations.has_images or sum(weight.numel() for weight in self.parameters()) > LARGE

    def move_to(self, device: str) -> None:
        """Move to a device. MPS has no float64, in which the inputs are scaled, so "auto" takes only CUDA."""
        if device == "auto":
            device = "cuda" if self.is_large and torch.cuda.is_available() else "cpu"
        if (chosen := choose_device(device)).type == "mps":
            raise TillerError("an agent runs on --device cpu or cuda")
        self.to(chosen)

    def features(self, vectors: Array | Tensor) -> Tensor:
        """Turn flat observations, `[batch, size]`, into features, `[batch, width]`."""
        flat = torch.as_tensor(vectors, device=self.device)
        numbers: Tensor = self.extractor(self._plain(flat))
        return torch.cat([numbers, *(encoder(flat) for encoder in self.encoders)], 1) if self.encoders else numbers

    def adapt(self, vectors: Array) -> None:
        """Let the scale of the inputs follow these observations."""
        self.extractor.adapt(self._plain(torch.from_numpy(vectors)).to(self.device))

    def sample(self, vectors: Array, noise: Noise | None, masks: Array | None = None) -> Array:
        """Draw a sample for each flat observation, with no gradient. With no `noise`, return the likeliest."""
        raise NotImplementedError

    def likeliest(self, features: Tensor, masks: Tensor | None) -> Tensor:
        """The greedy samples, in operations that can be exported."""
        raise NotImplementedError

    def imitation_loss(self, features: Tensor, samples: Tensor) -> Tensor:
        """For each step, how far the policy is from taking that sample."""
        raise NotImplementedError

    def actor_parameters(self) -> list[nn.Parameter]:
        return list(self.parameters())

    def acting(self, noise: Noise | None = None) -> Act:
        return lambda vectors, masks=None: self.as_actions(self.sample(vectors, noise, masks))

    def as_actions(self, samples: Array) -> Array:
        """Turn samples into flat actions within the action space. Learning must see the sample itself, unclipped."""
        if not self.quantities:  # a choice needs no rounding or clipping
            return np.asarray(samples + self.actions.low)
        vectors = np.empty(samples.shape)
        vectors[:, self.sample_columns] = self.centre + self.half_range * samples
        return np.where(self.actions.is_whole, vectors.round(), vectors).clip(self.actions.low, self.actions.high)

    def as_samples(self, actions: Array) -> Tensor:
        centred = actions[:, self.sample_columns] - self.centre
        return torch.from_numpy(centred / np.maximum(self.half_range, 1e-30)).float()

    def _plain(self, flat: Tensor) -> Tensor:
        """The columns that go through no encoder."""
        return flat if self._numbers is None else flat[:, self._numbers]


class _Layers(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        for layer in self:  # on a few rows, a call that looks for hooks costs as much as the layer does
            input = layer.forward(input)
        return input


def mlp(inputs: int, widths: Sequence[int], outputs: int, activation: type[nn.Module]) -> nn.Sequential:
    """The last layer starts at 0, so a new policy is the same in every state."""
    layers = [nn.Linear(*sizes) for sizes in pairwise([inputs, *widths, outputs])]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, 0.0 if layer is layers[-1] else 2**0.5)
        nn.init.zeros_(layer.bias)
    return _Layers(*(part for layer in layers[:-1] for part in (layer, activation())), layers[-1])
