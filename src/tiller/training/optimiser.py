"""PyTorch's AdamW, with gradients summed over the ranks and clipped, and a state that a checkpoint can hold."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from tiller import ranks
from tiller.errors import Diverged
from tiller.training.shards import is_sharded, local, own_rows

MOMENTS = "exp_avg", "exp_avg_sq"
BETA1, EPSILON = 0.9, 1e-8
BETA2 = {torch.float32: 0.999, torch.bfloat16: 0.99}
"""By the type that the moments are kept in. bfloat16 would round away a change of a thousandth."""


class Optimiser:
    """AdamW over groups of weights, for one process or several ranks.

    It calls AdamW's function and not its class, whose bookkeeping takes longer than a small network's whole update.
    Moments in bfloat16 take half the room, in memory and in a checkpoint.

    Args:
        *groups: Each is some weights and their learning rate. A group is clipped alone, so that a critic cannot shrink
            the policy's step.
        max_grad_norm: The longest that a group's gradient may be. 0 is no limit.
        weight_decay: AdamW's decoupled decay.
        decays: Says which weights that applies to.
        moments: The type that Adam's moments are kept in.
    """

    def __init__(
        self,
        *groups: tuple[Iterable[Tensor], float],
        max_grad_norm: float,
        weight_decay: float = 0.0,
        decays: Callable[[Tensor], bool] = lambda weight: True,
        moments: torch.dtype = torch.float32,
    ) -> None:
        self._groups = [[weight for weight in weights if weight.requires_grad] for weights, _ in groups]
        self._max_grad_norm = max_grad_norm or math.inf
        self.weights = [weight for group in self._groups for weight in group]
        self.rates, self._moments = [rate for _, rate in groups], moments
        self._decay = {weight: weight_decay * decays(weight) for weight in self.weights}
        self._state: dict[Tensor, dict[str, Tensor]] = {}
        self._last_step: tuple[Sequence[Tensor], float] = (), 0.0

    @torch.no_grad()
    def step(self, rate_scale: float = 1.0) -> float:
        """Apply and clear the accumulated gradients. Returns the first group's norm before clipping."""
        for weight in self.weights:
            if weight.grad is not None and weight.grad.is_sparse:
                weight.grad = weight.grad.to_dense()
        if ranks.count > 1:
            _sum_over_ranks(self.weights)
        used = [[weight for weight in group if weight.grad is not None] for group in self._groups]
        norms = list(map(_norm, used))
        if not math.isfinite(sum(norms)):
            raise Diverged("the gradient is no longer finite; start again with a lower --lr")
        self._last_step = used[0], self.rates[0] * rate_scale
        for group, rate, norm in zip(used, self.rates, norms, strict=True):
            for part in self._parts(group):
                self._update(part, rate * rate_scale, norm / self._max_grad_norm)
        for weight in self.weights:
            weight.grad = None
        return norms[0]

    def _parts(self, weights: Sequence[Tensor]) -> list[list[Tensor]]:
        """Divide weights into those that one call updates. bfloat16 moments are widened, so they go one at a time."""
        if self._moments != torch.float32:
            return [[weight] for weight in weights]
        decays = dict.fromkeys(self._decay[weight] for weight in weights)
        return [[weight for weight in weights if self._decay[weight] == decay] for decay in decays]

    def _update(self, weights: Sequence[Tensor], rate: float, excess: float) -> None:
        """Gradients that are `excess` times too long are divided by that as they are read, which saves a pass."""
        states = [self._state.get(weight) or self._new_state(weight) for weight in weights]
        kept = [local(state[name]) for name in MOMENTS for state in states]
        wide = [each.float() for each in kept]
        adamw(
            params=[local(weight) for weight in weights],
            grads=[local(weight.grad) for weight in weights],
            exp_avgs=wide[: len(states)],
            exp_avg_sqs=wide[len(states) :],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            grad_scale=states[0]["step"].new_full((), excess) if excess > 1 else None,
            lr=rate,
            beta1=BETA1,
            beta2=BETA2[self._moments],
            weight_decay=self._decay[weights[0]],
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
        for own, new in zip(kept, wide, strict=True):
            if new is not own:
                own.copy_(new)

    @torch.no_grad()
    def take_back(self, share: float, with_momentum: bool = False) -> None:
        """Undo this share of the first group's last step, which the moments still describe. Its decay stays."""
        weights, rate = self._last_step
        for weight in weights:
            state = self._state[weight]
            (first, second), steps = (local(state[name]).float() for name in MOMENTS), float(state["step"])
            divisor = (second / (1 - BETA2[self._moments] ** steps)).sqrt_().add_(EPSILON)
            local(weight).addcdiv_(first, divisor, value=share * rate / (1 - BETA1**steps))
            if with_momentum:
                local(state[MOMENTS[0]]).mul_(1 - share)

    def _new_state(self, weight: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(weight, dtype=self._moments) for name in MOMENTS}
        return self._state.setdefault(weight, {"step": torch.zeros((), device=weight.device), **moments})

    def copy_weights(self) -> list[Tensor]:
        """Return a copy on the CPU of this rank's part of each weight, which `set_weights` can restore."""
        return [local(weight).detach().to("cpu", copy=True) for weight in self.weights]

    def set_weights(self, values: Iterable[Tensor]) -> None:
        with torch.no_grad():
            for weight, value in zip(self.weights, values, strict=True):
                local(weight).copy_(value)

    def state_dict(self) -> dict[str, Any]:
        moments = [dict(self._state.get(weight, {})) for weight in self.weights]
        return {"weights": list(self.weights), "moments": moments}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.set_weights(map(own_rows, self.weights, state["weights"]))
        for weight, saved in zip(self.weights, state["moments"], strict=True):
            if saved:
                own = self._new_state(weight)
                own["step"].copy_(saved["step"])
                first, second = (own_rows(weight, saved[name]) for name in MOMENTS)
                now, then = (1 - BETA2[each] ** float(saved["step"]) for each in (self._moments, second.dtype))
                local(own[MOMENTS[0]]).copy_(first)
                local(own[MOMENTS[1]]).copy_(second * (now / then))  # it may have been kept with the other β₂


def _sum_over_ranks(weights: Sequence[Tensor]) -> None:
    """Sum the gradient of each weight that any rank used. FSDP2 has already averaged those that it shards."""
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


def _norm(weights: Sequence[Tensor]) -> float:
    """Return the length of all these weights' gradients, taken as one vector."""

    def norm(sharded: bool) -> float:
        parts = [torch.linalg.vector_norm(local(each.grad)) for each in weights if is_sharded(each) == sharded]
        return math.hypot(*torch.stack(parts).tolist()) if parts else 0.0

    return math.hypot(norm(sharded=False), *ranks.gather(norm(sharded=True)))
