"""From hidden states to the log-probabilities of chosen tokens, with one vocabulary-wide buffer in place of four."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tiller.language.kernels.attention import soft_cap
from tiller.language.kernels.linear import product
from tiller.language.kernels.private_ops import Matmul

CHUNK = 256
ROWS_IN_A_CPU_CACHE = 8


class OutputLayer(NamedTuple):
    """logits = cap·tanh(scale·(hidden·Wᵀ + b) / cap)."""

    weight: Tensor
    bias: Tensor | None = None
    scale: float = 1.0
    cap: float | None = None

    def at(self, temperature: float) -> "OutputLayer":
        return self._replace(scale=self.scale / temperature, cap=self.cap and self.cap / temperature)

    def logits(self, hidden: Tensor, matmul: Matmul | None = None) -> Tensor:
        """In float32. `matmul` is a faster way to hidden·Wᵀ + b."""
        products = matmul(hidden) if matmul else product(hidden.to(self.weight.dtype), self.weight, self.bias)
        return _finished(products, self.scale, self.cap)

    def log_probs(self, hidden: Tensor, states: Tensor, tokens: Tensor) -> Tensor:
        """log softmax(logits of hidden[state])[token], for each state and token. Several tokens may have one state."""
        inputs = hidden.to(self.weight.dtype), *self, states, tokens, torch.is_grad_enabled()
        log_probs: Tensor = _LogProbs.apply(*inputs)  # type: ignore[no-untyped-call]
        return log_probs


def _finished(products: Tensor, scale: float, cap: float | None) -> Tensor:
    return soft_cap(products.float() if scale == 1 else products.float() * scale, cap)


class _LogProbs(torch.autograd.Function):
    """∂ log p(token) / ∂ logits = one-hot(token) − p. The backward pass writes its sum over the logits themselves."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        scale: float,
        cap: float | None,
        states: Tensor,
        tokens: Tensor,
        learns: bool,
    ) -> Tensor:
        chosen, totals, first = hidden.new_zeros(len(tokens), dtype=torch.float32), [], 0
        for part in hidden.split(max(len(hidden), 1) if learns else CHUNK):
            products = product(part, weight, bias)
            own = (states >= first) & (states < first + len(part))
            chosen = products[(states - first) * own, tokens].float().where(own, chosen)
            totals += [_finished(rows, scale, cap).logsumexp(1) for rows in products.split(_rows_at_once(hidden))]
            first += len(part)
        log_totals, chosen = torch.cat(totals), _finished(chosen, scale, cap)
        ctx.save_for_backward(hidden, weight, products, log_totals, states, tokens, chosen)
        ctx.scale, ctx.cap = scale, cap
        return chosen - log_totals[states]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, slopes, log_totals, states, tokens, chosen = ctx.saved_tensors
        scale, cap = ctx.scale, ctx.cap

        def steepness(logits: Tensor) -> Any:
            return scale if cap is None else scale * (1 - (logits / cap).square())

        def summed_by(index: Tensor, count: int) -> Tensor:
            return upstream.new_zeros(count).index_put_((index,), upstream, accumulate=True)

        by_state = summed_by(states, len(hidden))
        pieces = (each.split(_rows_at_once(hidden)) for each in (slopes, log_totals[:, None], by_state[:, None]))
        for part, log_total, total in zip(*pieces, strict=True):
            logits = _finished(part, scale, cap)
            part.copy_((logits - log_total).exp_().mul_(-total * steepness(logits)))
        # The chosen tokens' slopes are worked out apart, since bfloat16 would lose 1 − p where p is near 1.
        same = (states * slopes.shape[1] + tokens).unique(return_inverse=True)[1]
        exact = summed_by(same, len(same))[same] - by_state[states] * (chosen - log_totals[states]).exp()
        slopes[states, tokens] = (exact * steepness(chosen)).to(slopes)
        for_weight = product(slopes.T, hidden.T) if ctx.needs_input_grad[1] else None
        for_bias = slopes.sum(0) if ctx.needs_input_grad[2] else None
        return product(slopes, weight.T), for_weight, for_bias, None, None, None, None, None


def _rows_at_once(hidden: Tensor) -> int:
    return ROWS_IN_A_CPU_CACHE if hidden.is_cpu else CHUNK
