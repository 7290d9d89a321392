"""Every random choice is a function of the seed, a purpose and the step, so a checkpoint needs no generator."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch


def derive_seed(seed: int, purpose: str, step: int = 0) -> int:
    """Make a seed for one purpose and step, unrelated to all others that come from the same `--seed`."""
    return int(np.random.SeedSequence([seed, step, *purpose.encode()]).generate_state(1)[0])


def seeded(seed: int, purpose: str, step: int = 0) -> "torch.Generator":
    """Make a PyTorch generator for one purpose and step."""
    import torch  # the labelling page needs seeds, and starts seconds sooner without this

    return torch.Generator().manual_seed(derive_seed(seed, purpose, step))


def random_numbers(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    """Make a NumPy generator for one purpose and step."""
    return np.random.default_rng(derive_seed(seed, purpose, step))
