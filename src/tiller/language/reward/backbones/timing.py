"""Saying beforehand how long a pass of a model will take."""

import time
from functools import cache

import torch

from tiller.console import notice
from tiller.language.models.compute import Compute

EFFICIENCY = {torch.float32: 0.65, torch.bfloat16: 0.45}
"""A transformer's arithmetic runs at about this share of a bare matrix product's speed."""
SECONDS_WORTH_A_WORD = 10
TOO_LITTLE_TO_TIME = 1e11


def announce(work: str, operations: float, compute: Compute) -> None:
    """Tell the user how long this `work` of so many floating-point `operations` should take, unless it is quick."""
    if operations > TOO_LITTLE_TO_TIME:
        seconds = operations / (EFFICIENCY[compute.dtype] * _operations_a_second(compute.device, compute.dtype))
        if seconds >= SECONDS_WORTH_A_WORD:
            notice(f"{work} should take about {duration(seconds)}.")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


@cache
def _operations_a_second(device: torch.device, dtype: torch.dtype) -> float:
    side, repeats = 768 if device.type == "cpu" else 4096, 8
    matrix = torch.ones(side, side, device=device, dtype=dtype)

    def multiply() -> float:
        return float(torch.nn.functional.linear(matrix, matrix)[0, 0])  # reading a number waits for a GPU

    multiply()
    began = time.perf_counter()
    for _ in range(repeats):
        multiply()
    return 2 * side**3 * repeats / (time.perf_counter() - began)
