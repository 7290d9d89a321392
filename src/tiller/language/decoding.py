"""Attention for sampling: a prompt's keys are stored once, however many replies follow it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tiller.language.chat import Tokens
from tiller.language.packing import Branch, Pack, gather, run_packed


class Decoding:
    """Holds `replies` rows a prompt, and gives the hidden state that predicts each live row's next token."""

    def __init__(
        self, trunk: nn.Module, prompts: Sequence[Tokens], replies: int, steps: int, device: torch.device
    ) -> None:
        self._trunk, self._replies, self._steps = trunk, replies, steps
        self._pack = Pack([Branch((), prompt) for prompt in prompts], device)
        self._padding = ~self._pack.tails.mask[:, None, None]
        self._lengths = self._pack.tails.mask.sum(1)
        self._prompt_cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._reply_cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._filled = 0
        self.rows = torch.arange(len(prompts) * replies, device=device)

    def start(self) -> Tensor:
        states = self._pack.tail_states(self._trunk, self._attend_prompts)
        return states[self._lengths.cumsum(0) - 1].repeat_interleave(self._replies, 0)

    def advance(self, tokens: Tensor) -> Tensor:
        positions = self._lengths[self.rows // self._replies] + self._filled
        self._filled += 1
        return run_packed(self._trunk, tokens, positions, self._attend_step)

    def keep(self, live: Tensor) -> None:
        """Drop the rows that have finished."""
        self.rows = self.rows[live]
        for caches in self._reply_cache.values():
            for cache in caches:
                cache[: len(self.rows), :, : self._filled] = cache[: len(live), :, : self._filled][live]

    def _attend_prompts(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        index, shape = self._pack.tails.index, (len(self.rows), key.shape[1], self._steps)
        self._prompt_cache[layer] = gather(key, index).contiguous(), gather(value, index).contiguous()
        self._reply_cache[layer] = key.new_empty(*shape, key.shape[2]), value.new_empty(*shape, value.shape[2])
        return self._pack.attend(layer, query, key, value, scale)

    def _attend_step(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        prompt_keys, prompt_values = self._prompt_cache[layer]
        keys, values = (cache[: len(self.rows), :, : self._filled] for cache in self._reply_cache[layer])
        keys[:, :, -1], values[:, :, -1] = key, value
        # [rows, key heads, queries that share a key head, size]
        query = (query * (query.shape[2] ** -0.5 if scale is None else scale)).unflatten(1, (key.shape[1], -1))

        on_prompt = (self._by_prompt(query) @ prompt_keys.mT).masked_fill_(self._padding, -torch.inf)
        scores = torch.cat([self._by_row(on_prompt), query @ keys.mT], -1)
        weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)
        to_prompt, to_reply = weights.split([prompt_keys.shape[2], self._filled], -1)
        return torch.flatten(self._by_row(self._by_prompt(to_prompt) @ prompt_values) + to_reply @ values, 1, 2)

    def _by_prompt(self, live: Tensor) -> Tensor:
        """From `[live rows, heads, n, size]` to `[prompts, heads, replies · n, size]`, with zeros for finished rows."""
        every = len(self._lengths) * self._replies
        full = live if len(live) == every else live.new_zeros(every, *live.shape[1:]).index_copy_(0, self.rows, live)
        return torch.unflatten(full, 0, (-1, self._replies)).transpose(1, 2).flatten(2, 3)

    def _by_row(self, grouped: Tensor) -> Tensor:
        full = torch.unflatten(grouped, 2, (self._replies, -1)).transpose(1, 2).flatten(0, 1)
        return full if len(full) == len(self.rows) else full.index_select(0, self.rows)
