"""Splitting a model between ranks with FSDP2. Vectors, such as a norm's weights, stay whole and in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard

from tiller import ranks
from tiller.language.models.compute import Compute
from tiller.training.shards import gathered, is_sharded, rows_of_this_rank


def shard(model: Any, blocks: Sequence[nn.Module], compute: Compute, convert: Callable[[nn.Module], None]) -> None:
    """`convert` gives a module's weights their working types. It meets one block at a time, just before it is split."""
    mesh = init_device_mesh(compute.device.type, (ranks.count,))
    policy = MixedPrecisionPolicy(compute.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for block in blocks:
        convert(block)
        vectors = {weight for weight in block.parameters() if weight.dim() < 2}
        fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=True, ignored_params=vectors)
    split = _shard_vocabulary(model, mesh)
    convert(model)
    # Under one root, the blocks share their buffers. It is a module that every pass calls, and holds no weights itself.
    rest = split | {weight for weight in model.parameters() if not is_sharded(weight)}
    fully_shard(model.get_decoder(), mesh=mesh, mp_policy=policy, ignored_params=rest)


def _shard_vocabulary(model: Any, mesh: DeviceMesh) -> set[nn.Parameter]:
    """FSDP2 gathers a weight only inside its own module, but the output layer is also used outside, and may be tied."""
    split: dict[nn.Parameter, nn.Parameter] = {}
    for layer in model.get_input_embeddings(), model.get_output_embeddings():
        if "weight" not in dict(layer.named_parameters(recurse=False) if layer else ()):
            continue
        if (weight := layer.weight) not in split:
            rows = rows_of_this_rank(weight.detach()).to(mesh.device_type, torch.float32, copy=True)
            part = DTensor.from_local(rows, mesh, [Shard(0)], shape=weight.shape, stride=weight.stride())
            split[weight] = nn.Parameter(part, weight.requires_grad)
        layer.weight = split[weight]
        layer.register_forward_pre_hook(_gather_weight)
        layer.register_forward_hook(_drop_weight, always_call=True)
    return set(split.values())


def _gather_weight(layer: Any, inputs: Any) -> None:
    vars(layer)["weight"] = gathered(layer.weight)


def _drop_weight(layer: Any, inputs: Any, output: Any) -> None:
    vars(layer).pop("weight", None)
