"""Feedback as an objective for the supervised loop, which trains a whole network on it."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from tiller.optimise.batching import micro_batches
from tiller.reward.evidence import Evidence, Likelihood
from tiller.reward.head import Scores


@dataclass(frozen=True)
class FeedbackObjective:
    evidence: Evidence
    likelihood: Likelihood
    score: Callable[[Sequence[int]], Scores]
    cost: Callable[[int], Mapping[Hashable, int]]
    """An item's share of a micro-batch's `budget`, in pieces that other items may share."""
    budget: int

    def weight(self, batch: Sequence[int]) -> float:
        return len(batch)

    def losses(self, batch: Sequence[int]) -> Iterator[Mapping[str, Tensor]]:
        def pieces(at: int) -> dict[Hashable, int]:
            return {piece: size for item in self.evidence.about[at] for piece, size in self.cost(item).items()}

        for numbers in micro_batches(batch, pieces, self.budget):
            part = self.evidence.batch(numbers)
            yield {"loss": self.likelihood(self.score(part.items), part).mean(0).sum()}
