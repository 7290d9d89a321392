"""A reward model for text: a backbone and a readout, in use and on disk."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from tiller.console import notice_once
from tiller.errors import TillerError
from tiller.feedback.records import OVERALL, Reply
from tiller.feedback.rows import Row
from tiller.feedback.text_rows import read_reply
from tiller.language.backbone import Backbone
from tiller.language.compute import Compute
from tiller.language.reader import Reader
from tiller.language.readout import Readout
from tiller.reward.blend import Blend, spread
from tiller.reward.head import Scores
from tiller.runs.files import read_versioned, write_json

FORMAT = 1
CARD, WEIGHTS = "tiller_reward.json", "tiller_head.safetensors"
POSITIVE, NEGATIVE = (re.compile(rf"^(very[ _-]?)?{word}") for word in ("pos", "neg"))


class TextRewardModel:
    """What `tiller.load_reward` gives for text."""

    def __init__(self, backbone: Backbone, readout: Readout, blend: Blend) -> None:
        self._backbone, self._readout, self._blend = backbone, readout, blend
        self._fixed = readout.head.fixed_weights(blend.objective)

    def score(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """One float a reply. A prompt is a string, which may be empty, or a list of messages."""
        return self._rewards(_as_replies(prompts, replies))

    def objectives(self, prompts: Sequence[Any], replies: Sequence[Any]) -> dict[str, list[float]]:
        """Each objective's value for each reply, in the units of its ratings, before any penalty or weighting."""
        values = self._scores(_as_replies(prompts, replies)).objectives.mean(0)
        return dict(zip(self._readout.head.names, values.T.tolist(), strict=True))

    def uncertainty(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """The spread of the ensemble's scores for each reply. It is 0 for a single model."""
        return spread(self._scores(_as_replies(prompts, replies)).total).tolist()

    def _rewards(self, replies: Sequence[Reply], label: str | None = None) -> list[float]:
        return self._blend.of(self._scores(replies, label).total).tolist()

    @torch.no_grad()
    def _scores(self, replies: Sequence[Reply], label: str | None = None, cached: bool = False) -> Scores:
        reading = Reader(self._backbone, replies, gated=self._readout.head.gate_weight.numel() > 0).read(
            None, label, cached
        )
        if not replies:
            reading = replace(reading, context=torch.zeros(0, self._readout.head.gate_weight.shape[1]))
        return self._readout.scores(reading, self._fixed)


def load_reward_model(name: str, compute: Compute, blend: Blend) -> TextRewardModel:
    if not Path(name, CARD).exists():
        return TextRewardModel(*_stock_classifier(name, compute), blend)
    card = read_versioned(Path(name, CARD), FORMAT)
    return TextRewardModel(Backbone(name, compute, card["join"], card["max_seq_len"]), load_readout(name), blend)


def load_readout(folder: str) -> Readout:
    card, weights = read_versioned(Path(folder, CARD), FORMAT), load_file(Path(folder, WEIGHTS))
    readout = Readout(card["objectives"], weights["head.weight"].shape[1], card["members"])
    readout.load_state_dict(weights)
    return readout


def save_reward_model(backbone: Backbone, readout: Readout, folder: Path) -> None:
    head = readout.head
    backbone.save(folder, *readout.as_linear(), head.names)
    save_file({name: value.contiguous() for name, value in readout.state_dict().items()}, folder / WEIGHTS)
    card = {"join": backbone.join, "max_seq_len": backbone.limit, "objectives": head.names, "members": head.members}
    write_json(folder / CARD, {"format": FORMAT, **card})


@torch.no_grad()
def _stock_classifier(name: str, compute: Compute) -> tuple[Backbone, Readout]:
    """One logit is the score as it is. Of several, the score is the positive label's less the negative one's."""
    backbone = Backbone(name, compute, "as given", None)
    if backbone.missing:
        raise TillerError(
            f"{name} has no trained head ({backbone.missing[0]} is missing), so its scores would be random; "
            f"make a reward model of it with: tiller fit --model {name} --data ..."
        )
    labels = [str(label).lower() for _, label in sorted(backbone.model.config.id2label.items())]
    signs = [float(bool(POSITIVE.search(label))) - float(bool(NEGATIVE.search(label))) for label in labels]
    if len(labels) == 1 or not any(signs):
        if len(labels) > 2:
            raise TillerError(
                f"{name} has the labels {', '.join(labels)}, and none is called positive; "
                "wrap it in a function, and give that as file.py:function"
            )
        signs = [-1.0, 1.0][-len(labels) :]
        if len(labels) == 2:
            notice_once(f"{name} will pay for {labels[1]!r} over {labels[0]!r}; a --reward-weight of -1 reverses that.")
    layer, readout = backbone.last_layer.cpu(), Readout([OVERALL], backbone.width)
    readout.head.weight[0, :, 0] = torch.tensor(signs) @ layer.weight
    if layer.bias is not None:
        readout.head.bias[0, 0, 0] = torch.tensor(signs) @ layer.bias
    return backbone, readout


def _as_replies(prompts: Sequence[Any], replies: Sequence[Any]) -> list[Reply]:
    if isinstance(prompts, str) or isinstance(replies, str) or len(prompts) != len(replies):
        raise TillerError("give a list of prompts and a list of as many replies")
    return [
        read_reply(Row(f"reply {number}", {"prompt": prompt or "", "completion": reply}))
        for number, (prompt, reply) in enumerate(zip(prompts, replies, strict=True), 1)
    ]
