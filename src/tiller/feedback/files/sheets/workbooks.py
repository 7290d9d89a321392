"""Excel workbooks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from tiller.errors import TillerError, brief, first_line
from tiller.feedback.files.options import ARCHIVE_FAULTS, FileOptions, require_small_archive
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.files.sheets.headers import RECORDS_SEARCHED, is_blank, merits
from tiller.feedback.files.sheets.number_formats import shown
from tiller.feedback.files.sheets.tables import SheetRow, leave_out_title, under_header

NAMES_THAT_SHOW_FEEDBACK = 2
WIDEST_MERGE = 256
Merge = tuple[int, int, int, int]
"""The first column and row, and the last, from 1."""


class Uncalculated(str):
    """A formula whose result the file does not hold, as when a program wrote it."""


@dataclass(frozen=True)
class Sheet:
    title: str
    is_hidden: bool
    above: list[Any]
    header: SheetRow
    rest: Iterator[SheetRow]

    @property
    def names(self) -> set[str]:
        return {spelling(cell) for cell in self.header[1] if not is_blank(cell)}


def read_workbook(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    try:
        require_small_archive(file, name)
        sheets = list(_sheets(file, name, options))
        chosen = _named(sheets, options.sheets, name) if options.sheets else _with_feedback(sheets, options)
        for sheet in sheets:
            if sheet in chosen:
                leave_out_title(sheet.above, options)
                for row in under_header(chain([sheet.header], sheet.rest), options, in_workbook=True):
                    yield (
                        row.with_cells({"sheet": sheet.title, **row.cells})
                        if len(chosen) > 1 and not row.fault
                        else row
                    )
            else:
                options.leave_out(f"the {'hidden ' * sheet.is_hidden}sheet {sheet.title!r}")
    except (*ARCHIVE_FAULTS, TypeError, IndexError) as error:
        raise TillerError(f"cannot read {name} as a workbook: {first_line(error)}") from None


def _named(sheets: Sequence[Sheet], wanted: Sequence[str], name: str) -> list[Sheet]:
    titles = [sheet.title for sheet in sheets]
    if absent := [title for title in wanted if spelling(title) not in map(spelling, titles)]:
        raise TillerError(f"{name} has no sheet {absent[0]!r} with anything in it, only {titles}")
    return [sheet for sheet in sheets if spelling(sheet.title) in map(spelling, wanted)]


def _with_feedback(sheets: Sequence[Sheet], options: FileOptions) -> list[Sheet]:
    """The visible sheets that have known columns and those that are like them, or failing any, the first."""
    known = {sheet.title: len(sheet.names & set(options.known)) for sheet in sheets if not sheet.is_hidden}
    visible = [sheet for sheet in sheets if sheet.title in known]
    if not (needed := min(max(known.values(), default=0), NAMES_THAT_SHOW_FEEDBACK)):
        return visible[:1]
    seen = {name for sheet in visible if known[sheet.title] >= needed for name in sheet.names}
    return [sheet for sheet in visible if known[sheet.title] and len(sheet.names & seen) >= needed]


def _sheets(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Sheet]:
    from openpyxl.reader.excel import ExcelReader

    values, formulas = (ExcelReader(file, read_only=True, data_only=flag) for flag in (True, False))
    values.read()
    formulas.read()
    members = {sheet.name: link.target for sheet, link in values.parser.find_sheets()}
    for sheet, typed in zip(values.wb.worksheets, formulas.wb.worksheets, strict=True):
        with values.archive.open(members[sheet.title]) as xml:
            merges = _merges(xml)
        lines = enumerate(_merged(_cells(sheet, typed, options), merges), 1)
        filled = ((number, cells) for number, cells in lines if not all(map(is_blank, cells)))
        if not (head := list(islice(filled, RECORDS_SEARCHED))):
            continue
        width = max(len(cells) for _, cells in head)
        padded = [cells + [""] * (width - len(cells)) for _, cells in head]
        start = max(merits(padded, options.known), key=lambda each: (each[1].known_names, each[1].names))[0]
        above, header = [cell for cells in padded[:start] for cell in cells], padded[start]
        if start + 1 < len(head) and _has_two_levels(head[start][0], merges):
            start += 1
            header = _joined(header, padded[start])
        elif start and _has_two_levels(head[start - 1][0], merges) and _repeats_a_name(header):
            header = _joined(padded[start - 1], header)
        place = f"{name}, sheet {sheet.title}, row"
        wide = {top for first, top, last, _ in merges if last > first} if len(set(header) - {""}) > 1 else set()
        rest = _without_headings(chain(head[start + 1 :], filled), wide, place, options)
        yield Sheet(sheet.title, sheet.sheet_state != "visible", above, (f"{place} {head[start][0]}", header), rest)


def _without_headings(
    lines: Iterator[tuple[int, list[Any]]], wide: set[int], place: str, options: FileOptions
) -> Iterator[SheetRow]:
    """A heading is one cell that is merged across its line. `wide` holds the lines that have such a merge."""
    for number, cells in lines:
        texts = [cell for cell in cells if not is_blank(cell)]
        if number in wide and len(set(texts)) == 1:
            options.leave_out(f"the heading {brief(texts[0], 40)}")
        else:
            yield f"{place} {number}", cells


def _repeats_a_name(header: Sequence[Any]) -> bool:
    names = [cell for cell in header if not is_blank(cell)]
    return len(set(names)) < len(names)


def _cells(sheet: Any, typed: Any, options: FileOptions) -> Iterator[list[Any]]:
    """`typed` is the same sheet with its formulas."""
    from openpyxl.utils.escape import unescape

    def content(cell: Any, formula: Any) -> Any:
        if cell.value is None and formula and cell.data_type == "str":  # it was calculated, and gave an empty text
            options.leave_out(f"the formulas with no saved result in column {cell.column_letter}")
        elif cell.value is None and formula:
            return Uncalculated(getattr(formula, "text", formula))
        if cell.value is None:
            return ""
        return unescape(cell.value) if isinstance(cell.value, str) else shown(cell.value, cell.number_format)

    sheet.reset_dimensions()  # the stated size is often wrong
    typed.reset_dimensions()
    for cells, formulas in zip(sheet.rows, typed.values, strict=True):
        yield [content(cell, formula) for cell, formula in zip(cells, formulas, strict=True)]


def _merges(xml: IO[bytes]) -> list[Merge]:
    """Stream a sheet's XML for its merged ranges, which openpyxl reports only if it holds every cell in memory."""
    from openpyxl.worksheet.cell_range import CellRange
    from openpyxl.xml.constants import SHEET_MAIN_NS

    merges, tag = [], f"{{{SHEET_MAIN_NS}}}mergeCell"
    for _, element in iterparse(xml):
        if element.tag == tag:
            merges.append(CellRange(element.attrib["ref"]).bounds)
        element.clear()
    return merges


def _merged(lines: Iterator[list[Any]], merges: Sequence[Merge]) -> Iterator[list[Any]]:
    """A merged cell's value holds for its whole range."""
    starting: dict[int, list[Merge]] = defaultdict(list)
    for merge in merges:
        starting[merge[1]].append(merge)
    running: dict[Merge, Any] = {}
    for number, cells in enumerate(lines, 1):
        running = {merge: value for merge, value in running.items() if merge[3] >= number}
        running |= {merge: cells[merge[0] - 1] for merge in starting.get(number, ()) if merge[0] <= len(cells)}
        for (first, _, last, _), value in running.items():
            end = min(last, first + WIDEST_MERGE)
            cells += [""] * (end - len(cells))
            cells[first - 1 : end] = [value] * (end - first + 1)
        yield cells


def _has_two_levels(line: int, merges: Sequence[Merge]) -> bool:
    """Whether a cell of the header reaches into the next line, or stands over several columns."""
    return any(top == line and (bottom > line or last > first) for first, top, last, bottom in merges)


def _joined(upper: Sequence[Any], lower: Sequence[Any]) -> list[Any]:
    """Join a header's two lines. "Score" over "Wit" is "Wit", unless another column would have that name too."""
    names = [above if is_blank(below) else below for above, below in zip(upper, lower, strict=True)]
    return [
        f"{above} {name}" if not is_blank(name) and names.count(name) > 1 and above != name else name
        for above, name in zip(upper, names, strict=True)
    ]
