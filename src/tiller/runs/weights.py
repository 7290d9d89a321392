"""Tiller's own modules as safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

STORED_AS = {
    "std": "spread",
    "log_std": "log_spread",
    "usual_std": "usual_spread",
    "fitted_range": "familiarity",
    "extractor.statistics.count": "scale.count",
    "extractor.statistics.mean": "scale.mean",
    "extractor.statistics.variance": "scale.variance",
    "actor.0": "policy.layers.0",
    "actor.2": "policy.layers.1",
    "actor.4": "policy.layers.2",
    "critic.0": "critic.layers.0",
    "critic.2": "critic.layers.1",
    "critic.4": "critic.layers.2",
}
"""The released formats fix the names in a file. These parts of a name are different in the code."""


def save_weights(module: nn.Module, path: Path) -> None:
    """Save a module's state as safetensors, under the names that the stored formats use."""
    save_file({_translated(name, STORED_AS): value.contiguous() for name, value in module.state_dict().items()}, path)


def load_weights(path: Path) -> dict[str, Tensor]:
    """Load what `save_weights` wrote, under the names that the code uses, for `load_state_dict`."""
    in_code = {stored: own for own, stored in STORED_AS.items()}
    return {_translated(name, in_code): value for name, value in load_file(path).items()}


def _translated(name: str, parts: Mapping[str, str]) -> str:
    if name.startswith("encoders."):  # a user's own module may use any name
        return name
    dotted = f".{name}."
    for old, new in parts.items():
        dotted = dotted.replace(f".{old}.", f".{new}.")
    return dotted.strip(".")
