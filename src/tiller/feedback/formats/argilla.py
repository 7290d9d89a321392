"""Argilla's records: nested or flat in version 2, and as version 1 gave them. A suggestion is kept as metadata."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tiller.console import notice_once
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.formats.format import Cells, Format, with_answers, without
from tiller.feedback.parsing.cells import Written

ArgillaResponse = tuple[str, Any, Any, Any]
"""The question, the user, their answer and its status."""
WORDS_IN_A_CHOICE = 3
PENDING = (
    "This export does not mark drafts, so the answers of records that are still pending are left out. To keep those "
    "that were submitted, export with to_datasets() or to_list(flatten=True)."
)


def _is_record(cells: Cells) -> bool:
    is_nested = isinstance(cells.get("fields"), dict) and isinstance(cells.get("responses"), dict)
    return is_nested or any(name.endswith((".responses.users", "-suggestion-metadata")) for name in cells)


def _record(row: Row) -> Iterator[Row]:
    cells = row.cells
    if isinstance(cells.get("fields"), dict):
        suggested = {f"{name}.suggestion": each["value"] for name, each in (cells.get("suggestions") or {}).items()}
        context = without(cells, "fields", "responses", "suggestions", "vectors") | cells["fields"] | suggested
        responses = _listed(cells["responses"])
        if cells.get("status") == "pending" and any(status is None for *_, status in _listed(cells["responses"])):
            notice_once(PENDING)
            responses = (each for each in responses if each[3] is not None)
    elif questions := [name.removesuffix(".responses.users") for name in cells if name.endswith(".responses.users")]:
        context = {name: value for name, value in cells.items() if ".responses" not in name}
        responses = _flat(row, questions)
    else:
        questions = [
            name.removesuffix("-suggestion-metadata") for name in cells if name.endswith("-suggestion-metadata")
        ]
        context = without(cells, *questions)
        responses = _listed({name: parse_structure(cells.get(name)) for name in questions})
    by_user: dict[Any, dict[str, Any]] = {}
    for question, user, answer, status in responses:
        own = by_user.setdefault(user, {})
        if status in (None, "submitted") and answer is not None:
            own |= _answer(question, answer, context)
    for user, answers in by_user.items() or [(None, {})]:
        yield with_answers(row, context, answers, labeller=user)


def _listed(responses: Cells) -> Iterator[ArgillaResponse]:
    for question, given in responses.items():
        for each in _entries(given or []):
            yield question, each.get("user_id"), each.get("value"), each.get("status")


def _flat(row: Row, questions: Iterable[str]) -> Iterator[ArgillaResponse]:
    for question in questions:
        users, answers, statuses = (
            parse_structure(row.cells.get(f"{question}.responses{part}")) or [] for part in (".users", "", ".status")
        )
        for user, answer, status in zip(users, answers, statuses or [None] * len(users), strict=True):
            yield question, user, answer, status


def _entries(value: Any) -> list[Any]:
    """`datasets` may turn a list of objects into an object of lists."""
    if isinstance(value, Mapping):
        return [dict(zip(value, parts, strict=True)) for parts in zip(*value.values(), strict=True)]
    return list(value)


def _answer(question: str, answer: Any, fields: Cells) -> dict[str, Any]:
    """An export does not give a question's type. A ranking lists fields, and anything long is free text."""
    if isinstance(answer, str):
        return {question: Written(answer) if len(answer.split()) > WORDS_IN_A_CHOICE else answer}
    entries = _entries(answer) if isinstance(answer, list | dict) else []
    if entries and all(isinstance(each, dict) and each.get("rank") is not None for each in entries):
        if len({each["rank"] for each in entries}) < len(entries):  # a ranking here has no ties
            return {question: "tie" if len(entries) == 2 else answer}
        entries = [each["value"] for each in sorted(entries, key=lambda each: each["rank"])]
    texts = {spelling(name): text for name, text in fields.items()}
    if len(entries) < 2 or not all(isinstance(each, str) and spelling(each) in texts for each in entries):
        return {question: answer}
    return {question: entries[0]} if len(entries) == 2 else {"ranking": [texts[spelling(each)] for each in entries]}


ARGILLA = Format(_is_record, _record)
