"""Everything in a text reward model that comes after the backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from tiller.maths.statistics import rank_correlation
from tiller.reward.aggregation import FittedRange
from tiller.reward.head import RewardHead, Scores, Standardiser

VERBOSITY = "verbosity"
ROWS_PROJECTED_AT_ONCE = 4096


@dataclass(frozen=True)
class ReplyFeatures:
    """A row a reply: the backbone's features of it, those of its prompt alone for the gate, and its log length."""

    features: Tensor
    context: Tensor
    log_length: Tensor

    def at(self, rows: Any) -> "ReplyFeatures":
        return ReplyFeatures(self.features[rows], self.context[rows], self.log_length[rows])


class Projection(Standardiser):
    """Standardises, and then takes the coordinates in a smaller basis."""

    basis: Tensor

    def __init__(self, basis: Tensor) -> None:
        super().__init__(len(basis))
        self.register_buffer("basis", basis)

    @property
    def outputs(self) -> int:
        return self.basis.shape[1]

    def forward(self, values: Tensor) -> Tensor:
        standardise = super().forward
        return torch.cat([standardise(rows) @ self.basis for rows in values.split(ROWS_PROJECTED_AT_ONCE)])


class PaddingPenalty(nn.Module):
    """What a padded or repetitive reply loses. Unless the model must stay linear, other replies lose nothing."""

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, linear: bool) -> None:
        super().__init__()
        self.linear = linear
        self.register_buffer("weight", torch.zeros(width))
        self.register_buffer("bias", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        penalty = features @ self.weight + self.bias
        return penalty if self.linear else penalty.relu()


class OffTopicPenalty(PaddingPenalty):
    """What a reply loses if it seems to answer another prompt."""

    heaviest: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, linear=False)
        self.register_buffer("heaviest", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).minimum(self.heaviest)


class Readout(nn.Module):
    """Turns a backbone's features into scores: it standardises them, and applies the head and the penalties.

    `scores` takes features as the backbone gave them. The other methods take features that are `standardised`.
    """

    mean: Tensor
    covariance: Tensor

    def __init__(self, names: Sequence[str], features: Standardiser, context: Standardiser, members: int = 1) -> None:
        super().__init__()
        self.features, self.context, self.log_length = features, context, Standardiser(1)
        self.head = RewardHead(names, features.outputs, context.outputs, members, keeps_units=False)
        self.padding = PaddingPenalty(features.outputs, linear=not isinstance(features, Projection))
        self.off_topic = OffTopicPenalty(features.outputs)
        self.fitted_range = FittedRange(members, len(names))
        # Of each objective's part in the score, and last of the gated score, so that any weights can be normalised.
        self.register_buffer("mean", torch.zeros(members, len(names) + 1))
        self.register_buffer("covariance", torch.eye(len(names) + 1))

    @classmethod
    def blank(cls, names: Sequence[str], width: int) -> "Readout":
        return cls(names, Standardiser(width), Standardiser(width if len(names) > 1 else 0))

    @classmethod
    def from_weights(cls, names: Sequence[str], weights: Mapping[str, Tensor]) -> "Readout":
        features, context = (
            Projection(weights[f"{part}.basis"])
            if f"{part}.basis" in weights
            else Standardiser(len(weights[f"{part}.centre"]))
            for part in ("features", "context")
        )
        readout = cls(names, features, context, members=len(weights["head.weight"]))
        penalties = readout.padding.state_dict(prefix="padding.") | readout.off_topic.state_dict(prefix="off_topic.")
        readout.load_state_dict({**penalties, **weights})  # earlier formats lack them
        return readout

    def as_a_start(self, members: int) -> "Readout":
        """Make ready to be fitted further. With another number of members, each of them starts as the mean."""
        if members != self.head.members:
            self.head, self.mean = self.head.copy(members), self.mean.mean(0).repeat(members, 1)
        for penalty in self.head.verbosity, *self.padding.buffers(), *self.off_topic.buffers():  # found anew
            penalty.zero_()
        return self

    @property
    def is_gated(self) -> bool:
        return len(self.head.names) > 1

    def standardised(self, reading: ReplyFeatures) -> ReplyFeatures:
        return ReplyFeatures(*(getattr(self, name)(values) for name, values in vars(reading).items()))

    def raw_scores(self, standard: ReplyFeatures, fixed: Tensor | None = None) -> Scores:
        scores = scores_under(self.head, standard, fixed)
        penalty = self.padding(standard.features) + self.off_topic(standard.features)
        return replace(scores, total=scores.total - scores.weights.abs().sum(-1) * penalty)

    def normalised_scores(self, standard: ReplyFeatures, fixed: Tensor | None = None) -> Scores:
        """The totals have mean 0 and standard deviation 1 over the data that the model was fitted to."""
        raw, (centre, std) = self.raw_scores(standard, fixed), self.normaliser(fixed)
        taken_out = raw.weights @ self.head.verbosity * standard.log_length[:, 0] / std
        length_penalty = taken_out if self.head.verbosity.any() else None
        return replace(raw, total=(raw.total - centre) / std, length_penalty=length_penalty)

    def scores(self, reading: ReplyFeatures, fixed: Tensor | None = None) -> Scores:
        return self.normalised_scores(self.standardised(reading), fixed)

    @torch.no_grad()
    def normalise(self, standard: ReplyFeatures) -> None:
        choices = [*torch.eye(len(self.head.names)), None]
        totals = torch.stack([self.raw_scores(standard, fixed).total for fixed in choices], -1)
        self.mean, self.covariance = totals.mean(1), totals.mean(0).T.cov(correction=0)
        self.fitted_range.adapt(self.raw_scores(standard).objectives)

    @torch.no_grad()
    def take_out_verbosity(self, standard: ReplyFeatures) -> None:
        """Find the λ_k at which r_k − λ_k·log length has no rank correlation with length (Wang et al., 2024)."""
        lengths = standard.log_length[:, 0]
        parts = self.head.units(self.raw_scores(standard).objectives.mean(0))

        def correlation(penalty: float, part: Tensor) -> float:
            return rank_correlation((part - penalty * lengths).numpy(), lengths.numpy()) or 0.0

        for at, (name, part) in enumerate(zip(self.head.names, parts.T, strict=True)):
            bound = 10 * float(part.std())
            if name.lower() != VERBOSITY and correlation(-bound, part) > 0 > correlation(bound, part):
                self.head.verbosity[at] = brentq(correlation, -bound, bound, (part,), xtol=1e-4 * bound)

    @torch.no_grad()
    def as_linear(self) -> tuple[Tensor, Tensor]:
        """One layer that gives the members' mean: of a lone objective normalised, and of several in their own units."""
        weight, bias = self.head.weight.mean(0).T, self.head.bias.mean(0)[0]
        if not self.is_gated:
            weight, bias = weight - self.padding.weight, bias - self.padding.bias
        weight = weight / self.features.std
        bias = bias - weight @ self.features.centre
        if self.is_gated:
            return weight * self.head.units.std[:, None], bias * self.head.units.std + self.head.units.centre
        centre, std = self.normaliser(None)
        return weight / std, (bias - centre.mean()) / std

    def normaliser(self, fixed: Tensor | None) -> tuple[Tensor, float]:
        """Each member's mean score in fitting, and the scores' standard deviation."""
        weights = torch.eye(len(self.covariance))[-1] if fixed is None else torch.cat([fixed, torch.zeros(1)])
        return (self.mean @ weights)[:, None], float((weights @ self.covariance @ weights).clamp(min=0).sqrt()) or 1.0


def scores_under(head: RewardHead, standard: ReplyFeatures, fixed: Tensor | None = None) -> Scores:
    """Score standardised features with this head, before any padding or off-topic penalty and normalising."""
    scores: Scores = head(standard.features, standard.context, standard.log_length[:, 0], fixed)
    return scores
