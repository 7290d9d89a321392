"""From what the page sends to a judgement."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from tiller.errors import TillerError
from tiller.feedback.messages import REASONING, as_fields, as_messages, as_text
from tiller.feedback.records import OVERALL, Clip, Item, Judgement, Reply, preference, wrong_turn_of

SCALE = 1, 5
MOST_STEERED = 5000
Actions = Annotated[list[Annotated[int, Field(ge=0, le=3)]], Field(max_length=MOST_STEERED)]


@dataclass(frozen=True)
class Steered:
    """Where a person's steering has led an agent: the `clip` so far, and whether its episode has `ended`."""

    clip: Clip
    picture: str
    """A data address of how the environment now looks."""
    legend: Mapping[str, Sequence[int]]
    ended: bool


Steer = Callable[[Mapping[str, Any], Clip, Sequence[int]], Steered]
"""From a question's context, a clip whose start is taken, and some actions, to where they lead."""


class Function(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    arguments: Annotated[str, Field(min_length=0)] = "{}"


class ToolCall(BaseModel):
    id: str | None = None
    type: Literal["function"] = "function"
    function: Function


class Answer(BaseModel):
    """What the page sends for one question. Positions count from 0, in the order that the page showed."""

    model_config = ConfigDict(extra="forbid")

    skip: bool = False
    winner: Literal["left", "right", "tie"] | None = None
    order: list[int] = []
    ratings: dict[str, Annotated[int, Field(ge=SCALE[0], le=SCALE[1])]] = {}
    label: Literal["good", "neutral", "bad"] | None = None
    text: Annotated[str, Field(min_length=0)] | None = None
    tool_calls: list[ToolCall] | None = None
    """All the calls of the reply as it should be. Without them, a correction keeps those that were shown."""
    actions: Actions = []
    wrong_turns: list[Annotated[int, Field(ge=1)] | None] = []
    """For each side, which of its conversation's messages went wrong, counting from 1."""


def as_judgement(
    kind: str, items: Sequence[Item], context: Mapping[str, Any], answer: Answer, steer: Steer
) -> Judgement[Item] | None:
    """Turn the page's answer into a judgement. A skipped comparison is "can't tell", and any other skip gives None."""
    first = items[0]
    if kind == "preference" and (answer.winner or answer.skip):
        return preference(first, items[1], {"left": 1.0, "right": 0.0, "tie": 0.5}.get(answer.winner or ""))
    if answer.skip:
        return None
    if kind == "ranking" and sorted(answer.order) == list(range(len(items))):
        return Judgement(kind, tuple(items[at] for at in answer.order), {})
    if kind == "rating" and answer.ratings and answer.ratings.keys() <= objectives(context).keys():
        return Judgement(kind, (first,), {"ratings": answer.ratings, "scale": list(SCALE)})
    if kind == "label" and answer.label:
        return Judgement(kind, (first,), {"label": answer.label})
    if kind == "critique" and answer.text and answer.text.strip():
        return Judgement(kind, (first,), {"text": answer.text})
    if kind in ("correction", "demonstration") and (own := _own_attempt(kind, first, context, answer, steer)):
        if kind == "correction" and changes_nothing(own, first):
            raise TillerError("a correction must change something; skip the question if nothing is wrong")
        return Judgement(kind, (own, first) if kind == "correction" else (own,), {})
    raise TillerError(f"this does not answer a question that asks for a {kind}")


def with_wrong_turns(judgement: Judgement[Item], shown: Sequence[Item], answer: Answer) -> Judgement[Item]:
    """Record the turns that the labeller marked as wrong, in the order of the judgement's own items."""
    if not any(answer.wrong_turns):
        return judgement
    if len(answer.wrong_turns) != len(shown):
        raise TillerError(f"wrong_turns should have an entry for each of the {len(shown)} sides")
    marks = {item.key: number for item, number in zip(shown, answer.wrong_turns, strict=True) if number}
    for item in (item for item in shown if item.key in marks):
        turns = (*as_messages(item.prompt), *item.turns) if isinstance(item, Reply) else ()
        if [turn.role for turn in turns[marks[item.key] - 1 :][:1]] != ["assistant"]:
            raise TillerError(f"message {marks[item.key]} is not a turn of the assistant")
    own = {
        wrong_turn_of(at, judgement): marks[item.key] for at, item in enumerate(judgement.items) if item.key in marks
    }
    return replace(judgement, metadata={**judgement.metadata, **own})


def with_context(judgement: Judgement[Item], context: Mapping[str, Any], order: Sequence[int]) -> Judgement[Item]:
    """Add to a judgement the other columns of its question's row, and in a blind review, which policy made which side.

    Args:
        order: For each side as it was shown, its index in the question.
    """
    judgement = replace(judgement, metadata={**context.get("metadata", {}), **judgement.metadata})
    if "review" not in context:
        return judgement
    claimed = context.get("claimed") and [context["claimed"][at] for at in order]
    review = {**context["review"], "sides": list(order), "claimed": claimed}
    return replace(judgement, value={**judgement.value, "review": review})


def changes_nothing(own: Item, shown: Item) -> bool:
    """Say whether a correction equals what was shown. Steps that only stop short of a clip's say nothing against it."""
    if isinstance(own, Clip) and isinstance(shown, Clip):
        return bool(own.actions.ravel().tolist() == shown.actions.ravel().tolist()[: own.length])
    return own.key == shown.key


def objectives(context: Mapping[str, Any]) -> dict[str, str]:
    """Return each objective that a question asks to rate, with its description. By default there is only `OVERALL`."""
    return dict(context.get("objectives") or {OVERALL: ""})


def _own_attempt(kind: str, shown: Item, context: Mapping[str, Any], answer: Answer, steer: Steer) -> Item | None:
    if not isinstance(shown, Reply):
        return steer(context, shown, answer.actions).clip if answer.actions else None
    if answer.text is None:
        return None
    details = as_fields(shown.details) if kind == "correction" else {}  # a demonstration shows none of the reply
    if answer.text != shown.text:
        details.pop("content", None)  # its parts hold the old text
    before = details.get("tool_calls", [])
    calls = before if answer.tool_calls is None else [call.model_dump(exclude_none=True) for call in answer.tool_calls]
    if calls != before:
        for call in calls:
            if call not in before:
                _require_arguments(**call["function"])
        kept = {name: value for name, value in details.items() if name not in (*REASONING, "tool_calls")}
        details = kept | ({"tool_calls": calls} if calls else {})  # the reasoning led to the old calls
    return replace(shown, text=answer.text, details=as_text(details))


def _require_arguments(name: str, arguments: str) -> None:
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(arguments), dict):
            return
    raise TillerError(f'the arguments of {name} should be a JSON object, such as {{"city": "Oslo"}}')
