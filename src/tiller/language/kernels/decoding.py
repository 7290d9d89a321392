"""Attention for sampling: a prompt's keys are stored once, however many replies follow it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tiller.language.kernels.attention import Scoring, run_trunk, soft_cap
from tiller.language.kernels.packing import Branch, Pack, gather, padded_places
from tiller.language.models.chat import Tokens


class Decoding:
    """Holds `replies` rows a prompt, and gives the hidden state that predicts each live row's next token.

    With `fixed`, every step has the same shapes and reads no number back from the device, so CUDA can replay it.
    """

    def __init__(
        self,
        trunk: nn.Module,
        prompts: Sequence[Tokens],
        replies: int,
        steps: int,
        device: torch.device,
        fixed: bool = False,
    ) -> None:
        self._trunk, self._replies, self._steps = trunk, replies, steps
        self._pack = Pack([Branch((), prompt) for prompt in prompts], device)
        self._places, self._in_prompt = padded_places(self._pack.tails, device)
        self._lengths = self._in_prompt.sum(1)
        self._masks: dict[int | None, Tensor] = {}
        self._prompt_cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._reply_cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._cursor = torch.tensor([-1], device=device)
        self._visible = steps if fixed else 0
        self.rows = torch.arange(len(prompts) * replies, device=device)

    def start(self) -> Tensor:
        states = self._pack.tail_states(self._trunk, self._attend_prompts)
        return states[self._lengths.cumsum(0) - 1].repeat_interleave(self._replies, 0)

    def advance(self, tokens: Tensor) -> Tensor:
        self._cursor += 1
        self._visible = min(self._visible + 1, self._steps)
        self._masks = {}
        positions = self._lengths[self.rows // self._replies] + self._cursor
        hidden: Tensor = run_trunk(self._trunk, tokens, positions, self._attend_step).last_hidden_state
        return hidden[0]

    def keep(self, live: Tensor) -> None:
        """Drop the rows that have finished."""
        self.rows = self.rows[live]
        for caches in self._reply_cache.values():
            for cache in caches:
                cache[: len(self.rows), :, : self._visible] = cache[: len(live), :, : self._visible][live]

    def _attend_prompts(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        keys, shape = key.float(), (len(self.rows), key.shape[1], self._steps)  # so that the scores are float32
        self._prompt_cache[layer] = gather(keys, self._places).contiguous(), gather(value, self._places).contiguous()
        self._reply_cache[layer] = keys.new_zeros(*shape, key.shape[2]), value.new_zeros(*shape, value.shape[2])
        return self._pack.attend(layer, query, key, value, scoring)

    def _attend_step(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        prompt_keys, prompt_values = self._prompt_cache[layer]
        keys, values = (cache[: len(self.rows), :, : self._visible] for cache in self._reply_cache[layer])
        keys.index_copy_(2, self._cursor, key[:, :, None].to(keys))
        values.index_copy_(2, self._cursor, value[:, :, None])
        # [rows, key heads, queries that share a key head, size]
        query = (query.to(keys) * scoring.scale).unflatten(1, (key.shape[1], -1))
        scores = torch.cat([self._by_row(self._by_prompt(query) @ prompt_keys.mT), query @ keys.mT], -1)
        weights = (soft_cap(scores, scoring.cap) + self._barred(scoring.window)).softmax(-1).to(values)
        to_prompt, to_reply = weights.split([prompt_keys.shape[2], self._visible], -1)
        return torch.flatten(self._by_row(self._by_prompt(to_prompt) @ prompt_values) + to_reply @ values, 1, 2)

    def _barred(self, window: int | None) -> Tensor:
        """0 for each of the prompt's and then the reply's keys that this step sees, and −∞ for the others."""
        if window not in self._masks:
            prompts, device = self.rows // self._replies, self.rows.device
            since_written = (self._cursor - torch.arange(self._visible, device=device)).expand(len(prompts), -1)
            since_read = (
                self._cursor + self._lengths[prompts, None] - torch.arange(self._places.shape[1], device=device)
            )
            seen = torch.cat([self._in_prompt[prompts], since_written >= 0], 1)
            if window:
                seen &= torch.cat([since_read, since_written], 1) < window
            self._masks[window] = seen[:, None, None].float().log()
        return self._masks[window]

    def _by_prompt(self, live: Tensor) -> Tensor:
        """From `[live rows, heads, n, size]` to `[prompts, heads, replies · n, size]`, with zeros for finished rows."""
        every = len(self._lengths) * self._replies
        full = live if len(live) == every else live.new_zeros(every, *live.shape[1:]).index_copy_(0, self.rows, live)
        return torch.unflatten(full, 0, (-1, self._replies)).transpose(1, 2).flatten(2, 3)

    def _by_row(self, grouped: Tensor) -> Tensor:
        full = torch.unflatten(grouped, 2, (self._replies, -1)).transpose(1, 2).flatten(0, 1)
        return full if len(full) == len(self.rows) else full.index_select(0, self.rows)
