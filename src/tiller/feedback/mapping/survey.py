"""What a whole file's columns hold. A first pass gathers this, so that no row is read by a guess."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.options import MAX_COLUMNS
from tiller.feedback.files.rows import Row
from tiller.feedback.files.sheets.number_formats import underlying
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.dates import day_comes_first
from tiller.feedback.records import Reply

MOST_VALUES = MOST_SHAPES = 1000
DEEPEST_PATH, LONGEST_PARSED = 3, 200_000
HAS_A_NOTATION = re.compile(r"\s*[+\-−]?(\d+[.,/ ]|\d\d?-\d)")
"""It spares ids and ISO dates a closer look."""
Shape = tuple[tuple[str, ...], frozenset[str]]
"""The columns that a row has, and those of them that are known to hold no verdict."""


@dataclass
class Column:
    """What one column holds. Its cached properties are for use once every cell has been added."""

    filled: int = 0
    values: dict[Any, int] = field(default_factory=dict)
    """How often each short value occurs, for the first `MOST_VALUES` different ones and any in a new notation."""
    others: int = 0
    """How many cells hold a long text or a structure."""
    inner_paths: dict[str, None] = field(default_factory=dict)
    """The paths to what is filled within its objects."""
    is_answer: bool = False
    is_written: bool = False
    """Whether a labelling tool says that it is free text."""
    holds_items: bool = False
    """Whether its cells bring their own prompts, as transcripts and a known format's replies do."""
    _notations: set[tuple[object, ...]] = field(default_factory=set)

    def add(self, value: Any) -> None:
        is_text = isinstance(value, str)
        if is_text and len(value) > cells.LONGEST_WORD:
            self.others += 1
            self.holds_items |= value.startswith("\n\nHuman:")
        elif is_text and value in self.values:
            self.values[value] += 1
        elif not isinstance(value, str | int | float):
            self.others += 1
            self.holds_items |= isinstance(value, Reply)
            self._look_inside(value)
        elif len(self.values) < MOST_VALUES or (isinstance(value, str) and self._is_in_a_new_notation(value)):
            if cells.is_gap(value):
                return
            short = str(value) if isinstance(value, bool) else underlying(value)
            self.values[short] = self.values.get(short, 0) + 1
        self.filled += 1
        if is_text:
            self.is_written |= isinstance(value, cells.Written)
            if value.startswith(("[", "{")) and len(value) <= LONGEST_PARSED:
                self._look_inside(parse_structure(value))

    @cached_property
    def words(self) -> set[str]:
        return set(map(cells.word, self.values))

    @cached_property
    def numbers(self) -> list[float]:
        """In the order in which they first occur. A comma counts as a decimal mark, which is near enough here."""
        texts = (cells.word(value) for value in self.values if cells.is_number(value))
        return [float(re.sub(r"[.,](?=.*[.,])", "", text).replace(",", ".").replace("_", "-")) for text in texts]

    @cached_property
    def is_numeric(self) -> bool:
        numeric = sum(count for value, count in self.values.items() if cells.is_number(value))
        return numeric > 0 and 2 * numeric >= sum(self.values.values()) + self.others

    @property
    def counts_rows(self) -> bool:
        """Whether it runs 1, 2, 3, with no repeat."""
        in_order = all(later == earlier + 1 for earlier, later in pairwise(self.numbers))
        return len(self.numbers) > 1 and self.numbers[0] in (0, 1) and in_order and max(self.values.values()) == 1

    def holds_only(self, words: Iterable[str]) -> bool:
        return bool(self.words) and not self.others and self.words <= set(words)

    def _is_in_a_new_notation(self, text: str) -> bool:
        """One cell, however late, can settle a whole file's order of day and month, decimal mark or top rating."""
        if not HAS_A_NOTATION.match(text) or len(self._notations) >= MOST_VALUES:
            return False
        out_of = cells.OUT_OF.fullmatch(text)
        notation = day_comes_first([text]), cells.is_number(text) and cells.decimal_mark(text), out_of and out_of[2]
        is_new = notation not in self._notations
        self._notations.add(notation)
        return is_new

    def _look_inside(self, value: Any, path: str = "") -> None:
        if path.count(".") >= DEEPEST_PATH or len(self.inner_paths) > MOST_VALUES:
            return
        if isinstance(value, list) and value and isinstance(value[0], dict):
            for entry in value:
                self._look_inside(entry, f"{path}[*]")
        elif isinstance(value, dict):
            for name, inner in value.items():
                if inner is not None and name not in ("content", "tool_calls", "tools"):
                    self.inner_paths[f"{path}.{name}"] = None
                    if isinstance(inner, list | dict):
                        self._look_inside(inner, f"{path}.{name}")


class Survey:
    """The `columns` of some rows, and their `shapes`.

    A file with many optional columns has countless shapes. After `MOST_SHAPES`, only one with a new column is kept,
    and at most as many again.
    """

    def __init__(self, rows: Iterable[Row]) -> None:
        columns: dict[str, Column] = defaultdict(Column)
        self.shapes: dict[Shape, None] = {}
        self.has_questions = False
        for row in rows:
            has_a_new_column = False
            for name, value in row.cells.items():
                column = columns[name]
                if value is not None:
                    was_empty = not column.filled
                    column.add(value)
                    has_a_new_column |= was_empty and column.filled > 0
            for name in row.answers:
                columns[name].is_answer = True
            self.has_questions |= row.is_a_question
            if len(self.shapes) < (2 * MOST_SHAPES if has_a_new_column else MOST_SHAPES):
                self.shapes[shape_of(row)] = None
            if len(columns) > MAX_COLUMNS:
                raise row.error(f"the file has more than the limit of {MAX_COLUMNS:,} columns")
        self.columns: Mapping[str, Column] = dict(columns)

    def stand_together(self, first: str, second: str) -> bool:
        """Whether some row has both, and they could have the same role: a task's data is no rival to an answer."""
        shapes = (context for names, context in self.shapes if first in names and second in names)
        return any((first in context) == (second in context) for context in shapes)


def shape_of(row: Row) -> Shape:
    return tuple([name for name, value in row.cells.items() if value is not None]), row.context
