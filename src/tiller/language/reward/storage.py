"""A text reward model on disk.

A stock classifier's files lie in the folder itself. A pooled model's backbone lies in a folder of its own, so that
transformers refuses the reward's folder, and cannot open it with a head of random weights.
"""

from pathlib import Path
from typing import Any

from tiller.language.models.compute import Compute
from tiller.language.reward.backbones.base import Backbone, HeadKind
from tiller.language.reward.backbones.classifier import ClassifierBackbone
from tiller.language.reward.backbones.pooled import PooledBackbone
from tiller.language.reward.readout import Readout
from tiller.runs.files import read_versioned, write_json
from tiller.runs.weights import load_weights, save_weights

FORMAT = 3
CARD, WEIGHTS, BACKBONE = "tiller_reward.json", "tiller_head.safetensors", "backbone"
BACKBONES: dict[HeadKind, type[Backbone]] = {"pooled": PooledBackbone, "classifier": ClassifierBackbone}


def read_card(folder: str) -> dict[str, Any] | None:
    """Read a reward model's description, or return None for a model that `fit` did not make.

    In format 1, every head was a classifier's.
    """
    path = Path(folder, CARD)
    return {"head": "classifier", **read_versioned(path, FORMAT)} if path.exists() else None


def load_backbone(folder: str, card: dict[str, Any], compute: Compute, max_seq_len: int | None = None) -> Backbone:
    """Open a saved reward's backbone as its `card` describes it. It is not yet placed on its device."""
    files = Path(folder, BACKBONE) if card["head"] == "pooled" else folder
    backbone = BACKBONES[card["head"]](str(files), compute, card["join"], max_seq_len or card["max_seq_len"])
    backbone.reads_episodes = card.get("reads_episodes", False)
    return backbone


def load_readout(folder: str, card: dict[str, Any]) -> Readout:
    """Open a saved reward's head, with its scales and penalties."""
    return Readout.from_weights(card["objectives"], load_weights(Path(folder, WEIGHTS)))


def save_reward_model(backbone: Backbone, readout: Readout, folder: Path) -> None:
    """Write the backbone, the readout and the card that describes them into `folder`."""
    head = readout.head
    if isinstance(backbone, ClassifierBackbone):
        backbone.save(folder, *readout.as_linear(), head.names)
    elif isinstance(backbone, PooledBackbone):
        backbone.save(folder / BACKBONE)
    save_weights(readout, folder / WEIGHTS)
    card = {"head": backbone.kind, "join": backbone.join, "max_seq_len": backbone.limit}
    card["reads_episodes"] = backbone.reads_episodes
    write_json(folder / CARD, {"format": FORMAT, **card, "objectives": head.names, "members": head.members})
