"""What a judge needs of the model behind it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tiller.judging.instructions import ModelRequest


@dataclass(frozen=True)
class Completion:
    text: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    failure: str = ""
    """Why this request got no whole answer, as when it is too long. The `text` then means nothing."""
    is_filtered: bool = False
    """The failure is that a content filter refused it."""
    requests: int = 1
    """How many it took."""


class Backend(Protocol):
    @property
    def identity(self) -> object:
        """All that decides an answer, besides the request."""

    def complete(self, requests: Sequence[ModelRequest]) -> Generator[tuple[int, Completion]]:
        """Each request's place with its answer, in the order that they come."""
