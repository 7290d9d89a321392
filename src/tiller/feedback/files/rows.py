"""A row of a user's file, and the values in its cells."""

import math
import re
import shlex
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tiller.errors import TillerError, brief
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.sheets.number_formats import underlying

LONGEST_NAME = 200


class BadCell(TillerError):
    """A fault in one cell. It keeps its parts, so that it can be told again under the column's name in the file.

    Args:
        where: The place of the cell's row.
        column: The cell's name in that row, which may be its role.
        problem: The rest of a sentence that starts with the column.
        advice: What to do, in which `{}` stands for the column as the user would type it.
    """

    def __init__(self, where: str, column: str, problem: str, advice: str = "") -> None:
        super().__init__(where, column, problem, advice)

    def __str__(self) -> str:
        where, column, problem, advice = self.args
        return f"{where}: column {column!r} {problem}" + (
            f"; {advice.format(shlex.quote(str(column)))}" if advice else ""
        )

    def renamed(self, columns: Mapping[str, str]) -> "BadCell":
        where, column, *rest = self.args
        return BadCell(where, columns.get(column, column), *rest)


@dataclass(slots=True)
class Row:
    """One row of a source: its `cells` by column, and `where` it is, such as "votes.csv, row 2", for messages."""

    where: str
    cells: Mapping[str, Any]
    fault: str | None = None
    """Why the row could not be read at all."""
    in_table: bool = False
    """A table can hold a list only as text, and cannot tell an empty text from none."""
    context: frozenset[str] = frozenset()
    """Columns that are known to hold no verdict, such as the data of a labelling tool's task."""
    answers: frozenset[str] = frozenset()
    """Columns that are known to hold answers to a labelling tool's questions."""
    is_split: bool = False
    """Whether it was split from a row that lists several labellers, replies or turns."""

    @property
    def is_a_question(self) -> bool:
        """Whether it was put to a labeller. With no verdict it is then unanswered, and is no demonstration."""
        return self.is_split or bool(self.context)

    def with_cells(self, cells: Mapping[str, Any]) -> "Row":
        return Row(self.where, cells, self.fault, self.in_table, self.context, self.answers, self.is_split)

    def error(self, problem: str) -> TillerError:
        return TillerError(f"{self.where}: {problem}")

    def bad_cell(self, column: str, problem: str, advice: str = "") -> BadCell:
        return BadCell(self.where, column, problem, advice)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this row in a fault that comes to light later."""
        try:
            yield
        except TillerError as error:
            raise self.error(str(error)) from None

    def find(self, *names: str) -> str | None:
        """The first of these columns that the row has a value in. An empty cell yields to a filled one."""
        if self.fault:
            raise self.error(self.fault)
        empty = None
        for name in filter(self.cells.__contains__, names):
            if (value := self.cells[name]) is not None:
                if value != "":
                    return name
                empty = empty or name
        return empty

    def filled(self, *names: str) -> str | None:
        """Return the column that `find` gives, unless its cell is blank."""
        name = self.find(*names)
        return name if name and not (isinstance(value := self.cells[name], str) and not value.strip()) else None

    def missing(self, wanted: str) -> TillerError:
        present = [name for name, value in self.cells.items() if value is not None]
        return self.error(f"needs {wanted}, but has only the columns {brief(present, 200)}")

    def text(self, name: str) -> str:
        value = self.cells[name]
        if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
            raise self.bad_cell(name, f"should be text, not {brief(value)}")
        return self.checked(value[:] if isinstance(value, str) else str(value), name)

    def number(self, name: str) -> float:
        value = underlying(self.cells[name])
        if isinstance(value, str):
            value = unicodedata.normalize("NFKC", value).replace(",", ".").replace("−", "-")
        with suppress(ValueError, TypeError, OverflowError):
            if math.isfinite(number := float(value)):
                return number
        raise self.bad_cell(name, f"should be a number of ordinary size, not {brief(self.cells[name])}")

    def structure(self, name: str) -> Any:
        """The cell's value, with a list or an object that a spreadsheet holds as text unpacked."""
        return parse_structure(self.cells[name])

    def checked(self, text: str, name: str) -> str:
        try:
            text.isascii() or text.encode()
        except UnicodeEncodeError as error:
            raise self.bad_cell(name, f"holds half a character ({text[error.start]!a})", "remove it") from None
        return text


def spelling(name: object) -> str:
    """Normalise a name for comparison, so that "Response A" and "response-a" are both "response_a"."""
    text = str(name)
    return _spelling(text) if len(text) <= LONGEST_NAME else text


@lru_cache(4096)
def _spelling(name: str) -> str:
    return re.sub(r"[\s\-_]+", "_", unicodedata.normalize("NFKC", name).strip().lower())
