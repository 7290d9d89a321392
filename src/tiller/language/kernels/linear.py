"""Linear layers whose float32 products go to oneDNN on AMD's CPUs, where PyTorch's choice, MKL, is half as fast."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from tiller.language.kernels.private_ops import onednn_linear

SMALLEST_WEIGHT = 2**16
IS_X86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
MKL_IS_FASTER = "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")


def suits_onednn(weight: Tensor) -> bool:
    return IS_X86 and weight.is_cpu and weight.numel() >= SMALLEST_WEIGHT


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·Wᵀ + b, with its gradient."""
    is_float32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if MKL_IS_FASTER or not (is_float32 and suits_onednn(weight)):
        return linear(x, weight, bias)
    result: Tensor = _Product.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return onednn_linear(weight, bias)(x)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows, of_weight = upstream.flatten(0, -2).contiguous(), None
        if for_weight:  # in the weight's own layout, which saves a copy
            x = x.flatten(0, -2).contiguous()
            is_plain = weight.is_contiguous()
            of_weight = onednn_linear(x.T, None)(rows.T) if is_plain else onednn_linear(rows.T, None)(x.T).T
        return onednn_linear(weight.T, None)(upstream) if for_x else None, of_weight, rows.sum(0) if for_bias else None


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


class _Conv1D(Conv1D):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight.T, self.bias)


LAYERS: dict[type[nn.Module], type[nn.Module]] = {nn.Linear: _Linear, Conv1D: _Conv1D}
"""What each stock layer becomes."""
