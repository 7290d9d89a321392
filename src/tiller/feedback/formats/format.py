"""What it takes to read another tool's layout."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.mapping.names import METADATA_PREFIX

Cells = Mapping[str, Any]


def only_as_named(row: Row) -> Iterable[Row]:
    """No column is a verdict but those that the format or the user names."""
    yield with_answers(row, row.cells, {})


@dataclass(frozen=True)
class Format:
    """Another tool's layout of rows. `matches` says whether a row's cells are in it."""

    matches: Callable[[Cells], bool]
    unpack: Callable[[Row], Iterable[Row]] = only_as_named
    """From one of its rows to plain ones, each with one labeller's verdicts."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """As `--columns`, which overrides it."""
    values: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """As `--values`, for each column that holds codes."""
    unless_named: str = ""
    """A role. If the user names its column, the file is not read in this format."""


def has(*names: str) -> Callable[[Cells], bool]:
    return lambda cells: all(name in cells for name in names)


def with_answers(row: Row, context: Cells, answers: Cells, **stated: Any) -> Row:
    """A plain row in which the `context` can never be taken for a verdict. `stated` cells have their roles' names."""
    own = {**answers, **stated}
    taken = set(map(spelling, own))
    rest = {METADATA_PREFIX + name if spelling(name) in taken else name: value for name, value in context.items()}
    return Row(row.where, rest | own, None, row.in_table, frozenset(rest), frozenset(answers))


def without(cells: Cells, *names: str) -> dict[str, Any]:
    return {name: value for name, value in cells.items() if name not in names}
