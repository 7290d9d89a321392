"""Finding a table's separator, and its header below any title."""

import csv
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tiller.feedback.files.rows import spelling

RECORDS_SEARCHED = 30
NO_SEPARATOR = "\x1f"
SEPARATORS = NO_SEPARATOR, ",", ";", "\t", "|"


class Merit(NamedTuple):
    """How much a record looks like a header. The fields are in order of importance."""

    is_likely: bool
    """It has a known name, and `fits`."""
    known_names: int
    fits: bool
    """Most of the records below it are of its width."""
    names: int


class Header(NamedTuple):
    merit: Merit
    line: int
    separator: str


def find_header(lines: Sequence[str], known: Collection[str]) -> Header:
    """Choose the likeliest header among a file's first lines. A file of one column has `NO_SEPARATOR`."""
    parsed = {separator: list(_records(lines, separator)) for separator in SEPARATORS}
    within_quotes = {line for records in parsed.values() for start, end, _ in records for line in range(start + 1, end)}
    found = [
        Header(merit, records[at][0], separator)
        for separator, records in parsed.items()
        for at, merit in merits([cells for _, _, cells in records], known)
        if records[at][0] not in within_quotes
    ]
    # Under a lone "prompt" and a line of text, "Text; summarise it" is one more prompt.
    lone = next((each for each in found if each.separator == NO_SEPARATOR and each.merit.is_likely), None)
    if lone:
        below = [start for start, _, _ in parsed[NO_SEPARATOR] if start > lone.line]
        found = [each for each in found if each.line not in below[1:] or each.merit.known_names > 1]
    # With no known name to go by, any record fits a single column, so that says nothing.
    found = [each for each in found if each.merit.known_names or each.merit.names > 1] or found[:1]
    nothing = Header(Merit(False, 0, False, 0), 0, NO_SEPARATOR)
    return max(found, key=lambda each: (each.merit, -each.line), default=nothing)


def merits(records: Sequence[Sequence[Any]], known: Collection[str]) -> Iterator[tuple[int, Merit]]:
    """Yield the index and the merit of each record that could be the header."""
    widest_above = 0
    for at, cells in enumerate(records[:RECORDS_SEARCHED]):
        filled = [spelling(cell) for cell in cells if not is_blank(cell)]
        known_names, names = len({name for name in filled if name in known}), len(set(filled))
        # A record under one that is as full is data, even if a cell of it happens to be "a" or "text".
        if names > widest_above or 2 * sum(name in known and len(name) > 1 for name in filled) > len(filled):
            fitting = [min(2, len(cells)) <= len(below) <= len(cells) for below in records[at + 1 :]]
            fits = (
                2 * sum(fitting) >= len(fitting) if fitting else names > widest_above and not _is_lone(records, known)
            )
            yield at, Merit(fits and known_names > 0, known_names, fits, names)
        widest_above = max(widest_above, names)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and (not cell or cell.isspace()))


def _is_lone(records: Sequence[Sequence[Any]], known: Collection[str]) -> bool:
    return len(records[0]) == 1 and spelling(records[0][0]) in known


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the records that are not blank, each after its first line and the line that follows its last."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    with suppress(csv.Error):
        for cells in reader:
            if not all(map(is_blank, cells)):
                yield start, reader.line_num, cells
            start = reader.line_num
