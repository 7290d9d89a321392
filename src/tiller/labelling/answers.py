"""From what the page sends to a judgement."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tiller.errors import TillerError
from tiller.feedback.records import OVERALL, Clip, Item, Judgement, Reply, preference

SCALE = 1, 5
MOST_STEERED = 5000
Actions = Annotated[list[Annotated[int, Field(ge=0, le=3)]], Field(max_length=MOST_STEERED)]


@dataclass(frozen=True)
class Steered:
    clip: Clip
    picture: str
    """A data address of how the environment now looks."""
    legend: Mapping[str, Sequence[int]]
    ended: bool


Steer = Callable[[Mapping[str, Any], Clip, Sequence[int]], Steered]
"""From a question's context, a clip whose start is taken, and some actions, to where they lead."""


class Answer(BaseModel):
    """Positions count from 0, in the order that the page showed."""

    model_config = ConfigDict(extra="forbid")

    skip: bool = False
    winner: Literal["left", "right", "tie"] | None = None
    order: list[int] = []
    ratings: dict[str, Annotated[int, Field(ge=SCALE[0], le=SCALE[1])]] = {}
    label: Literal["good", "neutral", "bad"] | None = None
    text: Annotated[str, Field(min_length=0)] | None = None
    actions: Actions = []


def as_judgement(
    kind: str, items: Sequence[Item], context: Mapping[str, Any], answer: Answer, steer: Steer
) -> Judgement[Item] | None:
    """A skipped comparison is stored as "can't tell". Any other skip gives no judgement."""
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
    if kind in ("correction", "demonstration") and (own := _own_attempt(first, context, answer, steer)):
        if kind == "correction" and own.key == first.key:
            raise TillerError("a correction must change something; skip the question if nothing is wrong")
        return Judgement(kind, (own, first) if kind == "correction" else (own,), {})
    raise TillerError(f"this does not answer a question that asks for a {kind}")


def with_context(judgement: Judgement[Item], context: Mapping[str, Any], order: Sequence[int]) -> Judgement[Item]:
    """An answer keeps the other columns of its question's row. In a blind review, it records which policy made which
    side. `order` is that in which they were shown."""
    judgement = replace(judgement, metadata={**context.get("metadata", {}), **judgement.metadata})
    if "review" not in context:
        return judgement
    claimed = context.get("claimed") and [context["claimed"][at] for at in order]
    review = {**context["review"], "sides": list(order), "claimed": claimed}
    return replace(judgement, value={**judgement.value, "review": review})


def objectives(context: Mapping[str, Any]) -> dict[str, str]:
    return dict(context.get("objectives") or {OVERALL: ""})


def _own_attempt(shown: Item, context: Mapping[str, Any], answer: Answer, steer: Steer) -> Item | None:
    if isinstance(shown, Reply):
        return None if answer.text is None else replace(shown, text=answer.text)
    return steer(context, shown, answer.actions).clip if answer.actions else None
