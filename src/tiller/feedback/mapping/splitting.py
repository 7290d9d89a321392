"""One row that holds the verdicts of several labellers, or on several replies or turns, as a row for each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tiller.feedback.files.rows import Row
from tiller.feedback.mapping.names import LABELLER, LICENCE, METADATA_PREFIX, TIME

TERMS = *LABELLER, *TIME, *LICENCE, "given_by"


def one_row_a_labeller(row: Row, roles: Sequence[str], columns: Mapping[str, Sequence[str]]) -> list[Row]:
    """The cells of these `roles` are lists of verdicts. Without a list of labellers, each is named by its column."""
    listed = next((name for name in LABELLER if isinstance(row.cells.get(name), list)), None)
    shared = {
        METADATA_PREFIX + name if name in LABELLER else name: value
        for name, value in row.cells.items()
        if name not in (*roles, listed)
    }
    verdicts: dict[Any, dict[str, Any]] = {}
    for role in roles:
        names = row.cells[listed] if listed else columns.get(role, [""] * len(row.cells[role]))
        if len(names) != len(row.cells[role]):
            raise row.error(f"has {len(row.cells[role])} answers for {len(names)} labellers")
        for at, (labeller, value) in enumerate(zip(names, row.cells[role], strict=True)):
            verdicts.setdefault((at, str(labeller)), {"labeller": labeller})[role] = value
    return _rows(row, shared, list(verdicts.values()))


def one_row_an_entry(row: Row, listed: Sequence[str], verdicts: Sequence[str]) -> list[Row]:
    """The cells of the `listed` roles go together by their places. Each of the `verdicts` must be among them."""
    count = len(row.cells[listed[0]])
    for role in *listed, *verdicts:
        if role not in listed or len(row.cells[role]) != count:
            raise row.error(f"has {count} of {listed[0]}, but not as many in column {role.rpartition(':')[2]!r}")
    shared = {name: value for name, value in row.cells.items() if name not in listed}
    return _rows(row, shared, [{name: row.cells[name][at] for name in listed} for at in range(count)])


def one_row_a_turn(row: Row, conversation: str, fields: Mapping[str, Callable[[Any], Any]]) -> list[Row]:
    """`fields` finds each role's value in a message. The conversation is cut after each reply that has a verdict."""
    turns = row.structure(conversation)
    own = [{role: find(turn) for role, find in fields.items()} for turn in turns]
    judged = [
        {conversation: turns[: at + 1], **found}
        for at, found in enumerate(own)
        if any(value is not None for role, value in found.items() if role not in TERMS)
    ]
    shared = {name: value for name, value in row.cells.items() if name not in (conversation, *fields)}
    return _rows(row, shared, judged)


def _rows(row: Row, shared: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]) -> list[Row]:
    """A verdict in a shared column is not each part's own. With no parts, the row is one unanswered question."""
    context = frozenset(name for name in shared if name not in TERMS or name in row.context)
    every = ({**shared, **own} for own in parts or [{}])
    return [Row(row.where, cells, None, row.in_table, context, row.answers, is_split=True) for cells in every]
