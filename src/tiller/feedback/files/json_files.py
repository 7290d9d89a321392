"""JSON and JSON Lines."""

import io
import json
from collections.abc import Iterator
from typing import IO, Any

from tiller.errors import TillerError
from tiller.feedback.files.objects import as_row, numbered_rows
from tiller.feedback.files.options import MAX_DIGITS, MAX_NESTING, FileOptions, read_lines, read_whole
from tiller.feedback.files.rows import Row, spelling

TOO_MANY_DIGITS = f"holds a number past the limit of {MAX_DIGITS:,} digits"


def read_json_lines(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    lines = read_lines(file, name, options.text_encoding)
    for number, line in enumerate(lines, 1):
        if number == 1 and line.strip() == "[":  # one JSON array, under the wrong name
            file.seek(0)
            yield from read_json(file, name, options)
            return
        if not line.isspace() and line:
            where = f"{name}, line {number}"
            try:
                yield as_row(where, json.loads(line), is_small=line.count("[") + line.count("{") < MAX_NESTING)
            except (json.JSONDecodeError, RecursionError) as error:
                yield Row(where, {}, f"not a whole JSON object on one line ({getattr(error, 'msg', error)})")
            except ValueError:
                yield Row(where, {}, TOO_MANY_DIGITS)


def read_json(file: IO[bytes], name: str, options: FileOptions) -> Iterator[Row]:
    content = read_whole(file, name)
    try:
        document = json.loads(content.decode(options.encoding).removeprefix("\ufeff") if options.encoding else content)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or content.splitlines()[0].strip().endswith(b"["):
            raise TillerError(f"{name}, line {error.lineno}: not valid JSON ({error.msg})") from None
        return read_json_lines(io.BytesIO(content), name, options)  # what `datasets` writes under this name
    except RecursionError:
        raise TillerError(f"{name} is nested too deeply to read") from None
    except UnicodeError:
        raise
    except ValueError:
        raise TillerError(f"{name} {TOO_MANY_DIGITS}") from None
    return numbered_rows(_records(document, options), name)


def _records(document: Any, options: FileOptions) -> list[Any]:
    """An object is one row, unless it only wraps the list of them, as {"data": [...]} does."""
    if isinstance(document, dict) and not any(spelling(key) in options.known for key in document):
        lists = [key for key, value in document.items() if isinstance(value, list)]
        if lists and not isinstance(document.get("data"), dict):
            longest = max(reversed(lists), key=lambda key: len(document[key]))
            for key in document:
                if key != longest:
                    options.leave_out(f"the key {key!r} beside {longest!r}")
            document = document[longest]
    return document if isinstance(document, list) else [document]
