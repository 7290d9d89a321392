"""Plain LoRA adapters as matrices: W + up·down for each layer. Two of them side by side are one of a higher rank."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from transformers.utils.hub import cached_file

WEIGHTS, PREFIX, DOWN, UP = "adapter_model.safetensors", "base_model.model.", ".lora_A.weight", ".lora_B.weight"
NOT_PLAIN = (
    *("use_dora", "rank_pattern", "alpha_pattern", "target_parameters", "layer_replication", "alora_invocation_tokens"),
)


class LoraFactors(NamedTuple):
    down: Tensor
    up: Tensor
    """With the adapter's scale in it."""


def read(name: str, model: nn.Module) -> dict[str, LoraFactors] | None:
    """By the layer's path. None if the adapter does anything more, or does not fit the linear layers of `model`."""
    from peft import LoraConfig, PeftConfig

    config = PeftConfig.from_pretrained(name)
    if type(config) is not LoraConfig or any(getattr(config, each, None) for each in NOT_PLAIN):
        return None
    if not isinstance(config.init_lora_weights, bool) and config.init_lora_weights != "gaussian":
        return None  # such as PiSSA, which changes the base too
    stored, layers = load_file(cached_file(name, WEIGHTS)), dict(model.named_modules())
    paths = [key.removeprefix(PREFIX).removesuffix(DOWN) for key in stored if key.endswith(DOWN)]
    if stored.keys() != {f"{PREFIX}{path}{end}" for path in paths for end in (DOWN, UP)}:
        return None
    if not all(hasattr(layers.get(path), "weight") and stored[PREFIX + path + DOWN].dim() == 2 for path in paths):
        return None
    scale = config.lora_alpha / (math.sqrt(config.r) if config.use_rslora else config.r)
    return {
        path: LoraFactors(stored[PREFIX + path + DOWN].float(), scale * stored[PREFIX + path + UP].float())
        for path in paths
    }


def attach(model: nn.Module, pairs: Mapping[str, LoraFactors]) -> None:
    """For quantised layers, which would round the adapter away if it were folded in."""
    for path, pair in pairs.items():
        layer = model.get_submodule(path)
        for name, matrix in pair._asdict().items():
            layer.register_buffer(name, matrix.to(layer.get_parameter("weight").device), persistent=False)
        layer.register_forward_hook(_add)


def _add(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + linear(linear(inputs[0].float(), layer.down), layer.up)


def join(earlier: str, folder: Path, model: nn.Module) -> bool:
    """Make the adapter in `folder` hold the `earlier` one too, which it was trained on top of. False if it cannot."""
    from peft import LoraConfig

    old, new = read(earlier, model), read(str(folder), model)
    if old is None or new is None:
        return False
    rank, joined = sum(len(next(iter(each.values())).down) for each in (old, new)), {}
    for path in old | new:
        downs, ups = zip(*(each[path] for each in (old, new) if path in each), strict=True)
        down, up = torch.cat(downs), torch.cat(ups, 1)
        joined[PREFIX + path + DOWN] = pad(down, (0, 0, 0, rank - len(down)))
        joined[PREFIX + path + UP] = pad(up, (0, rank - len(down)))
    save_file(joined, folder / WEIGHTS, {"format": "pt"})
    first, second = (LoraConfig.from_pretrained(each) for each in (earlier, str(folder)))
    same = first.target_modules == second.target_modules and old.keys() == new.keys()
    targets = {} if same else {"target_modules": sorted(old | new), "exclude_modules": None}
    replace(second, r=rank, lora_alpha=rank, **targets).save_pretrained(str(folder))
    return True
