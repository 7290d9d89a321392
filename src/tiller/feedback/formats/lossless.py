"""Tiller's lossless export: a judgement a line."""

from collections.abc import Mapping
from typing import Any

from tiller.errors import brief
from tiller.feedback.files.rows import Row
from tiller.feedback.parsing.cells import LARGEST_RATING
from tiller.feedback.parsing.clips import clip_from, is_clip
from tiller.feedback.parsing.text import exact_reply
from tiller.feedback.records import ITEMS_JUDGED, Judgement, Origin

FORMAT = 2
MARK = "tiller_feedback"


def as_lossless(judgement: Judgement[Any]) -> dict[str, Any]:
    """Return a judgement as a line of the lossless export holds it, which `from_lossless` reads back exactly."""
    items = [item.as_json() for item in judgement.items]
    return {
        MARK: FORMAT,
        "kind": judgement.kind,
        "items": items,
        "value": judgement.value,
        "origin": vars(judgement.origin),
        **({"metadata": judgement.metadata} if judgement.metadata else {}),
    }


def is_lossless(row: Row) -> bool:
    return MARK in row.cells


def from_lossless(row: Row) -> Judgement[Any]:
    require_known_format(row, MARK)
    try:
        kind, value = row.cells["kind"], dict(row.cells["value"])
        items = tuple(clip_from(row, each) if is_clip(each) else exact_reply(row, each) for each in row.cells["items"])
        origin = Origin(**{name: str(part) for name, part in row.cells.get("origin", {}).items()})
        fewest, most = ITEMS_JUDGED[kind]
        if fewest <= len(items) <= most and len({type(item) for item in items}) == 1 and _is_whole(kind, value):
            return Judgement(kind, items, value, origin, row.where, dict(row.cells.get("metadata") or {}))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        pass
    raise row.error(f"is not a whole judgement: {brief(dict(row.cells), 200)}")


def require_known_format(row: Row, mark: str) -> None:
    if row.filled(mark) and row.number(mark) > FORMAT:
        raise row.error(f"has format {row.cells[mark]}, and this Tiller reads up to {FORMAT}; upgrade Tiller")


def _is_whole(kind: str, value: Mapping[str, Any]) -> bool:
    numbers = [*value.get("ratings", {}).values(), value.get("strength", 0), *value.get("scale", ())]
    needs = {
        "preference": value.get("first_wins", "") in (0, 0.5, 1, None) and isinstance(value.get("objective", ""), str),
        "rating": bool(value.get("ratings")),
        "label": value.get("label") in ("good", "neutral", "bad"),
        "critique": isinstance(value.get("text"), str),
    }
    return needs.get(kind, True) and all(abs(number) <= LARGEST_RATING for number in numbers)
