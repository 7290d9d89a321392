"""JSON and JSON Lines. People save either under either name, so the first lines tell which a file is."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from tiller.errors import TillerError
from tiller.feedback.files.objects import TOO_DEEP, TOO_MANY_DIGITS, as_row, numbered_rows
from tiller.feedback.files.options import (
    MAX_LINE,
    MAX_NESTING,
    FileOptions,
    read_lines,
    read_whole,
)
from tiller.feedback.files.rows import Row, spelling

LINE_BREAK = re.compile(r"[\r\n]")
GOES_ON = "[", "{", ","
"""A line that ends so is part of a larger document."""


def read_json(file: IO[bytes], name: str, options: FileOptions, by_lines: bool = False) -> Iterator[Row]:
    """Read a document of rows, or a row from each line. For a file of one line, `by_lines` says which it is."""
    start = file.read(MAX_LINE)
    file.seek(0)
    encoding = options.encoding or json.detect_encoding(start)
    first, *rest = LINE_BREAK.split(start.decode(encoding, "replace").strip("\ufeff \t\r\n"), maxsplit=1)
    is_a_document = first.rstrip().endswith(GOES_ON) if rest else bool(first) and not by_lines
    if is_a_document:
        return _document(read_whole(file, name).decode(encoding).removeprefix("\ufeff"), name, options)
    lines = enumerate(read_lines(file, name, encoding), 1)
    return (_line(line, f"{name}, line {number}") for number, line in lines if line.strip())


def _line(line: str, where: str) -> Row:
    try:
        return as_row(where, json.loads(line), is_small=line.count("[") + line.count("{") < MAX_NESTING)
    except (ValueError, RecursionError) as error:
        return Row(where, {}, _cause(error))


def _document(text: str, name: str, options: FileOptions) -> Iterator[Row]:
    try:
        content = _unwrapped(json.loads(text), options)
    except (ValueError, RecursionError) as error:
        raise TillerError(f"{name}, line {getattr(error, 'lineno', 1)}: {_cause(error)}") from None
    return numbered_rows(content if isinstance(content, list) else [content], name)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.colno:,})"
    return TOO_DEEP if isinstance(error, RecursionError) else TOO_MANY_DIGITS


def _unwrapped(content: Any, options: FileOptions) -> Any:
    """Return the list of rows in an object that only wraps it, as {"data": [...]} does, or else the content itself."""
    if not isinstance(content, dict) or any(spelling(key) in options.known for key in content):
        return content
    lists = [key for key, value in content.items() if isinstance(value, list)]
    if not lists or isinstance(content.get("data"), dict):
        return content
    longest = max(reversed(lists), key=lambda key: len(content[key]))
    for key in content:
        if key != longest:
            options.leave_out(f"the key {key!r} beside {longest!r}")
    return content[longest]
