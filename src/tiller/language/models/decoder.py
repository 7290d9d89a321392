"""A causal language model, and what it says of replies that it is shown."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from tiller.language.kernels.packing import Branch, Pack
from tiller.language.kernels.vocabulary import CHUNK, Head
from tiller.language.models.attention_backend import head_of, padded, steady_length, tails_of
from tiller.language.models.chat import Continuation, Encoder
from tiller.language.models.compute import Compute
from tiller.maths.losses import entropy
from tiller.training.batching import micro_batches
from tiller.training.shards import gathered


@dataclass(frozen=True)
class TokenScores:
    """One entry for each scored reply token, end to end."""

    log_probs: Tensor
    entropy: Tensor
    """Only where gradients are enabled."""
    hidden: Tensor


@dataclass(frozen=True)
class Decoder:
    model: Any
    encoder: Encoder
    compute: Compute
    packed: bool
    has_known_head: bool = True
    """Without one, the logits are the model's own, for every token at once."""
    ignores_left_padding: bool = False
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Entered for every pass. A LoRA run's reference is the policy itself, with its adapter switched off here."""

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.mode(), self.compute.autocast():
            yield

    def score(self, continuations: Sequence[Continuation], temperature: float = 1.0) -> TokenScores:
        tokens = self._counted(continuations, list(chain.from_iterable(each.reply for each in continuations)))
        hidden, logits = self._forward(continuations)
        if logits is None:
            return TokenScores(*self.head().at(temperature).token_scores(hidden, tokens), hidden)
        logits = logits.float() / temperature
        return TokenScores(logits.log_softmax(-1).gather(1, tokens[:, None])[:, 0], entropy(logits.detach()), hidden)

    def reply_log_probs(self, continuations: Sequence[Continuation]) -> Tensor:
        """log π(reply | prompt), one a continuation."""
        pieces = self.score(continuations).log_probs.split([each.scored for each in continuations])
        return torch.stack([piece.sum() for piece in pieces])

    def hidden(self, continuations: Sequence[Continuation]) -> Tensor:
        return self._forward(continuations)[0]

    def logits(self, continuations: Sequence[Continuation], temperature: float) -> Iterator[Tensor]:
        """The whole distribution at each reply token, a chunk of tokens at a time."""
        hidden, logits = self._forward(continuations)
        if logits is not None:
            return iter(torch.split(logits.float() / temperature, CHUNK))
        return map(self.head().at(temperature).logits, hidden.split(CHUNK))

    def head(self) -> Head:
        """The output layer at the working precision."""
        layer, dtype = self.model.get_output_embeddings(), self.compute.dtype
        return head_of(
            self.model, gathered(layer.weight).to(dtype), None if layer.bias is None else layer.bias.to(dtype)
        )

    def micro_batches(
        self, continuations: Sequence[Continuation], rows: Sequence[int] | None = None
    ) -> list[list[int]]:
        return self.cut(range(len(continuations)) if rows is None else rows, lambda row: [continuations[row]])

    def cut(self, examples: Sequence[int], parts: Callable[[int], Sequence[Continuation]]) -> list[list[int]]:
        """Into micro-batches. `parts` gives the continuations of an example."""
        budget, steady = self.compute.token_budget, steady_length(self.model)

        def cost(example: int) -> dict[Any, int]:
            pieces: dict[Any, int] = {}
            for each in parts(example):
                length = len(each.prompt) + len(each.reply)
                if length - 1 > steady:  # it would change the others' positions, so it runs alone
                    pieces[id(each)] = budget
                elif self.packed:
                    pieces |= {each.prompt: self.compute.prompt_cost(len(each.prompt)), id(each): len(each.reply)}
                else:
                    pieces[id(each)] = length
            return pieces

        return micro_batches(examples, cost, budget, padded=not self.packed)

    def _forward(self, continuations: Sequence[Continuation]) -> tuple[Tensor, Tensor | None]:
        """The states that predict the reply tokens, and the model's own logits if its head is not known."""
        branches = [Branch(each.prompt[:-1], (each.prompt[-1], *each.reply[:-1])) for each in continuations]
        device, trunk, logits = self.compute.device, self.model.base_model, None
        with self.running():
            if self.packed:
                hidden = Pack(branches, device).tail_states(trunk)
            else:
                inputs = padded([(*prefix, *tail) for prefix, tail in branches], device) | {"use_cache": False}
                if self.has_known_head:
                    hidden = tails_of(trunk(**inputs)[0], branches)
                else:
                    output = self.model(**inputs, output_hidden_states=True)
                    hidden, logits = tails_of(output.hidden_states[-1], branches), tails_of(output.logits, branches)
        if all(each.counted is None for each in continuations):
            return hidden.float(), logits
        kept = self._counted(continuations, range(len(hidden)))
        return hidden.index_select(0, kept).float(), None if logits is None else logits.index_select(0, kept)

    def _counted(self, continuations: Sequence[Continuation], values: Sequence[int]) -> Tensor:
        counted = chain.from_iterable(each.counted or [True] * len(each.reply) for each in continuations)
        return torch.tensor(
            [value for value, kept in zip(values, counted, strict=True) if kept], device=self.compute.device
        )
