"""Items, which are judged, and judgements about them."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import combinations, takewhile
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tiller.feedback.arrays import packed_as_text
from tiller.feedback.messages import (
    REQUEST,
    SILENCE,
    Message,
    Prompt,
    as_columns,
    as_fields,
    as_messages,
    hashed_form,
    with_request,
)

OVERALL = "overall"
"""The name of a rating of the whole, and of the one objective of a model that has no others."""
JUDGED_TURNS = "judged_turns"
"""In metadata: how many messages at the end of a conversation are judged, where the earlier ones are mere context."""
MODEL_LABELLING = "tiller label"
"""The source of what a judging model said of a store's questions."""
UNSURE = "unsure"
"""In metadata: a judging model's two orders disagreed, or its label is neutral."""


_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def content_key(content: object) -> str:
    """Hash a JSON value to 32 hexadecimal digits, whatever the order of its keys."""
    return _digest(_canonical(content))


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def prompt_key(prompt: Prompt) -> str:
    """Hash a prompt, as stores and runs identify it."""
    return content_key(hashed_form(prompt))


@dataclass(frozen=True)
class Reply:
    """A prompt and what the assistant said to it. A text with no prompt has an empty one."""

    prompt: Prompt
    text: str
    details: str = ""
    """Those of its message, such as tool calls."""
    earlier: tuple[Message, ...] = ()
    """Turns between the prompt and the text that are judged with it; see `parted`."""

    @classmethod
    def ending(cls, conversation: tuple[Message, ...]) -> "Reply":
        """Make the last turn of a conversation the reply, and the rest its prompt."""
        return cls(conversation[:-1] or "", conversation[-1].content, conversation[-1].details)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Reply":
        prompt = content["prompt"]
        if not isinstance(prompt, str):
            prompt = tuple(map(Message.from_json, prompt))
        last = Message.from_json({"role": "assistant", "content": content["reply"], **content})
        request = {name: content[name] for name in REQUEST if name in content}
        return cls(with_request(prompt, request), last.content, last.details)

    @cached_property
    def key(self) -> str:
        """The hash by which a store identifies it."""
        if self.is_plain:  # the same key as below, without building its parts
            return _digest(f"[{_canonical(self.prompt)}, {_canonical(self.text)}]")
        more = [self.details, self.earlier] if self.details or self.earlier else []
        return content_key([hashed_form(self.prompt), self.text, *more])

    @cached_property
    def family(self) -> str:
        """A key that replies to one prompt share. They are too alike to be on both sides of a held-out split."""
        return prompt_key(as_episode(self).prompt) if self.prompt else self.key

    @property
    def is_plain(self) -> bool:
        """Whether it is two strings and no more."""
        return isinstance(self.prompt, str) and not self.details

    @property
    def turns(self) -> tuple[Message, ...]:
        return *self.earlier, Message("assistant", self.text, self.details)

    @property
    def messages(self) -> tuple[Message, ...]:
        """Its turns, without a `SILENCE` at their end."""
        return self.earlier if self.earlier and self.turns[-1] == SILENCE else self.turns

    @property
    def in_words(self) -> str:
        """All that the assistant says in it, tool calls too."""
        if not self.details and not self.earlier:
            return self.text
        return "\n\n".join(turn.in_words for turn in self.messages if turn.role == "assistant")

    @property
    def transcript(self) -> str:
        """All its turns as one text, with what the tools and the user said in between."""
        said = (f"{turn.role.capitalize()}: " * (turn.role != "assistant") + turn.in_words for turn in self.messages)
        return "\n\n".join(said)

    @property
    def length(self) -> int:
        return len(self.in_words)

    def as_json(self) -> dict[str, Any]:
        prompt = (*as_messages(self.prompt), *self.earlier) if self.earlier else self.prompt
        return {**as_columns(prompt), "reply": self.text, **as_fields(self.details)}


@dataclass(frozen=True)
class Video:
    """What one camera saw of a clip, in seconds of a file. With no `end`, it is the rest of the file."""

    path: str
    start: float = 0.0
    end: float | None = None
    share: tuple[float, float] = (0.0, 1.0)
    """The part of that stretch which is left after a cut."""

    def cut(self, first: float, last: float) -> "Video":
        low, high = self.share
        return replace(self, share=(low + first * (high - low), low + last * (high - low)))


@dataclass(frozen=True, eq=False)
class Clip:
    """One or more consecutive steps in an environment.

    Attributes:
        observations: `[steps + 1, ...]`, with what the last action led to.
        actions: `[steps, ...]`.
        terminated: Whether the last observation is a terminal state.
    """

    observations: NDArray[Any]
    actions: NDArray[Any]
    terminated: bool = False
    episode: str = ""
    """Names the episode that the clip was cut from, if other clips may be from it too."""
    videos: tuple[Video, ...] = ()
    """For people to watch. They are no part of what the clip is, and a store keeps only the film made from them."""

    @cached_property
    def key(self) -> str:
        if not self.has_images:
            return content_key(self.as_json())
        pixels = hashlib.blake2b(self.observations.tobytes()).hexdigest()
        return content_key(
            [pixels, self.observations.shape, _flat(self.actions).tolist(), self.terminated, self.episode]
        )

    @property
    def family(self) -> str:
        """A key that clips of one episode share. They are too alike to be on both sides of a held-out split."""
        return self.episode or self.key

    @property
    def length(self) -> int:
        return len(self.actions)

    @property
    def has_images(self) -> bool:
        """Whether the observations hold pixels. Beside other numbers, pixels are part of a long vector of float32."""
        seen = self.observations
        is_long = seen[0].size >= FEWEST_PIXELS and seen.dtype in (np.uint8, np.float32)
        return bool(is_long or (seen.ndim > 2 and seen.dtype == np.uint8))

    def cut(self, steps: range) -> "Clip":
        start, stop = steps.start, steps.stop
        videos = tuple(each.cut(start / self.length, stop / self.length) for each in self.videos)
        ends = self.terminated and stop == self.length
        return Clip(self.observations[start : stop + 1].copy(), self.actions[start:stop], ends, self.family, videos)

    def as_vectors(self) -> "Clip":
        """Flatten each observation and action to a vector, as reward models and agents take them."""
        seen = self.observations.reshape(self.length + 1, -1) if self.has_images else _flat(self.observations)
        return replace(self, observations=seen, actions=_flat(self.actions))

    def as_json(self) -> dict[str, Any]:
        seen = packed_as_text(self.observations) if self.has_images else _flat(self.observations).tolist()
        steps = {"observations": seen, "actions": _flat(self.actions).tolist()}
        return {**steps, "terminated": self.terminated, "episode": self.episode}


FEWEST_PIXELS = 256


def _flat(steps: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(steps, float).reshape(len(steps), math.prod(np.shape(steps)[1:]))


Item = Reply | Clip
ITEMS_JUDGED = {
    "preference": (2, 2),
    "ranking": (2, math.inf),
    "rating": (1, 1),
    "label": (1, 1),
    "critique": (1, 1),
    "correction": (2, 2),
    "demonstration": (1, 1),
}
"""Each kind of judgement, with the fewest and the most items that it is about."""
T = TypeVar("T", bound=Item)


@dataclass(frozen=True)
class Origin:
    """Who gave a judgement, when, and on what terms."""

    labeller: str = ""
    given_by: str = "person"
    """Or "model", or "simulation"."""
    time: str = ""
    source: str = ""
    licence: str = ""


@dataclass(frozen=True)
class Judgement(Generic[T]):
    """One piece of feedback.

    Attributes:
        kind: A key of `ITEMS_JUDGED`.
        items: The replies or clips that it is about. A ranking has the best first, and a correction has the corrected
            item before the original.
        value: What was said, such as "first_wins", "ratings", "label" or "text"; see docs/feedback.md.
        origin: Who gave it, when, and on what terms.
        where: Its place in a file or store, for messages.
    """

    kind: str
    items: tuple[T, ...]
    value: Mapping[str, Any]
    origin: Origin = Origin()
    where: str = field(default="", compare=False)
    metadata: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The other columns of its row."""

    @property
    def families(self) -> list[str]:
        """The families of its items. A demonstration's later items are mere negatives, which many share."""
        return [item.family for item in self.items[: 1 if self.kind == "demonstration" else None]]


def preference(
    first: T, second: T, first_wins: float | None = 1.0, strength: float = 0.0, objective: str = ""
) -> Judgement[T]:
    """Make the judgement that compares two items.

    Args:
        first_wins: 1 or 0, ½ for a tie, or None where the labeller could not tell.
        strength: How clearly the winner is better, or 0 if that was not said.
        objective: The one respect in which they were compared, if it was not on the whole.
    """
    more = {name: given for name, given in (("strength", strength), ("objective", objective)) if given}
    value = {"first_wins": first_wins, **more}
    return Judgement("preference", (first, second), value)


def as_meant(judgement: Judgement[T]) -> Judgement[T]:
    """Turn the tie that earlier releases stored where a judging model contradicted itself into "can't tell"."""
    was_made_a_tie = judgement.value.get("first_wins") == 0.5 and judgement.origin.given_by == "model"
    if was_made_a_tie and str(judgement.metadata.get(UNSURE)).lower() == "true":  # a spreadsheet gives it as text
        return replace(judgement, value={**judgement.value, "first_wins": None})
    return judgement


def rating(item: T, ratings: Mapping[str, float]) -> Judgement[T]:
    """Make the judgement that gives an item a number for each named objective."""
    return Judgement("rating", (item,), {"ratings": dict(ratings)})


def objectives_in(judgement: Judgement[Any]) -> list[str]:
    """Name the objectives that a judgement is about, which is `OVERALL` if it names none."""
    return list(judgement.value.get("ratings") or [judgement.value.get("objective", OVERALL)])


def winners_and_losers(judgement: Judgement[T]) -> list[tuple[T, T]]:
    """List each (better, worse) pair that a judgement implies. Ties and preferences in one objective give none."""
    items = judgement.items
    if judgement.kind == "preference":
        wins = None if "objective" in judgement.value else judgement.value["first_wins"]
        return [] if wins in (0.5, None) else [(items[0], items[1]) if wins > 0.5 else (items[1], items[0])]
    if judgement.kind == "ranking":
        return list(combinations(items, 2))
    return [(items[0], other) for other in items[1:] if judgement.kind in ("correction", "demonstration")]


def from_where_they_part(judgement: Judgement[Reply]) -> Judgement[Reply]:
    """Apply `parted` to a judgement's items, unless it states which turns were judged."""
    items = judgement.items if JUDGED_TURNS in judgement.metadata else parted(judgement.items)
    return judgement if items is judgement.items else replace(judgement, items=items)


def parted(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Split compared conversations where they first differ, so that every reply from there on is compared.

    Returns:
        Replies with the common opening as their prompt, and the turns after it in `earlier`. Clips, and replies that
        already share a prompt or that differ first in a user's turn, come back as they are.
    """
    is_a_chat = any(isinstance(item, Reply) and not isinstance(item.prompt, str) for item in items)
    if not is_a_chat or not all(item.prompt for item in items):
        return items
    # A reply that calls a tool makes a string prompt a conversation, so the other replies' must become one too.
    prompts = [as_messages(item.prompt) for item in items]
    if prompts != [item.prompt for item in items]:
        items = tuple(replace(item, prompt=prompt) for item, prompt in zip(items, prompts, strict=True))
    if len(set(prompts)) == 1:
        return items
    shared = prompts[0][: sum(1 for _ in takewhile(lambda turns: len(set(turns)) == 1, zip(*prompts, strict=False)))]
    apart = tuple(replace(item, prompt=shared, earlier=item.prompt[len(shared) :]) for item in items)
    return apart if shared and all(item.turns[0].role == "assistant" for item in apart) else items


def as_episode(reply: Reply) -> Reply:
    """Move the tool calls and results since the user last spoke from a reply's prompt into its `earlier` turns."""
    prompt = reply.prompt
    if isinstance(prompt, str) or not prompt or prompt[-1].role != "tool":
        return reply
    start = 1 + max((at for at, turn in enumerate(prompt) if turn.role == "user"), default=len(prompt))
    if start >= len(prompt) or prompt[start].role != "assistant":
        return reply
    return replace(reply, prompt=prompt[:start], earlier=(*prompt[start:], *reply.earlier))


def as_stored(item: T) -> T:
    """Put a reply's `earlier` turns back in its prompt, so that a store holds a conversation in one form."""
    if isinstance(item, Reply) and item.earlier:
        return replace(item, prompt=(*as_messages(item.prompt), *item.earlier), earlier=())
    return item


def context_turns(judgement: Judgement[Reply]) -> int:
    """Count the opening turns that a judgement of one reply is not about. By default they end with the user's last."""
    prompt = as_messages(judgement.items[0].prompt)
    if isinstance(turns := judgement.metadata.get(JUDGED_TURNS), int):
        return len(prompt) + 1 - turns
    return 1 + max((at for at, turn in enumerate(prompt) if turn.role == "user"), default=-1)


def wrong_turn_of(item: int, judgement: Judgement[Any]) -> str:
    """Return the metadata key for the number, from 1, of the message at which the item in this place went wrong."""
    return f"wrong_turn_{item + 1}" if len(judgement.items) > 1 else "wrong_turn"


def verdict_of(judgement: Judgement[Any]) -> str:
    """The answer in a word, for the kinds that have few."""
    if judgement.kind == "preference":
        return {1: "A", 0: "B", 0.5: "tie", None: "can't tell"}[judgement.value["first_wins"]]
    return str(judgement.value.get("label", ""))


@lru_cache(4096)
def tidy_name(name: str) -> str:
    """Normalise the spaces and accents of a name, and keep its letter case."""
    return " ".join(unicodedata.normalize("NFC", name).split())


@lru_cache(4096)
def labeller_key(name: str) -> str:
    """Return a key that is the same for every way of typing one labeller's name."""
    return tidy_name(unicodedata.normalize("NFKC", name)).casefold()
