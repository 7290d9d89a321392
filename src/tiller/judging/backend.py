"""What a judging model needs of the server or local model behind it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tiller.judging.instructions import ModelRequest


@dataclass(frozen=True)
class Completion:
    """A backend's answer to one request, with the tokens that it took, or the reason why there is none."""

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
    """A language model that answers requests, such as one behind an endpoint or one that is loaded here."""

    @property
    def identity(self) -> object:
        """A JSON value of all that decides an answer besides the request. Saved answers are filed under it."""

    def complete(self, requests: Sequence[ModelRequest]) -> Generator[tuple[int, Completion]]:
        """Yield each request's index with its answer, in the order that they come.

        A failure of one request is a `Completion` with its `failure`. One that would hit them all raises `RewardError`.
        """
