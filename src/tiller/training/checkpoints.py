"""Checkpoints: nested tensors and plain values in one safetensors file, with the nesting as JSON in its header.

`torch.distributed.checkpoint` is not used for these files, because it reads its index through pickle.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from tiller import ranks
from tiller.console import notice
from tiller.runs.files import atomic, remove
from tiller.training.shards import write_whole

CHECKPOINTS_KEPT = 2


def save(folder: Path, step: int, state: Mapping[str, Any]) -> None:
    """Write the checkpoint of `step`, and delete the oldest. Every rank must call it.

    Tensors are saved whole, so that any number of ranks can go on from them.
    """
    tensors: dict[str, torch.Tensor] = {}

    def set_aside(tensor: torch.Tensor) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = tensor
        return {"$tensor": name}

    nest, path = json.dumps(state, default=set_aside), folder / f"step-{step}.safetensors"
    if not ranks.leads():
        write_whole(path, tensors)  # it lends its shards, and writes nothing
        return
    with atomic(path) as draft:
        write_whole(draft, tensors, {"state": nest})
    prune(folder, CHECKPOINTS_KEPT)


def prune(folder: Path, keep: int) -> None:
    """Delete all but the newest `keep` checkpoints."""
    for path in _newest_first(folder)[keep:]:
        remove(path)


def exists(folder: Path) -> bool:
    """Whether the folder holds any checkpoint."""
    return bool(_newest_first(folder))


def load_latest(folder: Path) -> dict[str, Any] | None:
    """Read the newest checkpoint that is not damaged, or return None if there is none."""
    for path in _newest_first(folder):
        try:
            return _load(path)
        except (SafetensorError, ValueError):
            notice(f"{path} is damaged; going back to the checkpoint before it.")
            ranks.wait()
            if ranks.leads():
                path.replace(path.with_suffix(".damaged"))
    return None


def _load(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:

        def read(name: str) -> torch.Tensor:
            mapped: torch.Tensor = file.get_tensor(name)
            return mapped if ranks.count > 1 else mapped.clone()  # a rank may need only its own rows

        state: dict[str, Any] = json.loads(
            file.metadata()["state"],
            object_hook=lambda node: read(node["$tensor"]) if "$tensor" in node else node,
        )
    return state


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), key=lambda path: -int(path.stem.removeprefix("step-")))
