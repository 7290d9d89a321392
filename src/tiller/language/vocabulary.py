"""From hidden states to the log-probabilities of chosen tokens, with one vocabulary-wide buffer in place of four."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

CHUNK = 256


def token_scores(hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """log softmax(hidden·Wᵀ + b)[token], and the entropy of each distribution, which has no gradient."""
    scores: tuple[Tensor, Tensor] = _TokenScores.apply(hidden, weight, bias, tokens)  # type: ignore[no-untyped-call]
    return scores


class _TokenScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, entropies, ctx.probabilities = [], [], []
        for states, chosen in zip(hidden.split(CHUNK), tokens.split(CHUNK), strict=True):
            log_all = linear(states, weight, bias).log_softmax(-1, dtype=torch.float32)
            log_probs.append(log_all.gather(1, chosen[:, None])[:, 0])
            probabilities = log_all.exp()
            entropies.append(-log_all.mul_(probabilities).sum(1))
            if any(ctx.needs_input_grad):
                ctx.probabilities.append(probabilities)
        entropy = torch.cat(entropies)
        ctx.save_for_backward(hidden, weight, tokens)
        ctx.mark_non_differentiable(entropy)
        return torch.cat(log_probs), entropy

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None, None]:
        """∂ log p(token) / ∂ logits = one-hot(token) − p."""
        hidden, weight, tokens = ctx.saved_tensors
        for_hidden, for_weight, for_bias = [], None, None
        for states, chosen, scale in zip(
            hidden.split(CHUNK), tokens.split(CHUNK), upstream[:, None].split(CHUNK), strict=True
        ):
            for_logits = ctx.probabilities.pop(0).mul_(-scale).scatter_add_(1, chosen[:, None], scale).to(weight.dtype)
            for_hidden.append(for_logits @ weight)
            if ctx.needs_input_grad[1]:
                for_weight = for_logits.T @ states if for_weight is None else for_weight.addmm_(for_logits.T, states)
            if ctx.needs_input_grad[2]:
                for_bias = for_logits.sum(0) + (0 if for_bias is None else for_bias)
        return torch.cat(for_hidden), for_weight, for_bias, None
