"""The keys and values of all that a model has read or written, so that a later turn computes only its new tokens."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tiller.language.models.chat import Tokens

ROOT = -1


class KeyCache:
    """A prefix tree with a row of keys for each node. It is right only for as long as the weights stay the same."""

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._nodes: dict[tuple[int, int], int] = {}
        """By the parent and the token."""
        self.layers: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        """Keys and values, each `[nodes, heads, size]`."""

    def path(self, sequence: Tokens) -> list[int]:
        """The nodes of its longest beginning that is known."""
        path, node = [], ROOT
        for token in sequence:
            if (node := self._nodes.get((node, token), ROOT)) == ROOT:
                break
            path.append(node)
        return path

    def make_room(self) -> None:
        """A full cache holds mostly episodes that have ended, so it starts afresh."""
        if len(self._nodes) >= self._most_tokens:
            self._nodes, self.layers = {}, {}

    def add(
        self, sequences: Sequence[tuple[Tokens, int, Sequence[int]]], slots: Mapping[nn.Module, tuple[Tensor, Tensor]]
    ) -> None:
        """Each sequence comes with its slot, and its tokens' places there. `slots` are `[slots, heads, room, size]`."""
        new: list[tuple[int, int]] = []
        for sequence, slot, places in sequences:
            path = self.path(sequence)
            node = path[-1] if path else ROOT
            for at in range(len(path), len(sequence))[: self._most_tokens - len(self._nodes)]:
                node = self._nodes.setdefault((node, sequence[at]), len(self._nodes))
                new.append((slot, places[at]))
        for layer, both in slots.items() if new else ():
            slot_of, place_of = torch.tensor(new, device=both[0].device).T
            keys, values = (each[slot_of, :, place_of] for each in both)
            old = self.layers.get(layer, (keys[:0], values[:0]))
            self.layers[layer] = torch.cat([old[0], keys]), torch.cat([old[1], values])
