"""Matrix products for sampling on a CPU in float32.

A decoding step multiplies a few rows by every weight. BLAS spends as long rearranging a weight as using it, so the
sampler has oneDNN rearrange each weight once a rollout instead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

FEWEST_ROWS = 4
"""Below this, a product only streams the weight through memory, however it is arranged."""
SMALLEST_WEIGHT = 2**16


def prepared(weight: Tensor, bias: Tensor | None, rows: int) -> Callable[[Tensor], Tensor]:
    """x → x·Wᵀ + b, for repeated use without gradients on about `rows` rows."""
    if not _gains(weight, rows):
        return partial(linear, weight=weight, bias=bias)
    arranged = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, arranged, bias, "none", [], "")


@contextmanager
def prepared_layers(trunk: nn.Module, rows: int) -> Iterator[None]:
    """Within this block, the trunk's linear layers use `prepared` copies of their weights."""
    layers = [layer for layer in trunk.modules() if type(layer) in (nn.Linear, Conv1D) and "forward" not in vars(layer)]
    try:
        for layer in layers:
            weight, bias = layer.get_parameter("weight"), getattr(layer, "bias", None)
            if _gains(weight, rows):
                vars(layer)["forward"] = prepared(weight.T if isinstance(layer, Conv1D) else weight, bias, rows)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _gains(weight: Tensor, rows: int) -> bool:
    on_x86 = weight.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    usable = (
        weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and torch.backends.mkldnn.is_available()
    )
    return on_x86 and usable and rows >= FEWEST_ROWS and weight.numel() >= SMALLEST_WEIGHT
