"""Training a whole reward network on feedback, through the supervised loop."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tiller.feedback.splits import hold_out
from tiller.reward.dataset import FeedbackDataset
from tiller.reward.head import Scores
from tiller.reward.likelihood import Likelihood
from tiller.training.batching import micro_batches

VALIDATION_SHARE, MOST_VALIDATED, FEWEST_VALIDATED = 0.1, 200, 8


def validation_split(dataset: FeedbackDataset[Any], seed: int) -> tuple[list[int], list[int]]:
    """Return the numbers of the judgements to train on, and of those that say when to stop.

    Very little data is all for training.
    """
    share = min(VALIDATION_SHARE, MOST_VALIDATED / len(dataset.everything))
    training, validation = hold_out(dataset.families(dataset.everything), share, seed + 1)
    return (training, validation) if len(validation) >= FEWEST_VALIDATED else (dataset.everything, [])


@dataclass(frozen=True)
class FeedbackObjective:
    """The negative log-likelihood of feedback, as an `Objective` for the supervised loop."""

    dataset: FeedbackDataset[Any]
    likelihood: Likelihood
    score: Callable[[Sequence[int]], Scores]
    """Scores the dataset's items that have these numbers, with gradients."""
    cost: Callable[[int], Mapping[Hashable, int]] | None = None
    """An item's share of a micro-batch's `budget`, in pieces that other items may share."""
    budget: float = math.inf

    def begin(self, batch: Sequence[int]) -> float:
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return micro_batches(batch, self._pieces, self.budget) if self.cost else [list(batch)]

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        batch = self.dataset.batch(part)
        return {"loss": (self.dataset.weights(batch) * self.likelihood(self.score(batch.items), batch)).mean(0).sum()}

    def _pieces(self, at: int) -> dict[Hashable, int]:
        assert self.cost
        return {piece: size for item in self.dataset.about[at] for piece, size in self.cost(item).items()}
