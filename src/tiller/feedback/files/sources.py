"""Rows from files, hub data sets and Python objects, streamed, each with the place that it came from."""

import gzip
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, cast

from tiller.errors import TillerError, brief, first_line
from tiller.feedback.files.hub import HUB_NAME, from_hub
from tiller.feedback.files.json_files import read_json
from tiller.feedback.files.objects import numbered_rows
from tiller.feedback.files.options import FileOptions
from tiller.feedback.files.parquet import read_parquet
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.files.sheets.tables import read_csv, read_text
from tiller.feedback.files.sheets.workbooks import read_workbook

Reader = Callable[[IO[bytes], str, FileOptions], Iterator[Row]]
"""From an open file and its name to its rows."""
READERS: dict[str, Reader] = {
    ".jsonl": partial(read_json, by_lines=True),
    ".ndjson": partial(read_json, by_lines=True),
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
    ".txt": read_text,
}
STORE_SUFFIXES = ".db", ".sqlite"
SLOW_TO_READ = read_json, read_workbook
Rows = Callable[[], Iterator[Row]]
"""Each call reads a source from its start."""


def open_rows(source: Any, options: FileOptions) -> Rows:
    """Open a file, a hub data set or rows from Python, and return a function that reads it from its start."""
    try:
        "a".encode(options.text_encoding)
    except LookupError:
        raise TillerError(
            f"--encoding {options.encoding} is unknown; try cp1252, utf-16, gb18030 or shift_jis"
        ) from None
    name, read, respell = source_name(source), _open(source, options), respelling(options.known)

    def rows() -> Iterator[Row]:
        row = None
        for row in read():
            yield respell(row)
        if row is None:
            raise TillerError(f"{name} has no rows" + "".join(f"; left out {part}" for part in options.left_out))

    return rows


def read_rows(source: Any, options: FileOptions) -> Iterator[Row]:
    return open_rows(source, options)()


def source_name(source: Any) -> str:
    """Name a source for messages. Rows from Python have no name of their own."""
    return str(source) if isinstance(source, str | Path) else "the given list"


def respelling(known: Collection[str]) -> Callable[[Row], Row]:
    """A function that gives a row's `known` columns their one spelling."""

    def respelt(name: object) -> str:
        return spelling(name) if spelling(name) in known else str(name).strip()

    @lru_cache(256)
    def respelt_names(names: tuple[Any, ...]) -> tuple[str, ...] | None:
        return None if (new := tuple(map(respelt, names))) == names else new

    def respell(row: Row) -> Row:
        if (names := respelt_names(tuple(row.cells))) is None:
            return row
        if len(set(names)) < len(names):
            return Row(row.where, {}, f"two of the columns {brief(list(row.cells), 200)} have the same name")
        cells = dict(zip(names, row.cells.values(), strict=True))
        context, answers = frozenset(map(respelt, row.context)), frozenset(map(respelt, row.answers))
        return Row(row.where, cells, row.fault, row.in_table, context, answers, row.is_split)

    return respell


def _open(source: Any, options: FileOptions) -> Rows:
    if not isinstance(source, str | Path):
        return _of_records(_from_python(source), source_name(source), options)
    path = Path(source)
    packed = path.suffix.lower() == ".gz"
    reader = READERS.get((path.with_suffix("") if packed else path).suffix.lower())
    if not path.exists():
        if reader or path.suffix.lower() in STORE_SUFFIXES or not HUB_NAME.fullmatch(str(source)):
            raise TillerError(f"there is no file {source}")
        return _of_records(from_hub(str(source)), str(source), options)
    if reader is None or path.is_dir():
        raise TillerError(f"{path} should be a file ending in {', '.join(READERS)}, with or without .gz")
    read = partial(_read_file, path, packed, reader, options)
    return list(read()).__iter__ if reader in SLOW_TO_READ else read


def _from_python(source: Any) -> Any:
    if hasattr(source, "to_json") and hasattr(source, "iloc"):  # pandas; JSON turns its NaN and arrays plain
        return json.loads(source.to_json(orient="records", double_precision=15))
    if not isinstance(source, Iterable) or isinstance(source, Mapping):
        raise TillerError(f"data should be a file's name or a list of rows, not {brief(source)}")
    return source


def _of_records(records: Any, name: str, options: FileOptions) -> Rows:
    features = getattr(records, "features", None) if options.name_classes else None
    return partial(numbered_rows, records if hasattr(records, "__len__") else list(records), name, features)


def _read_file(path: Path, packed: bool, reader: Reader, options: FileOptions) -> Iterator[Row]:
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            yield from reader(cast(IO[bytes], file), str(path), options)
    except UnicodeError:
        raise TillerError(
            f"{path} is not {options.encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 for "
            "Excel's “CSV” in Western Europe and the Americas, or --encoding utf-16 for its “Unicode Text”"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise TillerError(f"cannot read {path}: {first_line(error)}") from None
