"""Every use of PyTorch's private operators. A release may drop them, so each has a public fallback."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

Matmul = Callable[[Tensor], Tensor]


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16. If PyTorch cannot say, it is taken to have none."""
    ask = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(ask and ask())


def plain_linear(weight: Tensor, bias: Tensor | None) -> Matmul:
    """x → x·Wᵀ + b, at the weight's precision."""
    return lambda x: linear(x.to(weight.dtype), weight, bias)


def onednn_linear(weight: Tensor, bias: Tensor | None, rows: int | None = None) -> Matmul:
    """The same with no gradient. With `rows`, on a copy that is laid out for products with about so many rows."""
    reorder, multiply, takes_bfloat16 = map(
        _onednn_operator, ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")
    )
    dtype = weight.dtype
    if not (reorder and multiply and takes_bfloat16) or not (dtype == torch.float32 or takes_bfloat16()):
        return plain_linear(weight, bias)
    packed, product = reorder(weight.contiguous(), rows) if rows else weight, multiply.default
    return lambda x: product(x.to(dtype), packed, bias, "none", [], "")


def _onednn_operator(name: str) -> Any:
    return getattr(torch.ops.mkldnn, name, None) if torch.backends.mkldnn.is_available() else None
