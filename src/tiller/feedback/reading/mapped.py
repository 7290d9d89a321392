"""A source's rows, with the one mapping that gives their columns roles."""

from collections.abc import Iterable, Iterator
from typing import Any

from tiller.console import progress
from tiller.errors import TillerError, brief
from tiller.feedback.files.options import FileOptions
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.files.sheets.workbooks import Uncalculated
from tiller.feedback.files.sources import Rows, respelling
from tiller.feedback.formats.lossless import is_lossless
from tiller.feedback.formats.registry import FORMATS, recognise
from tiller.feedback.formats.sheet import SHEET
from tiller.feedback.mapping.advice import unread_parts
from tiller.feedback.mapping.metadata import as_metadata
from tiller.feedback.mapping.named import NamedColumns
from tiller.feedback.mapping.names import KNOWN, OBJECTIVE, RATING_PREFIX, SCALE
from tiller.feedback.mapping.roles import ColumnMapping, Layout
from tiller.feedback.mapping.survey import Survey, shape_of
from tiller.feedback.parsing.clips import gather_parts
from tiller.feedback.parsing.text import PROMPT
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import OVERALL


class Unpacker:
    """Turns a known format's rows into plain ones, and finds the columns that were named."""

    def __init__(self, rows: Iterable[Row], options: ReadOptions, files: FileOptions) -> None:
        self.format_name = recognise(rows, options.columns)
        self._format = FORMATS[self.format_name] if self.format_name else None
        columns, codes = (self._format.columns, self._format.values) if self._format else ({}, {})
        taken = set(map(spelling, [*options.columns.values(), *options.ignore]))
        columns = {role: column for role, column in columns.items() if spelling(column) not in taken} | dict(
            options.columns
        )
        self.named = NamedColumns(columns, options.ignore, files)
        in_use = set(map(spelling, self.named.columns.values()))
        own_codes = (own for column, own in codes.items() if column in in_use)
        self.values = {**next(own_codes, {}), **options.values}
        self._respell = respelling(KNOWN)

    def unpacked(self, row: Row) -> list[Row]:
        if not (self._format and self._format.matches(row.cells)):
            return [self._respell(row)]
        try:
            return [self._respell(each) for each in self._format.unpack(row)]
        except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
            raise row.error(f"this is not a whole row of {self.format_name} ({error!r})") from None

    def plain(self, row: Row) -> list[Row]:
        rows = [gather_parts(own) for each in self.unpacked(row) for own in self.named.rows(each, row)]
        for name, cell in (pair for each in rows if each.in_table for pair in each.cells.items()):
            if isinstance(cell, Uncalculated):
                advice = "open the workbook in a spreadsheet and save it, or leave the column out with --ignore"
                raise row.error(f"column {name!r} holds the formula {brief(str(cell))}, with no saved result; {advice}")
        return rows


class MappedRows:
    """A source's rows and their `mapping`. It reads the source once to decide that, and `rows` reads it again."""

    def __init__(self, rows: Rows, options: ReadOptions, files: FileOptions, summary: ReadSummary) -> None:
        self._rows = rows
        self._unpacker = unpacker = Unpacker(rows(), options, files)
        survey = Survey(self._surveyed())
        unpacker.named.require_found(summary.source, list(options.columns))
        self.mapping = ColumnMapping(survey, unpacker.named.columns, unpacker.values, options.purpose)
        summary.formats = [unpacker.format_name] if unpacker.format_name else list(self.mapping.layouts)
        self.is_tillers_own = FORMATS.get(unpacker.format_name or "") is SHEET
        summary.values, summary.left_out = unpacker.values, files.left_out
        summary.left_out |= dict.fromkeys(unread_parts(self.mapping))
        self._prompts = [
            name for name, role in self.mapping.used.items() if role in PROMPT and survey.columns[name].filled
        ]
        self.columns_by_role = {
            role.removeprefix(RATING_PREFIX): self.mapping.named.get(column, column)
            for column, role in self.mapping.used.items()
        }
        """A row's cells go by their roles, but the user knows them by these names."""
        summary.columns = {
            self.mapping.named.get(column, column).removeprefix(RATING_PREFIX): _as_typed(self.mapping.used[column])
            for column, content in survey.columns.items()
            if column in self.mapping.used
            and (content.filled or column in self.mapping.named)
            and column not in (SCALE, OBJECTIVE)
        }

    def rows(self) -> Iterator[Row]:
        """Yield plain rows, or those of a lossless export. A row that cannot be unpacked comes with its fault."""
        for row in self._rows():
            try:
                yield from [row] if row.fault or is_lossless(row) else self._unpacker.plain(row)
            except TillerError as error:
                yield Row(row.where, {}, str(error).removeprefix(f"{row.where}: "))

    def with_roles(self, row: Row) -> tuple[Layout | None, Row, dict[str, Any]]:
        """The row's layout, its cells under their roles' names, and the rest as metadata."""
        if row.fault:
            raise row.error(row.fault)
        roles = self.mapping.roles(shape_of(row))
        cells = {role: row.cells[column] for column, role in roles.columns.items() if row.cells.get(column) is not None}
        others = {name: value for name, value in row.cells.items() if name not in roles.columns}
        return roles.layout, Row(row.where, cells, None, row.in_table), as_metadata(others) if others else others

    def lacks_its_prompt(self, row: Row) -> bool:
        """Whether a table's row has an empty cell where other rows have their prompts."""
        return row.in_table and any(row.cells.get(name) == "" for name in self._prompts)

    def _surveyed(self) -> Iterator[Row]:
        with progress("reading the columns", None) as show:
            for count, row in enumerate(self.rows(), 1):
                if not row.fault and not is_lossless(row):
                    yield row
                if count % 5000 == 0:
                    show(count, "rows")


def _as_typed(role: str) -> str:
    """Spell a role as `--columns` takes it."""
    return "rating" if role == RATING_PREFIX + OVERALL else role.removeprefix(RATING_PREFIX)
