"""The networks of SAC: a Gaussian policy that tanh keeps within bounds, and two Q-functions."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.exploration.noise import Noise
from tiller.agents.networks.distribution import HALF_LOG_TAU
from tiller.agents.networks.policy import Architecture, PolicyNetwork, mlp
from tiller.errors import TillerError, brief

LEAST_LOG_STD, MOST_LOG_STD = -5.0, 1.0
CLONED_LOG_STD = -1.5


def suits_sac(actions: FlatSpace) -> bool:
    return bool(not actions.is_whole.any() and (actions.high - actions.low < 1e30).all())


class SoftActor(PolicyNetwork):
    """The policy of SAC, whose sample is a = tanh(μ(s) + σ(s)·ε) with ε standard normal."""

    def __init__(self, observations: FlatSpace, actions: FlatSpace, architecture: Architecture) -> None:
        if not suits_sac(actions):
            raise TillerError(f"sac needs continuous actions with bounds, not {brief(actions.space)}; try --algo ppo")
        super().__init__(observations, actions, architecture)
        self.actor = mlp(self.width, architecture.widths, 2 * actions.size, nn.ReLU)

    def draw(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Samples, and log π(a | s) = log N(u; μ, σ) − Σ log(1 − tanh²u), with gradients through both."""
        means, log_std = self._gaussian(features)
        unbounded = means + log_std.exp() * noise
        log_slope = 2 * (math.log(2) - unbounded - nn.functional.softplus(-2 * unbounded))  # finite where tanh is ±1
        return unbounded.tanh(), -(log_std + log_slope + (noise.square() / 2 + HALF_LOG_TAU)).sum(1)

    def sample(self, vectors: Array, noise: Noise | None, masks: Array | None = None) -> Array:
        with torch.inference_mode():
            means, log_std = (each.numpy(force=True) for each in self._gaussian(self.features(vectors)))
        deviation = 0 if noise is None else np.exp(log_std) * noise.standard_normal(means.shape, np.float32)
        return np.asarray(np.tanh(means + deviation))

    def likeliest(self, features: Tensor, masks: Tensor | None) -> Tensor:
        return self._gaussian(features)[0].tanh()

    def imitation_loss(self, features: Tensor, samples: Tensor) -> Tensor:
        """Squared error, because an action at its bound has no likelihood under tanh."""
        means, log_std = self._gaussian(features)
        return ((means.tanh() - samples).square() + 0.1 * (log_std - CLONED_LOG_STD).square()).sum(1)

    def _gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        means, log_std = self.actor(features).chunk(2, 1)
        return means, log_std.clamp(LEAST_LOG_STD, MOST_LOG_STD)


class TwinQ(nn.Module):
    """Two Q-functions, run side by side."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = list(pairwise([inputs, *widths, 1]))
        self.weights = nn.ParameterList((2 * torch.rand(2, before, after) - 1) / before**0.5 for before, after in sizes)
        self.biases = nn.ParameterList((2 * torch.rand(2, 1, after) - 1) / before**0.5 for before, after in sizes)
        self._layers = list(zip(self.weights, self.biases, strict=True))  # a ParameterList is slow to go through

    def forward(self, features: Tensor, samples: Tensor, frozen: bool = False) -> Tensor:
        """Return both Q-values, `[2, batch]`. When `frozen`, gradients reach the inputs but not the weights."""
        hidden = torch.cat([features, samples], 1).expand(2, -1, -1)
        for at, (weight, bias) in enumerate(self._layers):
            weight, bias = (weight.detach(), bias.detach()) if frozen else (weight, bias)
            hidden = torch.bmm(hidden.relu_() if at else hidden, weight).add_(bias)
        return hidden[..., 0]
