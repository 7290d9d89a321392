"""PyTorch's AdamW, with gradients summed over the ranks and clipped, and a state that a checkpoint can hold."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tiller import ranks
from tiller.errors import Diverged
from tiller.training.shards import is_sharded, local, own_rows

MOMENTS = "exp_avg", "exp_avg_sq"


class Optimiser:
    """Each group is (parameters, learning rate) and is clipped alone, so a critic cannot shrink the policy's step."""

    def __init__(
        self, *groups: tuple[Iterable[Tensor], float], max_grad_norm: float, weight_decay: float = 0.0
    ) -> None:
        self._groups = [[weight for weight in weights if weight.requires_grad] for weights, _ in groups]
        self._max_grad_norm = max_grad_norm or math.inf
        self.weights = [weight for group in self._groups for weight in group]
        # One fused update cannot mix sharded and whole tensors.
        parts = [
            {"params": [weight for weight in group if is_sharded(weight) == sharded], "initial_lr": rate}
            for group, (_, rate) in zip(self._groups, groups, strict=True)
            for sharded in (False, True)
        ]
        self._adamw = torch.optim.AdamW(
            [part for part in parts if part["params"]], weight_decay=weight_decay, fused=True
        )

    @torch.no_grad()
    def step(self, rate_scale: float = 1.0) -> float:
        """Apply and clear the accumulated gradients. Returns the first group's norm before clipping."""
        if ranks.count > 1:
            _sum_over_ranks(self.weights)
        gradients = [[weight.grad for weight in group if weight.grad is not None] for group in self._groups]
        norms = list(map(_norm, gradients))
        if not math.isfinite(sum(norms)):
            raise Diverged("the gradient is no longer finite; start again with a lower --lr")
        for group, norm in zip(gradients, norms, strict=True):
            if norm > self._max_grad_norm:
                for gradient in group:
                    local(gradient).mul_(self._max_grad_norm / norm)
        for part in self._adamw.param_groups:
            part["lr"] = part["initial_lr"] * rate_scale
        self._adamw.step()
        for weight in self.weights:
            weight.grad = None
        return norms[0]

    def copy_weights(self) -> list[Tensor]:
        """This rank's part of each, on the CPU."""
        return [local(weight).detach().to("cpu", copy=True) for weight in self.weights]

    def set_weights(self, values: Iterable[Tensor]) -> None:
        with torch.no_grad():
            for weight, value in zip(self.weights, values, strict=True):
                local(weight).copy_(value)

    def state_dict(self) -> dict[str, Any]:
        moments = [dict(self._adamw.state.get(weight, {})) for weight in self.weights]
        return {"weights": list(self.weights), "moments": moments}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_weights(map(own_rows, self.weights, state["weights"]))
        for weight, saved in zip(self.weights, state["moments"], strict=True):
            if saved:
                moments = {name: torch.empty_like(weight) for name in MOMENTS}
                for name, moment in moments.items():
                    local(moment).copy_(own_rows(weight, saved[name]))
                self._adamw.state[weight] = {**moments, "step": saved["step"].to(weight.device)}


def _sum_over_ranks(weights: Sequence[Tensor]) -> None:
    """The gradient of each weight that any rank used. FSDP2 has already averaged those that it shards."""
    users = ranks.add_up(torch.tensor([float(weight.grad is not None) for weight in weights]))
    for weight, is_used in zip(weights, users, strict=True):
        if not is_used:
            continue
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        if is_sharded(weight):
            local(weight.grad).mul_(ranks.count)
        else:
            ranks.add_up(weight.grad)


def _norm(gradients: Sequence[Tensor]) -> float:
    def norm(sharded: bool) -> float:
        parts = [torch.linalg.vector_norm(local(each)) for each in gradients if is_sharded(each) == sharded]
        return math.hypot(*torch.stack(parts).tolist()) if parts else 0.0

    return math.hypot(norm(sharded=False), *ranks.gather(norm(sharded=True)))
