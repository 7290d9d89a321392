"""A small policy network with its critic."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tiller.control.perceptron import Perceptron, activations
from tiller.control.spaces import Array, Coding
from tiller.maths.losses import entropy

Random = np.random.Generator
INPUT_LIMIT = 10.0


class RunningScale(nn.Module):
    """The mean and spread of all values seen so far (Chan et al., 1979). It changes only in `update`."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, shape in ("count", ()), ("mean", (width,)), ("variance", (width,)):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def update(self, values: Tensor) -> None:
        self.count += len(values)
        share, shift = len(values) / self.count, values.mean(0) - self.mean
        variance = (values - values.mean(0)).square().mean(0)
        self.variance += share * (variance - self.variance) + share * (1 - share) * shift.square()
        self.mean += share * shift

    @property
    def spread(self) -> Tensor:
        """1 for a value that has not varied. There is no fixed ε, which would tie learning to the units."""
        spread = self.variance.sqrt()
        return spread.where(spread > 1e-9 * self.mean.abs(), 1.0)


class Agent(nn.Module):
    """A draw holds a Gaussian sample for each of an action's quantities, with ±1 as bounds, then its categories."""

    def __init__(self, observations: Coding, actions: Coding) -> None:
        super().__init__()
        self.observations, self.actions = observations, actions
        self._measured = int((~observations.is_category).sum())
        self._quantities = int((~actions.is_category).sum())
        self._most_choices = max(actions.choices, default=0)
        self._absent = torch.arange(self._most_choices) >= torch.tensor(actions.choices)[:, None]
        self.scale = RunningScale(self._measured)
        self.policy = Perceptron(observations.width, self._quantities + self._absent.numel())
        self.log_spread = nn.Parameter(torch.zeros(self._quantities))
        self.critic = Perceptron(observations.width, 1)

        self._columns = np.argsort(actions.is_category, kind="stable")
        low, high, is_category = (each[self._columns] for each in (actions.low, actions.high, actions.is_category))
        scaled = (high - low < 1e30) & ~is_category
        self._reach = np.where(scaled, high - low, 2) / 2
        self._centre = np.where(scaled, low + np.where(scaled, self._reach, 0), np.where(is_category, low, 0))

    def adapt(self, observations: Array) -> None:
        self.scale.update(torch.from_numpy(observations[:, ~self.observations.is_category]))

    def inputs(self, observations: Array) -> Tensor:
        return torch.from_numpy(self._scaled(observations, self.scale.mean.numpy(), self.scale.spread.numpy()))

    def sampler(self, random: Random | None) -> Callable[[Array], Array]:
        """From observations to draws, or with no `random`, to the likeliest ones, until the weights next change."""
        weights = self.policy.arrays()
        centre, unit, spread = (
            self.scale.mean.numpy(),
            self.scale.spread.numpy(),
            self.log_spread.detach().exp().numpy(),
        )
        barred = np.where(self._absent.numpy(), -np.inf, 0)

        def draw(observations: Array) -> Array:
            outputs = activations(self._scaled(observations, centre, unit), weights)[-1]
            means: Array = outputs[:, : self._quantities]
            if random is not None and self._quantities:
                means = means + spread * random.standard_normal(means.shape, np.float32)
            if not self._most_choices:
                return means
            logits = outputs[:, self._quantities :].reshape(len(outputs), *barred.shape) + barred
            noise = 0 if random is None else random.gumbel(size=logits.shape)
            return np.concatenate([means, (logits + noise).argmax(-1)], 1, dtype=np.float32)

        return draw

    def judge(self, inputs: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """log π(draw | state), and the entropy of π(· | state)."""
        means, logits = self._outputs(inputs)
        log_probs = spread = torch.zeros(len(inputs))
        if self._quantities:
            surprise = ((draws[:, : self._quantities] - means) / self.log_spread.exp()).square() / 2
            constant = (self.log_spread + math.log(2 * math.pi) / 2).sum()
            log_probs, spread = -surprise.sum(1) - constant, spread + constant + self._quantities / 2
        if self._most_choices:
            chosen = draws[:, self._quantities :, None].long()
            log_probs = log_probs + logits.log_softmax(-1).gather(2, chosen).sum((1, 2))
            spread = spread + entropy(logits).sum(1)
        return log_probs, spread

    def as_actions(self, draws: Array) -> Array:
        """Vectors within the action space. The draw itself, unclipped, is what learning must see."""
        vectors = np.empty(draws.shape)
        vectors[:, self._columns] = self._centre + self._reach * draws
        return np.where(self.actions.is_whole, vectors.round(), vectors).clip(self.actions.low, self.actions.high)

    def as_draws(self, actions: Array) -> Tensor:
        return torch.from_numpy((actions[:, self._columns] - self._centre) / np.maximum(self._reach, 1e-30)).float()

    def acting(self, random: Random | None = None) -> Callable[[Array], Array]:
        draw = self.sampler(random)
        return lambda observations: self.as_actions(draw(observations))

    def _scaled(self, observations: Array, centre: Array, unit: Array) -> Array:
        encoded = self.observations.encode(observations)
        encoded[:, : self._measured] = ((encoded[:, : self._measured] - centre) / unit).clip(-INPUT_LIMIT, INPUT_LIMIT)
        return encoded.astype(np.float32)

    def _outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.policy(inputs)
        logits = outputs[:, self._quantities :].view(len(inputs), *self._absent.shape)
        uneven = len(set(self.actions.choices)) > 1
        return outputs[:, : self._quantities], logits.masked_fill(self._absent, -1e9) if uneven else logits
