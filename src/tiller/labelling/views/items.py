"""An item as the routes send it."""

from typing import Any

from tiller.feedback.messages import as_fields, plain, request_of
from tiller.feedback.questions import Film
from tiller.feedback.records import Item, Reply
from tiller.labelling.views.traces import traces_of


def prompt_of(item: Item) -> dict[str, Any]:
    if not isinstance(item, Reply):
        return {"prompt": None}
    tools = request_of(item.prompt).get("tools")
    return {"prompt": plain(item.prompt), **({"tools": tools} if tools else {})}


def view_of(item: Item, film: Film | None) -> dict[str, Any]:
    if isinstance(item, Reply):
        return {
            "text": item.text,
            **as_fields(item.details),
            **({"earlier": plain(item.earlier)} if item.earlier else {}),
        }
    seen = {"film": film.layout} if film else {"traces": traces_of(item).tolist(), "size": item.observations[0].size}
    return {**seen, "steps": item.length, "ended": bool(item.terminated)}
