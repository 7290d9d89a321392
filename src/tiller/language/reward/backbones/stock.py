"""Other people's classifiers and reward models, each given its input in the form that it was trained on."""

import re

import torch

from tiller.console import notice_once
from tiller.errors import TillerError
from tiller.feedback.mapping.names import A_FAULT, in_words
from tiller.feedback.records import OVERALL
from tiller.language.models.compute import Compute
from tiller.language.models.loading import was_made_by_reward_trainer
from tiller.language.reward.backbones.classifier import ClassifierBackbone
from tiller.language.reward.readout import Readout

POSITIVE, NEGATIVE = (re.compile(rf"^(very[ _-]?)?{word}") for word in ("pos", "neg"))


@torch.no_grad()
def open_stock_classifier(name: str, compute: Compute, chat: bool | None) -> tuple[ClassifierBackbone, Readout]:
    """Open a classifier that `fit` did not make, with a readout that gives its own score."""
    backbone = ClassifierBackbone(name, compute, "as given", None)
    if backbone.missing:
        raise TillerError(
            f"{name} has no trained head ({backbone.missing[0]} is missing), so its scores would be random; "
            f"make a reward model of it with: tiller fit --model {name} --data ..."
        )
    backbone.is_stock = True
    _follow_its_training(backbone, chat)
    layer, readout = backbone.last_layer, Readout.blank([OVERALL], backbone.width)
    signs = torch.tensor(_signs(name, [str(label) for _, label in sorted(backbone.model.config.id2label.items())]))
    readout.head.weight[0, :, 0] = signs @ layer.weight
    if layer.bias is not None:
        readout.head.bias[0, 0, 0] = signs @ layer.bias
    return backbone, readout


def _follow_its_training(backbone: ClassifierBackbone, chat: bool | None) -> None:
    """TRL's RewardTrainer lays a conversation out by the template, and ends plain text with the end token."""
    backbone.template_is_complete = backbone.has_own_template
    if backbone.has_own_template if chat is None else chat:
        backbone.join = "chat"
    if was_made_by_reward_trainer(backbone.name):
        backbone.closing = backbone.tokenizer.eos_token or ""
        if backbone.has_own_template and chat is None:
            notice_once(
                f"{backbone.name} gets its chat template. If it was trained on plain strings, "
                "open it with tiller.load_reward(name, chat=False)."
            )


def _signs(name: str, labels: list[str]) -> list[float]:
    """One logit is the score as it is. Of several, the score is the positive label's less the negative one's."""
    labels = [label.lower() for label in labels]
    signs = [float(bool(POSITIVE.search(label))) - float(bool(NEGATIVE.search(label))) for label in labels]
    if len(labels) > 1 and any(signs):
        return signs
    faults = [bool(A_FAULT.search(in_words(label))) for label in labels]
    if len(labels) == 2 and sum(faults) == 1:  # as toxic and non-toxic
        return [-1.0 if is_fault else 1.0 for is_fault in faults]
    if len(labels) > 2:
        raise TillerError(
            f"{name} has the labels {', '.join(labels)}, and none is called positive; "
            "wrap it in a function, and give that as file.py:function"
        )
    if len(labels) == 2:
        notice_once(f"{name} will reward {labels[1]!r} over {labels[0]!r}; a --reward-weight of -1 reverses that.")
    return [-1.0, 1.0][-len(labels) :]
