"""Weights that FSDP2 has split between ranks. Each function leaves an ordinary tensor as it is."""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import deserialize
from safetensors.torch import save
from torch import Tensor

from tiller import ranks


def is_sharded(tensor: Tensor) -> bool:
    """Whether each rank holds only some of the tensor's rows."""
    return hasattr(type(tensor), "placements")


def local(tensor: Any) -> Tensor:
    """Return this rank's rows of a tensor, which share its memory."""
    rows: Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor
    return rows


def rows_of_this_rank(whole: Tensor) -> Tensor:
    """Cut from a whole tensor the rows that FSDP2 would give to this rank."""
    most = -(-len(whole) // ranks.count)
    return whole[ranks.own * most : (ranks.own + 1) * most]


def own_rows(weight: Tensor, whole: Tensor) -> Tensor:
    """Cut from `whole` the part that matches what this rank holds of `weight`."""
    return rows_of_this_rank(whole) if is_sharded(weight) else whole


def split_like(weight: Any, rows: Tensor) -> Tensor:
    """Make a tensor that is sharded as `weight` is, from this rank's `rows` of it."""
    if not is_sharded(weight):
        return rows
    split: Tensor = type(weight).from_local(
        rows.to(weight.device), weight.device_mesh, weight.placements, shape=weight.shape, stride=weight.stride()
    )
    return split


def gathered(weight: Any) -> Tensor:
    """Return the whole of a sharded weight. Every rank must call it.

    As in FSDP2, the gradient that flows back to the shards is the mean of the ranks' gradients.
    """
    whole: Tensor = weight
    if is_sharded(weight):
        from torch.distributed.tensor import Partial

        whole = weight.full_tensor(grad_placements=[Partial()])
        if whole.requires_grad:
            whole.register_hook(lambda gradient: gradient / ranks.count)
    return whole


@torch.no_grad()
def write_whole(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    """Write tensors, sharded or not, to a safetensors file. Every rank must call it, and the first one writes.

    The safetensors library wants every tensor at once, whereas this gathers one at a time.
    """
    header: dict[str, Any] = {"__metadata__": metadata or {}}
    order, end = sorted(tensors, key=lambda name: -tensors[name].element_size()), 0  # which keeps each one aligned
    for name in order:
        tensor = tensors[name]
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {"dtype": _type_name(tensor.dtype), "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (path if ranks.leads() else Path(os.devnull)).open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in order:
            whole = gathered(tensors[name]).detach()
            if ranks.leads() and whole.numel():
                file.write(whole.cpu().contiguous().flatten().view(torch.uint8).numpy().data)


@cache
def _type_name(dtype: torch.dtype) -> str:
    return str(deserialize(save({"any": torch.zeros(1, dtype=dtype)}))[0][1]["dtype"])
