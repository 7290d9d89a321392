"""How to open a file, and the limits within which it is read, so that a huge or hostile one is refused quickly."""

import io
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from tiller.errors import TillerError

MAX_LINE, MAX_NESTING = 16 * 2**20, 64
MAX_COLUMNS, MAX_DIGITS = 20_000, 4000
MAX_WHOLE_FILE = 2**29
"""For the formats that cannot be streamed, after decompression."""
ARCHIVE_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, KeyError, ValueError, SyntaxError
"""What a spoilt or encrypted zip file, or a member of one, raises as it is read."""


@dataclass(frozen=True)
class FileOptions:
    known: Collection[str] = ()
    """Columns that are found in any spelling, and that show where a table's header is."""
    sheets: Sequence[str] = ()
    encoding: str | None = None
    name_classes: bool = True
    """Whether the numbered classes of the `datasets` library are read as their names."""
    fill_down: Sequence[str] = ()
    """A table's columns in which an empty cell means the same as the one above."""
    left_out: dict[str, None] = field(default_factory=dict)
    """Readers name here the parts of a file that give no rows."""

    @property
    def text_encoding(self) -> str:
        return self.encoding or "utf-8"

    def leave_out(self, part: str) -> None:
        self.left_out[part] = None


def read_lines(file: IO[bytes], name: str, encoding: str) -> Iterator[str]:
    text = io.TextIOWrapper(file, encoding=encoding, newline="")
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise TillerError(f"{name}, line {number}: longer than the limit of {MAX_LINE // 2**20} million characters")
        yield line.removeprefix("\ufeff") if number == 1 else line


def read_whole(file: IO[bytes], name: str) -> bytes:
    content = bytearray()
    while piece := file.read(2**20):
        content += piece
        if len(content) > MAX_WHOLE_FILE:
            raise TillerError(
                f"{name} is over the limit of {MAX_WHOLE_FILE // 2**20} MB for its format; use JSON Lines"
            )
    return bytes(content)


def require_small_archive(file: Path | IO[bytes], name: str) -> None:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WHOLE_FILE:
            raise TillerError(f"{name} unpacks to over the limit of {MAX_WHOLE_FILE // 2**20} MB")
