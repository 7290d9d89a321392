"""A network of two tanh layers, computed in NumPy. At this size PyTorch's calls cost more than the arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiller.control.spaces import Array

WIDTH = 64


class Perceptron(nn.Module):
    """Its last layer starts at 0, so a new policy is the same in every state."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, outputs)])
        self._weights = list(self.parameters())
        for weight, bias, gain in zip(self._weights[::2], self._weights[1::2], (2**0.5, 2**0.5, 0.0), strict=True):
            nn.init.orthogonal_(weight, gain)
            nn.init.zeros_(bias)

    def arrays(self) -> list[Array]:
        """Each layer's weight and bias, sharing their memory."""
        return [weight.detach().numpy() for weight in self._weights]

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _Backpropagation.apply(inputs, *self._weights)  # type: ignore[no-untyped-call]
        return outputs


def activations(inputs: Array, arrays: Sequence[Array]) -> list[Array]:
    """The inputs, both hidden layers, and the outputs."""
    values = [inputs]
    for at in 0, 2, 4:
        sums = values[-1] @ arrays[at].T
        sums += arrays[at + 1]
        values.append(np.tanh(sums, out=sums) if at < 4 else sums)
    return values


class _Backpropagation(torch.autograd.Function):
    """With δ = ∂L/∂(W·x + b) in a layer: ∂L/∂W = δ·xᵀ, ∂L/∂b = δ, and the δ below is Wᵀ·δ·(1 − x²)."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, *weights: Tensor) -> Tensor:
        ctx.arrays = [weight.detach().numpy() for weight in weights]
        *ctx.values, outputs = activations(inputs.numpy(), ctx.arrays)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        delta, gradients = np.ascontiguousarray(upstream.numpy()), list[Array]()
        ones = np.ones(len(delta), delta.dtype)
        for layer in 2, 1, 0:
            below = ctx.values[layer]
            gradients[:0] = delta.T @ below, ones @ delta
            if layer:
                delta = np.dot(delta, ctx.arrays[2 * layer])
                delta *= 1 - below * below
        return None, *map(torch.from_numpy, gradients)
