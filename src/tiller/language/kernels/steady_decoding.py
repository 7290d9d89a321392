"""Decoding for a GPU, which waits whenever a number is read back, and takes longer to launch a step than to do it.

The host looks at the replies only now and then. Between two looks the rows stay the same, and their number is rounded
up to one of a few sizes. So a step reads nothing back, and can be replayed as a graph, in this batch and in later ones.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tiller.language.kernels import cuda_graph
from tiller.language.kernels.decoding import Decoding, Span
from tiller.language.kernels.key_cache import KeyCache
from tiller.language.models.chat import Tokens

FEWEST_ROWS, FEWEST_KEYS = 8, 64


def rounded_up(count: int, least: int = 1) -> int:
    """To a power of two, or from 256 on, to one and a half times one."""
    power = max(1 << max(count - 1, 0).bit_length(), least)
    return power * 3 // 4 if power > 256 and count <= power * 3 // 4 else power


class SteadyDecoding(Decoding):
    """Every tensor that a step touches stays where it is. Slots whose replies have all ended are moved to the back."""

    def __init__(
        self, trunk: nn.Module, slots: int, width: int, room: int, device: torch.device, replays: bool
    ) -> None:
        super().__init__(trunk, slots, width, room, device)
        self._rows, self._tokens = torch.zeros(2, slots * width, dtype=torch.long, device=device)
        self._runs = torch.zeros(slots, width, dtype=torch.bool, device=device)
        self.replays, self._graphs = replays, cuda_graph.Graphs(replays)
        self._step: Callable[[], Tensor]
        self.prompt_in = torch.arange(0)
        """On the host: the number of the prompt in each slot."""

    @property
    def bytes(self) -> int:
        return sum(each.nbytes for both in self._cache.values() for each in both)

    def holds(self, slots: int, width: int, room: int) -> bool:
        return slots <= len(self._owns) and width == self._owns.shape[1] and room <= self._owns.shape[2]

    def begin(self, prompts: Sequence[Tokens], earlier: KeyCache | None = None) -> Tensor:
        """Returns the states that predict the prompts' first tokens."""
        self.prompt_in, self._keys = torch.arange(len(prompts)), torch.tensor(list(map(len, prompts)))
        self._used = min(rounded_up(len(prompts)), len(self._owns))
        return self.read(self.prompt_in.to(self._owns.device), prompts, earlier)

    def narrow(self, live: Tensor, steps: int) -> Tensor:
        """For so many `steps`, only the `live` replies will run. That is `[prompts, width]`, on the host.

        Returns their places in it, in the order in which `step` takes their tokens.
        """
        (slots, width, room), device = self._owns.shape, self._owns.device
        if rounded_up(int(live.any(1).sum())) < self._used:
            self._move_to_the_front(live[self.prompt_in].any(1))
        runs = torch.zeros(slots, width, dtype=torch.bool)
        runs[: len(live)] = live[self.prompt_in]
        runs[0, 0] |= not live.any()  # a rank that has finished must still make its passes
        self._keys += steps * runs[: len(live)].sum(1)
        rows = runs.flatten().nonzero()[:, 0]
        size = min(rounded_up(len(rows), FEWEST_ROWS), slots * width)
        keys = min(rounded_up(int(self._keys[runs[: len(live)].any(1)].max()), FEWEST_KEYS), room)
        self._runs.copy_(runs)
        self._rows[:size] = torch.cat([rows, rows[:1].expand(size - len(rows))]).to(device)  # copies fill it up
        self._step = self._graphs.of(
            (size, self._used, keys), partial(self._pass, size, Span(0, self._used, width, keys))
        )
        return (self.prompt_in[rows // width] * width + rows % width).to(device)

    def step(self, tokens: Tensor) -> Tensor:
        """The states that predict the next tokens. They are overwritten by the next step."""
        self._tokens[: len(tokens)], self._tokens[len(tokens) :] = tokens, tokens[0]
        return self._step()[: len(tokens)]

    def _pass(self, size: int, span: Span) -> Tensor:
        own = self._numbers % self._numbers.shape[1]
        return self._forward(self._tokens[:size], self._rows[:size], self._runs, own, span)

    def _move_to_the_front(self, is_live: Tensor) -> None:
        """Each live slot at the back changes places with an ended one at the front."""
        self._used = rounded_up(int(is_live.sum()))
        late = is_live[self._used :].nonzero()[:, 0] + self._used
        free = (~is_live[: self._used]).nonzero()[: len(late), 0]
        places, sources = torch.cat([late, free]), torch.cat([free, late])
        for each in self.prompt_in, self._keys:
            each[places] = each[sources]
        places, sources, keys = places.to(self._owns.device), sources.to(self._owns.device), int(self._keys.max())
        for each in self._owns, self._key_positions, self._filled, self._position:
            each[places] = each[sources]
        for each in (each[:, :, :keys] for both in self._cache.values() for each in both):
            each[places] = each[sources]

    def _room_for(self, keys: int) -> int:
        return self._owns.shape[2]
