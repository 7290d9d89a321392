"""Three ways to fit a model into less memory: recompute, shard, and size the micro-batch to what is free."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from tiller import ranks
from tiller.console import notice
from tiller.errors import TillerError
from tiller.language.models.compute import Compute
from tiller.language.models.experts import adapted_experts
from tiller.language.models.quantised import shape_of
from tiller.training.shards import local

PROBE_LENGTH = LEAST_BUDGET = 256
LEAST_BUDGET_ON_A_CPU, BYTES_ON_A_CPU = 512, 2e9
KEPT_WHEN_RECOMPUTING = 0.25
USABLE_SHARE = 0.5
"""Of the free memory. The rest is for temporaries, the sampler's cache, and sequences longer than the probe's."""


def place(model: nn.Module, compute: Compute, convert: Callable[[nn.Module], None] = lambda module: None) -> None:
    """Put the model on its device, as `compute` asks. `convert` gives a module's weights their working types."""
    blocks = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not blocks and (compute.shard or compute.recompute):
        raise TillerError("this model marks no blocks, which --shard and --gradient-checkpointing need")
    if compute.shard and getattr(model, "is_quantized", False):
        raise TillerError("quantised weights cannot be sharded; leave out --shard, and each process holds a copy")
    for block in blocks if compute.recompute else adapted_experts(model):
        vars(block)["forward"] = partial(_recomputed, block)
    if compute.shard:
        from tiller.language.models.sharding import shard  # FSDP2 is slow to import

        shard(model, blocks, compute, convert)
    else:
        convert(model)
    nn.Module.to(model, compute.device)  # transformers' own refuses some quantised models, which are there already


def _recomputed(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return type(block).forward(block, *args, **kwargs)
    dropout = block.training

    def forward(*args: Any, **kwargs: Any) -> Any:
        now = block.training  # by the backward pass it may have been switched off
        try:
            return type(block).forward(block.train(dropout), *args, **kwargs)
        finally:
            block.train(now)

    return checkpoint(forward, *args, use_reentrant=False, **kwargs)


def fitted(model: Any, compute: Compute, trains: bool) -> Compute:
    """A budget that was not given is lowered to what the model's shapes allow, and on CUDA the free memory."""
    if compute.budget_is_given:
        return compute
    room, least = BYTES_ON_A_CPU, LEAST_BUDGET_ON_A_CPU
    if compute.device.type == "cuda":
        room, least = USABLE_SHARE * (free_memory(compute.device) - trains * _still_to_come(model)), LEAST_BUDGET
    fits = max(room / bytes_a_token(model, compute), least)
    power_of_two = 2 ** int(math.log2(fits))  # so that a little more or less free memory changes nothing
    return replace(compute, token_budget=min(ranks.gather(min(power_of_two, compute.token_budget))))


def bytes_a_token(model: Any, compute: Compute) -> float:
    """In training. What goes into a product and what comes out is kept about twice over."""
    experts = getattr(model.config.get_text_config(), "num_experts_per_tok", None) or 1
    shapes = map(shape_of, model.parameters())
    sides = sum(sum(shape[-2:]) * (experts if len(shape) > 2 else 1) for shape in shapes if len(shape) > 1)
    return float(2 * sides * compute.dtype.itemsize * (KEPT_WHEN_RECOMPUTING if compute.recompute else 1))


def _still_to_come(model: nn.Module) -> int:
    """A gradient and Adam's two moments for what is trained, and a reference beside it."""
    return sum(4 * local(weight).nbytes for weight in model.parameters() if weight.requires_grad)


def largest_budget(model: nn.Module, compute: Compute, context: int, run: Callable[[int, int], Tensor]) -> int:
    """The most tokens whose backward pass fits. `run` is a forward pass over so many sequences of such a length.

    It measures what a pass keeps and does not try until it fails, since on a CPU that failure kills the process.
    """
    length = min(PROBE_LENGTH, context)
    small, large = (bytes_kept(partial(run, sequences, length)) for sequences in (1, 2))
    reserved = _still_to_come(model) + small
    fits = USABLE_SHARE * (free_memory(compute.device) - reserved) * length / max(large - small, 1)
    budget = min(ranks.gather(max(int(fits), 1)))
    notice(f"A token takes {(large - small) / length / 1e6:.2g} MB in training, so {budget} fit in a micro-batch.")
    return int(budget)


def room_for_copies(compute: Compute) -> float:
    """The bytes that the sampler may spend on faster weights. Large float32 ones gain too little to double them."""
    room = USABLE_SHARE * free_memory(compute.device)
    return min(room, BYTES_ON_A_CPU) if compute.device.type == "cpu" and not compute.bfloat16 else room


def has_room_to_keep(held: int, model: nn.Module, compute: Compute) -> bool:
    """Whether the sampler may keep so many bytes, which it holds now, while the model trains."""
    return held < (1 - USABLE_SHARE) / 2 * (free_memory(compute.device) + held - _still_to_come(model))


def free_memory(device: torch.device) -> float:
    """Return the bytes that this process may still use on the device. On a CPU, a machine's ranks share them."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    return float(psutil.virtual_memory().available) / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def bytes_kept(run: Callable[[], Tensor]) -> int:
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        run()
    return sum(kept.values())
