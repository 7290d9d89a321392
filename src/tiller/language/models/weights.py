"""A model's weights stay mapped from its files, in their stored type, until it is known what each is needed as."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.utils import parametrize
from transformers.utils.hub import cached_file

FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}


def files_of(name: str) -> list[str]:
    files = ["model.safetensors"]
    if index := cached_file(name, "model.safetensors.index.json", _raise_exceptions_for_missing_entries=False):
        files = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values()))
    return list(filter(None, (cached_file(name, file, _raise_exceptions_for_missing_entries=False) for file in files)))


def stored_types(name: str) -> dict[str, torch.dtype]:
    """Of each weight that is in a plain type. The files say; the configuration may be wrong.

    bitsandbytes keeps its scales under the weights' own names.
    """
    kinds: dict[str, str] = {}
    for path in files_of(name):
        with safe_open(path, "pt") as file:
            kinds |= {key: file.get_slice(key).get_dtype() for key in list(file.keys())}
    return {key: FLOATS[kind] for key, kind in kinds.items() if kind in FLOATS and ".weight." not in key}


def stored_type(name: str) -> torch.dtype:
    """The narrowest type that loses nothing."""
    kinds = set(stored_types(name).values())
    return kinds.pop() if len(kinds) == 1 else torch.float32


def widen_all_but_matrices(model: Any) -> None:
    """To float32. Constants that the model works out for itself are made again, since the stored type rounded them."""
    from accelerate import init_empty_weights

    for weight in model.parameters():
        weight.data = weight.data.float() if weight.dim() < 2 else weight.data
    stored = model.state_dict().keys()
    with init_empty_weights(include_buffers=False):
        exact = dict(type(model)(model.config).named_buffers())
    for name, buffer in model.named_buffers():
        if buffer.is_floating_point():
            buffer.data = buffer.data.float() if name in stored else exact[name]
    model.config.dtype = torch.float32


class _Widened(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


@contextmanager
def in_float32(model: nn.Module) -> Iterator[None]:
    """Within this block each weight is widened as it is used, so there is never a whole second copy."""
    narrow = [
        (module, name, list(dict(module.named_parameters(recurse=False))))
        for module in model.modules()
        for name, weight in module.named_parameters(recurse=False)
        if weight.is_floating_point() and weight.dtype != torch.float32
    ]
    for module, name, _ in narrow:
        parametrize.register_parametrization(module, name, _Widened(), unsafe=True)
    try:
        yield
    finally:
        for module, name, _ in narrow:
            parametrize.remove_parametrizations(module, name, leave_parametrized=False)
        for module, _, order in narrow:  # a checkpoint lists the weights in order, which that has changed
            for name in order:
                weight = getattr(module, name)
                delattr(module, name)
                module.register_parameter(name, weight)
