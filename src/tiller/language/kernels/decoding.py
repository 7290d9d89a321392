"""Attention for sampling. A slot of the cache holds one prompt's keys, and then those of all its replies as they come.

Each reply has a mask of the keys that are its own. Replies that are equal so far share their keys, and one of them
goes through the model for all. So nothing is copied when they part, or when one ends.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tiller.language.kernels.attention import Scoring, masked_attention, run_trunk
from tiller.language.kernels.key_cache import KeyCache
from tiller.language.kernels.prefix_tree import ALIGNMENT, TreePass, gather, padded_places
from tiller.language.models.chat import Tokens


class Decoding:
    """`slots` prompts at a time, each with `width` replies and `room` for so many keys.

    With `fixed`, every reply goes through the model at every step. The shapes then stay the same and no number is read
    back from the device, so CUDA can replay the step.
    """

    def __init__(
        self, trunk: nn.Module, slots: int, width: int, room: int, device: torch.device, fixed: bool = False
    ) -> None:
        self._trunk, self._fixed, room = trunk, fixed, -(-room // ALIGNMENT) * ALIGNMENT
        self._cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._owns = torch.zeros(slots, width, room, dtype=torch.bool, device=device)
        self._key_positions = torch.zeros(slots, room, dtype=torch.long, device=device)
        self._filled, self._position = torch.zeros(2, slots, dtype=torch.long, device=device)
        self._equal = torch.ones(slots, width, width, dtype=torch.bool, device=device)
        self._numbers = torch.arange(slots * width, device=device).view(slots, width)
        self.state_of = self._numbers
        """`[slots, width]`: which of the states from the last `advance` is each reply's."""

    def read(self, slots: Tensor, prompts: Sequence[Tokens], earlier: KeyCache | None = None) -> Tensor:
        """Begin these prompts in these slots. Returns the states that predict their first tokens."""
        (count, _, room), device = self._owns.shape, self._owns.device
        known = [earlier.path(prompt) for prompt in prompts] if earlier else []
        tree = TreePass(prompts, device, list(map(len, known)))
        node_at = {at: node for own in zip(tree.paths, known, strict=False) for at, node in zip(*own, strict=False)}
        nodes = torch.tensor([node_at.get(at, 0) for at in range(len(tree.tokens))], device=device)
        places, in_prompt = padded_places(tree.paths, device)
        self._filled[slots] = self._position[slots] = lengths = in_prompt.sum(1)
        self._key_positions[slots] = every = torch.arange(room, device=device)
        self._owns[slots], self._equal[slots] = every < lengths[:, None, None], True

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            if earlier and node_at:
                query = query.new_zeros(len(nodes), *query.shape[1:]).index_copy_(0, tree.new, query)
                both = zip(earlier.layers[layer], (key, value), strict=True)
                key, value = (old[nodes].index_copy_(0, tree.new, new) for old, new in both)
            if layer not in self._cache:
                keys, values = (each.new_zeros(count, each.shape[1], room, each.shape[2]) for each in (key, value))
                self._cache[layer] = keys, values
            for cache, new in zip(self._cache[layer], (key, value), strict=True):
                cache[slots, :, : places.shape[1]] = gather(new, places)
            mixed = tree.attend(layer, query, key, value, scoring)
            return mixed[tree.new] if node_at else mixed

        return tree.final_states(self._trunk, attend)

    def keep(self, cache: KeyCache, read: Mapping[int, Sequence[Tokens]]) -> None:
        """`read` has, by the slot, all that went through the model for each of its replies."""
        owns = self._owns.cpu()
        sequences = {
            sequence: (sequence, slot, owns[slot, reply].nonzero()[:, 0].tolist())
            for slot, own in read.items()
            for reply, sequence in enumerate(own)
        }
        cache.add(list(sequences.values()), self._cache)

    def advance(self, tokens: Tensor, live: Tensor) -> Tensor:
        """Give each `live` reply its token, both `[slots, width]`. Returns the states that predict the next ones."""
        width = tokens.shape[1]
        leader, runs = self._leaders(tokens, live)
        numbers = self._numbers.flatten() if self._fixed else self._numbers[runs]
        slot, turn = numbers // width, (runs.cumsum(1) - 1).clamp(min=0)
        written = (self._filled[:, None] + turn.gather(1, leader)).clamp(max=self._owns.shape[2] - 1)
        self._owns.scatter_(2, written[:, :, None], True)
        place, positions, turn_of_state = written.take(numbers), self._position[slot], turn.take(numbers)
        self._key_positions[slot, place] = positions
        self._filled += runs.sum(1)
        self._position += 1

        # Attention covers only the slots, the replies and the keys that are in use.
        first, used, most, keys = 0, slice(None), width, self._owns.shape[2]
        if not self._fixed:
            first, most, keys = int(slot[0]), int(turn_of_state.max()) + 1, int(place.max()) + 1
            used = slice(first, int(slot[-1]) + 1)
            self.state_of = (runs.flatten().cumsum(0) - 1).view_as(runs).gather(1, leader).clamp(min=0)
        queries = torch.zeros_like(self._numbers[used, :most])
        queries[slot - first, turn_of_state] = self._numbers.flatten()[: len(numbers)]
        masks: dict[int | None, Tensor] = {}

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            if (window := scoring.window) not in masks:
                seen = self._owns.flatten(0, 1)[numbers, :keys]
                if window:
                    seen &= self._key_positions[slot, :keys] > positions[:, None] - window
                masks[window] = seen.to(query.dtype).log()[queries].repeat(1, query.shape[1] // key.shape[1], 1)
            all_keys, all_values = self._cache[layer]
            all_keys[slot, :, place], all_values[slot, :, place] = key, value
            cached = all_keys[used, :, :keys], all_values[used, :, :keys]
            mixed = masked_attention(gather(query, queries), *cached, masks[window][:, None], scoring)
            return mixed[slot - first, :, turn_of_state]

        hidden: Tensor = run_trunk(self._trunk, tokens.take(numbers), positions, attend).last_hidden_state
        return hidden[0]

    def _leaders(self, tokens: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
        """For each reply, the first that equals it so far; and which replies go through the model."""
        own = self._numbers % tokens.shape[1]
        if self._fixed:
            return own, torch.ones_like(live)
        self._equal &= tokens[:, :, None] == tokens[:, None]
        leader = self._equal.byte().argmax(2)
        return leader, live & (leader == own)
