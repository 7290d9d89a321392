"""Drawing replies from exactly the distribution that training scores: softmax(logits / temperature), uncut."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiller import ranks
from tiller.console import progress
from tiller.errors import TillerError
from tiller.feedback.messages import Message
from tiller.language.generation.drawing import Draws, cached_tokens, draw_packed, draw_plain, slot_size
from tiller.language.generation.replies import parse_reply
from tiller.language.generation.steady_drawing import SteadyDrawing
from tiller.language.kernels.key_cache import KeyCache
from tiller.language.models.attention_backend import steady_length
from tiller.language.models.chat import Continuation, Encoder, Tokens
from tiller.language.models.decoder import Decoder
from tiller.training.batching import micro_batches

KEYS_OF_A_SLOTS_REPLIES, FEWEST_IN_A_SLOT, MOST_IN_A_SLOT = 512, 4, 64
"""A reply attends over all the keys of its slot, its neighbours' too, so fewer long replies share one.

Each slot has a copy of its prompt, so a long prompt makes room for more.
"""


@dataclass(frozen=True)
class Samples:
    """A batch of replies as they were drawn."""

    continuations: list[Continuation]
    """Each reply's tokens, with those of its prompt."""
    texts: list[str]
    messages: list[Message]
    """Each reply as a message, which is its form if the prompt is a conversation."""
    log_probs: Tensor
    """`[replies, longest]`. The sampler's log-probability of each token that it drew, and 0 on padding."""
    mask: Tensor
    """`[replies, longest]`, bool. True for a drawn token. An episode's tool results have no place here."""
    stopped: Tensor
    """`[replies]`, bool. Whether each came to its own end, and was not cut off by a limit."""

    @property
    def tokens(self) -> Tensor:
        """`[replies, longest]`. The drawn tokens, and 0 on padding."""
        drawn = [each.reply[at] for each in self.continuations for at in each.scored_places]
        return torch.zeros_like(self.mask, dtype=torch.long).masked_scatter(self.mask, torch.tensor(drawn))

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


def describe(samples: Samples) -> dict[str, float]:
    """Return the figures that would show a policy collapsing, and that need no reward."""
    count = len(samples.texts)
    return {
        "length": int(samples.mask.sum()) / count,
        "stopped": int(samples.stopped.sum()) / count,
        "distinct": len({text.strip() for text in samples.texts}) / count,
        "repetition": sum(repetition([each.reply[at] for at in each.scored_places]) for each in samples.continuations)
        / count,
    }


def repetition(tokens: Sequence[int]) -> float:
    """The share of a reply's three-token runs that it has used before."""
    runs = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


class Sampler(Protocol):
    """Draws the replies that a policy is trained on, in this process or on a server.

    It may use cheaper weights than the trainer does. It reports the log-probabilities that it really drew at, so that
    the policy loop can correct for the difference.
    """

    @property
    def encoder(self) -> Encoder:
        """The policy's tokenizer and chat template, which also say which tokens end a reply."""

    @property
    def is_exact(self) -> bool:
        """Whether its log-probabilities are the trainer's, but for the last digits of float32."""

    def sample(self, prompts: Sequence[Tokens], noise: Tensor, temperature: float, label: str | None = None) -> Samples:
        """Draw one reply to each prompt, from softmax(logits / temperature) with no top-k or top-p.

        Args:
            prompts: The tokens of each prompt. Repeat a prompt to get several replies to it.
            noise: `[prompts, most tokens]`, uniform from 0 to 1. Its width is the limit on a reply's length. A reply
                depends on its own row, and not on the rest of the batch.
            temperature: 0 takes the likeliest token.
            label: The title of a progress bar, or None for no bar.

        Returns:
            The replies in the order of the prompts. Every rank gets all of them.
        """

    def remembering(self) -> "Sampler":
        """Return a sampler that caches what it has read, for prompts that go on from its earlier replies.

        It may be used only until the weights change.
        """

    def refresh(self) -> None:
        """Take up the trainer's present weights. The actor calls this before it samples for each update."""

    def close(self) -> None:
        """Release whatever it holds, such as an adapter on a server, once the training is over."""


@dataclass(frozen=True)
class LocalSampler:
    """The `Sampler` that runs the trainer's own model in this process.

    Each rank answers its share of the prompts, and all get every reply.
    """

    decoder: Decoder
    cache: KeyCache | None = None
    steady: SteadyDrawing = field(default_factory=SteadyDrawing, kw_only=True)

    @property
    def encoder(self) -> Encoder:
        return self.decoder.encoder

    @property
    def is_exact(self) -> bool:
        return not self.decoder.compute.bfloat16

    def remembering(self) -> "LocalSampler":
        return replace(self, cache=KeyCache(cached_tokens(self.decoder)))

    def refresh(self) -> None:
        """It has no weights of its own."""

    def close(self) -> None:
        """It holds nothing."""

    @torch.no_grad()
    def sample(self, prompts: Sequence[Tokens], noise: Tensor, temperature: float, label: str | None = None) -> Samples:
        decoder, steps = self.decoder, noise.shape[1]
        rows = _in_slots(prompts, steps)
        asked = [prompts[at] for at in rows[:, 0].tolist()]
        tokens, log_probs = torch.zeros_like(noise, dtype=torch.long), torch.zeros_like(noise)

        is_steady = max(map(len, prompts)) + steps <= steady_length(decoder.model)
        packed = self.steady if decoder.compute.fixed_shapes else draw_packed
        draw = partial(packed, cache=self.cache) if decoder.packed and is_steady else draw_plain
        batches, done = (
            ranks.share_out(range(len(asked)), _batching(decoder, asked, rows.shape[1], steps, is_steady)),
            0,
        )
        if self.cache:
            self.cache.make_room()
        with decoder.running(), progress(label, sum(len(batch) for batch, _ in batches)) as show:
            for batch, counts in batches:
                draws = Draws(noise[rows[batch]].to(decoder.compute.device), temperature)
                for finished in draw(decoder, [asked[at] for at in batch], draws):
                    show(done + finished, "")
                done += len(batch)
                if counts:
                    own = rows[batch].diff(prepend=torch.full((len(batch), 1), -1)) != 0
                    tokens[rows[batch][own]], log_probs[rows[batch][own]] = (
                        each.cpu()[own] for each in (draws.tokens, draws.log_probs)
                    )
        return Samples.of(decoder.encoder, prompts, ranks.add_up(tokens), ranks.add_up(log_probs))


def noise_for(replies: int, max_new_tokens: int, generator: torch.Generator) -> Tensor:
    """Draw the random numbers that `Sampler.sample` takes, as `[replies, max_new_tokens]`."""
    return torch.rand(replies, max_new_tokens, generator=generator)


def sample(
    decoder: Decoder,
    prompts: Sequence[Tokens],
    replies: int,
    max_new_tokens: int,
    temperature: float,
    generator: torch.Generator,
) -> Samples:
    """Draw so many `replies` to each prompt in this process. The replies to one prompt are neighbours."""
    every = [prompt for prompt in prompts for _ in range(replies)]
    return LocalSampler(decoder).sample(every, noise_for(len(every), max_new_tokens, generator), temperature)


def _in_slots(prompts: Sequence[Tokens], steps: int) -> Tensor:
    """`[slots, width]`: the numbers of equal prompts. A slot that is not full is filled up with copies of its last."""
    equal: dict[Tokens, list[int]] = defaultdict(list)
    for at, prompt in enumerate(prompts):
        equal[prompt].append(at)
    usual, keys = len(prompts) / len(equal), KEYS_OF_A_SLOTS_REPLIES + 6 * min(map(len, prompts))
    most = min(max(keys // steps, FEWEST_IN_A_SLOT), MOST_IN_A_SLOT)
    width = math.ceil(usual / math.ceil(usual / most))
    slots = (own[at : at + width] for own in equal.values() for at in range(0, len(own), width))
    return torch.tensor([slot + slot[-1:] * (width - len(slot)) for slot in slots])


def _batching(
    decoder: Decoder, prompts: Sequence[Tokens], width: int, steps: int, is_steady: bool
) -> Callable[[Sequence[int]], list[list[int]]]:
    """Where prompts can wait for a free slot, a batch is all those of like size. Otherwise it is what fits at once."""
    packed = decoder.packed and is_steady
    budget = cached_tokens(decoder) if packed or (decoder.ignores_left_padding and is_steady) else 0

    def size(at: int) -> int:
        return slot_size(len(prompts[at]), width * steps) if packed else width * slot_size(len(prompts[at]), steps)

    def cut(own: Sequence[int]) -> list[list[int]]:
        batches: list[list[int]] = []
        for batch in micro_batches(own, lambda at: {at: size(at)}, budget, padded=True):
            if packed and not decoder.compute.fixed_shapes and batches and size(batch[0]) > size(batches[-1][0]) / 2:
                batches[-1] += batch
            else:
                batches.append(batch)
        return batches

    return cut
