"""Training moves most weights by less than half a step of bfloat16. These keep such moves from being rounded away."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from tiller.training.shards import local

Rounding = Callable[[Tensor, torch.dtype], Tensor]
NUMBERS_AT_ONCE = 2**22
STEP = 2**16
"""Between neighbouring numbers of bfloat16, when their float32 bits are read as an integer."""


def to_nearest(weight: Tensor, dtype: torch.dtype) -> Tensor:
    return weight.detach().to("cpu", dtype if weight.is_floating_point() else weight.dtype).contiguous()


def at_random(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Each number goes up or down at random, so that it keeps its expectation."""
    weight, generator = weight.detach().cpu().contiguous(), torch.Generator().manual_seed(weight.numel())
    result = to_nearest(weight, dtype)
    if weight.dtype.itemsize <= result.dtype.itemsize:
        return result
    for exact, near in zip(*(each.view(-1).split(NUMBERS_AT_ONCE) for each in (weight, result)), strict=True):
        error = exact - near
        other = near.nextafter(torch.full_like(near, torch.inf).copysign(error.to(dtype)))
        moves = torch.rand(len(exact), generator=generator) * (other.float() - near).abs() < error.abs()
        near.copy_(other.where(moves, near))
    return result


def dither(weights: Iterable[Tensor]) -> None:
    """Move each float32 weight that came from bfloat16 to a random place among the numbers that round to it.

    Otherwise passes in bfloat16 would see nothing of the first updates, and then all of them at once. Now each update
    carries its share of the weights over to their next number.
    """
    for number, weight in enumerate(weights):
        bits = local(weight).detach().view(torch.int32)
        generator = torch.Generator(bits.device).manual_seed(number)
        for part in bits.split(max(1, NUMBERS_AT_ONCE * len(bits) // max(bits.numel(), 1))) if bits.dim() else ():
            noise = torch.empty_like(part).random_(1 - STEP // 2, STEP // 2, generator=generator)
            part += noise * ((part & (STEP - 1) == 0) & (part.view(torch.float32) != 0))
