"""A reward model for text: a backbone, a head, and the constants that bring its scores to mean 0 and spread 1."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tiller.errors import TillerError
from tiller.feedback.records import Reply
from tiller.feedback.rows import Row
from tiller.feedback.text_rows import read_reply
from tiller.language.backbone import Backbone
from tiller.language.compute import Compute
from tiller.reward.head import Head, Scores, Standardiser
from tiller.runs.files import read_versioned, write_json

FORMAT = 1
CARD, WEIGHTS = "tiller_reward.json", "tiller_head.safetensors"


class Readout(nn.Module):
    """Everything after the backbone."""

    def __init__(self, names: Sequence[str], width: int, members: int = 1) -> None:
        super().__init__()
        self.inputs = Standardiser(width)
        self.head = Head(names, width, 0, members, keeps_units=False)
        self.outputs = Standardiser(1)

    def scores(self, features: Tensor, head: Head | None = None) -> Scores:
        scores: Scores = (head or self.head)(self.inputs(features), features[:, :0])
        return scores

    def as_linear(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one layer that gives the normalised score."""
        weight = self.head.weight.mean(0).T / self.inputs.spread
        bias = self.head.bias.mean(0)[0] - weight @ self.inputs.centre
        return weight / self.outputs.spread, (bias - self.outputs.centre) / self.outputs.spread


class TextRewardModel:
    """What `tiller.load_reward` gives for text."""

    def __init__(self, backbone: Backbone, readout: Readout) -> None:
        self._backbone, self._readout = backbone, readout

    def score(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """One float a reply. A prompt is a string, which may be empty, or a list of messages."""
        return self._rewards(_as_replies(prompts, replies))

    def objectives(self, prompts: Sequence[Any], replies: Sequence[Any]) -> dict[str, list[float]]:
        """Each objective's value for each reply, before weighting."""
        values = self._scores(_as_replies(prompts, replies)).objectives.mean(0)
        return dict(zip(self._readout.head.names, values.T.tolist(), strict=True))

    def uncertainty(self, prompts: Sequence[Any], replies: Sequence[Any]) -> list[float]:
        """The spread of the ensemble's scores for each reply. It is 0 for a single model."""
        return self._scores(_as_replies(prompts, replies)).total.std(0, correction=0).tolist()

    def _rewards(self, replies: Sequence[Reply], label: str | None = None) -> list[float]:
        return self._scores(replies, label).total.mean(0).tolist()

    @torch.no_grad()
    def _scores(self, replies: Sequence[Reply], label: str | None = None) -> Scores:
        features = torch.zeros(0, self._backbone.width)
        if replies:
            features = self._backbone.features(self._backbone.encode(replies), label).cpu()
        scores = self._readout.scores(features)
        return Scores(scores.objectives, scores.weights, self._readout.outputs(scores.total))

    @classmethod
    def _load(cls, name: str, compute: Compute) -> Self:
        if not Path(name, CARD).exists():
            return cls(*_stock_classifier(name, compute))
        card = read_versioned(Path(name, CARD), FORMAT)
        backbone = Backbone(name, compute, card["join"], card["max_seq_len"])
        readout = Readout(card["objectives"], backbone.width, card["members"])
        readout.load_state_dict(load_file(Path(name, WEIGHTS)))
        return cls(backbone, readout)


@torch.no_grad()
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
    signs = [float(label.startswith("pos")) - float(label.startswith("neg")) for label in labels]
    if len(labels) == 1 or not any(signs):
        if len(labels) > 2:
            raise TillerError(
                f"{name} has the labels {', '.join(labels)}, and none is called positive; "
                "wrap it in a function, and give that as file.py:function"
            )
        signs = [-1.0, 1.0][-len(labels) :]
    layer, readout = backbone.last_layer.cpu(), Readout(["overall"], backbone.width)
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
