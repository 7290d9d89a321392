"""Judgements as tensors, and their loss under a reward model's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tiller.feedback.records import Item, Judgement
from tiller.reward.head import Scores
from tiller.reward.kinds import KINDS, Judged


@dataclass(frozen=True)
class Group:
    """Judgements of one kind with equally many items. `places` are theirs in the batch, and `items` its items'."""

    kind: str
    places: Tensor
    items: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Batch:
    numbers: Tensor
    items: list[int]
    groups: list[Group]


class Evidence:
    """Numbered judgements about numbered items. An item that is judged many times is listed once."""

    def __init__(self, judgements: Sequence[Judgement], names: Sequence[str]) -> None:
        self.judgements, self.names = judgements, names
        self.items: list[Item] = list({item.key: item for each in judgements for item in each.items}.values())
        number = {item.key: at for at, item in enumerate(self.items)}
        self.about = [[number[item.key] for item in each.items] for each in judgements]

    def families(self, numbers: Sequence[int]) -> list[list[str]]:
        return [[self.items[item].family for item in self.about[at]] for at in numbers]

    def items_in(self, numbers: Sequence[int]) -> list[int]:
        return sorted({item for at in numbers for item in self.about[at]})

    def batch(self, numbers: Sequence[int]) -> Batch:
        items = self.items_in(numbers)
        local = {item: at for at, item in enumerate(items)}
        alike: dict[tuple[str, int], list[int]] = {}
        for place, at in enumerate(numbers):
            alike.setdefault((self.judgements[at].kind, len(self.about[at])), []).append(place)
        groups = [
            Group(
                kind,
                torch.tensor(places),
                torch.tensor([[local[item] for item in self.about[numbers[place]]] for place in places]),
                torch.tensor([KINDS[kind].targets(self.judgements[numbers[place]], self.names) for place in places]),
            )
            for (kind, _), places in alike.items()
        ]
        return Batch(torch.tensor(numbers, dtype=torch.long), items, groups)


class Likelihood(nn.Module):
    def forward(self, scores: Scores, batch: Batch) -> Tensor:
        """The negative log-likelihood of each judgement, `[members, judgements]`. `scores` are of `batch.items`."""
        losses = scores.total.new_zeros(len(scores.total), len(batch.numbers))
        for group in batch.groups:
            judged = Judged(scores.total[:, group.items], group.targets.to(losses))
            losses[:, group.places] = KINDS[group.kind].loss(judged)
        return losses
