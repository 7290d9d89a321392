"""How a fitted model's objectives and members become one number, and when that number is out of its range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from torch import Tensor, nn

MARGIN = 0.05
"""A share of the fitted range. A score that is only this far past its top does not count as beyond it."""


@dataclass(frozen=True)
class Aggregation:
    """The user's choice of how a reward model's objectives and ensemble members are combined into one score."""

    objective: Mapping[str, float] | None = None
    """Fixed weights, in place of the gate."""
    combine: Literal["mean", "min"] = "mean"
    caution: float = 0.0

    @classmethod
    def asked(cls, settings: Mapping[str, Any]) -> "Aggregation":
        """Read the choices from a command's or a run's settings."""
        return cls(**{field.name: settings[field.name] for field in fields(cls) if field.name in settings})

    def of(self, totals: Tensor) -> Tensor:
        """Combine scores, `[members, items]`, into `[items]`.

        It takes the members' mean or minimum, less `caution` times their standard deviation (Coste et al., 2023).
        """
        centre = totals.mean(0) if self.combine == "mean" else totals.amin(0)
        return centre - self.caution * ensemble_std(totals) if self.caution else centre


def ensemble_std(totals: Tensor) -> Tensor:
    """Return the standard deviation over an ensemble's members, from `[members, ...]` to `[...]`."""
    return (totals - totals.mean(0)).square().mean(0).sqrt()


class FittedRange(nn.Module):
    """Remembers the scores that a model gave in fitting, to tell when a policy has left that range.

    It is kept by objective, so it holds for any weights. Its methods take scores as `[members, items, objectives]`.
    """

    top: Tensor
    centres: Tensor
    usual_std: Tensor

    def __init__(self, members: int, objectives: int) -> None:
        super().__init__()
        self.register_buffer("top", torch.full([objectives], math.inf))
        self.register_buffer("centres", torch.zeros(members, 1, objectives))
        self.register_buffer("usual_std", torch.zeros(objectives))

    @torch.no_grad()
    def adapt(self, objectives: Tensor) -> None:
        low, high = objectives.mean(0).aminmax(dim=0)
        self.top, self.centres = high + MARGIN * (high - low), objectives.mean(1, keepdim=True)
        # Members that fit clean ratings agree almost exactly, and twice nothing is still nothing.
        self.usual_std = ensemble_std(objectives - self.centres).mean(0).maximum(MARGIN / 2 * (high - low))

    def out_of_distribution(self, objectives: Tensor) -> dict[str, float]:
        """The share of items above anything in fitting, and the members' disagreement relative to that in fitting."""
        if not self.top.isfinite().all():  # a stock classifier, or a model that is not fitted yet
            return {}
        found = {"beyond_fit": float((objectives.mean(0) > self.top).any(-1).double().mean())}
        if len(objectives) > 1:
            ratios = ensemble_std(objectives - self.centres).mean(0) / self.usual_std.clamp(min=1e-12)
            found["disagreement"] = float(ratios.max())
        return found
