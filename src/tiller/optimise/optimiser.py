"""AdamW with gradient clipping, and the weights and moments that a checkpoint needs."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, distributed
from torch.optim.adamw import adamw

from tiller.errors import Diverged

ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def sum_over_ranks(value: Tensor) -> Tensor:
    """Add `value` up, in place, over the processes of `torch.distributed`, if there are several."""
    if distributed.is_available() and distributed.is_initialized():
        distributed.all_reduce(value)
    return value


class Optimiser:
    """Each group is (parameters, learning rate) and is clipped alone, so a critic cannot shrink the policy's step."""

    def __init__(
        self, *groups: tuple[Iterable[Tensor], float], max_grad_norm: float, weight_decay: float = 0.0
    ) -> None:
        self._groups = [[weight for weight in weights if weight.requires_grad] for weights, _ in groups]
        self._rates = [rate for _, rate in groups]
        self._max_grad_norm = max_grad_norm or math.inf
        self.weights = [weight for group in self._groups for weight in group]
        self._weight_decay = weight_decay
        self._moments: dict[Tensor, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self, rate_scale: float = 1.0) -> float:
        """Apply and clear the accumulated gradients. Returns the first group's norm before clipping."""
        groups = [
            {each: sum_over_ranks(each.grad) for each in group if each.grad is not None} for group in self._groups
        ]
        norms = [float(torch.nn.utils.get_total_norm(group.values(), foreach=True)) for group in groups]
        if not math.isfinite(sum(norms)):
            raise Diverged("the gradient is no longer finite; start again with a lower --lr")
        for group, rate, norm in zip(groups, self._rates, norms, strict=True):
            if norm > self._max_grad_norm:
                torch._foreach_mul_(list(group.values()), self._max_grad_norm / norm)
            self._apply(group, rate * rate_scale)
        return norms[0]

    def _apply(self, gradients: Mapping[Tensor, Tensor], rate: float) -> None:
        """PyTorch's function and not its class, which spends seconds importing a compiler."""
        for weight in gradients:
            weight.grad = None
            if weight not in self._moments:
                zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self._moments[weight] = {**zeros, "step": torch.zeros((), device=weight.device)}
        means, squares, steps = (
            [self._moments[weight][name] for weight in gradients] for name in ("exp_avg", "exp_avg_sq", "step")
        )
        tensors = list(gradients), list(gradients.values()), means, squares
        adamw(*tensors, [], steps, fused=True, lr=rate, weight_decay=self._weight_decay, **ADAM)

    def set_weights(self, values: Iterable[Tensor]) -> None:
        with torch.no_grad():
            for weight, value in zip(self.weights, values, strict=True):
                weight.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "moments": [self._moments.get(weight, {}) for weight in self.weights]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])
        self._moments = {
            weight: {name: value.to(weight.device) for name, value in moments.items()}
            for weight, moments in zip(self.weights, state["moments"], strict=True)
            if moments
        }
