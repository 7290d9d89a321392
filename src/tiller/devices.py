"""Where PyTorch computes."""

import torch

from tiller import ranks
from tiller.errors import TillerError, first_line


def choose_device(name: str) -> torch.device:
    """The ranks of a torchrun job have no way to exchange tensors that lie on MPS."""
    if name == "auto":
        takes_mps = torch.backends.mps.is_available() and ranks.count == 1
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if takes_mps else "cpu")
    if name.startswith("mps") and ranks.count > 1:
        raise TillerError("torchrun's processes cannot share work on MPS; run one process, or give --device cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise TillerError(f"--device {name} is not available ({first_line(error)[:120]}); try --device auto") from None
