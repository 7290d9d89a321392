"""AdamW with gradient clipping, and the weights and moments that a checkpoint needs."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, distributed

from tiller.errors import TillerError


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
        self._adam = torch.optim.AdamW(
            [{"params": group} for group in self._groups], weight_decay=weight_decay, fused=True
        )

    def step(self, rate_scale: float = 1.0) -> float:
        """Apply and clear the accumulated gradients. Returns the first group's norm before clipping."""
        for weight in self.weights:
            if weight.grad is not None:
                sum_over_ranks(weight.grad)
        norms = []
        for group, rate, settings in zip(self._groups, self._rates, self._adam.param_groups, strict=True):
            settings["lr"] = rate * rate_scale
            norms.append(float(torch.nn.utils.clip_grad_norm_(group, self._max_grad_norm, foreach=True)))
        if not math.isfinite(sum(norms)):
            raise TillerError("the gradient is no longer finite; start again with a lower --lr")
        self._adam.step()
        self._adam.zero_grad()
        return norms[0]

    def set_weights(self, values: Iterable[Tensor]) -> None:
        with torch.no_grad():
            for weight, value in zip(self.weights, values, strict=True):
                weight.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "moments": [self._adam.state.get(weight, {}) for weight in self.weights]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])
        moments = {index: moment for index, moment in enumerate(state["moments"]) if moment}
        self._adam.load_state_dict({"state": moments, "param_groups": self._adam.state_dict()["param_groups"]})
