"""From features to a reward: a linear head for each objective and ensemble member, and a gate that weights them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tiller.errors import TillerError
from tiller.feedback.mapping.names import objective_name


@dataclass(frozen=True)
class Scores:
    """What each member of a reward model says of some items."""

    objectives: Tensor
    """`[members, items, objectives]`. The value of each objective, in the units of its ratings."""
    weights: Tensor
    """`[members, items, objectives]`. How much each objective counts in the total."""
    total: Tensor
    """`[members, items]`. The reward."""
    imitation: Callable[[Tensor], Tensor] | None = None
    """Where the dynamics are known: from a scale for the reward to each item's log-likelihood as a demonstration."""
    length_penalty: Tensor | None = None
    """Where length was taken out of `total`, what that took from each item."""

    def summed(self, lengths: Sequence[int]) -> "Scores":
        """Add up the scores of steps into those of items with these `lengths`. Each keeps its first step's weights."""
        items = len(lengths)
        owner = torch.arange(items).repeat_interleave(torch.tensor(lengths))
        objectives, total = (
            steps.new_zeros(len(steps), items, *steps.shape[2:]).index_add(1, owner, steps)
            for steps in (self.objectives, self.total)
        )
        return Scores(objectives, self.weights[:, torch.searchsorted(owner, torch.arange(items))], total)


class Standardiser(nn.Module):
    """(x − centre) / std, with both fixed when the model is fitted, so that a score never depends on its batch."""

    centre: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    @property
    def outputs(self) -> int:
        return len(self.centre)

    def adapt(self, values: Tensor) -> None:
        std = (values - values.mean(0)).square().mean(0).sqrt()
        self.centre.copy_(values.mean(0))
        self.std.copy_(std.where(std > 1e-6 * self.centre.abs().clamp(min=1e-6), 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.std


class RewardHead(nn.Module):
    """The last layer of a reward model: a linear score r_k for each objective, and a gate g that weights them.

    r = Σ_k g_k(context)·(r_k − λ_k·verbosity), with g a softmax (Wang et al., 2024).

    With `keeps_units`, objectives are added in the units of their ratings and the weights average 1, as rewards
    in an environment are. Otherwise each is standardised first, so that a wide rating scale gives no extra say.
    """

    verbosity: Tensor

    def __init__(self, names: Sequence[str], width: int, gate_width: int, members: int, keeps_units: bool) -> None:
        super().__init__()
        self.names, self.keeps_units = list(names), keeps_units
        self.weight = nn.Parameter(torch.zeros(members, width, len(names)))
        self.bias = nn.Parameter(torch.zeros(members, 1, len(names)))
        self.gate_weight = nn.Parameter(torch.zeros(members, gate_width, len(names)))
        self.gate_bias = nn.Parameter(torch.zeros(members, 1, len(names)))
        self.units = Standardiser(len(names))
        self.register_buffer("verbosity", torch.zeros(len(names)))

    @property
    def members(self) -> int:
        return len(self.weight)

    def forward(
        self, features: Any, context: Tensor, verbosity: Tensor | None = None, fixed: Tensor | None = None
    ) -> Scores:
        """Score some items.

        Args:
            features: `[items, width]`, or `[members, items, width]` if each member has its own.
            context: `[items, gate_width]`, or that for each member. The gate reads it.
            verbosity: `[items]`. The standardised log length, if length is to be taken out.
            fixed: `[objectives]`. Weights to use in place of the gate.
        """
        standard = _times(features, self.weight) + self.bias
        objectives = self.units.centre + self.units.std * standard
        parts = objectives if self.keeps_units else standard
        if verbosity is not None:
            parts = parts - self.verbosity * verbosity[:, None]
        if fixed is not None:
            weights = fixed.to(parts).expand_as(parts)
        elif len(self.names) == 1:
            weights = torch.ones_like(parts)
        else:
            weights = (_times(context, self.gate_weight) + self.gate_bias).softmax(-1)
            weights = weights * len(self.names) if self.keeps_units else weights
        return Scores(objectives, weights, (weights * parts).sum(-1))

    def fixed_weights(self, chosen: Mapping[str, float] | None) -> Tensor | None:
        return fixed_weights(self.names, chosen)

    def copy(self, members: int | None = None) -> "RewardHead":
        """Return a copy. If a number of `members` is given, each of them starts as this head's mean."""
        head = RewardHead(
            self.names, self.weight.shape[1], self.gate_weight.shape[1], members or self.members, self.keeps_units
        )
        means = {name: value.mean(0).expand(members, -1, -1) for name, value in self.named_parameters() if members}
        head.load_state_dict({**self.state_dict(), **means})
        return head


def fixed_weights(names: Sequence[str], chosen: Mapping[str, float] | None) -> Tensor | None:
    """Turn the user's weights by name into `[objectives]`, or None if there are none.

    An objective that `chosen` does not name keeps a weight of 1.
    """
    if not chosen:
        return None
    chosen = {name if name in names else objective_name(name): weight for name, weight in chosen.items()}
    if unknown := chosen.keys() - set(names):
        raise TillerError(f"the reward model has no objective {min(unknown)!r}; it has {', '.join(names)}")
    return torch.tensor([float(chosen.get(name, 1)) for name in names])


def _times(features: Any, weight: Tensor) -> Tensor:
    """`features @ weight`. Where the members share their features, one product serves them all and is much quicker."""
    if isinstance(features, Tensor) and features.dim() == 2:
        return torch.einsum("if,mfk->mik", features, weight)
    product: Tensor = features @ weight
    return product
