"""The pretrained model under a reward: from a prompt and a reply to one vector of features."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification
from transformers.pytorch_utils import Conv1D

from tiller import ranks
from tiller.console import progress
from tiller.feedback.messages import Prompt
from tiller.feedback.records import Reply
from tiller.language.kernels.fused import fuse_layers
from tiller.language.models import loading
from tiller.language.models.attention_backend import enable_packing
from tiller.language.models.chat import Tokens, require_embeddings
from tiller.language.models.compute import Compute
from tiller.language.models.memory import fitted, largest_budget, place
from tiller.language.models.quantised import shape_of
from tiller.language.models.templates import ChatTemplate
from tiller.language.reward.backbones.timing import announce
from tiller.training.batching import micro_batches

Join = Literal["text", "chat", "as given", "reply alone"]
"""Prompt and reply are run together, laid out as a conversation, or taken in their own form; or there is no prompt."""
HeadKind = Literal["pooled", "classifier"]
MOST_PADDING = 1.3
"""How much longer than a padded block's shortest row its longest may be."""


class Encoded(NamedTuple):
    """A prompt and a reply as tokens. `prefix` is what it shares with other replies, and is computed once."""

    prefix: Tokens
    tail: Tokens
    reply_start: int = 0
    surface: tuple[float, ...] = ()
    """Plain measures of the reply's wording."""

    @property
    def tokens(self) -> Tokens:
        return *self.prefix, *self.tail


class Backbone(ABC):
    """A pretrained model that turns each reply into one vector of features.

    It opens on the host in float32. `place` then moves it to where it will work.
    """

    kind: ClassVar[HeadKind]
    default_max_seq_len: ClassVar[int]
    is_stock = False
    """Whether it is someone else's classifier, which gets each text just as it is."""
    reads_episodes = True
    """Whether calls and results count as part of the reply. A model of format 1 or 2 was fitted without that."""

    def __init__(self, name: str, compute: Compute, join: Join, max_seq_len: int | None, **config: Any) -> None:
        self.model, self.missing = loading.load_model(
            AutoModelForSequenceClassification,
            name,
            compute.trust_remote_code,
            quantised_on=loading.quantised_on(name, compute),
            **config,
        )
        self.tokenizer = loading.load_tokenizer(name, compute.trust_remote_code)
        self.template = ChatTemplate(self.tokenizer)
        self.name, self.compute, self.join = name, compute, join
        self.limit = min(loading.context_length(self.model), max_seq_len or self.tokenizer.model_max_length)
        self.is_decoder = isinstance(getattr(self.model, "score", None), nn.Linear)
        self._reshape()
        self._packed = self.is_decoder and enable_packing(self.model, self.limit)
        fuse_layers(self.model)

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features that each reply gets."""

    @abstractmethod
    def _reshape(self) -> None:
        """Change the stock classifier into what this kind runs."""

    @abstractmethod
    def _encode(self, reply: Reply) -> Encoded:
        """Tokenise a reply with its prompt. All the tokens go in `tail`, and `encode` finds the prefix later."""

    @abstractmethod
    def _forward(self, block: Sequence[Encoded]) -> Tensor:
        """Run the model on one block of replies, and return their features as `[replies, width]`."""

    def prepare_for_fitting(self) -> None:  # noqa: B027
        """Change a pretrained model as a new reward needs."""

    def freeze(self) -> None:
        """Weights that will never change go to the working precision, so that no second copy is cast for each pass."""
        if self.compute.bfloat16 and not self.compute.shard:
            for module in self.model.modules():
                if isinstance(module, nn.Linear | Conv1D | nn.Embedding):
                    module.to(torch.bfloat16)
                if isinstance(module, nn.Embedding):  # the layers add up their outputs in its type
                    module.register_forward_hook(lambda module, inputs, output: output.float())

    def place(self) -> None:
        place(self.model, self.compute)
        self.compute = fitted(self.model, self.compute, trains=any(each.requires_grad for each in self.weights))

    @property
    def weights(self) -> list[nn.Parameter]:
        """The weights that the features depend on."""
        return list(self.model.parameters())

    @property
    def size(self) -> int:
        """How many weights each token is multiplied by."""
        words = self.model.get_input_embeddings().weight
        return sum(shape_of(weight).numel() for weight in self.weights if weight is not words)

    def encode(self, replies: Sequence[Reply]) -> list[Encoded]:
        """For a decoder, what the replies to one prompt have in common becomes their prefix."""
        whole = [self._encode(reply) for reply in replies]
        vocabulary = self.model.get_input_embeddings().num_embeddings
        require_embeddings(self.tokenizer, (max(each.tail) for each in whole), vocabulary)
        if not self._packed:
            return whole
        siblings = defaultdict(list)
        for reply, each in zip(replies, whole, strict=True):
            siblings[reply.family].append(each.tail[:-1])
        shared = {family: len(commonprefix(group)) * (len(group) > 1) for family, group in siblings.items()}
        cuts = [shared[reply.family] for reply in replies]
        return [each._replace(prefix=each.tail[:at], tail=each.tail[at:]) for each, at in zip(whole, cuts, strict=True)]

    def cost(self, encoded: Encoded) -> dict[Hashable, int]:
        return {encoded.prefix: self.compute.prompt_cost(len(encoded.prefix)), encoded: len(encoded.tail)}

    def features(self, encoded: Sequence[Encoded], label: str | None = None, own: bool = False) -> Tensor:
        """Run the model, and return the features as `[replies, width]` on the host.

        The ranks share the work, unless this is one rank's `own` micro-batch. A `label` shows progress.
        """
        rows = range(len(encoded))
        if own:  # with a sharded model, all must make as many passes
            blocks = [(block, True) for block in ([list(rows)] if self.compute.shard else self._blocks(encoded, rows))]
        else:  # fitting a head magnifies any difference in rounding, so the blocks must not depend on the ranks
            blocks = ranks.deal_out(self._blocks(encoded, rows))
        sizes = [token_count(encoded[at] for at in block) for block, _ in blocks]
        if label:
            announce(f"{label.capitalize()} {len(encoded):,} texts", 2 * self.size * sum(sizes), self.compute)
        found, done = torch.zeros(len(encoded), self.width), 0
        with self.compute.autocast(), progress(label, sum(sizes)) as show:
            for (block, counts), size in zip(blocks, sizes, strict=True):
                states = self._forward([encoded[at] for at in block]).float().cpu()
                if counts:
                    found[block] = states
                done += size
                show(done, "tokens")
        return found if own else ranks.add_up(found)

    def fill_memory(self) -> int:
        """Take the largest token budget that fits. A reward model's micro-batches hold twice the budget."""

        def run(sequences: int, length: int) -> Tensor:
            return self.features([Encoded((), (row,) * length) for row in range(sequences)], own=True)

        budget = max(1, largest_budget(self.model, self.compute, self.limit, run) // 2)
        self.compute = replace(self.compute, token_budget=budget)
        return budget

    def _words_of(self, reply: Reply) -> str:
        return reply.transcript if self.reads_episodes else reply.in_words

    def _prompt_of(self, reply: Reply) -> tuple[Prompt, bool]:
        """The prompt as `join` wants it, and whether that is as a conversation."""
        prompt = "" if self.join == "reply alone" else reply.prompt
        if prompt and (self.join == "chat" or (self.join == "as given" and not isinstance(prompt, str))):
            return prompt, True
        return prompt if isinstance(prompt, str) else "".join(f"{turn.in_words}\n\n" for turn in prompt), False

    def _blocks(self, encoded: Sequence[Encoded], rows: Sequence[int]) -> list[list[int]]:
        """Rows of like length run together, because padding is work wasted."""
        order = sorted(rows, key=lambda at: (encoded[at].prefix, len(encoded[at].tail)))
        blocks: list[list[int]] = []
        for first, *rest in micro_batches(order, lambda at: self.cost(encoded[at]), 2 * self.compute.token_budget):
            blocks.append([first])
            for at in rest:
                if not self._packed and len(encoded[at].tail) > MOST_PADDING * len(encoded[blocks[-1][0]].tail) + 8:
                    blocks.append([])
                blocks[-1].append(at)
        return blocks


def token_count(encoded: Iterable[Encoded]) -> int:
    """Count the tokens that the model must read, with each shared prefix counted once."""
    distinct = set(encoded)
    return sum(map(len, {each.prefix for each in distinct})) + sum(len(each.tail) for each in distinct)
