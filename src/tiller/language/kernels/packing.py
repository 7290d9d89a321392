"""One pass over many sequences, with each shared prefix computed once.

The model sees a single row of tokens with no padding: every distinct prefix, then every tail. Attention gathers them
into runs. A run is a prefix, a prefix with its only tail, or some tails that read one copy of their prefix's keys.
Runs of like size make a padded block. So padding and copies take a bounded share of memory, whatever the lengths.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tiller.language.kernels.attention import Attend, Scoring, causal_attention, masked_attention, run_trunk
from tiller.language.models.chat import Tokens

MOST_PADDING = 1.3
SCORES_TOO_FEW_TO_SPLIT = 2**14
"""Below this many for each head, another block costs more time than the padding does."""
ALIGNMENT = 8
"""CUDA would copy a mask in every layer if its rows were not a multiple of this long."""


class Branch(NamedTuple):
    prefix: Tokens
    tail: Tokens


class Run(NamedTuple):
    """Places among the pack's tokens. The keys are `before`, and then the queries themselves."""

    before: Sequence[int]
    queries: Sequence[int]

    @property
    def keys(self) -> int:
        return len(self.before) + len(self.queries)


def gather(states: Tensor, index: Tensor) -> Tensor:
    """From `[tokens, heads, size]` to `[runs, heads, longest, size]`."""
    return states.index_select(0, index.flatten()).view(*index.shape, *states.shape[1:]).transpose(1, 2)


def padded_places(rows: Sequence[Sequence[int]], device: torch.device, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """`[rows, longest]`, with each row's last place repeated as padding, and which entries are not padding."""
    width = -(-max(map(len, rows)) // multiple) * multiple
    places = torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows])
    return places.to(device), (torch.arange(width) < torch.tensor(list(map(len, rows)))[:, None]).to(device)


class Pack:
    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        owners = {prefix: at for at, prefix in enumerate(dict.fromkeys(branch.prefix for branch in branches))}
        pieces = [*owners, *(branch.tail for branch in branches)]
        spans = [range(*ends) for ends in pairwise(accumulate(map(len, pieces), initial=0))]
        self._prefixes = [spans[owners[branch.prefix]] for branch in branches]
        self.tails = spans[len(owners) :]
        self.tokens = torch.tensor(list(chain(*pieces)), device=device)
        positions = [range(len(prefix)) for prefix in owners] + [range(len(p), len(p) + len(t)) for p, t in branches]
        self.positions = torch.tensor(list(chain(*positions)), device=device)

        # A token's tail, by number. Those of a prefix have 0, and every tail of their run may see them.
        numbers = [0] * self.tails[0].start + [at for at, tail in enumerate(self.tails, 1) for _ in tail]
        tail_numbers = torch.tensor(numbers, device=device)
        groups = _of_like_size(list(_runs(self._prefixes, self.tails)))
        self._blocks = [_Block(runs, self.positions, tail_numbers) for runs in groups]
        outputs, first = [0] * len(numbers), 0
        for runs, block in zip(groups, self._blocks, strict=True):
            for run in runs:
                for output, place in enumerate(run.queries, first):
                    outputs[place] = output
                first += block.width
        self._outputs = torch.tensor(outputs, device=device)

    def tail_states(self, trunk: nn.Module, attend: Attend | None = None) -> Tensor:
        """The last hidden state of each tail token, `[tokens, hidden]`."""
        hidden: Tensor = run_trunk(trunk, self.tokens, self.positions, attend or self.attend).last_hidden_state
        return hidden[0, self.tails[0].start :]

    def layer_states(self, trunk: nn.Module) -> Sequence[Tensor]:
        """The embeddings and then each layer's output, each `[1, tokens, hidden]`."""
        output = run_trunk(trunk, self.tokens, self.positions, self.attend, output_hidden_states=True)
        return tuple(output.hidden_states)

    def places(self) -> list[Tensor]:
        """For each branch, where its prefix and then its tail lie among the tokens."""
        both = zip(self._prefixes, self.tails, strict=True)
        return [torch.tensor([*prefix, *tail], device=self.tokens.device) for prefix, tail in both]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        outputs = [block.attend(query, key, value, scoring).transpose(1, 2).flatten(0, 1) for block in self._blocks]
        return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).index_select(0, self._outputs)


class _Block:
    def __init__(self, runs: Sequence[Run], positions: Tensor, tail_numbers: Tensor) -> None:
        self._is_causal, self._positions, self._tail_numbers = not runs[0].before, positions, tail_numbers
        keys = [[*run.before, *run.queries] for run in runs]
        self._keys, self._is_key = padded_places(keys, positions.device, ALIGNMENT)
        self._queries = padded_places([run.queries for run in runs], positions.device)[0]
        self._masks: dict[tuple[int | None, int], Tensor] = {}
        self.width = self._queries.shape[1]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        window = scoring.window if scoring.window and scoring.window < self._keys.shape[1] else None
        if self._is_causal and window is None and scoring.cap is None:
            query, key, value = (gather(each, self._queries) for each in (query, key, value))
            return causal_attention(query, key, value, scoring.scale)
        sharing = query.shape[1] // key.shape[1]
        if (window, sharing) not in self._masks:
            self._masks[window, sharing] = self._visible(window).to(query.dtype).log().repeat(1, sharing, 1)[:, None]
        keys, values = gather(key, self._keys), gather(value, self._keys)
        return masked_attention(gather(query, self._queries), keys, values, self._masks[window, sharing], scoring)

    def _visible(self, window: int | None) -> Tensor:
        """`[runs, queries, keys]`. A token sees its prefix, and its own tail up to itself."""
        queries, keys = self._queries[:, :, None], self._keys[:, None]
        position, earlier, tail = self._positions[queries], self._positions[keys], self._tail_numbers[keys]
        visible = self._is_key[:, None] & (earlier <= position) & ((tail == 0) | (tail == self._tail_numbers[queries]))
        return visible if window is None else visible & (earlier > position - window)


def _runs(prefixes: Sequence[range], tails: Sequence[range]) -> Iterator[Run]:
    """Tails join a run until they are half as long as their prefix. Past that, masked scores cost more than a copy."""
    families = defaultdict(list)
    for prefix, tail in zip(prefixes, tails, strict=True):
        families[prefix].append(tail)
    for prefix, own in families.items():
        if len(own) == 1 or not prefix:
            yield from (Run((), [*prefix, *tail]) for tail in own)
            continue
        yield Run((), prefix)
        joined: list[int] = []
        for tail in sorted(own, key=len):
            if joined and len(joined) + len(tail) > len(prefix) / 2:
                yield Run(prefix, joined)
                joined = []
            joined += tail
        yield Run(prefix, joined)


def _of_like_size(runs: Sequence[Run]) -> list[list[Run]]:
    blocks: list[list[Run]] = []
    queries = keys = scores = 0
    for run in sorted(runs, key=lambda run: (bool(run.before), run.keys, len(run.queries))):
        own = len(run.queries) * run.keys
        queries, keys, scores = max(queries, len(run.queries)), max(keys, run.keys), scores + own
        is_alike = blocks and bool(run.before) == bool(blocks[-1][0].before)
        if not is_alike or (len(blocks[-1]) + 1) * queries * keys > MOST_PADDING * scores + SCORES_TOO_FEW_TO_SPLIT:
            blocks.append([])
            queries, keys, scores = len(run.queries), run.keys, own
        blocks[-1].append(run)
    return blocks
