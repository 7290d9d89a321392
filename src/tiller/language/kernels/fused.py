"""Layers that transformers spells out in many operations, done in few. Their weights and names stay as they are."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from tiller.language.kernels.linear import LAYERS

BEFORE_PRODUCTS = "input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm"
"""These norms give the working precision, so that each product that reads them does not cast a copy of its own."""


def fuse_layers(model: nn.Module) -> None:
    """Replace the model's GELU, linear and RMSNorm layers in place with faster ones that compute the same."""
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):
            model.set_submodule(name, nn.GELU(approximate="tanh"))
        elif type(module) in LAYERS:
            module.__class__ = LAYERS[type(module)]
        elif type(module).__name__.endswith("RMSNorm"):
            _fuse_norm(module, name.endswith(BEFORE_PRODUCTS))


@torch.no_grad()
def _fuse_norm(norm: Any, narrows: bool) -> None:
    """Only if a trial agrees. Gemma's scale is 1 + weight, and Llama's is the weight itself."""
    epsilon, weight = getattr(norm, "variance_epsilon", getattr(norm, "eps", None)), getattr(norm, "weight", None)
    if not epsilon or weight is None or weight.dim() != 1:
        return
    trial = torch.linspace(-1, 3, len(weight)).outer(torch.tensor([1, epsilon**0.5])).T[None].to(weight.device)
    for offset in 0, 1:
        if torch.allclose(rms_norm(trial, weight + offset, epsilon), norm(trial), rtol=1e-4, atol=1e-6):
            vars(norm)["forward"] = partial(_forward, norm, offset, epsilon, narrows)
            return


def _forward(norm: Any, offset: int, epsilon: float, narrows: bool, x: Tensor) -> Tensor:
    normed, device = rms_norm(x.float(), norm.weight + offset if offset else norm.weight, epsilon), x.device.type
    return normed.to(torch.get_autocast_dtype(device)) if narrows and torch.is_autocast_enabled(device) else normed


def rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
    """scale · x / √(mean(x²) + ε). PyTorch has a kernel for it on a GPU, but on a CPU it spells it out too."""
    if x.is_cpu and torch.is_grad_enabled():
        normed: Tensor = _RmsNorm.apply(x, scale, epsilon)  # type: ignore[no-untyped-call]
        return normed
    return nn.functional.rms_norm(x, scale.shape, scale, epsilon)


class _RmsNorm(torch.autograd.Function):
    """With r = 1/√(mean(x²) + ε), n = r·x and g = scale · upstream, the gradient of x is r·(g − n·mean(g·n))."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
        inverse = (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()
        ctx.save_for_backward(normed := x * inverse, inverse, scale)
        return normed * scale

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, None]:
        normed, inverse, scale = ctx.saved_tensors
        along = upstream * normed
        for_x = (upstream * scale).addcmul_(normed, (along @ scale)[..., None], value=-1 / len(scale)).mul_(inverse)
        return for_x, along.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None, None
