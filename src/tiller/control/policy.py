"""A trained agent on disk, and in a user's hands."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from tiller.control.agent import Agent
from tiller.control.q_learning import QTable
from tiller.control.spaces import Coding, describe, rebuild
from tiller.runs.files import read_versioned, write_json

FORMAT = 1
CARD, WEIGHTS = "tiller_policy.json", "policy.safetensors"
Chooser = Agent | QTable


class Policy:
    """What `tiller.load_policy` gives."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._act = {True: chooser.acting(), False: chooser.acting(np.random.default_rng())}

    def act(self, observation: Any, greedy: bool = True) -> Any:
        """A valid action for a raw observation. Unless `greedy`, it is drawn from the policy's distribution."""
        vectors = self._chooser.observations.vectors([observation], "the observation")
        return self._chooser.actions.restore(self._act[greedy](vectors)[0])


def save_chooser(chooser: Chooser, folder: Path) -> None:
    spaces = {"observations": describe(chooser.observations.space), "actions": describe(chooser.actions.space)}
    write_json(
        folder / CARD, {"format": FORMAT, "kind": "table" if isinstance(chooser, QTable) else "network", **spaces}
    )
    save_file({name: value.contiguous() for name, value in chooser.state_dict().items()}, folder / WEIGHTS)


def load_chooser(folder: Path) -> Chooser:
    card = read_versioned(folder / CARD, FORMAT)
    codings = Coding(rebuild(card["observations"])), Coding(rebuild(card["actions"]))
    with torch.random.fork_rng([]):
        chooser = QTable(*codings) if card["kind"] == "table" else Agent(*codings)
    chooser.load_state_dict(load_file(folder / WEIGHTS))
    return chooser
