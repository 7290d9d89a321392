"""Where PyTorch computes."""

import torch

from tiller.errors import TillerError, first_line


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise TillerError(f"--device {name} is not available ({first_line(error)[:120]}); try --device auto") from None
