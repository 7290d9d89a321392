"""A decoding step as a CUDA graph: one launch in place of a thousand."""

from collections.abc import Callable

import torch
from torch import Tensor

from tiller.console import notice_once
from tiller.errors import first_line

Step = Callable[[Tensor, Tensor], Tensor]


def as_cuda_graph(step: Step) -> Step:
    """`step` must keep its shapes, and all its state in tensors. Each result is overwritten by the next."""
    calls = 0
    later = step

    def call(tokens: Tensor, live: Tensor) -> Tensor:
        nonlocal calls, later
        calls += 1
        if calls == 2 and tokens.is_cuda:  # the first call has chosen its kernels, which a capture may not do
            later = _capture(step, tokens.clone(), live.clone())
        return later(tokens, live)

    return call


def _capture(step: Step, tokens: Tensor, live: Tensor) -> Step:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(tokens.device)
    try:
        with torch.cuda.device(tokens.device), torch.cuda.graph(graph):
            hidden = step(tokens, live)
    except RuntimeError as error:  # as when a mixture of experts reads its routing back
        torch.cuda.set_stream(stream)  # a capture that fails at its end leaves its own in place
        notice_once(f"This model cannot be captured as a CUDA graph, so sampling is slower: {first_line(error)}")
        return step

    def replay(new_tokens: Tensor, new_live: Tensor) -> Tensor:
        tokens.copy_(new_tokens)
        live.copy_(new_live)
        graph.replay()
        return hidden

    return replay
