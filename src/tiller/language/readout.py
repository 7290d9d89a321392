"""Everything in a text reward model that comes after the backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from tiller.maths.statistics import rank_correlation
from tiller.reward.familiarity import Familiarity
from tiller.reward.head import Head, Scores, Standardiser

VERBOSITY = "verbosity"


@dataclass(frozen=True)
class Reading:
    """A row a reply: the backbone's features of it, those of its prompt alone for the gate, and its log length."""

    features: Tensor
    context: Tensor
    log_length: Tensor

    def at(self, rows: Any) -> "Reading":
        return Reading(self.features[rows], self.context[rows], self.log_length[rows])


class Readout(nn.Module):
    mean: Tensor
    covariance: Tensor

    def __init__(self, names: Sequence[str], width: int, members: int = 1) -> None:
        super().__init__()
        gate_width = width if len(names) > 1 else 0
        self.features, self.context, self.log_length = Standardiser(width), Standardiser(gate_width), Standardiser(1)
        self.head = Head(names, width, gate_width, members, keeps_units=False)
        self.familiarity = Familiarity(members, len(names))
        # Of each objective's part in the score, and last of the gated score, so that any weights can be normalised.
        self.register_buffer("mean", torch.zeros(members, len(names) + 1))
        self.register_buffer("covariance", torch.eye(len(names) + 1))

    def with_members(self, members: int) -> "Readout":
        """The same readout, unless it has another number of members; then each of them starts as its mean."""
        if members != self.head.members:
            self.head, self.mean = self.head.copy(members), self.mean.mean(0).repeat(members, 1)
        self.head.verbosity.zero_()  # it is found anew once the objectives are fitted
        return self

    def standardised(self, reading: Reading) -> Reading:
        return Reading(*(getattr(self, name)(values) for name, values in vars(reading).items()))

    def raw_scores(self, reading: Reading, fixed: Tensor | None = None) -> Scores:
        return scores_under(self.head, self.standardised(reading), fixed)

    def scores(self, reading: Reading, fixed: Tensor | None = None) -> Scores:
        """The totals have mean 0 and spread 1 over the data that the model was fitted to."""
        raw, (centre, spread) = self.raw_scores(reading, fixed), self._normaliser(fixed)
        return replace(raw, total=(raw.total - centre) / spread)

    @torch.no_grad()
    def normalise(self, reading: Reading) -> None:
        choices = [*torch.eye(len(self.head.names)), None]
        totals = torch.stack([self.raw_scores(reading, fixed).total for fixed in choices], -1)
        self.mean, self.covariance = totals.mean(1), totals.mean(0).T.cov(correction=0)
        self.familiarity.adapt(self.raw_scores(reading).objectives)

    @torch.no_grad()
    def take_out_verbosity(self, reading: Reading) -> None:
        """Find the λ_k at which r_k − λ_k·log length has no rank correlation with length (Wang et al., 2024)."""
        lengths = self.log_length(reading.log_length)[:, 0]
        parts = self.head.units(self.raw_scores(reading).objectives.mean(0))

        def correlation(penalty: float, part: Tensor) -> float:
            return rank_correlation((part - penalty * lengths).numpy(), lengths.numpy()) or 0.0

        for at, (name, part) in enumerate(zip(self.head.names, parts.T, strict=True)):
            bound = 10 * float(part.std())
            if name.lower() != VERBOSITY and correlation(-bound, part) > 0 > correlation(bound, part):
                self.head.verbosity[at] = brentq(correlation, -bound, bound, (part,), xtol=1e-4 * bound)

    @torch.no_grad()
    def as_linear(self) -> tuple[Tensor, Tensor]:
        """One layer that gives the members' mean: of a lone objective normalised, and of several in their own units."""
        weight = self.head.weight.mean(0).T / self.features.spread
        bias = self.head.bias.mean(0)[0] - weight @ self.features.centre
        if len(self.head.names) > 1:
            return weight * self.head.units.spread[:, None], bias * self.head.units.spread + self.head.units.centre
        centre, spread = self._normaliser(None)
        return weight / spread, (bias - centre.mean()) / spread

    def _normaliser(self, fixed: Tensor | None) -> tuple[Tensor, float]:
        weights = torch.eye(len(self.covariance))[-1] if fixed is None else torch.cat([fixed, torch.zeros(1)])
        return (self.mean @ weights)[:, None], float((weights @ self.covariance @ weights).clamp(min=0).sqrt()) or 1.0


def scores_under(head: Head, standard: Reading, fixed: Tensor | None = None) -> Scores:
    scores: Scores = head(standard.features, standard.context, standard.log_length[:, 0], fixed)
    return scores
