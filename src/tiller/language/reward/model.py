"""A reward model for text, in use: a backbone and a readout."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.parsing.text import read_reply
from tiller.feedback.records import Judgement, Reply
from tiller.language.models.compute import Compute
from tiller.language.reward.backbones.base import Backbone
from tiller.language.reward.backbones.choice import why_unreadable
from tiller.language.reward.backbones.stock import open_stock_classifier
from tiller.language.reward.features import FeatureReader
from tiller.language.reward.fitting.fixed_features import FixedFeatures
from tiller.language.reward.fitting.head import HeadFit, takes_length_out
from tiller.language.reward.fitting.negatives import with_negatives
from tiller.language.reward.fitting.padding import COST_OF_BLANK_LINES, without_blank_lines
from tiller.language.reward.readout import Readout
from tiller.language.reward.storage import load_backbone, load_readout, read_card, save_reward_model
from tiller.reward.aggregation import Aggregation, ensemble_std
from tiller.reward.dataset import objective_names
from tiller.reward.head import Scores
from tiller.runs.models import is_env_reward, locate_reward
from tiller.settings.common import Hardware
from tiller.settings.rewards import Fit


class TextRewardModel:
    """What `tiller.load_reward` gives for text. Users call it, or `score`, `objectives` or `uncertainty`.

    The rest is the `RewardModel` protocol, for Tiller's own use.
    """

    def __init__(self, backbone: Backbone, readout: Readout, aggregation: Aggregation) -> None:
        self.backbone, self.readout, self.aggregation = backbone, readout, aggregation
        self.fixed_weights = readout.head.fixed_weights(aggregation.objective)
        self._warned = False

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        """`score`, as a reward function with TRL's signature."""
        return self.rewards(as_replies(prompts, completions, columns.get("tools")))

    def score(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """One float a reply. A prompt is a string, which may be empty, or a list of messages."""
        return self.rewards(as_replies(prompts, replies))

    def objectives(self, prompts: Sequence[Any], replies: Sequence[Any]) -> dict[str, list[float]]:
        """Each objective's value for each reply, in the units of its ratings, before any penalty or weighting."""
        values = self.scores(as_replies(prompts, replies)).objectives.mean(0)
        return dict(zip(self.readout.head.names, values.T.tolist(), strict=True))

    def uncertainty(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """The standard deviation of the ensemble's scores for each reply. It is 0 for a single model."""
        return ensemble_std(self.scores(as_replies(prompts, replies)).total).tolist()

    @property
    def objective_names(self) -> list[str]:
        return self.readout.head.names

    @property
    def log_odds(self) -> float:
        return self.readout.normaliser(self.fixed_weights)[1]

    def check(self, judgements: Sequence[Judgement[Reply]]) -> None:
        """Any text can be scored."""

    def refit(self, judgements: Sequence[Judgement[Reply]], settings: Fit) -> bool:
        """The head alone."""
        if not (usable := with_negatives(judgements, settings.seed)):
            return False
        names = objective_names(usable)
        settings = replace(settings, debias_length=takes_length_out(usable, names))
        fit = HeadFit(FixedFeatures(self.backbone, usable, names, settings), usable, settings)
        fit.weigh_labellers()
        fit.fit()
        self.readout = fit.readout
        return True

    def save(self, folder: Path) -> None:
        save_reward_model(self.backbone, self.readout, folder)

    def rewards(self, replies: Sequence[Reply], label: str | None = None) -> list[float]:
        return self.aggregation.of(self.scores(replies, label).total).tolist()

    @torch.no_grad()
    def scores(self, replies: Sequence[Reply], label: str | None = None, cached: bool = False) -> Scores:
        if not self._warned and (cause := why_unreadable(self.backbone.tokenizer, replies)):
            self._warned = True
            notice(f"{cause}, so the scores of {self.backbone.name} mean little here.")
        tidied = [(each, 0) if self.backbone.is_stock else without_blank_lines(each) for each in replies]
        reader = FeatureReader(self.backbone, [reply for reply, _ in tidied], self.readout.is_gated)
        scores = self.readout.scores(reader.read(None, label, cached), self.fixed_weights)
        needless = torch.tensor([count for _, count in tidied])
        return replace(scores, total=scores.total - COST_OF_BLANK_LINES * needless.log1p())


def load_reward_model(
    name: str, compute: Compute, aggregation: Aggregation, chat: bool | None = None
) -> TextRewardModel:
    backbone: Backbone
    if card := read_card(name):
        if chat is not None:
            raise TillerError(f"{name} joins prompt and reply as it did in fitting, so leave chat out")
        backbone, readout = load_backbone(name, card, compute), load_readout(name, card)
    else:
        backbone, readout = open_stock_classifier(name, compute, chat)
    backbone.freeze()
    backbone.place()
    return TextRewardModel(backbone, readout, aggregation)


def as_replies(prompts: Sequence[Any], replies: Sequence[Any], tools: Sequence[Any] | None = None) -> list[Reply]:
    if isinstance(prompts, str) or isinstance(replies, str) or len(prompts) != len(replies):
        raise TillerError("give a list of prompts and a list of as many replies")
    return [
        read_reply(
            Row(f"reply {number}", {"prompt": prompt or "", "completion": reply, "tools": tools and tools[number - 1]})
        )
        for number, (prompt, reply) in enumerate(zip(prompts, replies, strict=True), 1)
    ]


def open_reward_model(
    name: str | Path, hardware: Hardware, aggregation: Aggregation, chat: bool | None = None
) -> TextRewardModel:
    """By the name that a user gave."""
    folder = locate_reward(name)
    if is_env_reward(folder):
        raise TillerError(f"{name} is an environment's reward model, and cannot score text")
    compute = Compute.choose(hardware)
    if hardware.precision == "auto" and compute.device.type == "cpu":  # in bfloat16 a score moves with its batch
        compute = replace(compute, bfloat16=False)
    return load_reward_model(folder, compute, aggregation, chat)
