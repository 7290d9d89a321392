"""A Hugging Face sequence classifier up to its last layer, so that transformers can open the reward model alone."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tiller.feedback.messages import followed_by
from tiller.feedback.records import Reply
from tiller.language.kernels.prefix_tree import TreePass
from tiller.language.models import saving
from tiller.language.models.attention_backend import padded
from tiller.language.models.chat import latest
from tiller.language.reward.backbones.base import Backbone, Encoded

LAID_OUT_AS_BERT = "bert", "camembert", "electra", "roberta", "xlm-roberta"
GAIN = 100.0
"""The layer adds its input to the mean and normalises the sum, so the mean must dwarf that input."""
TRANSCRIPT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize + ': ' + message['content'] }}"
    "{{ '' if loop.last else '\\n\\n' }}{% endfor %}"
)
"""Given to a reward model that has no chat template, and saved with it."""


@torch.no_grad()
def add_mean_layer(model: Any) -> None:
    """Add mean pooling, in a form that transformers can still open as a stock classifier.

    A BERT classifier reads the first token's state, which in an embedding model says much less than the mean of all
    tokens. One more layer, whose attention is uniform, puts that mean in the first token's place.
    """
    if model.config.model_type not in LAID_OUT_AS_BERT or hasattr(model.config, "ends_in_mean_layer"):
        return
    layers = model.base_model.encoder.layer
    layer = deepcopy(layers[-1], {id(model.config): model.config})
    for weight in layer.parameters():
        weight.zero_()
    nn.init.eye_(layer.attention.self.value.weight)
    nn.init.eye_(layer.attention.output.dense.weight).mul_(GAIN)
    for norm in layer.attention.output.LayerNorm, layer.output.LayerNorm:
        norm.weight.fill_(1.0)
    layers.append(layer)
    model.config.num_hidden_layers, model.config.ends_in_mean_layer = len(layers), True


def hold_mean_layer(model: Any) -> None:
    """Keep it a mean while the rest is tuned."""
    if hasattr(model.config, "ends_in_mean_layer"):
        for part in model.base_model.encoder.layer[-1].requires_grad_(False).modules():
            if isinstance(part, nn.Dropout):
                part.p = 0.0


class ClassifierBackbone(Backbone):
    """Its features are the input of a sequence classifier's last layer, which the fitted head then replaces."""

    kind = "classifier"
    default_max_seq_len = 512
    closing = ""
    """What follows a reply that is not in a conversation."""

    def _reshape(self) -> None:
        self.tokenizer.truncation_side = "left"  # old context goes first
        self.has_own_template = self.tokenizer.chat_template not in (None, TRANSCRIPT_TEMPLATE)
        self.template_is_complete = self.has_own_template and self.is_decoder
        """Whether the template writes the special tokens itself."""
        if self.missing and not getattr(self.model, "is_quantized", False):
            add_mean_layer(self.model)
        hold_mean_layer(self.model)
        self._last_name, self.last_layer = [
            (name, layer) for name, layer in self.model.named_modules() if isinstance(layer, nn.Linear)
        ][-1]
        self.model.set_submodule(self._last_name, nn.Identity())

    @property
    def width(self) -> int:
        return self.last_layer.in_features

    @property
    def _pad(self) -> int | None:
        pad: int | None = getattr(self.model.config.get_text_config(), "pad_token_id", None)
        return pad

    def prepare_for_fitting(self) -> None:
        """Give it a padding token, without which transformers cannot score a batch.

        And make an encoder's pooling layer pass its input through. Untrained for this, it only blurs the features.
        """
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        if self._pad is None:
            self.model.config.get_text_config().pad_token_id = self.tokenizer.pad_token_id
        for name, layer in self.model.named_modules():
            if self.missing and name.endswith(("pooler.dense", "classifier.dense", "pre_classifier")):
                layer.weight.data.copy_(0.3 * torch.eye(*layer.weight.shape))  # small enough for tanh to be straight
                layer.bias.data.fill_(name.endswith("pre_classifier"))  # which is followed by a ReLU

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
            saving.save(folder, self.model, self.tokenizer)
        finally:
            self.model.set_submodule(self._last_name, nn.Identity())

    def _encode(self, reply: Reply) -> Encoded:
        prompt, in_chat = self._prompt_of(reply)
        if in_chat:
            self.tokenizer.chat_template = self.tokenizer.chat_template or TRANSCRIPT_TEMPLATE
            text = self.template.render(followed_by(prompt, *reply.turns), open_turn=False)
        else:
            text = f"{prompt}{self._words_of(reply).removesuffix(self.closing)}{self.closing}"
        special = not (in_chat and self.template_is_complete)
        cut = {"truncation": True, "max_length": self.limit} if special else {"verbose": False}
        ids = self.tokenizer(text, add_special_tokens=special, **cut)["input_ids"]
        # transformers reads the last token that is not padding.
        while self.is_decoder and ids and ids[-1] == self._pad:
            ids.pop()
        return Encoded((), latest(tuple(ids), self.limit, self.tokenizer.bos_token_id) or (self._pad or 0,))

    def _forward(self, block: Sequence[Encoded]) -> Tensor:
        if self._packed:
            return TreePass([each.tokens for each in block], self.compute.device).final_states(self.model.base_model)
        lengths = torch.tensor([len(each.tail) for each in block])
        inputs = padded([each.tail for each in block], self.compute.device, self._pad or 0)
        if not self.is_decoder:
            logits: Tensor = self.model(**inputs).logits
            return logits
        states: Tensor = self.model.base_model(**inputs, use_cache=False)[0]
        return states[torch.arange(len(block)), lengths - 1]
