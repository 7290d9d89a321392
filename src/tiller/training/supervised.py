"""The one supervised loop, behind `sft`, `dpo`, `kto`, `fit` and `clone`."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from tiller import ranks
from tiller.training.batching import shuffled
from tiller.training.learner import Update
from tiller.training.learning_rate import RateSchedule
from tiller.training.optimiser import Optimiser
from tiller.training.shards import own_rows, split_like

WARM_UP_SHARE = 0.05


class Objective(Protocol):
    """A loss over examples, which the loop knows only by their numbers."""

    def begin(self, batch: Sequence[int]) -> float:
        """Work out whatever depends on the whole batch, before any of its micro-batches.

        Returns:
            What the batch's sums are divided by, such as its number of examples or of tokens.
        """

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        """Cut these examples into parts that each fit in memory."""

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        """Return scalar sums over one micro-batch: "loss", with its gradient, and any other metrics to log."""


def measure(objective: Objective, batch: Sequence[int], learn: bool = False) -> dict[str, float]:
    """Return the batch's mean metrics, over all ranks. With `learn`, also accumulate the gradient of its mean loss."""
    weight = objective.begin(batch)
    totals: dict[str, float] = defaultdict(float)
    with torch.set_grad_enabled(learn):
        for part, counts in ranks.share_out(batch, objective.micro_batches):
            sums = objective.sums(part)
            if learn:
                (sums["loss"] * counts / weight).backward()
            for name, value in sums.items():
                totals[name] += float(value.detach()) * counts / weight
    return ranks.add_up_named(totals)


class EarlyStopping:
    """Remembers the latest good weights, and gives up after `patience` checks without any.

    Good weights beat `loss_to_beat`, and come within a `slack` share of the lowest validation loss so far. A small
    validation set is noisy, and later weights, trained on more data at a lower rate, are better on average.
    """

    def __init__(
        self,
        validate: Callable[[], float],
        every: int,
        patience: int,
        loss_to_beat: float = math.inf,
        slack: float = 0.0,
    ) -> None:
        self.validate, self.every, self._patience = validate, every, patience
        self._loss_to_beat, self._slack = loss_to_beat, slack
        self.best_loss, self.failures = math.inf, 0
        self.best_weights: list[Tensor] | None = None

    @property
    def given_up(self) -> bool:
        return self.failures >= self._patience

    def check(self, optimiser: Optimiser) -> float:
        loss = self.validate()
        self.failures += 1
        if loss < min(self._loss_to_beat, (1 + self._slack) * self.best_loss):
            self.best_loss, self.failures = min(loss, self.best_loss), 0
            self.best_weights = optimiser.copy_weights()
        return loss


class SupervisedLoop:
    """The `Learner` that minimises an `Objective` over shuffled batches, with a warm-up and a linear decay.

    Args:
        objective: The loss.
        examples: The number of each example to train on, with a key such as its prompt. Examples with equal keys share
            work, so they are kept near each other.
        optimiser: Holds the weights and their full learning rates.
        batch_size: Examples in each update.
        epochs: Passes over the examples, which need not be whole. They set `steps`, the number of updates.
        seed: Sets the order of the examples.
        stopping: If given, it validates now and then, and may end the training early.
    """

    def __init__(
        self,
        objective: Objective,
        examples: Mapping[int, Hashable],
        optimiser: Optimiser,
        batch_size: int,
        epochs: float,
        seed: int,
        stopping: EarlyStopping | None = None,
    ) -> None:
        self._objective, self._optimiser, self._stopping = objective, optimiser, stopping
        self._batch_size, self._seed = batch_size, seed
        by_key: dict[Hashable, list[int]] = defaultdict(list)
        for example, key in examples.items():
            by_key[key].append(example)
        size = max(1, batch_size // 2)  # a batch about one prompt alone would be a poor sample
        self._clusters = [group[at : at + size] for group in by_key.values() for at in range(0, len(group), size)]
        self._steps_an_epoch = math.ceil(len(examples) / batch_size)
        self.steps = max(1, round(epochs * self._steps_an_epoch))
        self.schedule = RateSchedule(self.steps, math.ceil(WARM_UP_SHARE * self.steps), "linear")
        self._order: tuple[int, list[int]] = (-1, [])

    def update(self, step: int) -> Update:
        metrics = measure(self._objective, self._batch(step), learn=True)
        rate_scale = self.schedule.at(step)
        metrics |= {"grad_norm": self._optimiser.step(rate_scale), "lr": self._optimiser.rates[0] * rate_scale}
        stopping = self._stopping
        if stopping and ((step + 1) % stopping.every == 0 or step + 1 == self.steps):
            metrics["validation_loss"] = stopping.check(self._optimiser)
        return Update(metrics, last=stopping is not None and stopping.given_up)

    def _batch(self, step: int) -> list[int]:
        epoch, index = divmod(step, self._steps_an_epoch)
        if self._order[0] != epoch:
            clusters = shuffled(len(self._clusters), self._seed, epoch)
            self._order = epoch, [example for cluster in clusters for example in self._clusters[cluster]]
        return self._order[1][index * self._batch_size : (index + 1) * self._batch_size]

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"optimiser": self._optimiser.state_dict()}
        if stopping := self._stopping:
            best = stopping.best_weights and list(map(split_like, self._optimiser.weights, stopping.best_weights))
            state["stopping"] = [stopping.best_loss, stopping.failures, best]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._optimiser.load_state_dict(state["optimiser"])
        if stopping := self._stopping:
            stopping.best_loss, stopping.failures, best = state["stopping"]
            stopping.best_weights = best and list(map(own_rows, self._optimiser.weights, best))
