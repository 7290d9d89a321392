"""Judgements as tensors."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from tiller.errors import TillerError
from tiller.feedback.records import OVERALL, Judgement, T, objectives_in
from tiller.reward.head import Standardiser
from tiller.reward.kinds import KINDS, rating_targets
from tiller.training.seeds import seeded


@dataclass(frozen=True)
class JudgementGroup:
    """Judgements of one kind with equally many items, whose losses are computed together."""

    kind: str
    places: Tensor
    """`[judgements]`. Where each stands in its batch."""
    items: Tensor
    """`[judgements, items]`. Where each of their items stands among the batch's items."""
    targets: Tensor
    """`[judgements, ...]`. What each says, as numbers."""


@dataclass(frozen=True)
class FeedbackBatch:
    """Some judgements of a dataset, by their `numbers` in it, with the numbers of the `items` that they are about."""

    numbers: Tensor
    items: list[int]
    groups: list[JudgementGroup]


def objective_names(judgements: Iterable[Judgement[Any]]) -> list[str]:
    """List the objectives that the judgements name, in the order met, or just "overall" if they name none."""
    named = dict.fromkeys(name for each in judgements for name in objectives_in(each) if name != OVERALL)
    return list(named) or [OVERALL]


def require_objectives(judgements: Iterable[Judgement[Any]], known: list[str], owner: str) -> list[str]:
    """Return the `known` objectives of the model `owner`, or raise an error if the judgements name another."""
    if unknown := set(objective_names(judgements)) - {*known, OVERALL}:
        raise TillerError(
            f"{owner} has the objectives {', '.join(known)}; for {min(unknown)!r}, fit a new model on all the data"
        )
    return known


def distinct_items(judgements: Iterable[Judgement[T]]) -> list[T]:
    """List the replies or clips that the judgements are about, each once, in the order met."""
    return list({item.key: item for each in judgements for item in each.items}.values())


class FeedbackDataset(Generic[T]):
    """Numbered judgements about numbered items. An item that is judged many times is listed once.

    Args:
        judgements: The feedback, of any mix of kinds.
        names: The model's objectives.
        members: The size of the ensemble. Each member weighs the judgements differently.
        seed: Sets those weights.
    """

    def __init__(
        self, judgements: Sequence[Judgement[T]], names: Sequence[str], members: int = 1, seed: int = 0
    ) -> None:
        self.judgements, self.names = judgements, list(names)
        self.items = distinct_items(judgements)
        number = {item.key: at for at, item in enumerate(self.items)}
        self.about = [[number[item.key] for item in each.items] for each in judgements]
        self.everything = list(range(len(judgements)))
        self.trust = torch.ones(len(judgements))
        """How much each judgement counts, by its labeller's reliability."""
        self.resampling = torch.ones(members, len(judgements))
        if members > 1:  # the Bayesian bootstrap: each member weighs the judgements differently
            self.resampling.exponential_(generator=seeded(seed, "bootstrap"))
            self.resampling /= self.resampling.mean(0)

        self._targets = [KINDS[each.kind].targets(each, names) for each in judgements]
        rated = np.array([rating_targets(each, names) for each in judgements if each.kind == "rating"])
        self.units = Standardiser(len(names) + 1)
        """Of the ratings of each objective, and then of the overall ones."""
        self.rated = torch.zeros(len(names) + 1, dtype=torch.bool)
        for column, values in enumerate(rated.T):
            if len(values := values[~np.isnan(values)]):
                self.units.centre[column], self.units.std[column] = values.mean(), values.std() or 1.0
                self.rated[column] = True
        self.sets_its_own_scale = bool(self.rated[:-1].any()) or any(each.kind == "critique" for each in judgements)

    def weights(self, batch: FeedbackBatch) -> Tensor:
        """Return `[members, judgements]`: how much each of the batch's judgements counts for each member."""
        return self.resampling[:, batch.numbers] * self.trust[batch.numbers]

    def weighted(self, by_member: Tensor) -> "FeedbackDataset[T]":
        """Return a copy whose members weigh the judgements as `by_member`, `[members, judgements]`, says."""
        other = copy(self)
        other.resampling = by_member.float()
        return other

    def families(self, numbers: Iterable[int]) -> list[list[str]]:
        return [self.judgements[at].families for at in numbers]

    def items_in(self, numbers: Sequence[int]) -> list[int]:
        return sorted({item for at in numbers for item in self.about[at]})

    def batch(self, numbers: Sequence[int]) -> FeedbackBatch:
        items = self.items_in(numbers)
        local = {item: at for at, item in enumerate(items)}
        alike: dict[tuple[str, int], list[int]] = {}
        for place, at in enumerate(numbers):
            alike.setdefault((self.judgements[at].kind, len(self.about[at])), []).append(place)
        groups = []
        for (kind, _), places in alike.items():
            about = torch.tensor([[local[item] for item in self.about[numbers[place]]] for place in places])
            targets = torch.tensor([self._targets[numbers[place]] for place in places], dtype=torch.float32)
            groups.append(
                JudgementGroup(kind, torch.tensor(places), about, self.units(targets) if kind == "rating" else targets)
            )
        return FeedbackBatch(torch.tensor(numbers, dtype=torch.long), items, groups)
