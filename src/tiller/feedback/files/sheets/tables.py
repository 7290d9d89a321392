"""Tables with a header: CSV and text files, and what a workbook's sheets share with them."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import IO, Any

from tiller.errors import TillerError, brief
from tiller.feedback.files.options import MAX_LINE, FileOptions, read_lines
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.files.sheets.headers import Header, find_header, is_blank

LINES_SEARCHED, CHARACTERS_SEARCHED = 200, 2**20
TOTALS = re.compile(r"(?i)(grand )?(totals?|sum|average|avg|mean|median)( score| rating)?:?( [-\d.,]+)+")
SheetRow = tuple[str, list[Any]]
"""Where a line of a table is, and its cells."""


def read_csv(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    lines = read_lines(file, name, options.text_encoding)
    head = _head(lines)
    return _table(head, lines, find_header(head, options.known), name, options) if head else iter(())


def read_text(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    """A text a line, unless it is a table, as what a spreadsheet saves as text is."""
    lines = read_lines(file, name, options.text_encoding)
    head = _head(lines)
    header = find_header(head, options.known)
    tabs = [line.strip().count("\t") for line in head if line.strip()]
    has_names = header.merit.known_names > 1 and (header.separator == "\t" or (header.line == 0 and header.merit.fits))
    if has_names or (len(tabs) > 1 and min(tabs) == max(tabs) > 0):
        return _table(head, lines, header if has_names else Header(header.merit, 0, "\t"), name, options)
    numbered = enumerate(chain(head, lines), 1)
    return (Row(f"{name}, line {number}", {"text": line.rstrip("\r\n")}) for number, line in numbered if line.strip())


def under_header(records: Iterator[SheetRow], options: FileOptions, in_workbook: bool = False) -> Iterator[Row]:
    """The first record names the columns. In a CSV file, cells past its end show that a quote is missing."""
    place, header = next(records, ("", []))
    columns = {at: str(cell).strip() for at, cell in enumerate(header) if not is_blank(cell)}
    if len(set(columns.values())) < len(columns):
        raise TillerError(
            f"{place}: two of the columns {brief(list(columns.values()), 200)} have the same name; rename one"
        )
    width = max(columns, default=0) + 1
    absent = "" if in_workbook else None

    def holds_data(record: SheetRow) -> bool:
        repeats_the_header = len(columns) != 1 and record[1] == header
        return not repeats_the_header and not all(map(is_blank, record[1]))

    filled_down = [column for column in columns.values() if spelling(column) in map(spelling, options.fill_down)]
    if len(filled_down) < len(options.fill_down):
        raise TillerError(
            f"{place}: --fill-down names a column that is not one of {brief(list(columns.values()), 200)}"
        )
    above: dict[str, Any] = {}
    end: SheetRow = "", []
    for (where, cells), following in pairwise(chain(filter(holds_data, records), [end])):
        if following is end and _is_totals(cells):
            options.leave_out(f"the row of totals in {where.partition(', ')[2]}")
        elif not in_workbook and not all(map(is_blank, cells[width:])):
            yield Row(where, {}, "has more cells than the header; put quotes around text that holds the separator")
        else:
            named = {column: cells[at] if at < len(cells) else absent for at, column in columns.items()}
            if len(cells) > len(columns):
                named |= {
                    f"column {at + 1}": cell
                    for at, cell in enumerate(cells)
                    if at not in columns and not is_blank(cell)
                }
            if filled_down:
                above |= {column: named[column] for column in filled_down if not is_blank(named[column])}
            yield Row(where, named | above, in_table=True)


def leave_out_title(above: Iterable[Any], options: FileOptions) -> None:
    if title := " ".join(dict.fromkeys(filter(None, (str(cell).strip(",;\t\r\n ") for cell in above)))):
        options.leave_out(f"the text above the header, {brief(title)}")


def _head(lines: Iterator[str]) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    head, size = [], 0
    for line in islice(lines, LINES_SEARCHED):
        head.append(line)
        if (size := size + len(line)) > CHARACTERS_SEARCHED:
            break
    return head


def _table(head: list[str], rest: Iterator[str], header: Header, name: str, options: FileOptions) -> Iterator[Row]:
    _, start, separator = header
    leave_out_title(head[:start], options)
    has_spaces = f"{separator} " in re.sub(r'"[^"]*"', '""', head[start])
    reader = csv.reader(chain(head[start:], rest), delimiter=separator, skipinitialspace=has_spaces, strict=True)

    def records() -> Iterator[SheetRow]:
        number = len(list(csv.reader(head[:start], delimiter=separator))) + 1  # a cell may hold line breaks
        try:
            for cells in reader:
                yield f"{name}, row {number}", cells
                number += 1
        except csv.Error as error:
            raise TillerError(f'{name}, row {number}: {error}; a quote inside a quoted cell is written ""') from None

    return under_header(records(), options)


def _is_totals(cells: Iterable[Any]) -> bool:
    return bool(TOTALS.fullmatch(" ".join(str(cell).strip() for cell in cells if not is_blank(cell))))
