"""The judgements in a row whose columns have their roles' names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from tiller.errors import brief
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.mapping.names import RATING_PREFIX, UNJUDGED, objective_name
from tiller.feedback.mapping.roles import ColumnMapping, Layout
from tiller.feedback.messages import as_messages
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.clips import clip_from, is_clip, is_step, read_clip
from tiller.feedback.parsing.text import read_pair, read_reply, reply_in, stated_prompt
from tiller.feedback.records import JUDGED_TURNS, Clip, Item, Judgement, Reply, preference, rating

NO_CORRECTION = re.compile(
    r"(true|false|yes|no|same|ok(ay)?|fine|unchanged|as_is|lgtm|(looks|all)_(good|fine|ok)|not_(needed|required|necessary)"
    r"|(no|none|nothing)(_(to|changes?|edits?|corrections?|fix|needed|required|necessary|made|correct))+)[.!]?"
)


@dataclass
class RowReader:
    """Reads rows by one file's `mapping`. Recordings are looked for in `folder`, and `decimal` is the decimal mark."""

    mapping: ColumnMapping
    folder: Path
    decimal: str | None

    @property
    def _keeps_unjudged(self) -> bool:
        return self.mapping.purpose == "items"

    def read(self, layout: Layout, row: Row, metadata: dict[str, Any]) -> list[Judgement[Any]]:
        """No judgements means an unanswered question. A cell that turns out to be no verdict is put in `metadata`."""
        match layout:
            case "chosen and rejected":
                return self._chosen_and_rejected(row)
            case "two sides and a winner":
                return self._two_sides(row, metadata)
            case "rankings, best first":
                return self._ranking(row)
        return self._one_item(row, metadata)

    def _chosen_and_rejected(self, row: Row) -> list[Judgement[Any]]:
        if row.in_table and row.cells.get("chosen") == row.cells.get("rejected") == "":
            return []
        if "rejected" in row.cells and _holds_an_item(row, "chosen"):
            return [preference(_item_in(row, "chosen"), _item_in(row, "rejected"), 1.0, self._strength(row))]
        sides = {name: _alternatives(row.cells[name]) for name in ("chosen", "rejected") if name in row.cells}
        rows = (row.with_cells({**row.cells, **dict(zip(sides, own, strict=True))}) for own in product(*sides.values()))
        pairs = (read_pair(each).items for each in rows)
        return [preference(chosen, rejected, 1.0, self._strength(row)) for chosen, rejected in pairs]

    def _two_sides(self, row: Row, metadata: Mapping[str, Any]) -> list[Judgement[Any]]:
        if "response_a" not in row.cells or "response_b" not in row.cells:
            raise row.missing("both 'response_a' and 'response_b'")
        given = row.cells.get("winner")
        verdict = self.mapping.codes.meaning(given, "winner")
        if cells.is_gap(verdict) and not self._keeps_unjudged:
            return []
        first, second = _item_in(row, "response_a"), _item_in(row, "response_b")
        if cells.is_gap(verdict):
            return [Judgement(UNJUDGED, (first, second), {})]
        word = cells.word(verdict)
        if verdict is given:
            word = self.mapping.side_codes.get(word) or (
                word if word in cells.WINNERS else _side_of_model(word, metadata)
            )
        wins, objective = cells.first_wins(row, "winner", word), str(row.cells.get("objective", ""))
        return [preference(first, second, wins, self._strength(row), objective)]

    def _ranking(self, row: Row) -> list[Judgement[Any]]:
        name = "ranking" if "ranking" in row.cells else "responses"
        if cells.is_gap(row.cells[name]):
            return []
        entries = row.structure(name)
        fewest, wanted = (2, "at least two replies, best first") if name == "ranking" else (1, "replies")
        if not isinstance(entries, list) or len(entries) < fewest or all(isinstance(entry, int) for entry in entries):
            raise row.bad_cell(name, f"should list {wanted}, not {brief(entries)}")
        items = tuple(_item_in(Row(row.where, {**row.cells, name: entry}), name) for entry in entries)
        return [Judgement("ranking" if name == "ranking" else UNJUDGED, items, {})]

    def _one_item(self, row: Row, metadata: dict[str, Any]) -> list[Judgement[Any]]:
        """A row about one item may say several things of it."""
        found: list[Judgement[Any]] = []
        if row.cells.keys() & {"response", "messages", "text", "clip", "actions"} or is_step(row):
            item = _read_item(row)
            found = self._verdicts(row, item, metadata)
            is_blank = row.in_table and not item.length
            is_an_example = self.mapping.purpose == "examples" and not self.mapping.has_verdicts
            if (self.mapping.holds_demonstrations or is_an_example) and not (is_blank and not self._keeps_unjudged):
                return [_demonstration(row, item, "response")]
            if not found and self._keeps_unjudged and not (is_blank and "demonstration" in row.cells):
                found = [Judgement(UNJUDGED, (item,), {})]
        if not cells.is_gap(row.cells.get("demonstration")):
            found.append(_demonstration(row, _item_in(row, "demonstration"), "demonstration"))
        return found

    def _verdicts(self, row: Row, item: Item, metadata: dict[str, Any]) -> list[Judgement[Any]]:
        found: list[Judgement[Any]] = []
        given, critique = _label_and_critique(row, self.mapping)
        if not cells.is_gap(given):
            label = cells.label(row, "label", cells.word(given), self.mapping.signed_labels)
            found.append(Judgement("label", (item,), {"label": label}))
        if not cells.is_gap(row.cells.get("correction")):
            if corrected := _correction(row, item):
                found.append(Judgement("correction", (corrected, item), {}))
            else:
                metadata["correction"] = row.cells["correction"]
        if ratings := self._ratings(row):
            found.append(rating(item, ratings))
        if not cells.is_gap(critique):
            found.append(Judgement("critique", (item,), {"text": row.text("critique")}))
        elif row.filled("recording"):
            path = self.folder / row.text("recording").strip()
            found.append(Judgement("critique", (item,), {"recording": str(path)}))
        return found

    def _ratings(self, row: Row) -> dict[str, float]:
        nested = row.structure("ratings") if row.filled("ratings") else {}
        if not isinstance(nested, Mapping):
            raise row.bad_cell("ratings", f"should map objectives to numbers, not {brief(nested)}")
        own = {
            name.removeprefix(RATING_PREFIX): cell for name, cell in row.cells.items() if name.startswith(RATING_PREFIX)
        }
        given = Row(
            row.where, {name: self.mapping.codes.meaning(cell, "rating") for name, cell in {**nested, **own}.items()}
        )
        return {
            row.checked(objective_name(name), "ratings"): cells.rating_in(
                given, name, self.decimal, self.mapping.has_one_top
            )
            for name, cell in given.cells.items()
            if not cells.is_gap(cell)
        }

    def _strength(self, row: Row) -> float:
        if cells.is_gap(given := row.cells.get("strength")):
            return 0.0
        word = cells.word(given)
        return (
            float(cells.STRENGTHS[word]) if word in cells.STRENGTHS else cells.rating_in(row, "strength", self.decimal)
        )


def _alternatives(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) and all(isinstance(each, str | list) for each in cell) else [cell]


def _label_and_critique(row: Row, mapping: ColumnMapping) -> tuple[Any, Any]:
    """A column of feedback may hold a bare thumb in one row and words in the next."""
    label, critique = mapping.codes.meaning(row.cells.get("label"), "label"), row.cells.get("critique")
    if cells.is_gap(label) and mapping.critiques_hold_labels and cells.word(critique) in cells.THUMBS:
        return critique, None
    return label, critique


def _item_in(row: Row, name: str) -> Item:
    if not _holds_an_item(row, name):
        return reply_in(row, name, stated_prompt(row))
    cell = row.cells[name]
    return cell if isinstance(cell, Reply | Clip) else clip_from(row, row.structure(name))


def _side_of_model(winner: str, metadata: Mapping[str, Any]) -> str:
    """A winner may be the name of the model that wrote it."""
    models = {spelling(name): cells.word(value) for name, value in metadata.items()}
    sides = [
        side
        for side, number in (("a", 1), ("b", 2))
        if winner in (models.get(f"model_{side}"), models.get(f"model_{number}"))
    ]
    return sides[0] if len(sides) == 1 and not cells.is_number(winner) else winner


def _holds_an_item(row: Row, name: str) -> bool:
    """Whether a cell is a clip, or a reply that a known format has already read."""
    cell = row.cells.get(name)
    if isinstance(cell, str):  # beside a prompt, JSON with "actions" is a model's reply
        return "observations" in cell and not row.cells.get("prompt") and is_clip(row.structure(name))
    return isinstance(cell, Reply | Clip) or is_clip(cell)


def _read_item(row: Row) -> Item:
    if isinstance(row.cells.get("clip"), Clip):
        return _item_in(row, "clip")
    if "response" in row.cells:
        return _item_in(row, "response")
    return read_reply(row) if row.cells.keys() & {"messages", "text"} else read_clip(row)


def _correction(row: Row, original: Item) -> Item | None:
    """None where the cell only says whether there was one. "No" can correct "Yes", but not a sentence."""
    cell = row.cells["correction"]
    if isinstance(original, Clip) or isinstance(cell, Reply):
        return _item_in(row, "correction")
    word, answers_yes_or_no = cells.word(cell), cells.word(original.text.rstrip(".")) in cells.YES_OR_NO
    is_remark = isinstance(cell, bool) or NO_CORRECTION.fullmatch(word)
    if is_remark and not (answers_yes_or_no and word in cells.YES_OR_NO and cell not in (True, False, "TRUE", "FALSE")):
        return None
    corrected = reply_in(
        row,
        "correction",
        original.prompt if "messages" in row.cells and "response" not in row.cells else stated_prompt(row),
    )
    return None if corrected == original else corrected


def _demonstration(row: Row, item: Item, column: str) -> Judgement[Any]:
    """Replies within a prompt's own column are context, and no part of what was shown."""
    given = column in row.cells and not isinstance(row.cells[column], Reply | Clip) and "instruction" not in row.cells
    if isinstance(item, Reply) and given and not isinstance(item.prompt, str):
        context = as_messages(stated_prompt(row) or ())
        if any(turn.role == "assistant" for turn in context):
            turns = max(1, len(item.prompt) + 1 - len(context))
            return Judgement("demonstration", (item,), {}, metadata={JUDGED_TURNS: turns})
    return Judgement("demonstration", (item,), {})
