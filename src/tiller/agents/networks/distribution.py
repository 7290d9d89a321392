"""The distribution of a policy's actions: a Gaussian for each quantity, and a categorical one for each choice."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tiller.agents.envs.spaces import Array
from tiller.agents.exploration.noise import Noise

HALF_LOG_TAU = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class ActionDistribution:
    """A batch of distributions. A sample holds the quantities, and then the number of each choice.

    Either part may be absent.
    """

    means: Tensor | None
    """`[batch, quantities]`."""
    log_std: Tensor
    logits: Tensor | None
    """`[batch, choices, most options]`."""
    unmasked_logits: Tensor | None = None
    """Where a mask forbids some options, the logits before it."""

    @cached_property
    def _log_chances(self) -> Tensor:
        assert self.logits is not None
        return self.logits.log_softmax(-1)

    def sample(self, noise: Noise | None) -> Array:
        """Draw `[batch, quantities + choices]` samples. With no `noise`, return the likeliest."""
        if noise is None:
            return self.mode().numpy(force=True)
        parts = []
        if self.means is not None:
            means, std = self.means.numpy(force=True), self.log_std.exp().numpy(force=True)
            parts.append(means + std * noise.standard_normal(means.shape, np.float32))
        if self.logits is not None:  # the largest logit after Gumbel noise is a draw from the softmax
            logits = self.logits.numpy(force=True)
            parts.append((logits + noise.gumbel(size=logits.shape)).argmax(-1))
        return np.concatenate(parts, 1, dtype=np.float32)

    def mode(self) -> Tensor:
        chosen = None if self.logits is None else self.logits.argmax(-1).float()
        return torch.cat([part for part in (self.means, chosen) if part is not None], 1)

    def forbidden_loss(self) -> Tensor | None:
        """−log of the chance of an allowed action if there were no mask. A policy that lowers it can do without one."""
        if self.logits is None or self.unmasked_logits is None:
            return None
        return (self.unmasked_logits.logsumexp(-1) - self.logits.logsumexp(-1)).sum(1)

    def log_prob(self, samples: Tensor) -> Tensor:
        """log π(a | s), summed over the action's parts."""
        quantities, parts = len(self.log_std), []
        if self.means is not None:
            standard = (samples[:, :quantities] - self.means) / self.log_std.exp()
            parts.append(-(standard.square() / 2 + self.log_std + HALF_LOG_TAU).sum(1))
        if self.logits is not None:
            chosen = samples[:, quantities:, None].long()
            parts.append(self._log_chances.gather(2, chosen).sum((1, 2)))
        return sum(parts[1:], parts[0])

    def entropy(self) -> Tensor:
        parts = []
        if self.means is not None:
            parts.append((self.log_std + HALF_LOG_TAU + 0.5).sum().expand(len(self.means)))
        if self.logits is not None:
            parts.append(-(self._log_chances.exp() * self._log_chances).sum((1, 2)))
        return sum(parts[1:], parts[0])
