"""What a judge needs of the model behind it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tiller.judging.instructions import Request


@dataclass(frozen=True)
class Completion:
    text: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    refusal: str = ""
    """Why this one request got no answer, as when it is too long."""


class Backend(Protocol):
    @property
    def identity(self) -> object:
        """All that decides an answer, besides the request."""

    def complete(self, requests: Sequence[Request]) -> Generator[tuple[int, Completion]]:
        """Each request's place with its answer, in the order that they come."""
