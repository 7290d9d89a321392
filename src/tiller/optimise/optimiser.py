"""AdamW with gradient clipping, and the weights and moments that a checkpoint needs."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from tiller import ranks
from tiller.errors import Diverged
from tiller.optimise.shards import is_sharded, local, own_rows, whole

MOMENTS = "exp_avg", "exp_avg_sq"
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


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
        groups = [_gradients(group) for group in self._groups]
        norms = [_norm(group) for group in groups]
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
                zeros = {name: torch.zeros_like(local(weight)) for name in MOMENTS}
                self._moments[weight] = {**zeros, "step": torch.zeros((), device=weight.device)}
        means, squares, steps = ([self._moments[weight][name] for weight in gradients] for name in (*MOMENTS, "step"))
        tensors = list(map(local, gradients)), list(gradients.values()), means, squares
        adamw(*tensors, [], steps, fused=True, lr=rate, weight_decay=self._weight_decay, **ADAM)

    def copy_weights(self) -> list[Tensor]:
        """This rank's part of each, on the CPU."""
        return [local(weight).detach().to("cpu", copy=True) for weight in self.weights]

    def set_weights(self, values: Iterable[Tensor]) -> None:
        with torch.no_grad():
            for weight, value in zip(self.weights, values, strict=True):
                local(weight).copy_(value)

    def state_dict(self) -> dict[str, Any]:
        """Whole tensors, so that any number of ranks can go on from it."""
        moments = [
            {name: whole(each, value) if name in MOMENTS else value for name, value in self._moments[each].items()}
            if each in self._moments
            else {}
            for each in self.weights
        ]
        return {"weights": list(map(whole, self.weights)), "moments": moments}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_weights(map(own_rows, self.weights, state["weights"]))
        self._moments = {
            weight: {
                name: (own_rows(weight, value) if name in MOMENTS else value).to(weight.device)
                for name, value in moments.items()
            }
            for weight, moments in zip(self.weights, state["moments"], strict=True)
            if moments
        }


def _gradients(weights: list[Tensor]) -> dict[Tensor, Tensor]:
    """Summed over the ranks, for each weight that any of them used. FSDP2 has already averaged those that it shards."""
    if ranks.count == 1:
        return {weight: weight.grad for weight in weights if weight.grad is not None}
    used = ranks.add_up(torch.tensor([float(weight.grad is not None) for weight in weights]))
    own = {
        weight: local(torch.zeros_like(weight) if weight.grad is None else weight.grad)
        for weight, users in zip(weights, used, strict=True)
        if users
    }
    return {each: part.mul_(ranks.count) if is_sharded(each) else ranks.add_up(part) for each, part in own.items()}


def _norm(gradients: Mapping[Tensor, Tensor]) -> float:
    def norm(sharded: bool) -> float:
        parts = [part for weight, part in gradients.items() if is_sharded(weight) == sharded]
        return math.hypot(*torch.stack(torch._foreach_norm(parts)).tolist()) if parts else 0.0

    return math.hypot(norm(sharded=False), *ranks.gather(norm(sharded=True)))
