"""A copy of a run's metrics for TensorBoard."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tiller.errors import TillerError


class EventLog:
    def __init__(self, folder: Path) -> None:
        if find_spec("tensorboard") is None:
            raise TillerError("--tensorboard needs: pip install tensorboard")
        self._folder = folder
        self._writer: Any = None

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            # A resumed run repeats the updates since its checkpoint, and the purge hides their first telling.
            self._writer = SummaryWriter(str(self._folder), purge_step=step, flush_secs=10)
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
