"""A causal language model, and what it says of replies that it is shown."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tiller.language.kernels.beginning import Beginning, common_beginning
from tiller.language.kernels.prefix_tree import PrefixTree, TreePass
from tiller.language.kernels.vocabulary import CHUNK, OutputLayer
from tiller.language.models.attention_backend import head_of, padded, steady_length
from tiller.language.models.chat import Continuation, Encoder
from tiller.language.models.compute import Compute
from tiller.language.models.experts import balancing
from tiller.training.batching import micro_batches
from tiller.training.shards import gathered


@dataclass(frozen=True)
class TokenScores:
    """What a model says of each scored reply token. The tokens of all the replies stand end to end."""

    log_probs: Tensor
    """`[tokens]`. The log-probability of each."""
    hidden: Tensor
    """`[tokens, width]`. The state that predicted each, which a critic reads."""
    balancing: Tensor | float = 0.0
    """A mixture's weighted balancing loss over this micro-batch, where gradients are on."""

    def of_each(self, continuations: Sequence[Continuation]) -> Tensor:
        """log π(reply | prompt) of the continuations that were scored."""
        return torch.stack([piece.sum() for piece in self.log_probs.split([each.scored for each in continuations])])


@dataclass(frozen=True)
class Decoder:
    """A causal language model with its tokenizer, ready to score replies."""

    model: Any
    encoder: Encoder
    compute: Compute
    packed: bool
    """Whether it takes the fast path, on which sequences share their common beginnings and need no padding."""
    has_known_head: bool = True
    """Without one, the logits are the model's own, for every token at once."""
    ignores_left_padding: bool = False
    own_temperature: float | None = None
    """What its makers sample it at, if they say."""
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Entered for every pass. A LoRA run's reference is the policy itself, with its adapter switched off here."""
    beginning: Beginning | None = None
    """The keys and values of the tokens that all prompts begin with. Only `sharing` sets it."""
    shared_head: OutputLayer | None = None
    """The output layer, cast and gathered already. Only `sharing` sets it."""

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.mode(), self.compute.autocast():
            yield

    @contextmanager
    def sharing(self, continuations: Sequence[Continuation]) -> Iterator["Decoder"]:
        """Give a decoder that scores these continuations in micro-batches, and does their common work only once.

        It prepares the output layer once, and reads the prompts' common beginning once. The weights must not change
        within the block, and their gradient is complete only on leaving it.
        """
        decoder = replace(self, shared_head=self.head()) if self.has_known_head else self
        tokens = common_beginning([each.prompt for each in continuations])
        is_steady = all(len(each.read) <= steady_length(self.model) for each in continuations)
        if not (tokens and self.packed and is_steady) or self.compute.shard:
            yield decoder
            return
        with self.running():
            beginning = Beginning(self.model.base_model, tokens, self.compute.device)
        yield replace(decoder, beginning=beginning)
        beginning.backward()

    def score(self, continuations: Sequence[Continuation], temperature: float = 1.0) -> TokenScores:
        """Score one micro-batch of replies at this temperature, with gradients unless they are switched off."""
        tokens = [each.reply[at] for each in continuations for at in each.scored_places]
        with balancing(self.model) as losses:
            hidden, logits, state_of = self._forward(continuations)
        chosen = torch.tensor(tokens, device=hidden.device)
        if logits is None:
            log_probs = self.head().at(temperature).log_probs(hidden, state_of, chosen)
        else:
            log_probs = (logits.float() / temperature).log_softmax(-1)[state_of, chosen]
        return TokenScores(log_probs, hidden.index_select(0, state_of), sum(losses, 0.0))

    def reply_log_probs(self, continuations: Sequence[Continuation]) -> Tensor:
        """log π(reply | prompt), one a continuation."""
        return self.score(continuations).of_each(continuations)

    def logits(self, continuations: Sequence[Continuation], temperature: float) -> Iterator[Tensor]:
        """The whole distribution at each reply token, a chunk of tokens at a time."""
        hidden, logits, state_of = self._forward(continuations)
        head = self.head().at(temperature) if logits is None else None
        for states in state_of.split(CHUNK):
            if head:
                yield head.logits(hidden[states])
            elif logits is not None:
                yield logits[states].float() / temperature

    def head(self) -> OutputLayer:
        """The output layer at the working precision."""
        if self.shared_head is not None:
            return self.shared_head
        layer, dtype = self.model.get_output_embeddings(), self.compute.dtype
        return head_of(
            self.model, gathered(layer.weight).to(dtype), None if layer.bias is None else layer.bias.to(dtype)
        )

    def micro_batches(
        self, continuations: Sequence[Continuation], rows: Sequence[int] | None = None
    ) -> list[list[int]]:
        return self.cut(range(len(continuations)) if rows is None else rows, lambda row: [continuations[row]])

    def cut(self, examples: Sequence[int], parts: Callable[[int], Sequence[Continuation]]) -> list[list[int]]:
        """Cut examples into micro-batches within the token budget. `parts` gives the continuations of an example."""
        budget, steady = self.compute.token_budget, steady_length(self.model)
        known = self.beginning.length if self.beginning else 0

        every = [each for example in examples for each in parts(example)]
        shared = PrefixTree([each.read for each in every]).stretches() if self.packed and every else []
        stretches = dict(zip(map(id, every), shared, strict=False))

        def cost(example: int) -> dict[Any, int]:
            pieces: dict[Any, int] = {}
            for each in parts(example):
                if len(each.read) > steady:  # it would change the others' positions, so it runs alone
                    pieces[id(each)] = budget
                elif self.packed:
                    free = len(each.prompt) - self.compute.prompt_cost(len(each.prompt) - known)
                    for stretch in stretches[id(each)]:
                        pieces[stretch], free = max(len(stretch) - free, 0), max(free - len(stretch), 0)
                else:
                    pieces[id(each)] = len(each.read) + 1
            return pieces

        return micro_batches(examples, cost, budget, padded=not self.packed)

    def _forward(self, continuations: Sequence[Continuation]) -> tuple[Tensor, Tensor | None, Tensor]:
        """The distinct states that predict scored tokens, the model's own logits for them if its head is not known,
        and which state predicts each token.
        """
        sequences, device = [each.read for each in continuations], self.compute.device
        trunk, logits = self.model.base_model, None
        paths: Sequence[Sequence[int]]
        with self.running():
            if self.beginning:
                hidden, paths = self.beginning.read_on(sequences)
            elif self.packed:
                tree = TreePass(sequences, device)
                hidden, paths = tree.states(trunk), tree.paths
            else:
                inputs, longest = padded(sequences, device) | {"use_cache": False}, max(map(len, sequences))
                paths = [range(row * longest, (row + 1) * longest) for row in range(len(sequences))]
                if self.has_known_head:
                    hidden = trunk(**inputs)[0].flatten(0, 1)
                else:
                    output = self.model(**inputs, output_hidden_states=True)
                    hidden, logits = output.hidden_states[-1].flatten(0, 1), output.logits.flatten(0, 1)
        both = zip(continuations, paths, strict=True)
        places = [path[len(each.prompt) - 1 + at] for each, path in both for at in each.scored_places]
        kept, state_of = (
            each.to(device) for each in torch.tensor(places, dtype=torch.long).unique(return_inverse=True)
        )
        return hidden.index_select(0, kept).float(), None if logits is None else logits.index_select(0, kept), state_of
