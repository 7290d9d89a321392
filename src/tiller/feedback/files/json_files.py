"""JSON and JSON Lines.

Both are read as a stream of JSON values, each of which ends a line. People save either layout under either name, so
a file's name decides only its size limit and whether an object may be a mere wrapper around the rows.
"""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from tiller.errors import TillerError
from tiller.feedback.files.objects import TOO_DEEP, TOO_MANY_DIGITS, as_row, is_conversation, numbered_rows
from tiller.feedback.files.options import MAX_NESTING, MAX_WHOLE_FILE, FileOptions, read_lines, read_whole
from tiller.feedback.files.rows import Row, spelling

DECODER = json.JSONDecoder()
SPACE, END_OF_LINE = re.compile(r"\s*"), re.compile(r"[ \t]*\n")


class Value(NamedTuple):
    """A JSON value with the line on which it starts, or the `fault` of a line that holds none."""

    line: int
    content: Any = None
    is_small: bool = False
    """Whether it has too few brackets to be nested past the limit."""
    fault: str = ""


def read_json_lines(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    values = _values(read_lines(file, name, _encoding(file, options)), name)
    return _rows(values, name, options, may_be_wrapped=False)


def read_json(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    encoding = _encoding(file, options)
    lines = read_lines(io.BytesIO(read_whole(file, name)), name, encoding, longest=MAX_WHOLE_FILE)
    return _rows(_values(lines, name), name, options, may_be_wrapped=True)


def _encoding(file: IO[bytes], options: FileOptions) -> str:
    start = file.read(4)
    file.seek(0)
    return options.encoding or json.detect_encoding(start)


def _rows(values: Iterator[Value], name: str, options: FileOptions, may_be_wrapped: bool) -> Iterator[Row]:
    """Each value is a row, unless the file's only value is the list of its rows."""
    head = list(islice(values, 2))
    if len(head) == 1:
        content = _unwrapped(head[0].content, options) if may_be_wrapped else head[0].content
        if isinstance(content, list) and (may_be_wrapped or not is_conversation(content)):
            yield from numbered_rows(content, name)
            return
    for line, content, is_small, fault in chain(head, values):
        where = f"{name}, line {line}"
        yield Row(where, {}, fault) if fault else as_row(where, content, is_small)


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


def _values(lines: Iterator[str], name: str) -> Iterator[Value]:
    """Decode one value after another, taking further lines for as long as a value is unfinished.

    A bad line among values of one line each costs only that line. A fault in a value of several lines is raised,
    since nothing shows where the next value begins.
    """
    lines = (line.rstrip("\r\n") + "\n" for line in lines)
    number, has_one_a_line = 1, False
    for text in lines:
        counted, end, is_one_line = 0, 0, True
        while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            number, counted = number + text.count("\n", counted, start), start
            try:
                content, end = DECODER.raw_decode(text, start)
                if not END_OF_LINE.match(text, end):
                    raise json.JSONDecodeError("Extra data", text, end)
            except (ValueError, RecursionError) as error:
                is_unfinished = isinstance(error, json.JSONDecodeError) and error.pos == len(text)
                if is_unfinished and not has_one_a_line and (more := _more(lines, len(text) - start, name)):
                    text, counted, end, is_one_line = text[start:] + more, 0, 0, False
                    continue
                line, fault = _fault(error, start, number)
                if not is_one_line:
                    raise TillerError(f"{name}, line {line}: {fault}") from None
                yield Value(line, fault=fault)
                break
            has_one_a_line = is_one_line
            yield Value(number, content, text.count("[", start, end) + text.count("{", start, end) < MAX_NESTING)
        number += text.count("\n", counted)


def _more(lines: Iterator[str], held: int, name: str) -> str:
    """Take as much text again as is `held`, so that a long value is decoded only a few times."""
    more = io.StringIO()
    for line in lines:
        more.write(line)
        if held + more.tell() > MAX_WHOLE_FILE:
            raise TillerError(f"{name} holds a value over the limit of {MAX_WHOLE_FILE // 2**20} MB; use JSON Lines")
        if more.tell() >= held:
            break
    return more.getvalue()


def _fault(error: Exception, start: int, line: int) -> tuple[int, str]:
    """Return the line to blame and the cause, for a value that begins at `start` of its text and on this `line`."""
    if not isinstance(error, json.JSONDecodeError):
        return line, TOO_DEEP if isinstance(error, RecursionError) else TOO_MANY_DIGITS
    at = min(error.pos, len(error.doc) - 1)  # an unfinished value is blamed on its last line
    below, character = error.doc.count("\n", start, at), at - error.doc.rfind("\n", 0, at)
    cause = f"not valid JSON ({error.msg.removesuffix(' at')} at character {character:,})"
    return line + below, f"{cause}, in the value that starts on line {line}" if below else cause
