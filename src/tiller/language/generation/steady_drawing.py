"""The loop that draws one token after another on a GPU, or with a sharded model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from tiller import ranks
from tiller.language.generation.drawing import Draws
from tiller.language.kernels import cuda_graph
from tiller.language.kernels.key_cache import KeyCache
from tiller.language.kernels.matmul import prepared_bytes, prepared_layers
from tiller.language.kernels.steady_decoding import FEWEST_KEYS, SteadyDecoding, rounded_up
from tiller.language.models.chat import Tokens
from tiller.language.models.decoder import Decoder
from tiller.language.models.memory import has_room_to_keep, room_for_copies

STEPS_BETWEEN_LOOKS = 16
"""Asking a GPU which replies have ended makes it wait for the host."""


class SteadyDrawing:
    """For one decoder. If there is room, its cache, its copy of the weights and its graphs last to the next batch."""

    def __init__(self) -> None:
        self._decoding: SteadyDecoding | None = None
        self._copies: bool | None = None
        self._weights: dict[Any, Tensor] = {}

    def __call__(
        self, decoder: Decoder, prompts: Sequence[Tokens], draws: Draws, cache: KeyCache | None
    ) -> Iterator[int]:
        """All of the prompts begin together. Yields how many are done."""
        compute, (count, width, steps) = decoder.compute, draws.noise.shape
        decoding = self._decoding_for(decoder, count, width, max(map(len, prompts)) + width * steps)
        head, stops = decoder.head().at(draws.temperature or 1.0), decoder.encoder.stop_tokens
        noise, tokens, log_probs = (each.view(-1, steps) for each in (draws.noise, draws.tokens, draws.log_probs))

        with self._prepared_layers(decoder, count * width):
            logits = head.logits(decoding.begin(prompts, cache))
            draws.tokens[:, :, 0], draws.log_probs[:, :, 0] = draws.pick(logits, draws.noise[:, :, 0])
            for look in range(1, steps, STEPS_BETWEEN_LOOKS):
                live = ~torch.isin(draws.tokens[:, :, :look].cpu(), torch.tensor(stops)).any(2)
                # A sharded model needs every rank in every pass, so they stop together.
                if not (ranks.anyone(bool(live.any())) if compute.shard else live.any()):
                    break
                yield count - int(live.any(1).sum())
                ahead = range(look, min(look + STEPS_BETWEEN_LOOKS, steps))
                rows = decoding.narrow(live, len(ahead))
                for step in ahead:
                    logits = head.logits(decoding.step(tokens[rows, step - 1]))
                    tokens[rows, step, None], log_probs[rows, step, None] = draws.pick(logits, noise[rows, step, None])
        if cache:
            held = enumerate(decoding.prompt_in.tolist())
            decoding.keep(cache, {slot: [prompts[at] + each for each in draws.read(at, stops)] for slot, at in held})
        held_bytes = decoding.bytes + sum(each.nbytes for each in self._weights.values()) * bool(self._copies)
        if not (decoding.replays and has_room_to_keep(held_bytes, decoder.model, compute)):
            self._decoding, self._copies, self._weights = None, None, {}
        yield count

    def _prepared_layers(self, decoder: Decoder, rows: int) -> AbstractContextManager[None]:
        """Switch to faster linear layers. A sharded model keeps its own, since no rank holds their whole weights."""
        trunk, compute = decoder.model.base_model, decoder.compute
        if compute.shard:
            return nullcontext()
        if self._copies is None:
            self._copies = prepared_bytes(trunk, compute.dtype) < room_for_copies(compute)
        return prepared_layers(trunk, rows, compute.dtype, self._copies, self._weights)

    def _decoding_for(self, decoder: Decoder, slots: int, width: int, room: int) -> SteadyDecoding:
        if not (self._decoding and self._decoding.holds(slots, width, room)):
            self._decoding, compute = None, decoder.compute  # its memory is freed first
            replays, room = cuda_graph.can_replay(compute.device) and not compute.shard, rounded_up(room, FEWEST_KEYS)
            self._decoding = SteadyDecoding(decoder.model.base_model, slots, width, room, compute.device, replays)
        return self._decoding
