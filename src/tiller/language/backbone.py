"""A Hugging Face sequence classifier up to its last layer: from a prompt and a reply to one vector."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from os.path import commonprefix
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from tiller import ranks
from tiller.console import track
from tiller.feedback.records import Message, Reply, as_messages
from tiller.language import loading
from tiller.language.chat import Tokens, latest, render
from tiller.language.compute import Compute
from tiller.language.memory import largest_budget, place
from tiller.language.packing import Branch, Pack
from tiller.language.paths import enable_packing, padded
from tiller.language.pooling import add_mean_layer, hold_mean_layer
from tiller.optimise.batching import micro_batches

Join = Literal["text", "chat", "as given", "reply alone"]
"""Prompt and reply are run together, laid out as a conversation, or taken in their own form; or there is no prompt."""

TRANSCRIPT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize + ': ' + message['content'] }}"
    "{{ '' if loop.last else '\\n\\n' }}{% endfor %}"
)
"""Given to a reward model that has no chat template, and saved with it."""
MOST_PADDING = 1.3
"""How much longer than a padded block's shortest row its longest may be."""


class Backbone:
    def __init__(self, name: str, compute: Compute, join: Join, max_seq_len: int | None, **config: Any) -> None:
        self.model, self.missing = loading.load_model(
            AutoModelForSequenceClassification, name, compute.trust_remote_code, **config
        )
        self.tokenizer = loading.load_tokenizer(name, compute.trust_remote_code)
        self.compute, self.join = compute, join
        self.limit = min(loading.context_length(self.model), max_seq_len or self.tokenizer.model_max_length)
        self.tokenizer.truncation_side = "left"  # old context goes first
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        text_config = self.model.config.get_text_config()
        if text_config.pad_token_id is None:
            text_config.pad_token_id = self.tokenizer.pad_token_id
        self._pad: int = text_config.pad_token_id or 0
        self._own_template = self.tokenizer.chat_template not in (None, TRANSCRIPT_TEMPLATE)

        if self.missing:
            add_mean_layer(self.model)
        hold_mean_layer(self.model)
        self.model.to("cpu" if compute.shard else compute.device)
        self._last_name, self.last_layer = [
            (name, layer) for name, layer in self.model.named_modules() if isinstance(layer, nn.Linear)
        ][-1]
        self.model.set_submodule(self._last_name, nn.Identity())
        self._is_decoder = self._last_name == "score"
        self._packed = self._is_decoder and enable_packing(self.model, None)
        loading.fuse_activations(self.model)
        place(self.model, compute)

    @property
    def width(self) -> int:
        return self.last_layer.in_features

    def clear_the_way(self) -> None:
        """Make an encoder's pooling layer pass its input through. Untrained for this, it only blurs the features."""
        for name, layer in self.model.named_modules():
            if self.missing and name.endswith(("pooler.dense", "classifier.dense", "pre_classifier")):
                layer.weight.data.copy_(0.3 * torch.eye(*layer.weight.shape))  # small enough for tanh to be straight
                layer.bias.data.fill_(name.endswith("pre_classifier"))  # which is followed by a ReLU

    def encode(self, replies: Sequence[Reply]) -> list[Branch]:
        """For a decoder, what the replies to one prompt have in common is their prefix, and is computed once."""
        tokens = [self._tokens(reply) for reply in replies]
        if not self._packed:
            return [Branch((), each) for each in tokens]
        siblings = defaultdict(list)
        for reply, each in zip(replies, tokens, strict=True):
            siblings[reply.family].append(each[:-1])
        shared = {family: len(commonprefix(group)) * (len(group) > 1) for family, group in siblings.items()}
        cuts = [shared[reply.family] for reply in replies]
        return [Branch(each[:cut], each[cut:]) for each, cut in zip(tokens, cuts, strict=True)]

    def cost(self, branch: Branch) -> dict[Hashable, int]:
        return {branch.prefix: self.compute.prompt_cost(len(branch.prefix)), branch: len(branch.tail)}

    def features(self, branches: Sequence[Branch], label: str | None = None, own: bool = False) -> Tensor:
        """`[branches, width]`. The ranks share the work, unless these are this rank's `own` micro-batch."""
        rows, cut = range(len(branches)), partial(self._blocks, branches)
        if own:  # with a sharded model, all must make as many passes
            blocks = [(block, True) for block in ([list(rows)] if self.compute.shard else cut(rows))]
        else:
            blocks = ranks.dealt(rows, cut)
        found = torch.zeros(len(branches), self.width, device=self.compute.device)
        with self.compute.autocast():
            for block, counts in track(blocks, label):
                states = self._forward([branches[at] for at in block]).float()
                if counts:
                    found[block] = states
        return found if own else ranks.add_up(found)

    def fill_memory(self) -> int:
        """Take the largest token budget that fits. A reward model's micro-batches hold twice the budget."""

        def run(sequences: int, length: int) -> Tensor:
            return self.features([Branch((), (row,) * length) for row in range(sequences)], own=True)

        budget = max(1, largest_budget(self.model, self.compute, self.limit, run) // 2)
        self.compute = replace(self.compute, token_budget=budget)
        return budget

    def save(self, folder: Path, weight: Tensor, bias: Tensor, labels: Sequence[str]) -> None:
        """Save as a stock classifier with this last layer. A decoder's has no bias, so it loses that constant."""
        layer = nn.Linear(self.width, len(labels), bias=self.last_layer.bias is not None)
        layer.load_state_dict({"weight": weight, "bias": bias}, strict=False)
        self.model.config.id2label = dict(enumerate(labels))
        self.model.config.label2id = {label: at for at, label in enumerate(labels)}
        self.model.config.problem_type = "regression"
        self.tokenizer.model_max_length = self.limit
        self.model.set_submodule(self._last_name, layer)
        try:
            loading.save(folder, self.model, self.tokenizer)
        finally:
            self.model.set_submodule(self._last_name, nn.Identity())

    def _tokens(self, reply: Reply) -> Tokens:
        prompt = "" if self.join == "reply alone" else reply.prompt
        in_chat = bool(prompt) and (self.join == "chat" or (self.join == "as given" and not isinstance(prompt, str)))
        if in_chat:
            self.tokenizer.chat_template = self.tokenizer.chat_template or TRANSCRIPT_TEMPLATE
            text = render(self.tokenizer, (*as_messages(prompt), Message("assistant", reply.text)), open_turn=False)
        else:
            text = (
                prompt if isinstance(prompt, str) else "".join(f"{turn.content}\n\n" for turn in prompt)
            ) + reply.text
        special = not (in_chat and self._own_template and self._is_decoder)  # such a template writes them itself
        cut = {"truncation": True, "max_length": self.limit} if special else {"verbose": False}
        ids = self.tokenizer(text, add_special_tokens=special, **cut)["input_ids"]
        # transformers reads the last token that is not padding.
        while self._is_decoder and ids and ids[-1] == self._pad:
            ids.pop()
        return latest(tuple(ids), self.limit, self.tokenizer.bos_token_id) or (self._pad,)

    def _blocks(self, branches: Sequence[Branch], rows: Sequence[int]) -> list[list[int]]:
        """Rows of like length run together, because padding is work wasted."""
        order = sorted(rows, key=lambda at: (branches[at].prefix, len(branches[at].tail)))
        blocks: list[list[int]] = []
        for first, *rest in micro_batches(order, lambda at: self.cost(branches[at]), 2 * self.compute.token_budget):
            blocks.append([first])
            for at in rest:
                if not self._packed and len(branches[at].tail) > MOST_PADDING * len(branches[blocks[-1][0]].tail) + 8:
                    blocks.append([])
                blocks[-1].append(at)
        return blocks

    def _forward(self, branches: Sequence[Branch]) -> Tensor:
        if self._packed:
            ends = torch.tensor([len(branch.tail) for branch in branches]).cumsum(0) - 1
            return Pack(branches, self.compute.device).tail_states(self.model.base_model)[ends]
        logits: Tensor = self.model(**padded([tail for _, tail in branches], self.compute.device, self._pad)).logits
        return logits
