"""Attention as transformers hands it over, and on a padded block. Scores are float32 at any precision."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

ATTENTION = "tiller"
MOST_SCORES_AT_ONCE = 2**24


class CannotPack(Exception):
    """The model has something that packed attention cannot serve. The message says what."""


class AttentionConfig(NamedTuple):
    """A score is cap·tanh(q·k·scale / cap), for the latest `window` keys, the query's own among them."""

    scale: float
    window: int | None = None
    cap: float | None = None


Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, AttentionConfig], Tensor]
"""From a layer's queries, keys and values, each `[tokens, heads, size]`, to its output."""


def soft_cap(values: Tensor, cap: float | None) -> Tensor:
    return values if cap is None else (values / cap).tanh() * cap


def run_trunk(trunk: nn.Module, tokens: Tensor, positions: Tensor, attend: Attend, **options: Any) -> Any:
    """The model sees one row of tokens, and only `attend` knows which follows which."""
    return trunk(input_ids=tokens[None], position_ids=positions[None], use_cache=False, tiller_attend=attend, **options)


def _attention(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if "tiller_attend" not in options:
        raise CannotPack("layers that do not pass their options on to attention")
    if attention_mask is not None:
        raise CannotPack("a mask of its own")
    if options.get("s_aux") is not None:
        raise CannotPack("attention sinks")
    scale = query.shape[3] ** -0.5 if scaling is None else scaling
    scoring = AttentionConfig(scale, options.get("sliding_window"), options.get("softcap"))
    # A CPU has no fast product from bfloat16 to float32. Elsewhere the fused kernels add up in float32 themselves.
    dtype = torch.float32 if query.is_cpu else value.dtype
    states = (each[0].transpose(0, 1).to(dtype) for each in (query, key, value))
    with torch.autocast(query.device.type, enabled=False):
        return options["tiller_attend"](layer, *states, scoring).to(value.dtype)[None], None


AttentionInterface.register(ATTENTION, _attention)


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """On `[runs, heads, time, size]`, where each token sees all that come before it."""
    sharing = query.shape[1] // key.shape[1]
    if sharing > 1 and not query.is_cpu:  # not every fused kernel takes grouped heads
        key, value, sharing = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1), 1
    return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=sharing > 1)


def masked_attention(query: Tensor, key: Tensor, value: Tensor, barred: Tensor, scoring: AttentionConfig) -> Tensor:
    """softmax(scores + barred)·v. The queries that share a key head are the rows of one product, and of `barred`."""
    runs, heads, time, size = query.shape
    rows = query.reshape(runs, key.shape[1], -1, size)
    if scoring.cap is None:
        mixed = scaled_dot_product_attention(rows, key, value, barred, scale=scoring.scale)
    else:  # no fused kernel has a cap, so the scores are spelt out, and worked out again for the gradient
        step = max(1, MOST_SCORES_AT_ONCE // key[..., 0].numel())
        pieces = zip(rows.split(step, 2), barred.split(step, 2), strict=True)
        mixed = torch.cat([checkpoint(_capped, *each, key, value, scoring, use_reentrant=False) for each in pieces], 2)
    return mixed.reshape(runs, heads, time, -1)


def attention_after(
    shared: Sequence[Tensor], query: Tensor, key: Tensor, value: Tensor, barred: Tensor, scoring: AttentionConfig
) -> Tensor:
    """As `masked_attention`, where every run's keys follow those that are `shared`, `[1, heads, time, size]`."""
    runs, heads, time, size = query.shape
    rows = query.reshape(runs, key.shape[1], -1, size) * scoring.scale

    def by_all(own: Tensor, matrix: Tensor) -> Tensor:  # one product for a head, which reads the matrix once
        return torch.einsum("rhqi,hij->rhqj", own, matrix)

    scores = soft_cap(torch.cat([by_all(rows, shared[0][0].mT), rows @ key.mT], -1), scoring.cap)
    first, rest = (scores + barred).softmax(-1).tensor_split([shared[0].shape[2]], -1)
    return (by_all(first, shared[1][0]) + rest @ value).reshape(runs, heads, time, -1)


def _capped(query: Tensor, barred: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
    scores = soft_cap(query.float() @ key.float().mT * scoring.scale, scoring.cap)
    return (scores + barred).softmax(-1).to(value) @ value
