"""Matrix products for sampling, which multiplies a few rows by every weight at each step.

Weights are cast once a rollout. On a CPU, BLAS spends as long rearranging a weight as using it, so oneDNN does that
once too. Layers that read the same input become one product. All three need a copy of the weights.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tiller.language.kernels.linear import LAYERS, suits_onednn
from tiller.language.kernels.private_ops import Matmul, onednn_linear, plain_linear

SAME_INPUT = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")
Keep = Callable[[str, Tensor], Tensor]


def prepared(weight: Tensor, bias: Tensor | None, rows: int, copies: bool = True) -> Matmul:
    """x → x·Wᵀ + b at the weight's precision, for repeated use without gradients on about `rows` rows."""
    return onednn_linear(weight, bias, rows if copies else None) if suits_onednn(weight) else plain_linear(weight, bias)


@contextmanager
def prepared_layers(
    trunk: nn.Module, rows: int, dtype: torch.dtype, copies: bool, kept: dict[Any, Tensor] | None = None
) -> Iterator[None]:
    """Within this block, the trunk's linear layers are `prepared`. Without `copies`, only those that need no cast.

    Copies that are `kept` from last time are written over, since a CUDA graph knows a tensor by its address.
    """
    layers = {each: None for each in _linear_layers(trunk) if copies or each.weight.dtype == dtype}
    named = [[getattr(parent, name, None) for name in names] for parent in trunk.modules() for names in SAME_INPUT]
    stock: list[list[Any]] = [group for group in named if all(each in layers for each in group)]
    groups = [group for group in stock if copies and len(set(map(_kind, group))) == 1]
    grouped = {each for group in groups for each in group}
    try:
        for group in groups + [[layer] for layer in layers if layer not in grouped]:
            for layer, matmul in zip(
                group, _joined(group, rows, dtype, copies, partial(_in_place, kept, group[0])), strict=True
            ):
                vars(layer)["forward"] = matmul
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def prepared_bytes(trunk: nn.Module, dtype: torch.dtype) -> int:
    """The most that those copies take."""
    return sum(layer.weight.numel() for layer in _linear_layers(trunk)) * dtype.itemsize


def _linear_layers(parent: nn.Module) -> dict[Any, None]:
    """In order. A layer with an adapter counts as one, and its parts do not."""
    found: dict[Any, None] = {}
    for child in parent.children():
        is_stock = type(_base(child)) in (*LAYERS, *LAYERS.values()) and "forward" not in vars(child)
        found |= {child: None} if is_stock else _linear_layers(child)
    return found


def _base(layer: Any) -> Any:
    return layer.base_layer if hasattr(layer, "lora_A") else layer


def _kind(layer: Any) -> tuple[object, ...]:
    return type(layer), layer.in_features, layer.bias is None


def _in_place(kept: dict[Any, Tensor] | None, layer: Any, name: str, new: Tensor) -> Tensor:
    old = new if kept is None else kept.setdefault((layer, name), new)
    return old if old.data_ptr() == new.data_ptr() else old.copy_(new)


def _joined(layers: Sequence[Any], rows: int, dtype: torch.dtype, copies: bool, keep: Keep) -> list[Matmul]:
    weights = [(each.weight.T if isinstance(each, Conv1D) else each.weight).to(dtype) for each in map(_base, layers)]
    bias = None if layers[0].bias is None else keep("bias", torch.cat([layer.bias for layer in layers]).to(dtype))
    matmul = prepared(keep("weight", torch.cat(weights) if len(weights) > 1 else weights[0]), bias, rows, copies)
    if _base(layers[0]) is not layers[0] and not layers[0].disable_adapters:
        matmul = _with_adapters(matmul, layers, dtype, keep)
    if len(layers) == 1:
        return [matmul]
    sizes = [len(weight) for weight in weights]
    waiting: dict[int, tuple[Tensor, Tensor]] = {}

    def part(at: int, x: Tensor) -> Tensor:
        if at not in waiting or waiting[at][0] is not x:
            waiting.update(enumerate((x, output) for output in matmul(x).split(sizes, -1)))
        return waiting.pop(at)[1]

    return [partial(part, at) for at in range(len(layers))]


def _with_adapters(matmul: Matmul, layers: Sequence[Any], dtype: torch.dtype, keep: Keep) -> Matmul:
    """x·Wᵀ + x·Aᵀ·Bᵀ. B·A is not added to W, where bfloat16 would round most of it away."""
    down = torch.cat([layer.lora_A["default"].weight for layer in layers]).to(dtype).T
    up = torch.block_diag(*(layer.lora_B["default"].weight * layer.scaling["default"] for layer in layers)).to(dtype).T
    down, up = keep("down", down), keep("up", up)

    def adapted(x: Tensor) -> Tensor:
        flat = x.flatten(0, -2).to(dtype)
        return matmul(flat).addmm_(flat @ down, up).view(*x.shape[:-1], -1)

    return adapted
