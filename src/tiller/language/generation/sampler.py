"""Drawing replies from exactly the distribution that training scores: softmax(logits / temperature), uncut."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiller import ranks
from tiller.console import progress
from tiller.errors import TillerError
from tiller.feedback.messages import Message
from tiller.language.generation.drawing import Draws, cached_tokens, draw_packed, draw_plain
from tiller.language.generation.replies import parse_reply
from tiller.language.models.attention_backend import steady_length
from tiller.language.models.chat import Continuation, Encoder, Tokens
from tiller.language.models.decoder import Decoder
from tiller.training.batching import micro_batches

KEYS_OF_A_SLOTS_REPLIES, FEWEST_IN_A_SLOT, MOST_IN_A_SLOT = 512, 4, 64
"""A reply attends over all the keys of its slot, its neighbours' too, so fewer long replies share one."""


@dataclass(frozen=True)
class Samples:
    """A prompt's replies are neighbours. The sampler's `log_probs` and the `mask` are `[replies, longest]`."""

    continuations: list[Continuation]
    texts: list[str]
    messages: list[Message]
    """The same, for a prompt that is a conversation."""
    log_probs: Tensor
    mask: Tensor
    stopped: Tensor

    @classmethod
    def of(cls, encoder: Encoder, prompts: Sequence[Tokens], tokens: Tensor, log_probs: Tensor) -> "Samples":
        """From each reply's prompt, tokens and their log-probabilities. Whatever follows a stop token is dropped."""
        is_stop = torch.isin(tokens, torch.tensor(encoder.stop_tokens))
        mask = is_stop.cumsum(1) - is_stop.long() == 0
        if not log_probs[mask].isfinite().all():
            raise TillerError("the model's probabilities are no longer finite; start again with a lower --lr")
        lengths = mask.sum(1).tolist()
        rows = zip(prompts, tokens.tolist(), lengths, strict=True)
        continuations = [Continuation(prompt, tuple(reply[:length])) for prompt, reply, length in rows]
        texts = [encoder.text(each.prompt, each.reply) for each in continuations]
        messages = [parse_reply(encoder, each.prompt, each.reply) for each in continuations]
        kept = slice(max(lengths))
        return cls(continuations, texts, messages, log_probs.where(mask, 0.0)[:, kept], mask[:, kept], is_stop.any(1))

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        def stacked(tensors: Iterable[Tensor]) -> Tensor:
            return pad_sequence([row for each in tensors for row in each], batch_first=True)

        return cls(
            [each for part in parts for each in part.continuations],
            [each for part in parts for each in part.texts],
            [each for part in parts for each in part.messages],
            stacked(part.log_probs for part in parts),
            stacked(part.mask for part in parts),
            torch.cat([part.stopped for part in parts]),
        )


class Sampler(Protocol):
    """Draws the replies that a policy is trained on. It may use cheaper weights than the trainer does."""

    @property
    def is_exact(self) -> bool:
        """Whether its log-probabilities are the trainer's, but for the last digits of float32."""

    def sample(
        self,
        prompts: Sequence[Tokens],
        replies: int,
        max_new_tokens: int,
        temperature: float,
        generator: torch.Generator,
    ) -> Samples:
        """So many replies to each prompt, from the policy as it now is."""


@dataclass(frozen=True)
class LocalSampler:
    """The trainer's own model, in this process."""

    decoder: Decoder

    @property
    def is_exact(self) -> bool:
        return not self.decoder.compute.bfloat16

    def sample(
        self,
        prompts: Sequence[Tokens],
        replies: int,
        max_new_tokens: int,
        temperature: float,
        generator: torch.Generator,
    ) -> Samples:
        return sample(self.decoder, prompts, replies, max_new_tokens, temperature, generator)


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
    noise = torch.rand(len(prompts), replies, max_new_tokens, generator=generator)
    # A prompt with many replies takes several slots, and the last is filled up with copies of the last reply.
    slots = math.ceil(replies / min(max(KEYS_OF_A_SLOTS_REPLIES // max_new_tokens, FEWEST_IN_A_SLOT), MOST_IN_A_SLOT))
    width = math.ceil(replies / slots)
    noise = torch.cat([noise, noise[:, -1:].expand(-1, slots * width - replies, -1)], 1).view(-1, width, max_new_tokens)
    asked = [prompt for prompt in prompts for _ in range(slots)]
    tokens, log_probs = torch.zeros_like(noise, dtype=torch.long), torch.zeros_like(noise)

    is_steady = max(map(len, prompts)) + max_new_tokens <= steady_length(decoder.model)
    draw = draw_packed if decoder.packed and is_steady else draw_plain
    batches, done = ranks.dealt(range(len(asked)), _batching(decoder, asked, width, max_new_tokens, is_steady)), 0
    with decoder.running(), progress(label, sum(len(batch) for batch, _ in batches)) as show:
        for batch, counts in batches:
            draws = Draws(noise[batch].to(decoder.compute.device), temperature)
            for finished in draw(decoder, [asked[at] for at in batch], draws):
                show(done + finished, "")
            done += len(batch)
            if counts:
                tokens[batch], log_probs[batch] = draws.tokens.cpu(), draws.log_probs.cpu()

    def by_reply(values: Tensor) -> Tensor:
        return ranks.add_up(values).view(len(prompts), -1, max_new_tokens)[:, :replies].flatten(0, 1)

    every = [prompt for prompt in prompts for _ in range(replies)]
    return Samples.of(decoder.encoder, every, by_reply(tokens), by_reply(log_probs))


def _batching(
    decoder: Decoder, prompts: Sequence[Tokens], width: int, steps: int, is_steady: bool
) -> Callable[[Sequence[int]], list[list[int]]]:
    """Where prompts can wait for a free slot, a batch is all those of like size. Otherwise it is what fits at once."""
    packed = decoder.packed and is_steady
    budget = cached_tokens(decoder.compute) if packed or (decoder.ignores_left_padding and is_steady) else 0

    def size(at: int) -> int:  # reading a prompt needs room beyond its cache
        return 4 * len(prompts[at]) * (1 if packed else width) + width * steps

    def cut(own: Sequence[int]) -> list[list[int]]:
        batches: list[list[int]] = []
        for batch in micro_batches(own, lambda at: {at: size(at)}, budget, padded=True):
            if packed and not decoder.compute.fixed_shapes and batches and size(batch[0]) > size(batches[-1][0]) / 2:
                batches[-1] += batch
            else:
                batches.append(batch)
        return batches

    return cut
