"""From hidden states to the log-probabilities of chosen tokens, with one vocabulary-wide buffer in place of four."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from tiller.language.kernels.attention import soft_cap
from tiller.language.kernels.private_ops import Matmul, plain_linear

CHUNK = 256
ROWS_IN_A_CPU_CACHE = 8


class Head(NamedTuple):
    """logits = cap·tanh(scale·(hidden·Wᵀ + b) / cap)."""

    weight: Tensor
    bias: Tensor | None = None
    scale: float = 1.0
    cap: float | None = None

    def at(self, temperature: float) -> "Head":
        return self._replace(scale=self.scale / temperature, cap=self.cap and self.cap / temperature)

    def logits(self, hidden: Tensor, matmul: Matmul | None = None) -> Tensor:
        """In float32. `matmul` is a faster way to hidden·Wᵀ + b."""
        return _finished((matmul or plain_linear(self.weight, self.bias))(hidden), self.scale, self.cap)

    def token_scores(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """log softmax(logits)[token], and while learning, the entropy of each distribution, which has no gradient."""
        inputs = hidden.to(self.weight.dtype), *self, tokens, torch.is_grad_enabled()
        scores: tuple[Tensor, Tensor] = _TokenScores.apply(*inputs)  # type: ignore[no-untyped-call]
        return scores


def _finished(products: Tensor, scale: float, cap: float | None) -> Tensor:
    return soft_cap(products.float() if scale == 1 else products.float() * scale, cap)


class _TokenScores(torch.autograd.Function):
    """∂ log p(token) / ∂ logits = one-hot(token) − p. The forward pass writes minus that over the logits."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        scale: float,
        cap: float | None,
        tokens: Tensor,
        learns: bool,
    ) -> tuple[Tensor, Tensor]:
        log_probs, entropies, slopes = [], [], []
        chunk = len(hidden) if learns else CHUNK
        rows = ROWS_IN_A_CPU_CACHE if hidden.is_cpu else CHUNK
        for states, chosen in zip(hidden.split(chunk), tokens[:, None].split(chunk), strict=True):
            slopes = [linear(states, weight, bias)]
            for logits, token in zip(slopes[0].split(rows), chosen.split(rows), strict=True):
                exact = _finished(logits, scale, cap)
                log_all = exact.log_softmax(-1)
                log_probs.append(log_all.gather(1, token)[:, 0])
                if learns:
                    chances = exact.softmax(-1)
                    entropies.append(-log_all.mul_(chances).sum(1))
                    slope = chances.scatter_(1, token, chances.gather(1, token) - 1)
                    logits.copy_(slope if cap is None else slope * (1 - (exact / cap).square()))
        entropy = torch.cat(entropies) if learns else hidden.new_empty(0)
        ctx.save_for_backward(hidden, weight, *slopes)
        ctx.scale = scale
        ctx.mark_non_differentiable(entropy)
        return torch.cat(log_probs), entropy

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, slopes = ctx.saved_tensors
        scale = -ctx.scale * upstream[:, None]
        for_weight = slopes.T @ (scale * hidden).to(slopes) if ctx.needs_input_grad[1] else None
        for_bias = slopes.T @ scale[:, 0].to(slopes) if ctx.needs_input_grad[2] else None
        return (scale * (slopes @ weight)).to(hidden), for_weight, for_bias, None, None, None, None
