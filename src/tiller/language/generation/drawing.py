"""The loops that draw one token after another, on the fast path and on the plain one."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from tiller.language.kernels.beginning import common_beginning
from tiller.language.kernels.decoding import Decoding
from tiller.language.kernels.key_cache import KeyCache
from tiller.language.kernels.matmul import prepared, prepared_bytes, prepared_layers
from tiller.language.models.attention_backend import padded, stock_attention
from tiller.language.models.chat import Tokens
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import quiet
from tiller.language.models.memory import room_for_copies

CACHED_TOKENS_PER_BUDGET, MOST_SHARING = 16, 4
"""A cached token takes far less memory than one that is kept for the gradient, and less still if heads share keys."""
READING = 3
"""What a token takes while it is being read, in cached tokens."""
FREE_SHARE_WORTH_FILLING = 0.25
"""Reading new prompts takes a pass of its own, so it waits until a few slots are free."""
STEPS_WORTH_A_COPY = 12


class Draws:
    """`[prompts, replies, steps]`. The random numbers are drawn beforehand, so batching cannot change a reply."""

    def __init__(self, noise: Tensor, temperature: float) -> None:
        self.noise, self.temperature = noise, temperature
        self.tokens, self.log_probs = torch.zeros_like(noise, dtype=torch.long), torch.zeros_like(noise)

    def pick(self, logits: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """By inverse CDF, a token and its log-probability for each of a row's random numbers."""
        chances = logits.float().softmax(-1)
        if self.temperature == 0:
            tokens = chances.argmax(-1, keepdim=True).expand_as(noise)
        else:
            cumulative = chances.cumsum(-1)
            tokens = torch.searchsorted(cumulative, noise * cumulative[:, -1:], right=True)
            tokens.clamp_(max=logits.shape[1] - 1)
        return tokens, chances.gather(1, tokens).log()

    def read(self, prompt: int, stops: Collection[int]) -> list[Tokens]:
        """The tokens of each of its replies that went through the model, which are all but the last."""
        return [tuple(takewhile(lambda token: token not in stops, each[:-1])) for each in self.tokens[prompt].tolist()]


def cached_tokens(decoder: Decoder) -> int:
    config = decoder.model.config.get_text_config()
    sharing = config.num_attention_heads // heads if (heads := getattr(config, "num_key_value_heads", None)) else 1
    return CACHED_TOKENS_PER_BUDGET * min(sharing, MOST_SHARING) * decoder.compute.token_budget


def slot_size(prompt: int, drawn: int) -> int:
    """In cached tokens. Reading is over before drawing begins."""
    return prompt + max(READING * prompt, drawn)


def draw_packed(decoder: Decoder, prompts: Sequence[Tokens], draws: Draws, cache: KeyCache | None) -> Iterator[int]:
    """On a CPU. Prompts whose replies have all ended give their slots to waiting ones. Yields how many are done."""
    trunk, compute, (count, width, steps) = decoder.model.base_model, decoder.compute, draws.noise.shape
    device, longest = compute.device, max(map(len, prompts))
    shared = 0 if count == 1 else len(common_beginning(prompts))
    slots = min(count, max(1, cached_tokens(decoder) // slot_size(longest - shared, width * steps)))
    decoding = Decoding(trunk, slots, width, longest + width * steps, device, shared)
    head, stops = decoder.head().at(draws.temperature or 1.0), torch.tensor(decoder.encoder.stop_tokens, device=device)
    copies = prepared_bytes(trunk, compute.dtype) < room_for_copies(compute)
    copies &= compute.bfloat16 or steps * count / slots >= STEPS_WORTH_A_COPY
    matmul = prepared(head.weight, head.bias, slots * width, copies)

    live = torch.zeros(slots, width, dtype=torch.bool, device=device)
    prompt, step = torch.zeros(2, slots, dtype=torch.long, device=device)
    slot_of = torch.arange(slots, device=device)[:, None].expand_as(live)
    reply_of, state_of = torch.arange(width, device=device).expand_as(live), slot_of.clone()
    hidden, begun = head.weight[:0], 0

    def keep(ended: Tensor) -> None:
        if cache and begun:
            numbers = dict(zip(ended.tolist(), prompt[ended].tolist(), strict=True))
            stop_tokens = decoder.encoder.stop_tokens
            read = {slot: [prompts[at] + each for each in draws.read(at, stop_tokens)] for slot, at in numbers.items()}
            decoding.keep(cache, read)

    # Without inference mode, bookkeeping is a tenth of a small step.
    with prepared_layers(trunk, slots * width, compute.dtype, copies), torch.inference_mode():
        for _ in range(count * steps):
            if begun < count and len(free := (~live.any(1)).nonzero()[: count - begun, 0]) >= min(
                count - begun, math.ceil(FREE_SHARE_WORTH_FILLING * slots)
            ):
                yield begun - int(live.any(1).sum())
                keep(free)
                new = torch.arange(len(free), device=device)
                live[free], prompt[free], step[free], state_of[free] = True, begun + new, 0, len(hidden) + new[:, None]
                hidden = torch.cat([hidden, decoding.read(free, prompts[begun : begun + len(free)], cache)])
                begun += len(free)

            # A reply that has ended puts its random number in a spare row, and adds nothing to the draws.
            noise = draws.noise.new_zeros(len(hidden) + 1, width)
            noise[state_of.where(live, len(hidden)), reply_of] = draws.noise[prompt, :, step]
            tokens, log_probs = (
                each[state_of, reply_of] for each in draws.pick(head.logits(hidden, matmul), noise[:-1])
            )
            places = prompt[:, None].expand_as(live), reply_of, step[:, None].expand_as(live)
            draws.tokens.index_put_(places, tokens * live, accumulate=True)
            draws.log_probs.index_put_(places, log_probs.where(live, 0.0), accumulate=True)
            live = live & (tokens[:, :, None] != stops).all(2) & (step < steps - 1)[:, None]
            step = (step + 1).clamp(max=steps - 1)

            if live.any():
                hidden, state_of = decoding.advance(tokens, live), decoding.state_of
            elif begun < count:
                hidden, state_of = hidden[:0], torch.zeros_like(state_of)
            else:
                break
        keep(slot_of[:, 0])
    yield count


def draw_plain(decoder: Decoder, prompts: Sequence[Tokens], draws: Draws) -> Iterator[int]:
    """transformers keeps the cache; the draw is still ours."""
    noise, tokens, log_probs = (each.flatten(0, 1) for each in (draws.noise, draws.tokens, draws.log_probs))
    inputs = padded([prompt for prompt in prompts for _ in range(draws.noise.shape[1])], noise.device, side="left")
    read = inputs["input_ids"].shape[1]

    def force_our_draw(so_far: Tensor, logits: Tensor) -> Tensor:
        step = slice(so_far.shape[1] - read, so_far.shape[1] - read + 1)
        tokens[:, step], log_probs[:, step] = draws.pick(logits / (draws.temperature or 1.0), noise[:, step])
        return torch.full_like(logits, -torch.inf).scatter_(1, tokens[:, step], 0.0)

    with quiet(), stock_attention(decoder.model):
        decoder.model.generate(
            **inputs,
            max_new_tokens=noise.shape[1],
            synced_gpus=decoder.compute.shard,
            logits_processor=LogitsProcessorList([force_our_draw]),
        )
    yield len(prompts)
