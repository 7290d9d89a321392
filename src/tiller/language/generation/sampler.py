"""Drawing replies from exactly the distribution that training scores: softmax(logits / temperature), uncut."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from tiller import ranks
from tiller.console import track
from tiller.errors import TillerError
from tiller.feedback.messages import Message
from tiller.language.generation.replies import parse_reply
from tiller.language.kernels.cuda_graph import as_cuda_graph
from tiller.language.kernels.decoding import Decoding
from tiller.language.kernels.matmul import prepared, prepared_bytes, prepared_layers
from tiller.language.models.attention_backend import padded, steady_length, stock_attention
from tiller.language.models.chat import Continuation, Tokens
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import quiet
from tiller.language.models.memory import room_for_copies
from tiller.training.batching import micro_batches

CACHED_TOKENS_PER_BUDGET = 16
"""A cached token takes far less memory than one that is kept for the gradient."""
STEPS_BETWEEN_LOOKS = 16
"""Asking a GPU whether every reply has ended makes it wait for the host."""


@dataclass(frozen=True)
class Samples:
    """A prompt's replies are neighbours. `log_probs` and `mask` are `[replies, longest]`."""

    continuations: list[Continuation]
    texts: list[str]
    messages: list[Message]
    """The same, for a prompt that is a conversation."""
    log_probs: Tensor
    mask: Tensor
    stopped: Tensor


@dataclass
class _Drawn:
    """Where some rows' tokens go. Their random numbers are drawn beforehand, so batching cannot change a reply."""

    noise: Tensor
    tokens: Tensor
    log_probs: Tensor

    def draw(self, logits: Tensor, rows: Tensor, step: int, greedy: bool) -> Tensor:
        chances = logits.float().softmax(-1)
        if greedy:
            tokens = chances.argmax(-1, keepdim=True)
        else:
            cumulative = chances.cumsum(-1)
            tokens = torch.searchsorted(cumulative, self.noise[rows, step, None] * cumulative[:, -1:], right=True)
            tokens.clamp_(max=logits.shape[1] - 1)
        self.tokens[rows, step], self.log_probs[rows, step] = tokens[:, 0], chances.gather(1, tokens)[:, 0].log()
        return tokens[:, 0]


@torch.no_grad()
def sample(
    decoder: Decoder,
    prompts: Sequence[Tokens],
    replies: int,
    max_new_tokens: int,
    temperature: float,
    generator: torch.Generator,
    label: str | None = None,
) -> Samples:
    """A temperature of 0 takes the likeliest token. Each rank answers its own prompts, and all get every reply."""
    device = decoder.compute.device
    noise = torch.rand(len(prompts), replies, max_new_tokens, generator=generator).to(device)
    tokens, log_probs = torch.zeros_like(noise, dtype=torch.long), torch.zeros_like(noise)
    stops = torch.tensor(decoder.encoder.stop_tokens, device=device)
    is_steady = max(map(len, prompts)) + max_new_tokens <= steady_length(decoder.model)
    packed = decoder.packed and is_steady
    together = packed or (decoder.ignores_left_padding and is_steady)
    budget = CACHED_TOKENS_PER_BUDGET * decoder.compute.token_budget if together else 0

    def cost(at: int) -> dict[Any, int]:  # reading a prompt needs room beyond its cache
        return {at: 4 * len(prompts[at]) * (1 if packed else replies) + replies * max_new_tokens}

    batches = ranks.dealt(range(len(prompts)), lambda own: micro_batches(own, cost, budget, padded=True))
    with decoder.running():
        for batch, counts in track(batches, label):
            drawn = _Drawn(*(tensor[batch].flatten(0, 1) for tensor in (noise, tokens, log_probs)))
            (_packed if packed else _plain)(decoder, [prompts[at] for at in batch], replies, drawn, stops, temperature)
            if counts:
                tokens[batch], log_probs[batch] = (
                    each.unflatten(0, (-1, replies)) for each in (drawn.tokens, drawn.log_probs)
                )

    tokens, log_probs = (ranks.add_up(each.flatten(0, 1).cpu()) for each in (tokens, log_probs))
    is_stop = torch.isin(tokens, stops.cpu())
    mask = is_stop.cumsum(1) - is_stop.long() == 0
    if not log_probs[mask].isfinite().all():
        raise TillerError("the model's probabilities are no longer finite; start again with a lower --lr")
    lengths = mask.sum(1).tolist()
    continuations = [
        Continuation(prompts[row // replies], tuple(tokens[row, :n].tolist())) for row, n in enumerate(lengths)
    ]
    texts = [decoder.encoder.text(each.prompt, each.reply) for each in continuations]
    messages = [parse_reply(decoder.encoder, each.prompt, each.reply) for each in continuations]
    longest = max(lengths)
    return Samples(
        continuations, texts, messages, log_probs.where(mask, 0.0)[:, :longest], mask[:, :longest], is_stop.any(1)
    )


def _packed(
    decoder: Decoder, prompts: Sequence[Tokens], replies: int, drawn: _Drawn, stops: Tensor, temperature: float
) -> None:
    (rows, steps), trunk, compute = drawn.noise.shape, decoder.model.base_model, decoder.compute
    head, fixed = decoder.head().at(temperature or 1.0), compute.fixed_shapes
    matmul = prepared(head.weight, head.bias, rows)
    decoding = Decoding(trunk, prompts, replies, steps, compute.device, fixed)
    advance = as_cuda_graph(decoding.advance) if fixed and not compute.shard else decoding.advance
    finished = torch.zeros(rows, dtype=torch.bool, device=compute.device)
    copies = prepared_bytes(trunk, compute.dtype) < room_for_copies(compute)
    with nullcontext() if compute.shard else prepared_layers(trunk, rows, compute.dtype, copies):
        hidden = decoding.start()
        for step in range(steps):
            tokens = drawn.draw(head.logits(hidden, matmul), decoding.rows, step, temperature == 0)
            finished = finished | (tokens[:, None] == stops).any(1)
            looks = not fixed or (step + 1) % STEPS_BETWEEN_LOOKS == 0
            if step == steps - 1 or (looks and _all_have(finished, compute.shard)):
                return
            if not fixed and finished.any():
                decoding.keep(~finished)
                tokens, finished = tokens[~finished], finished[~finished]
            hidden = advance(tokens)


def _all_have(finished: Tensor, sharded: bool) -> bool:
    """A sharded model needs every rank in every pass, so they stop together."""
    return not ranks.anyone(not finished.all()) if sharded else bool(finished.all())


def _plain(
    decoder: Decoder, prompts: Sequence[Tokens], replies: int, drawn: _Drawn, stops: Tensor, temperature: float
) -> None:
    """transformers keeps the cache; the draw is still ours."""
    inputs = padded([prompt for prompt in prompts for _ in range(replies)], stops.device, side="left")
    rows, read = torch.arange(len(drawn.noise), device=stops.device), inputs["input_ids"].shape[1]

    def force_our_draw(so_far: Tensor, logits: Tensor) -> Tensor:
        tokens = drawn.draw(logits / (temperature or 1.0), rows, so_far.shape[1] - read, greedy=temperature == 0)
        return torch.full_like(logits, -torch.inf).scatter_(1, tokens[:, None], 0.0)

    with quiet(), stock_attention(decoder.model):
        decoder.model.generate(
            **inputs,
            max_new_tokens=drawn.noise.shape[1],
            synced_gpus=decoder.compute.shard,
            logits_processor=LogitsProcessorList([force_our_draw]),
        )
