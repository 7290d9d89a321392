"""Which examples go together, as a function of the seed and the step, so that a resumed run needs no cursor."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

import torch

from tiller.training.seeds import seeded

T = TypeVar("T")


@lru_cache(maxsize=4)
def shuffled(count: int, seed: int, epoch: int) -> list[int]:
    """Return the numbers below `count` in this epoch's order. The list is cached, so do not change it."""
    return torch.randperm(count, generator=seeded(seed, "order", epoch)).tolist()


def cycle(count: int, batch_size: int, seed: int, step: int) -> list[int]:
    """The `step`-th batch of an endless stream that visits all `count` examples before it repeats one."""
    positions = range(step * batch_size, (step + 1) * batch_size)
    return [shuffled(count, seed, position // count)[position % count] for position in positions]


def micro_batches(
    examples: Iterable[T], parts: Callable[[T], Mapping[Hashable, int]], budget: float, padded: bool = False
) -> list[list[T]]:
    """Cut `examples`, in order, into runs that cost at most `budget`; an example that costs more runs alone.

    `parts` gives an example's pieces with their costs. A piece that neighbours share, such as a prompt, counts once.
    If they will be `padded`, every piece costs as much as the run's largest, so the examples are sorted by size.
    """
    sized = [(example, parts(example)) for example in examples]
    if padded:
        sized.sort(key=lambda each: -max(each[1].values()))
    batches: list[list[T]] = []
    counted: set[Hashable] = set()
    spent = least = 0
    for example, pieces in sized:
        cost = sum(max(size, least) for piece, size in pieces.items() if piece not in counted)
        if not batches or (cost and spent + cost > budget):
            batches.append([])
            least = max(pieces.values()) if padded else 0
            counted, spent, cost = set(), 0, sum(max(size, least) for size in pieces.values())
        batches[-1].append(example)
        counted.update(pieces)
        spent += cost
    return batches
