"""The policy network of PPO and REINFORCE, with its critic."""

import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.exploration.noise import Noise
from tiller.agents.networks.distribution import ActionDistribution
from tiller.agents.networks.policy import Architecture, PolicyNetwork, mlp

FORBIDDEN = -1e9
"""The logit of an option that cannot be taken. −∞ would make the entropy NaN."""


class ActorCritic(PolicyNetwork):
    """An actor and a critic, each with its own layers. They share the encoders, if there are any.

    A new one ignores its observations, and so serves as random play.
    """

    absent: Tensor
    flags: Tensor

    def __init__(self, observations: FlatSpace, actions: FlatSpace, architecture: Architecture | None = None) -> None:
        super().__init__(observations, actions, architecture or Architecture())
        absent = torch.arange(max(actions.choices, default=0)) >= torch.tensor(actions.choices)[:, None]
        self.register_buffer("absent", absent, persistent=False)  # where a choice has fewer options than the most
        flags = (~absent).flatten().cumsum(0).view_as(absent) - 1
        self.register_buffer("flags", flags, persistent=False)  # each option's place in a mask
        self.actor = mlp(self.width, self.architecture.widths, self.quantities + absent.numel(), nn.Tanh)
        self.log_std = nn.Parameter(torch.zeros(self.quantities))
        self.critic = mlp(self.width, self.architecture.widths, 1, nn.Tanh)

    def distribution(self, features: Tensor, masks: Array | Tensor | None = None) -> ActionDistribution:
        """Return the distribution of actions for `[batch, width]` features, without the options that `masks` forbid."""
        outputs, quantities = self.actor(features), self.quantities
        if not self.actions.choices:
            return ActionDistribution(outputs, self.log_std, None)
        logits = (outputs[:, quantities:] if quantities else outputs).view(-1, *self.absent.shape)
        if len(set(self.actions.choices)) > 1:
            logits = logits.masked_fill(self.absent, FORBIDDEN)
        means = outputs[:, :quantities] if quantities else None
        if masks is None:
            return ActionDistribution(means, self.log_std, logits)
        allowed = torch.as_tensor(masks, device=self.device)[:, self.flags]
        return ActionDistribution(means, self.log_std, logits.masked_fill(~allowed, FORBIDDEN), logits)

    def value(self, features: Tensor) -> Tensor:
        values: Tensor = self.critic(features)
        return values.squeeze(1)

    def actor_parameters(self) -> list[nn.Parameter]:
        return [*self.actor.parameters(), self.log_std, *self.encoders.parameters()]

    def sample(self, vectors: Array, noise: Noise | None, masks: Array | None = None) -> Array:
        with torch.inference_mode():
            return self.distribution(self.features(vectors), masks).sample(noise)

    def likeliest(self, features: Tensor, masks: Tensor | None) -> Tensor:
        return self.distribution(features, masks).mode()

    def imitation_loss(self, features: Tensor, samples: Tensor) -> Tensor:
        """−log π(a | s)."""
        return -self.distribution(features).log_prob(samples)
