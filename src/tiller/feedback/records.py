"""Items, which are judged, and judgements about them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple


class Message(NamedTuple):
    role: str
    content: str


Prompt = str | tuple[Message, ...]


def plain(prompt: Prompt) -> str | list[dict[str, str]]:
    """A prompt as JSON, chat templates and reward functions take it."""
    return prompt if isinstance(prompt, str) else [message._asdict() for message in prompt]


def as_messages(prompt: Prompt) -> tuple[Message, ...]:
    return (Message("user", prompt),) if isinstance(prompt, str) else prompt


def content_key(content: object) -> str:
    return hashlib.blake2b(json.dumps(content).encode(), digest_size=16).hexdigest()


@dataclass(frozen=True)
class Reply:
    prompt: Prompt
    text: str

    @cached_property
    def key(self) -> str:
        return content_key([self.prompt, self.text])

    @cached_property
    def family(self) -> str:
        """Items of one family are too alike to be on both sides of a split."""
        return content_key(self.prompt) if self.prompt else self.key

    @property
    def length(self) -> int:
        return len(self.text)


Item = Reply


@dataclass(frozen=True)
class Judgement:
    """A "preference" has two items, and its value holds `first_wins` (1, ½ or 0) and perhaps a `strength`."""

    kind: str
    items: tuple[Item, ...]
    value: Mapping[str, Any]
    where: str = field(default="", compare=False)


def preference(first: Item, second: Item, first_wins: float = 1.0, strength: float = 0.0, where: str = "") -> Judgement:
    value = {"first_wins": first_wins, **({"strength": strength} if strength else {})}
    return Judgement("preference", (first, second), value, where)
