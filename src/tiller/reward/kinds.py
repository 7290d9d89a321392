"""Each kind of feedback as a likelihood over the same scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from tiller.feedback.records import Judgement
from tiller.maths.likelihoods import bradley_terry


@dataclass(frozen=True)
class Judged:
    """Some judgements of one kind, and what a model makes of their items."""

    total: Tensor
    """`[members, judgements, items]`: each item's reward, on the scale of log-odds."""
    targets: Tensor
    """`[judgements, ...]`: what `Kind.targets` gave."""


@dataclass(frozen=True)
class Kind:
    targets: Callable[[Judgement, Sequence[str]], list[float]]
    """A judgement as numbers, given the names of the objectives."""
    loss: Callable[[Judged], Tensor]
    """The negative log-likelihood, `[members, judgements]`."""


def _preference_targets(judgement: Judgement, names: Sequence[str]) -> list[float]:
    return [judgement.value["first_wins"], judgement.value.get("strength", 0.0)]


def _preference(judged: Judged) -> Tensor:
    return bradley_terry(judged.total[..., 0], judged.total[..., 1], *judged.targets.T)


KINDS = {"preference": Kind(_preference_targets, _preference)}
