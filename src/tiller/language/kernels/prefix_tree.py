"""One pass over many sequences, in which any beginning that they share is computed once.

The model sees a single row of tokens with no padding: the tree's nodes, depth first. A token's descendants follow it
directly, so token k is visible to token q just if k ≤ q < end[k]. Attention gathers the tokens into runs, each with
the ancestors that it reads, and runs of like size make a padded block. So padding and copies take a bounded share of
memory, whatever the lengths.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tiller.language.kernels.attention import Attend, AttentionConfig, causal_attention, masked_attention, run_trunk
from tiller.language.models.chat import Tokens

MOST_PADDING = 1.3
SCORES_TOO_FEW_TO_SPLIT = 2**14
"""Below this many for each head, another block costs more time than the padding does."""
ALIGNMENT = 8
"""CUDA would copy a mask in every layer if its rows were not a multiple of this long."""


class Segment(NamedTuple):
    """Places among the tree's tokens. The keys are `before`, and then the queries themselves."""

    before: Sequence[int]
    queries: Sequence[int]

    @property
    def keys(self) -> int:
        return len(self.before) + len(self.queries)


class PrefixTree:
    """`paths[i]` gives the place in `tokens` of each token of sequence i."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: list[list[int]] = [[] for _ in sequences]
        self.branches: list[Segment] = []
        ends = np.zeros(sum(map(len, sequences)), dtype=np.int64)
        previous, path = Tokens(), list[int]()
        for at in sorted(range(len(sequences)), key=sequences.__getitem__):  # no sequence shares more than a neighbour
            sequence, start = sequences[at], len(self.tokens)
            shared = len(commonprefix([previous, sequence]))
            self.tokens += sequence[shared:]
            self.positions += range(shared, len(sequence))
            branch = Segment(path[:shared], range(start, len(self.tokens)))
            self.branches += [branch] if branch.queries else []
            self.paths[at] = path = [*branch.before, *branch.queries]
            ends[path], previous = len(self.tokens), sequence
        self.ends = ends[: len(self.tokens)]

    def stretches(self) -> list[list[range]]:
        """Each sequence's places, cut wherever another sequence leaves it."""
        sharers = np.bincount(np.concatenate(self.paths))
        cuts = (np.flatnonzero(np.diff(sharers[path], prepend=0, append=0)).tolist() for path in self.paths)
        return [
            [range(path[start], path[start] + end - start) for start, end in pairwise(own)]
            for path, own in zip(self.paths, cuts, strict=True)
        ]


class TreePass:
    """A prefix tree, laid out on a device for a model to read.

    The first `known` tokens of each sequence need not go through the model. `attend` must then be given their keys.
    """

    def __init__(self, sequences: Sequence[Tokens], device: torch.device, known: Sequence[int] = ()) -> None:
        tree = PrefixTree(sequences)
        self.paths = tree.paths
        is_new = np.ones(len(tree.tokens), dtype=bool)
        for path, count in zip(tree.paths, known, strict=False):
            is_new[path[:count]] = False
        is_new[[path[-1] for path in tree.paths]] = True
        self.tokens, self._positions, ends, self.new = (
            torch.tensor(each, device=device) for each in (tree.tokens, tree.positions, tree.ends, is_new.nonzero()[0])
        )
        groups = _of_like_size(list(_runs(_from_the_first_new(tree.branches, is_new))))
        self._blocks = [_Block(runs, self._positions, ends) for runs in groups]
        outputs, first = np.zeros(len(tree.tokens), dtype=np.int64), 0
        for runs, block in zip(groups, self._blocks, strict=True):
            for run in runs:
                outputs[run.queries] = range(first, first + len(run.queries))
                first += block.width
        self._outputs = torch.tensor(outputs, device=device)

    def states(self, trunk: nn.Module, attend: Attend | None = None) -> Tensor:
        """The last hidden state of each new token, `[tokens, hidden]`."""
        tokens, positions = self.tokens[self.new], self._positions[self.new]
        hidden: Tensor = run_trunk(trunk, tokens, positions, attend or self.attend).last_hidden_state
        return hidden[0]

    def final_states(self, trunk: nn.Module, attend: Attend | None = None) -> Tensor:
        """That of each sequence's last token, `[sequences, hidden]`."""
        last = torch.tensor([path[-1] for path in self.paths], device=self.tokens.device)
        return self.states(trunk, attend).index_select(0, torch.searchsorted(self.new, last))

    def layer_states(self, trunk: nn.Module) -> Sequence[Tensor]:
        """The embeddings and then each layer's output, each `[1, tokens, hidden]`."""
        output = run_trunk(trunk, self.tokens, self._positions, self.attend, output_hidden_states=True)
        return tuple(output.hidden_states)

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
        outputs = [block.attend(query, key, value, scoring).transpose(1, 2).flatten(0, 1) for block in self._blocks]
        return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).index_select(0, self._outputs)


def gather(states: Tensor, index: Tensor) -> Tensor:
    """From `[tokens, heads, size]` to `[runs, heads, longest, size]`."""
    return states.index_select(0, index.flatten()).view(*index.shape, *states.shape[1:]).transpose(1, 2)


def padded_places(rows: Sequence[Sequence[int]], device: torch.device, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """`[rows, longest]`, with each row's last place repeated as padding, and which entries are not padding."""
    width = -(-max(map(len, rows)) // multiple) * multiple
    places = torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows])
    return places.to(device), (torch.arange(width) < torch.tensor(list(map(len, rows)))[:, None]).to(device)


class _Block:
    def __init__(self, runs: Sequence[Segment], positions: Tensor, ends: Tensor) -> None:
        self._is_causal, self._positions, self._ends = not runs[0].before, positions, ends
        keys = [[*run.before, *run.queries] for run in runs]
        self._keys, self._is_key = padded_places(keys, positions.device, ALIGNMENT)
        self._queries = padded_places([run.queries for run in runs], positions.device)[0]
        self._masks: dict[tuple[int | None, int], Tensor] = {}
        self.width = self._queries.shape[1]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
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
        """`[runs, queries, keys]`. A token sees itself and its ancestors."""
        queries, keys = self._queries[:, :, None], self._keys[:, None]
        visible = self._is_key[:, None] & (keys <= queries) & (queries < self._ends[keys])
        return visible if window is None else visible & (self._positions[keys] > self._positions[queries] - window)


def _from_the_first_new(branches: Sequence[Segment], is_new: NDArray[np.bool_]) -> Iterator[Segment]:
    for branch in branches:
        for first in is_new[branch.queries].nonzero()[0][:1]:
            yield Segment([*branch.before, *branch.queries[:first]], branch.queries[first:])


def _runs(branches: Iterable[Segment]) -> Iterator[Segment]:
    """Short branches join until they are half as long as their ancestors, past which masked scores cost more than a
    copy of those. A long branch takes its few ancestors in as queries, and so needs no mask.
    """
    joined: Segment | None = None
    for branch in branches:
        if joined and len(joined.queries) + len(branch.queries) <= len(joined.before) / 2:
            lacking = sorted({*branch.before} - {*joined.before, *joined.queries})  # known ones, which are in no run
            if len(lacking) <= len(joined.before) / 2 - len(joined.queries):
                joined = Segment(joined.before, [*joined.queries, *lacking, *branch.queries])
                continue
        if joined:
            yield joined
        joined = branch if len(branch.before) > len(branch.queries) / 2 else None
        if not joined:
            yield Segment((), [*branch.before, *branch.queries])
    if joined:
        yield joined


def _of_like_size(runs: Sequence[Segment]) -> list[list[Segment]]:
    blocks: list[list[Segment]] = []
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
