"""A reward network over transitions, and its files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from tiller.agents.envs.descriptions import describe, rebuild
from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.envs.transitions import Transitions, steps_of
from tiller.agents.reward.features import NetworkFeatures, make_features
from tiller.feedback.records import Clip
from tiller.reward.fitted_range import FittedRange
from tiller.reward.head import Head, Scores, Standardiser
from tiller.runs.files import read_versioned, write_json
from tiller.runs.models import ENV_REWARD_CARD
from tiller.runs.weights import load_weights, save_weights

FORMAT = 2
STEPS_AT_ONCE, IMAGES_AT_ONCE = 4096, 256
WEIGHTS = "reward.safetensors"


class RewardNetwork(nn.Module):
    """`card` names the "features", the "objectives" and the number of "members".

    `offset` is added to every step. One that terminates is then multiplied by `ending_weight` and gets `ending_bonus`.
    An agent's reward is that score times `unit`.
    """

    offset: Tensor

    def __init__(self, observations: FlatSpace, actions: FlatSpace, card: dict[str, Any]) -> None:
        super().__init__()
        self.observations, self.actions, self.card = observations, actions, card
        self.features = make_features(card, observations, actions)
        self._gate_columns = self.features.columns if isinstance(self.features, NetworkFeatures) else slice(None)
        self.context = Standardiser(len(observations.low[self._gate_columns]))
        self.head = Head(
            card["objectives"], self.features.width, self.context.outputs, card["members"], keeps_units=True
        )
        self.ending_weight, self.ending_bonus = card.get("ending_weight", 1.0), card.get("ending_bonus", 0.0)
        self.unit = card.get("unit", 1.0)
        self.fitted_range = FittedRange(card["members"], len(card["objectives"]))
        self.register_buffer("offset", torch.zeros(card["members"], 1))

    def gate_inputs(self, steps: Transitions) -> Tensor:
        return torch.from_numpy(steps.observations[:, self._gate_columns]).float()

    def scorer(self, steps: Transitions) -> Callable[..., Scores]:
        """Scores these steps under a head, and perhaps fixed weights. Whatever needs no training is done once."""
        prepared = self.features.prepare(steps)
        context = self.context(self.gate_inputs(steps))
        return lambda head, fixed=None: head(self.features(prepared), context, fixed=fixed)

    def clip_scorer(self, steps: Transitions, lengths: Sequence[int]) -> Callable[[Head], Scores]:
        """A clip's score is the sum over its steps."""
        score = self.scorer(steps)
        return score if len(lengths) == len(steps) else lambda head: score(head).summed(lengths)

    @torch.no_grad()
    def scores(self, steps: Transitions, fixed: Tensor | None = None) -> Scores:
        size = IMAGES_AT_ONCE if self.observations.has_images else STEPS_AT_ONCE
        parts = [
            self.scorer(steps.at(slice(at, at + size)))(self.head, fixed) for at in range(0, len(steps) or 1, size)
        ]
        objectives, weights, total = (
            torch.cat([getattr(part, name) for part in parts], 1) for name in ("objectives", "weights", "total")
        )
        total = total + self.offset
        at_the_end = self.ending_weight * total + self.ending_bonus
        return Scores(objectives, weights, at_the_end.where(torch.from_numpy(steps.terminated), total))

    def clip_scores(self, clips: Sequence[Clip], fixed: Tensor | None = None) -> Scores:
        return self.scores(steps_of(clips), fixed).summed([clip.length for clip in clips])

    def save(self, folder: Path) -> None:
        spaces = {"observations": describe(self.observations.space), "actions": describe(self.actions.space)}
        constants = {"ending_weight": self.ending_weight, "ending_bonus": self.ending_bonus, "unit": self.unit}
        write_json(
            folder / ENV_REWARD_CARD,
            {**self.card, "format": FORMAT, **constants, **spaces},
        )
        save_weights(self, folder / WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = read_versioned(folder / ENV_REWARD_CARD, FORMAT)
        with torch.random.fork_rng([]):
            network = cls(FlatSpace(rebuild(card["observations"])), FlatSpace(rebuild(card["actions"])), card)
        network.load_state_dict(load_weights(folder / WEIGHTS))
        return network
