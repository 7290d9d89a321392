"""The states of the reply's own tokens, pooled at several depths.

A language model's last layer is bent on guessing the next token. Its middle layers say more of the text's quality,
and the layers above them need never run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from tiller.errors import TillerError
from tiller.feedback.messages import as_messages
from tiller.feedback.records import Reply
from tiller.language.kernels.prefix_tree import TreePass
from tiller.language.models import quantised, saving
from tiller.language.models.attention_backend import padded
from tiller.language.models.chat import Continuation, Encoder
from tiller.language.reward.backbones import surface
from tiller.language.reward.backbones.base import Backbone, Encoded

DECODER_DEPTHS, ENCODER_DEPTHS = (0.4, 0.55, 0.7), (0.5, 0.75, 1.0)
"""As shares of the layers. Stored models rely on these, and on `pool`: a change needs a new format."""
POOLINGS = 3


def pool(states: Tensor) -> Tensor:
    """From `[tokens, features]`, the mean, the maximum and the last, end to end."""
    return torch.cat([states.mean(0), states.amax(0), states[-1]])


class PooledBackbone(Backbone):
    """Its features are the reply's pooled states at three depths, and then some plain measures of its wording."""

    kind = "pooled"
    default_max_seq_len = 1024

    def _reshape(self) -> None:
        config = self.model.config.get_text_config()
        if config.is_encoder_decoder:
            raise TillerError(f"{self.name} is an encoder-decoder, which needs --head classifier")
        count = config.num_hidden_layers
        shares = DECODER_DEPTHS if self.is_decoder else ENCODER_DEPTHS
        self._depths = sorted({max(1, round(share * count)) for share in shares})
        # The config keeps its count, since some architectures check their other settings against it.
        for path, part in list(self.model.named_modules()):
            if isinstance(part, nn.ModuleList) and len(part) == config.num_hidden_layers:
                del part[self._depths[-1] :]
                quantised.leave_out(self.model, (f"{path}.{at}" for at in range(len(part), count)))
                break

    @property
    def width(self) -> int:
        """The pooled states, and then the surface features."""
        return POOLINGS * len(self._depths) * int(self.model.config.get_text_config().hidden_size) + len(surface.NAMES)

    @property
    def weights(self) -> list[nn.Parameter]:
        return [weight for name, weight in self.model.base_model.named_parameters() if not name.startswith("pooler")]

    def save(self, folder: Path) -> None:
        saving.save(folder, self.model.base_model, self.tokenizer)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer)

    def _encode(self, reply: Reply) -> Encoded:
        """The reply ends in a stop token or a separator, so that even an empty one has a state."""
        prompt, in_chat = self._prompt_of(reply)
        if self.is_decoder:
            whole = self._encoder.reply(
                replace(reply, prompt=as_messages(prompt)) if in_chat else Reply(prompt, self._words_of(reply))
            )
            first = self.tokenizer.bos_token_id
        else:
            asked = self.tokenizer("\n\n".join(turn.in_words for turn in as_messages(prompt)), verbose=False).input_ids
            own = self.tokenizer(self._words_of(reply), add_special_tokens=False, verbose=False).input_ids
            whole, first = Continuation(tuple(asked), (*own, asked[-1])), asked[0]
        context = whole.within(self.limit, first).prompt
        return Encoded((), (*context, *whole.reply), len(context), surface.measure(prompt, reply.in_words))

    def _forward(self, block: Sequence[Encoded]) -> Tensor:
        windows = [self._windows(each) for each in block]
        states = iter(self._reply_states([window for own in windows for window in own]))
        pooled = torch.stack([pool(torch.cat([next(states) for _ in own])) for own in windows])
        measures = [each.surface or [0.0] * len(surface.NAMES) for each in block]
        return torch.cat([pooled, torch.tensor(measures, device=pooled.device)], 1)

    def _windows(self, encoded: Encoded) -> list[Encoded]:
        """A reply that does not fit is read in parts, each after its prompt, so that nothing in it goes unseen."""
        tokens, start = encoded.tokens, encoded.reply_start
        if len(tokens) <= self.limit:
            return [encoded]
        size = max(1, self.limit - start)
        return [
            Encoded((), (*tokens[:start], *tokens[at : at + size]), start) for at in range(start, len(tokens), size)
        ]

    def _reply_states(self, block: Sequence[Encoded]) -> list[Tensor]:
        device = self.compute.device
        if self._packed:
            tree = TreePass([each.tokens for each in block], device)
            layers = tree.layer_states(self.model.base_model)
            places = [torch.tensor(path, device=device) for path in tree.paths]
        else:
            inputs = padded([each.tail for each in block], device)
            layers = self.model.base_model(**inputs, output_hidden_states=True).hidden_states
            longest = inputs["input_ids"].shape[1]
            places = [row * longest + torch.arange(len(each.tail), device=device) for row, each in enumerate(block)]
        # Each token's state is brought to one size first, or a few huge ones would drown the rest.
        chosen = (layers[depth].flatten(0, 1).float() for depth in self._depths)
        states = torch.cat([nn.functional.rms_norm(layer, layer.shape[1:], eps=1e-6) for layer in chosen], 1)
        return [states.index_select(0, own[each.reply_start :]) for each, own in zip(block, places, strict=True)]
