"""Behaviour to be judged, and questions about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.records import Item


@dataclass(frozen=True)
class Film:
    """A clip's frames, side by side in one JPEG picture."""

    sheet: bytes
    frames: int
    across: int
    frames_a_second: float
    stride: int | None = None
    """Steps from one frame to the next. The last frame shows the end, however soon that comes."""
    legend: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The colour of each thing in the picture."""

    @property
    def layout(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "sheet"}


@dataclass(frozen=True)
class Behaviour:
    """A reply or clip that a teacher could be asked about, with what is needed to show it or to simulate an answer."""

    item: Item
    film: Film | None = None
    true_rewards: Sequence[float] = ()
    """The task's own reward for each step. This and the fields below are for simulations, and are never stored."""
    true_ratings: Mapping[str, float] = field(default_factory=dict)
    """The total of that reward by objective, if it has several."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The rest of its prompt's row, for a reward function."""
    is_rare: bool = False
    """Whether it is unlike the rest of its draw. An ensemble may well agree about such a thing, and be wrong."""
    is_whole: bool = False
    """Whether it is a whole episode in a draw that also has clips."""


@dataclass(frozen=True)
class Question:
    """What a teacher is asked: a `kind` of judgement, such as "preference", about the behaviour that is `shown`."""

    kind: str
    shown: tuple[Behaviour, ...]
    context: Mapping[str, Any] = field(default_factory=dict)
    """The "objectives" to rate, the "grid" to steer in, or a blind review's "sides" and "claimed" rewards."""


Groups = Sequence[Sequence[Behaviour]]
"""Only behaviour within a group can be compared, such as the replies to one prompt."""
StepRewards = Sequence[float]
"""The reward for each step of a clip. A reply is one step."""
RewardOf = Callable[[Sequence[Behaviour]], Sequence[StepRewards]]
"""A reward that behaviour can be put to, such as a simulated teacher's."""


STEERED = "correction", "demonstration"
"""To answer these about an agent, a person steers it. The source's `context` holds the rules, if it has any."""


ITEMS_SHOWN = {"preference": 2, "ranking": 4}
"""The other kinds show one."""


def read_guidelines(given: str | Path | None) -> str:
    """Return the text of `--guidelines`, which is the name of a text file or the words themselves."""
    guidelines = str(given or "")
    if guidelines.lower().endswith((".txt", ".md")) or Path(guidelines).is_absolute():
        try:
            guidelines = Path(guidelines).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise TillerError(f"cannot read the guidelines {guidelines} as UTF-8 text: {error}") from None
    return guidelines
