"""A reward network over transitions, and its files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tiller.control.features import make_features
from tiller.control.spaces import Coding, describe, rebuild
from tiller.control.transitions import Transitions
from tiller.feedback.records import Clip
from tiller.reward.familiarity import Familiarity
from tiller.reward.head import Head, Scores, Standardiser
from tiller.runs.files import read_versioned, write_json

FORMAT = 1
CARD, WEIGHTS = "tiller_env_reward.json", "reward.safetensors"


class RewardNetwork(nn.Module):
    """`card` names the "features", the "objectives" and the number of "members"."""

    offset: Tensor

    def __init__(self, observations: Coding, actions: Coding, card: dict[str, Any]) -> None:
        super().__init__()
        self.observations, self.actions, self.card = observations, actions, card
        self.features = make_features(card, observations, actions)
        self.context = Standardiser(observations.size)
        self.head = Head(card["objectives"], self.features.width, observations.size, card["members"], keeps_units=True)
        self.familiarity = Familiarity(card["members"], len(card["objectives"]))
        self.register_buffer("offset", torch.zeros(card["members"], 1))

    def scorer(self, steps: Transitions) -> Callable[..., Scores]:
        """Scores these steps under a head, and perhaps fixed weights. Whatever needs no training is done once."""
        prepared = self.features.prepare(steps)
        context = self.context(torch.from_numpy(steps.observations).float())
        return lambda head, fixed=None: head(self.features(prepared), context, fixed=fixed)

    def clip_scorer(self, steps: Transitions, lengths: Sequence[int]) -> Callable[[Head], Scores]:
        """A clip's score is the sum over its steps."""
        score = self.scorer(steps)
        return score if len(lengths) == len(steps) else lambda head: score(head).summed(lengths)

    @torch.no_grad()
    def scores(self, steps: Transitions, fixed: Tensor | None = None) -> Scores:
        found = self.scorer(steps)(self.head, fixed)
        return Scores(found.objectives, found.weights, found.total + self.offset)

    def clip_scores(self, clips: Sequence[Clip], fixed: Tensor | None = None) -> Scores:
        return self.scores(steps_of(clips), fixed).summed([clip.length for clip in clips])

    def save(self, folder: Path) -> None:
        spaces = {"observations": describe(self.observations.space), "actions": describe(self.actions.space)}
        write_json(folder / CARD, {**self.card, "format": FORMAT, **spaces})
        save_file({name: value.contiguous() for name, value in self.state_dict().items()}, folder / WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = read_versioned(folder / CARD, FORMAT)
        with torch.random.fork_rng([]):
            network = cls(Coding(rebuild(card["observations"])), Coding(rebuild(card["actions"])), card)
        network.load_state_dict(load_file(folder / WEIGHTS))
        return network


def steps_of(clips: Sequence[Clip]) -> Transitions:
    ends = np.zeros(sum(clip.length for clip in clips), bool)
    ends[np.cumsum([clip.length for clip in clips]) - 1] = [clip.terminated for clip in clips]
    return Transitions(
        np.concatenate([clip.observations[:-1] for clip in clips]),
        np.concatenate([clip.actions for clip in clips]),
        np.concatenate([clip.observations[1:] for clip in clips]),
        ends,
    )
