"""A decoding step as a CUDA graph: one launch in place of a thousand."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tiller.console import notice_once
from tiller.errors import first_line

DecodingStep = Callable[[], Tensor]


class Graphs:
    """One for each shape. A step must keep all its state in tensors that stay where they are."""

    def __init__(self, replays: bool) -> None:
        self._replays, self._pool = replays, None
        self._calls, self.captured = Counter[Hashable](), dict[Hashable, DecodingStep]()

    def of(self, shape: Hashable, step: DecodingStep) -> DecodingStep:
        return partial(self._call, shape, step)

    def _call(self, shape: Hashable, step: DecodingStep) -> Tensor:
        self._calls[shape] += 1
        if self._replays and self._calls[shape] == 2:  # the first call has chosen its kernels, which a capture may not
            was_caching = torch.is_autocast_cache_enabled()
            torch.set_autocast_cache_enabled(False)  # a graph outlives the weights that autocast has cast
            try:
                self.captured[shape], self._pool = capture(step, self._pool)
            except RuntimeError as error:  # as when a mixture of experts reads its routing back
                self._replays = False
                notice_once(
                    f"This model cannot be captured as a CUDA graph, so sampling is slower: {first_line(error)}"
                )
            finally:
                torch.set_autocast_cache_enabled(was_caching)
        return self.captured.get(shape, step)()


def capture(step: DecodingStep, pool: Any) -> tuple[DecodingStep, Any]:
    """Nothing is computed yet. Graphs that never run at once share a `pool` of memory, which is returned too."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    try:
        with torch.cuda.graph(graph, pool=pool):
            hidden = step()
    finally:
        torch.cuda.set_stream(stream)  # a capture that fails at its end leaves its own in place

    def replay() -> Tensor:
        graph.replay()
        return hidden

    return replay, graph.pool()


def can_replay(device: torch.device) -> bool:
    """Whether CUDA graphs can be captured on this device, which must be the current one."""
    return device.type == "cuda" and (device.index or 0) == torch.cuda.current_device()
