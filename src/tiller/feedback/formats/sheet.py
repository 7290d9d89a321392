"""Tiller's export for a spreadsheet, which comes back exactly."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.formats.format import Format, has
from tiller.feedback.formats.lossless import FORMAT, require_known_format
from tiller.feedback.mapping.names import KNOWN, METADATA_PREFIX, OBJECTIVE, RATING_PREFIX, SCALE
from tiller.feedback.messages import Prompt, plain, request_of
from tiller.feedback.parsing.cells import Verbatim
from tiller.feedback.parsing.clips import clip_from, is_clip
from tiller.feedback.parsing.conversations import looks_like_messages, read_messages
from tiller.feedback.parsing.text import exact_reply
from tiller.feedback.records import Item, Judgement, Reply, verdict_of

MARK, JSON_COLUMNS = "tiller_sheet", "tiller_json"
"""The second lists the row's cells that hold JSON, so that a reply which only looks like it stays text."""
FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r", "\n", "'"
COLUMNS = (
    *("kind", "prompt", "response_a", "response_b", "winner", "strength", "ranking", "response", "clip", "label"),
    *("critique", "correction", "demonstration", "labeller", "given_by", "time", "source", "licence", MARK),
    *(JSON_COLUMNS, SCALE, OBJECTIVE),
)
ITEM_COLUMNS = {
    "preference": ("response_a", "response_b"),
    "correction": ("correction", "response"),
    "demonstration": ("demonstration",),
    "ranking": (),
}
"""The other kinds have a response, or for an agent, a clip."""


def sheet_header(objectives: Sequence[str], fields: Sequence[str]) -> list[str]:
    return [*COLUMNS, *(_as_text(RATING_PREFIX + name) for name in objectives), *map(_field_column, fields)]


def as_sheet_row(judgement: Judgement[Any]) -> dict[str, Any]:
    items, value, first = judgement.items, judgement.value, judgement.items[0]
    is_simple = all(
        isinstance(item, Reply) and item.prompt == first.prompt and not item.details and not request_of(item.prompt)
        for item in items
    )
    contents = [item.text if is_simple else item.as_json() for item in items]
    cells: dict[str, Any] = {"prompt": plain(first.prompt)} if is_simple else {}
    names = ITEM_COLUMNS.get(judgement.kind, ("response",))
    cells |= {
        "clip" if name == "response" and not isinstance(first, Reply) else name: each
        for name, each in zip(names, contents, strict=False)
    }
    cells |= {"ranking": contents} if judgement.kind == "ranking" else {}
    cells |= {_field_column(name): cell for name, cell in judgement.metadata.items()}
    structured = [name for name, cell in cells.items() if not isinstance(cell, str)]
    cells |= {name: json.dumps(cells[name], ensure_ascii=False) for name in structured}

    cells |= {"kind": judgement.kind, **vars(judgement.origin), MARK: FORMAT, JSON_COLUMNS: json.dumps(structured)}
    cells |= {"winner": verdict_of(judgement)} if judgement.kind == "preference" else {}
    cells |= {"strength": value.get("strength"), "label": value.get("label"), "critique": value.get("text")}
    cells[OBJECTIVE] = value.get("objective")
    cells |= {RATING_PREFIX + name: number for name, number in value.get("ratings", {}).items()}
    cells |= {SCALE: json.dumps(value["scale"])} if "scale" in value else {}
    return {name: _as_text(cell) for name, cell in cells.items()}


def _field_column(name: str) -> str:
    is_taken = (
        spelling(name) in (*KNOWN, *COLUMNS)
        or name != name.strip()
        or name.startswith((RATING_PREFIX, METADATA_PREFIX))
    )
    return METADATA_PREFIX + name if is_taken or not name or _as_text(name) != name else name


def _as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading quote mark, which `import` takes off again."""
    is_formula = isinstance(cell, str) and (
        cell.startswith(FORMULA_STARTS) or cell.lstrip().startswith(FORMULA_STARTS[:4])
    )
    return f"'{cell}" if is_formula else cell


def _unpack(row: Row) -> Iterator[Row]:
    """An empty cell is an empty reply only in the columns of the row's own kind."""
    require_known_format(row, MARK)
    kind, listed = row.cells.get("kind"), row.filled(JSON_COLUMNS)
    own = {*ITEM_COLUMNS.get(str(kind), ("response",)), *(["critique"] if kind == "critique" else [])}
    own -= {"response"} if row.filled("clip") else set()
    cells = {
        name: cell.removeprefix("'") if isinstance(cell, str) else cell
        for name, cell in row.cells.items()
        if (cell != "" or name in own) and name not in (MARK, JSON_COLUMNS, "kind", "source")
        if not (kind == "critique" and name.startswith(RATING_PREFIX))
    }
    structured = row.structure(listed) if listed else [name for name, cell in cells.items() if _looks_packed(cell)]
    cells |= {name: _from_json(cells[name]) for name in structured if name in cells}

    prompt = cells.pop("prompt", "")
    prompt = read_messages(row, "prompt", prompt) if isinstance(prompt, list) else str(prompt)
    for name in cells.keys() & {"response_a", "response_b", "response", "clip", "correction", "demonstration"}:
        cells[name] = _item(row, prompt, cells[name])
    if "ranking" in cells:
        cells["ranking"] = [_item(row, prompt, entry) for entry in parse_structure(cells["ranking"])]
    if kind == "critique":
        cells["critique"] = Verbatim(cells["critique"])
    others = {
        name: cells.pop(name) for name in list(cells) if name not in COLUMNS and not name.startswith(RATING_PREFIX)
    }
    if row.filled(MARK) and row.number(MARK) == 1:  # it had no metadata, so a further column is the user's own
        cells, others = cells | others, {}
    yield Row(row.where, others | cells, context=frozenset(others))


def _from_json(cell: Any) -> Any:
    """A cell that has been typed over since may no longer be JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(cell)
    return cell


def _looks_packed(cell: Any) -> bool:
    """Guess whether a cell holds JSON, for format 1, which did not list such cells."""
    content = parse_structure(cell)
    return looks_like_messages(content) or is_clip(content)


def _item(row: Row, prompt: Prompt, content: Any) -> Item:
    if is_clip(content):
        return clip_from(row, content)
    if isinstance(content, dict):
        return exact_reply(row, content)
    if isinstance(content, list):
        return Reply.ending(read_messages(row, "response", content))
    return Reply(prompt, Row(row.where, {"response": content}).text("response"))


SHEET = Format(has(MARK), _unpack)
