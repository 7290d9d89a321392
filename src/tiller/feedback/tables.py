"""Rows from files, hub data sets and Python objects, streamed, each with the place that it came from."""

import csv
import gzip
import io
import json
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, time
from functools import lru_cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, cast

from tiller.console import notice
from tiller.errors import TillerError, brief, first_line
from tiller.feedback.hub import HUB_NAME, class_names, features_of, from_hub, with_names
from tiller.feedback.rows import Row

MAX_LINE, MAX_NESTING = 16 * 2**20, 64
MAX_WHOLE_FILE = 2**29
"""For the formats that cannot be streamed, after decompression."""
LINES_SEARCHED_FOR_HEADER = 30
NO_SEPARATOR = "\x1f"
TOTALS = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?( [-\d.,]+)+")

Reader = Callable[[IO[bytes], str, Collection[str]], Iterator[Row]]


def read_rows(source: Any, known: Collection[str]) -> Iterator[Row]:
    """Columns among `known` are found in any spelling, and show where a table's header is."""
    empty = True
    for row in _read_source(source, known):
        empty = False
        cells = {_column_name(name, known): value for name, value in row.cells.items()}
        if len(cells) < len(row.cells):
            yield Row(row.where, {}, f"two of the columns {brief(list(row.cells), 200)} have the same name")
        else:
            yield Row(row.where, cells, row.fault)
    if empty:
        raise TillerError(f"{source_name(source)} has no rows")


def source_name(source: Any) -> str:
    return str(source) if isinstance(source, str | Path) else "the given list"


def spelling(name: object) -> str:
    return _spelling(str(name))


@lru_cache(4096)
def _spelling(name: str) -> str:
    return re.sub(r"[\s\-_]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


def _column_name(name: object, known: Collection[str]) -> str:
    if name in known:
        return str(name)
    return spelling(name) if spelling(name) in known else str(name).strip()


def _read_source(source: Any, known: Collection[str]) -> Iterator[Row]:
    if not isinstance(source, str | Path):
        if hasattr(source, "to_json") and hasattr(source, "iloc"):  # pandas; JSON turns its NaN and arrays plain
            source = json.loads(source.to_json(orient="records", double_precision=15))
        if not isinstance(source, Iterable) or isinstance(source, Mapping):
            raise TillerError(f"data should be a file's name or a list of rows, not {brief(source)}")
        yield from _numbered(source, source_name(source), getattr(source, "features", None))
        return
    path = Path(source)
    packed = path.suffix.lower() == ".gz"
    reader = READERS.get((path.with_suffix("") if packed else path).suffix.lower())
    if not path.exists():
        if reader or not HUB_NAME.fullmatch(str(source)):
            raise TillerError(f"there is no file {source}")
        records = from_hub(str(source))
        yield from _numbered(records, str(source), getattr(records, "features", None))
        return
    if reader is None or path.is_dir():
        raise TillerError(f"{path} should be a file ending in {', '.join(READERS)}, with or without .gz")
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            yield from reader(cast(IO[bytes], file), str(path), known)
    except UnicodeDecodeError:
        raise TillerError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as “CSV UTF-8”)") from None
    except (OSError, EOFError, zlib.error) as error:
        raise TillerError(f"cannot read {path}: {first_line(error)}") from None


def _row(where: str, content: Any) -> Row:
    if _too_deep(content):
        return Row(where, {}, f"is nested past the limit of {MAX_NESTING} levels")
    if isinstance(content, str):
        return Row(where, {"text": content})
    if isinstance(content, list) and content and isinstance(content[0], Mapping) and "role" in content[0]:
        return Row(where, {"messages": content})
    if isinstance(content, Mapping):
        return Row(where, content)
    return Row(where, {}, f"should be an object with named columns, not {brief(content)}")


def _too_deep(content: Any) -> bool:
    level = [content]
    for _ in range(MAX_NESTING + 1):
        nests = [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]
        if not nests:
            return False
        level = list(chain.from_iterable(nests))
    return True


def _numbered(records: Iterable[Any], name: str, features: Any = None) -> Iterator[Row]:
    classes = class_names(features)
    for number, record in enumerate(records, 1):
        yield _row(f"{name}, row {number}", with_names(record, classes) if classes else record)


def _lines(file: IO[bytes], name: str) -> Iterator[str]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise TillerError(f"{name}, line {number}: longer than the limit of {MAX_LINE // 2**20} million characters")
        yield line


def _whole(file: IO[bytes], name: str) -> bytes:
    content = bytearray()
    while piece := file.read(2**20):
        content += piece
        if len(content) > MAX_WHOLE_FILE:
            raise TillerError(
                f"{name} is over the limit of {MAX_WHOLE_FILE // 2**20} MB for its format; use JSON Lines"
            )
    return bytes(content)


def _json_lines(file: IO[bytes], name: str, known: Collection[str]) -> Iterator[Row]:
    lines = _lines(file, name)
    for number, line in enumerate(lines, 1):
        if number == 1 and line.strip() == "[":  # one JSON array, under the wrong name
            file.seek(0)
            yield from _json(file, name, known)
            return
        if line.strip():
            where = f"{name}, line {number}"
            try:
                yield _row(where, json.loads(line))
            except (ValueError, RecursionError) as error:
                yield Row(where, {}, f"not a whole JSON object on one line ({getattr(error, 'msg', error)})")


def _json(file: IO[bytes], name: str, known: Collection[str]) -> Iterator[Row]:
    content = _whole(file, name)
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or content.splitlines()[0].strip().endswith(b"["):
            raise TillerError(f"{name}, line {error.lineno}: not valid JSON ({error.msg})") from None
        return _json_lines(io.BytesIO(content), name, known)  # what `datasets` writes under this name
    except RecursionError:
        raise TillerError(f"{name} is nested too deeply to read") from None
    if isinstance(document, dict) and not any(spelling(key) in known for key in document):
        lists = [value for value in document.values() if isinstance(value, list)]
        document = lists[0] if len(lists) == 1 else document  # {"data": [...]}
    return _numbered(document if isinstance(document, list) else [document], name)


def _text(file: IO[bytes], name: str, known: Collection[str]) -> Iterator[Row]:
    for number, line in enumerate(_lines(file, name), 1):
        if line.strip():
            yield _row(f"{name}, line {number}", line.rstrip("\r\n"))


def _csv(file: IO[bytes], name: str, known: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = _lines(file, name)
    head = list(islice(lines, LINES_SEARCHED_FOR_HEADER))
    # The separator is the one that brings out the most known column names. With one column there is none.
    _, start, separator = max(
        (
            (
                _header_merit(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []), known),
                at,
                separator,
            )
            for separator in (NO_SEPARATOR, ",", ";", "\t", "|")
            for at, line in enumerate(head)
        ),
        key=lambda candidate: candidate[0],
        default=((0, 0), 0, ","),
    )
    spaced = bool(head) and f"{separator} " in head[start]
    reader = csv.reader(chain(head[start:], lines), delimiter=separator, skipinitialspace=spaced, strict=True)

    def records() -> Iterator[tuple[str, list[Any]]]:
        line = start + 1
        try:
            for cells in reader:
                yield f"{name}, line {line}", cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise TillerError(f'{name}, line {line}: {error}; a quote inside a quoted cell is written ""') from None

    return _under_header(records())


def _header_merit(cells: Iterable[Any], known: Collection[str]) -> tuple[int, int]:
    names = [spelling(cell) for cell in cells if cell is not None and str(cell).strip()]
    return len(set(names) & set(known)), len(names)


def _under_header(records: Iterator[tuple[str, list[Any]]], absent: str | None = None) -> Iterator[Row]:
    """The first record names the columns. The cells that a short record lacks are `absent`."""

    def blank(cell: Any) -> bool:
        return cell is None or not str(cell).strip()

    place, header = next(records, ("", []))
    columns = {at: str(cell).strip() for at, cell in enumerate(header) if not blank(cell)}
    if len(set(columns.values())) < len(columns):
        raise TillerError(f"{place}: two of the columns {brief(list(columns.values()), 200)} have the same name")
    filled = (each for each in records if not all(map(blank, each[1])) and (len(columns) == 1 or each[1] != header))
    for (where, cells), following in pairwise(chain(filled, [("", [])])):
        if not following[0] and TOTALS.fullmatch(" ".join(str(cell).strip() for cell in cells if not blank(cell))):
            notice(f"{where} looks like a row of totals, and is left out.")
        elif not all(map(blank, cells[max(columns, default=0) + 1 :])):
            yield Row(where, {}, "has more cells than the header; put quotes around text that holds the separator")
        else:
            yield Row(where, {column: cells[at] if at < len(cells) else absent for at, column in columns.items()})


def _parquet(file: IO[bytes], name: str, known: Collection[str]) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet

    try:
        table = parquet.ParquetFile(file)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        if any(group.total_byte_size > max(group.num_rows, 1) * MAX_LINE for group in groups):
            raise TillerError(f"{name} has rows over the limit of {MAX_LINE // 2**20} MB")
        batches, features = table.iter_batches(batch_size=64), features_of(table.schema_arrow)
        yield from _numbered(chain.from_iterable(batch.to_pylist() for batch in batches), name, features)
    except ArrowException as error:
        raise TillerError(f"cannot read {name}: {first_line(error)}") from None


def _workbook(file: IO[bytes], name: str, known: Collection[str]) -> Iterator[Row]:
    """Every sheet that has known columns, or failing that, the first."""
    from openpyxl import load_workbook

    try:
        require_small_archive(file, name)
        values, formulas = (load_workbook(file, read_only=True, data_only=flag) for flag in (True, False))
        sheets = []
        for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
            for each in sheet, written:
                each.reset_dimensions()  # the stated size is often wrong
            # A formula that was never calculated has no value, so it is read as the text that was typed.
            records = (
                (f"{name}, sheet {sheet.title}, line {number}", list(map(_sheet_cell, cells, typed)))
                for number, (cells, typed) in enumerate(zip(sheet.values, written.values, strict=True), 1)
            )
            if head := list(islice(records, LINES_SEARCHED_FOR_HEADER)):
                merits = [_header_merit(cells, known) for _, cells in head]
                sheets.append((max(merits), chain(head[merits.index(max(merits)) :], records)))
        best = max((merit[0] for merit, _ in sheets), default=0)
        for records_of_sheet in [each for merit, each in sheets if merit[0] >= min(best, 2) > 0] or [
            each for _, each in sheets[:1]
        ]:
            yield from _under_header(records_of_sheet, "")
    except ARCHIVE_FAULTS as error:
        raise TillerError(f"cannot read {name} as a workbook: {first_line(error)}") from None


def _sheet_cell(value: Any, typed: Any) -> Any:
    value = typed if value is None else value
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value).upper() if isinstance(value, bool) else value


ARCHIVE_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, ValueError, SyntaxError
"""What a spoilt or encrypted zip file, or a member of one, raises as it is read."""


def require_small_archive(file: Path | IO[bytes], name: str) -> None:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WHOLE_FILE:
            raise TillerError(f"{name} unpacks to over the limit of {MAX_WHOLE_FILE // 2**20} MB")


READERS: dict[str, Reader] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
    ".xlsx": _workbook,
    ".txt": _text,
}
