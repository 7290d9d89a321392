"""A reward network over transitions, and its files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from tiller.agents.envs.descriptions import spaces_as_card, spaces_in
from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.envs.transitions import Transitions, steps_of
from tiller.agents.reward.costs import CostNetwork
from tiller.agents.reward.features import NetworkFeatures, make_features
from tiller.feedback.records import Clip
from tiller.reward.aggregation import FittedRange
from tiller.reward.head import RewardHead, Scores, Standardiser
from tiller.runs.files import read_versioned, write_json
from tiller.runs.models import ENV_REWARD_CARD
from tiller.runs.weights import load_weights, save_weights

FORMAT = 3
STEPS_AT_ONCE, IMAGES_AT_ONCE = 4096, 256
WEIGHTS = "reward.safetensors"


class RewardNetwork(nn.Module):
    """An ensemble that scores transitions: features, then a head with an output for each objective.

    `card` is what its JSON file holds. It names the "features", the "objectives" and the number of "members".

    `offset` is added to every step. One that terminates is then multiplied by `ending_weight` and gets `ending_bonus`.
    Any `costs` are further objectives, whose values are 0 or less. An agent's reward is the score times `unit`.
    """

    offset: Tensor

    def __init__(self, observations: FlatSpace, actions: FlatSpace, card: dict[str, Any]) -> None:
        super().__init__()
        self.observations, self.actions, self.card = observations, actions, card
        self.features = make_features(card, observations, actions)
        self._gate_columns = self.features.columns if isinstance(self.features, NetworkFeatures) else slice(None)
        self.context = Standardiser(len(observations.low[self._gate_columns]))
        self.head = RewardHead(
            card["objectives"], self.features.width, self.context.outputs, card["members"], keeps_units=True
        )
        self.ending_weight, self.ending_bonus = card.get("ending_weight", 1.0), card.get("ending_bonus", 0.0)
        self.unit = card.get("unit", 1.0)
        self.fitted_range = FittedRange(card["members"], len(card["objectives"]))
        self.register_buffer("offset", torch.zeros(card["members"], 1))
        self.costs = CostNetwork(observations, actions, card["costs"]) if card.get("costs") else None

    @property
    def names(self) -> list[str]:
        """The names of the objectives, with any costs last."""
        return list(dict.fromkeys([*self.head.names, *(self.costs.names if self.costs else ())]))

    def with_members(self, count: int) -> "RewardNetwork":
        """Return a network of `count` members, each of which begins as the first member of this one."""
        other = RewardNetwork(self.observations, self.actions, self.card | {"members": count, "costs": []})
        own = self.state_dict()
        shapes = {name: value.shape for name, value in other.state_dict().items()}
        other.load_state_dict(
            {
                name: own[name] if own[name].shape == shape else own[name][0].expand(shape)
                for name, shape in shapes.items()
            }
        )
        return other

    def gate_inputs(self, steps: Transitions) -> Tensor:
        return torch.from_numpy(steps.observations[:, self._gate_columns]).float()

    def scorer(self, steps: Transitions) -> Callable[..., Scores]:
        """Return a function from a head, and any fixed weights, to these steps' scores.

        The inputs are prepared once.
        """
        prepared = self.features.prepare(steps)
        context = self.context(self.gate_inputs(steps))
        return lambda head, fixed=None: head(self.features(prepared), context, fixed=fixed)

    def clip_scorer(self, steps: Transitions, lengths: Sequence[int]) -> Callable[[RewardHead], Scores]:
        """Like `scorer`, for steps that are clips of these `lengths` end to end. A clip scores the sum of its steps."""
        score = self.scorer(steps)
        return score if len(lengths) == len(steps) else lambda head: score(head).summed(lengths)

    def scores(self, steps: Transitions, fixed: Tensor | None = None) -> Scores:
        """Score each step by every objective and cost. `fixed`, `[objectives]`, replaces the learned weights."""
        count = len(self.head.names)
        own = self.own_scores(steps, None if fixed is None else fixed[:count])
        if not (further := self.names[count:]):
            return own
        costs = self.costs_of(steps)
        values = -torch.stack([costs[name] for name in further], 1).expand(self.head.members, -1, -1)
        weights = torch.ones_like(values) * (1 if fixed is None else fixed[count:])
        both = torch.cat([own.objectives, values], 2), torch.cat([own.weights, weights], 2)
        return Scores(*both, own.total + (weights * values).sum(2))

    @torch.no_grad()
    def costs_of(self, steps: Transitions) -> dict[str, Tensor]:
        if not self.costs:
            return {}
        costs = torch.cat([self.costs(part).mean(0) for part in self._parts(steps)])
        return dict(zip(self.costs.names, costs.T, strict=True))

    @torch.no_grad()
    def own_scores(self, steps: Transitions, fixed: Tensor | None = None) -> Scores:
        """Like `scores`, but by the head's objectives alone, without the costs."""
        parts = [self.scorer(part)(self.head, fixed) for part in self._parts(steps)]
        objectives, weights, total = (
            torch.cat([getattr(part, name) for part in parts], 1) for name in ("objectives", "weights", "total")
        )
        total = total + self.offset
        at_the_end = self.ending_weight * total + self.ending_bonus
        return Scores(objectives, weights, at_the_end.where(torch.from_numpy(steps.terminated), total))

    def clip_scores(self, clips: Sequence[Clip], fixed: Tensor | None = None) -> Scores:
        return self.scores(steps_of(clips), fixed).summed([clip.length for clip in clips])

    def save(self, folder: Path) -> None:
        constants = {"ending_weight": self.ending_weight, "ending_bonus": self.ending_bonus, "unit": self.unit}
        card = self.card | spaces_as_card(self.observations, self.actions) | {"costs": self.costs and self.costs.names}
        write_json(folder / ENV_REWARD_CARD, {**card, "format": FORMAT, **constants})
        save_weights(self, folder / WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = read_versioned(folder / ENV_REWARD_CARD, FORMAT)
        with torch.random.fork_rng([]):
            network = cls(*spaces_in(card), card)
        network.load_state_dict(load_weights(folder / WEIGHTS))
        return network

    def _parts(self, steps: Transitions) -> Iterator[Transitions]:
        size = IMAGES_AT_ONCE if self.observations.has_images else STEPS_AT_ONCE
        return (steps.at(slice(at, at + size)) for at in range(0, len(steps) or 1, size))
