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
    """A reward model for text, as `tiller.load_reward` returns it.

    Use `score` for one number a reply, `objectives` for the parts of that number, and `uncertainty` for how much an
    ensemble disagrees. The model can also be called, so it serves as a reward function for `tiller.align` or TRL.
    Its other methods are Tiller's own, and may change.

    A higher score is better. A model from `tiller fit` has scores of about mean 0 and standard deviation 1 on the
    replies that it was fitted to. Any other classifier gives its logit, or its positive logit less its negative one.

    Examples:
        ```python
        reward = tiller.load_reward("runs/reward")
        polite, curt = reward.score(["Where is my order?"] * 2, ["Sorry, I will look it up.", "No idea."])
        ```
    """

    def __init__(self, backbone: Backbone, readout: Readout, aggregation: Aggregation) -> None:
        self.backbone, self.readout, self.aggregation = backbone, readout, aggregation
        self.fixed_weights = readout.head.fixed_weights(aggregation.objective)
        self._warned = False

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        """Score replies as a reward function with TRL's signature does.

        Args:
            prompts: One prompt for each completion, as for `score`.
            completions: The replies, as for `score`.
            **columns: The other columns of the data. Only `tools` is read: for each reply, the schemas of the tools
                that it could call.

        Returns:
            One score for each completion.
        """
        return self.rewards(as_replies(prompts, completions, columns.get("tools")))

    def score(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """Score each reply to its prompt.

        Args:
            prompts: One prompt for each reply. A prompt is a string, which may be empty, or a list of messages such as
                `{"role": "user", "content": "Hello"}`.
            replies: The replies. Each is a string, or a list of messages, which may hold tool calls and their results.

        Returns:
            One score for each reply, in the same order. Higher is better.

        Raises:
            TillerError: If the two are not lists of the same length, or a prompt or a reply cannot be read.
        """
        return self.rewards(as_replies(prompts, replies))

    def objectives(self, prompts: Sequence[Any], replies: Sequence[Any]) -> dict[str, list[float]]:
        """Predict each objective, such as helpfulness, for each reply.

        Args:
            prompts: One prompt for each reply, as for `score`.
            replies: The replies, as for `score`.

        Returns:
            For each objective's name, one value for each reply. Values are in the units of that objective's ratings,
            before any penalty or weighting. A model with no named objectives has the single one "overall".
        """
        values = self.scores(as_replies(prompts, replies)).objectives.mean(0)
        return dict(zip(self.readout.head.names, values.T.tolist(), strict=True))

    def uncertainty(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """Measure how much the members of an ensemble disagree about each reply.

        Args:
            prompts: One prompt for each reply, as for `score`.
            replies: The replies, as for `score`.

        Returns:
            For each reply, the standard deviation of the members' scores. It is 0 unless the model was fitted with an
            `--ensemble` of 2 or more.
        """
        return ensemble_std(self.scores(as_replies(prompts, replies)).total).tolist()

    @property
    def objective_names(self) -> list[str]:
        """The names of the model's objectives, which are the keys of what `objectives` returns."""
        return self.readout.head.names

    @property
    def log_odds(self) -> float:
        """The log-odds of a preference that a difference of 1 in score stands for."""
        return self.readout.normaliser(self.fixed_weights)[1]

    def check(self, judgements: Sequence[Judgement[Reply]]) -> None:
        """Accept the judgements, as the `RewardModel` protocol asks. Any text can be scored, so it never raises."""

    def refit(self, judgements: Sequence[Judgement[Reply]], settings: Fit) -> bool:
        """Fit a new head in place, and leave the backbone as it is. The online loop calls this in each round.

        Args:
            judgements: All the feedback so far.
            settings: How to fit, such as the size of the ensemble and the seed.

        Returns:
            True, or False if the judgements give nothing to compare. The model is then unchanged.
        """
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
        """Write the model's weights and tokenizer in the form that `tiller.load_reward` opens.

        Args:
            folder: Where to write them. The choices of `objective`, `combine` and `caution` are not saved.
        """
        save_reward_model(self.backbone, self.readout, folder)

    def rewards(self, replies: Sequence[Reply], label: str | None = None) -> list[float]:
        """Do what `score` does, for replies that are Tiller's own records already.

        Args:
            replies: The replies, each with its prompt.
            label: The title of a progress bar, or None for no bar.

        Returns:
            One score for each reply.
        """
        return self.aggregation.of(self.scores(replies, label).total).tolist()

    @torch.no_grad()
    def scores(self, replies: Sequence[Reply], label: str | None = None, cached: bool = False) -> Scores:
        """Score replies with every member of the ensemble, before the members are combined.

        Args:
            replies: The replies, each with its prompt.
            label: The title of a progress bar, or None for no bar.
            cached: Whether to keep the backbone's features on disk, and to reuse any that are there.

        Returns:
            Each member's `total`, `[members, replies]`, and its `objectives`, `[members, replies, objectives]`.
        """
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
    """Load a folder that `fit` saved, or any sequence classifier, with its weights frozen and on the device."""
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
    """Read a user's prompts and replies, which are strings or lists of messages, into records."""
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
    """Open a text reward by the name that a user gave: a run, a folder or a model on the hub.

    `chat` says whether someone else's classifier gets a string prompt as a user's turn. None leaves that to its files.
    """
    folder = locate_reward(name)
    if is_env_reward(folder):
        raise TillerError(f"{name} is an environment's reward model, and cannot score text")
    compute = Compute.choose(hardware)
    if hardware.precision == "auto" and compute.device.type == "cpu":  # in bfloat16 a score moves with its batch
        compute = replace(compute, bfloat16=False)
    return load_reward_model(folder, compute, aggregation, chat)
