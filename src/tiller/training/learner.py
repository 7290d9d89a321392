"""What the run loop needs of anything that it trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Update:
    """What a learner reports after one update."""

    metrics: Mapping[str, float]
    """The numbers to log in `metrics.jsonl`."""
    samples: Sequence[Mapping[str, Any]] = ()
    """Examples of the policy's behaviour, to log in `samples.jsonl`."""
    last: bool = False
    """Whether training should end here, before its budget is spent."""
    done: int | None = None
    """Progress so far, where the total is not counted in updates."""
    untimed: float = 0.0
    """Seconds that went on something other than training."""
    failure: str = ""
    """Why the run must stop, once this update is saved."""


class Learner(Protocol):
    """Anything that `runner.train` can train, one update at a time.

    PPO, Q-learning and supervised training are all learners, and so share run folders and checkpoints.
    """

    def update(self, step: int) -> Update | None:
        """Make one update.

        Args:
            step: How many updates came before. Random choices should depend only on this and the seed, so that a
                resumed run repeats them.

        Returns:
            What to log, or None if the learner is waiting for answers and should be called again with the same `step`.
        """

    def state_dict(self) -> Mapping[str, Any]:
        """Return all that a resumed run needs, as tensors and JSON values in nested dictionaries and lists."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned. Its tensors come back on the CPU, and tuples as lists."""
