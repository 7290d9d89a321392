"""What the run loop needs of anything that it trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Update:
    metrics: Mapping[str, float]
    samples: Sequence[Mapping[str, Any]] = ()
    last: bool = False
    done: int | None = None
    """Progress so far, where the total is not counted in updates."""
    untimed: float = 0.0
    """Seconds that went on something other than training."""
    failure: str = ""
    """Why the run must stop, once this update is saved."""


class Learner(Protocol):
    """PPO, Q-learning and supervised training are all learners, and so share run folders and checkpoints."""

    def update(self, step: int) -> Update | None:
        """None means that it is waiting, and should be asked again."""

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...
