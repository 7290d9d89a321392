"""Attention for sampling. A slot of the cache holds one prompt's keys, and then those of all its replies as they come.

Each reply has a mask of the keys that are its own. Replies that are equal so far share their keys, and one of them
goes through the model for all. So nothing is copied when they part, or when one ends.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tiller.language.kernels.attention import AttentionConfig, attention_after, masked_attention, run_trunk
from tiller.language.kernels.key_cache import KeyCache
from tiller.language.kernels.prefix_tree import ALIGNMENT, TreePass, gather, padded_places
from tiller.language.models.chat import Tokens

LEAST_GROWTH = 64


class Span(NamedTuple):
    """The part of the cache that attention covers in a step."""

    first_slot: int
    end_slot: int
    replies: int
    """The most that run in one slot."""
    keys: int


class Decoding:
    """`slots` prompts at a time, each with `width` replies and `room` for so many keys.

    The first `shared` keys are the same in every slot, and are stored and read only once.
    """

    def __init__(
        self, trunk: nn.Module, slots: int, width: int, room: int, device: torch.device, shared: int = 0
    ) -> None:
        self._trunk, room = trunk, -(-room // ALIGNMENT) * ALIGNMENT
        self._cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._shared, self._shared_cache = shared, dict[nn.Module, tuple[Tensor, Tensor]]()
        self._owns = torch.zeros(slots, width, room, dtype=torch.bool, device=device)
        self._key_positions = torch.zeros(slots, room, dtype=torch.long, device=device)
        self._filled, self._position = torch.zeros(2, slots, dtype=torch.long, device=device)
        self._equal = torch.ones(slots, width, width, dtype=torch.bool, device=device)
        self._numbers = torch.arange(slots * width, device=device).view(slots, width)
        self.state_of = self._numbers
        """`[slots, width]`: which of the states from the last `advance` is each reply's."""

    def read(self, slots: Tensor, prompts: Sequence[Tokens], earlier: KeyCache | None = None) -> Tensor:
        """Begin these prompts in these slots. Returns the states that predict their first tokens."""
        room, device = self._owns.shape[2], self._owns.device
        known = [earlier.path(prompt) for prompt in prompts] if earlier else []
        tree = TreePass(prompts, device, list(map(len, known)))
        node_at = {at: node for own in zip(tree.paths, known, strict=False) for at, node in zip(*own, strict=False)}
        nodes = torch.tensor([node_at.get(at, 0) for at in range(len(tree.tokens))], device=device)
        places, in_prompt = padded_places(tree.paths, device)
        common, own = places[:1, : self._shared], places[:, self._shared :]
        self._filled[slots] = self._position[slots] = lengths = in_prompt.sum(1)
        self._key_positions[slots] = every = torch.arange(room, device=device)
        self._owns[slots], self._equal[slots] = every < lengths[:, None, None], True

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
            if earlier and node_at:
                query = query.new_zeros(len(nodes), *query.shape[1:]).index_copy_(0, tree.new, query)
                both = zip(earlier.layers[layer], (key, value), strict=True)
                key, value = (old[nodes].index_copy_(0, tree.new, new) for old, new in both)
            if self._shared:
                self._shared_cache[layer] = gather(key, common).contiguous(), gather(value, common).contiguous()
            for cache, new in zip(self._with_room(layer, key, value, places.shape[1]), (key, value), strict=True):
                cache[slots, :, : own.shape[1]] = gather(new, own)
            mixed = tree.attend(layer, query, key, value, scoring)
            return mixed[tree.new] if node_at else mixed

        return tree.final_states(self._trunk, attend)

    def keep(self, cache: KeyCache, read: Mapping[int, Sequence[Tokens]]) -> None:
        """`read` has, by the slot, all that went through the model for each of its replies."""
        owns = self._owns.cpu()
        sequences = {
            sequence: (sequence, slot, (owns[slot, reply].nonzero()[:, 0] - self._shared).tolist())
            for slot, own in read.items()
            for reply, sequence in enumerate(own)
        }
        for sequence in list(sequences)[:1]:
            cache.add([(sequence[: self._shared], 0, range(self._shared))], self._shared_cache)
        cache.add(list(sequences.values()), self._cache)

    def advance(self, tokens: Tensor, live: Tensor) -> Tensor:
        """Give each `live` reply its token, both `[slots, width]`. Returns the states that predict the next ones."""
        self._equal &= tokens[:, :, None] == tokens[:, None]
        leader = self._equal.byte().argmax(2)  # the first reply that equals each so far runs for it
        runs = live & (leader == self._numbers % tokens.shape[1])
        self.state_of = (runs.flatten().cumsum(0) - 1).view_as(runs).gather(1, leader).clamp(min=0)
        counts = runs.sum(1)
        used, keys = counts.nonzero()[:, 0], int((self._filled + counts)[counts > 0].max())
        span = Span(int(used[0]), int(used[-1]) + 1, int(counts.max()), min(keys, self._owns.shape[2]))
        return self._forward(tokens[runs], self._numbers[runs], runs, leader, span)

    def _forward(self, tokens: Tensor, numbers: Tensor, runs: Tensor, leader: Tensor, span: Span) -> Tensor:
        """The replies with these `numbers` read these `tokens`. `runs` marks them, and is `[slots, width]`."""
        slot, turn = numbers // runs.shape[1], (runs.cumsum(1) - 1).clamp(min=0)
        written = (self._filled[:, None] + turn.gather(1, leader)).clamp(max=self._owns.shape[2] - 1)
        self._owns.scatter_(2, written[:, :, None], True)
        place, positions, turn_of_state = written.take(numbers), self._position[slot], turn.take(numbers)
        self._key_positions[slot, place] = positions
        self._filled += runs.sum(1)
        self._position += 1

        first, used, keys = span.first_slot, slice(span.first_slot, span.end_slot), span.keys
        queries = torch.zeros_like(self._numbers[used, : span.replies])
        queries[slot - first, turn_of_state] = self._numbers.flatten()[: len(numbers)]
        masks, own_place = dict[int | None, Tensor](), place - self._shared

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
            if (window := scoring.window) not in masks:
                seen = self._owns.flatten(0, 1)[numbers, :keys]
                if window:
                    seen &= self._key_positions[slot, :keys] > positions[:, None] - window
                masks[window] = seen.to(query.dtype).log()[queries].repeat(1, query.shape[1] // key.shape[1], 1)
            all_keys, all_values = self._with_room(layer, key, value, keys)
            all_keys[slot, :, own_place], all_values[slot, :, own_place] = key, value
            cached = all_keys[used, :, : keys - self._shared], all_values[used, :, : keys - self._shared]
            mix = partial(attention_after, self._shared_cache[layer]) if self._shared else masked_attention
            mixed = mix(gather(query, queries), *cached, masks[window][:, None], scoring)
            return mixed[slot - first, :, turn_of_state]

        hidden: Tensor = run_trunk(self._trunk, tokens, positions, attend).last_hidden_state
        return hidden[0]

    def _with_room(self, layer: nn.Module, key: Tensor, value: Tensor, keys: int) -> tuple[Tensor, Tensor]:
        """A layer's cache."""
        if layer not in self._cache or self._cache[layer][0].shape[2] < keys - self._shared:
            slots, room = len(self._owns), self._room_for(keys)
            new = [each.new_zeros(slots, each.shape[1], room - self._shared, each.shape[2]) for each in (key, value)]
            for wider, old in zip(new, self._cache.get(layer, ()), strict=False):
                wider[:, :, : old.shape[2]] = old
            self._cache[layer] = new[0], new[1]
        return self._cache[layer]

    def _room_for(self, keys: int) -> int:
        """The cache grows as it fills, since most replies end early or share their keys."""
        return min(keys + max((keys - self._shared) // 4, LEAST_GROWTH), self._owns.shape[2])
