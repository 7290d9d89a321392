"""Reading the prompts that a policy replies to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.options import FileOptions
from tiller.feedback.files.rows import Row
from tiller.feedback.files.sources import read_rows, source_name
from tiller.feedback.formats.lossless import from_lossless, is_lossless
from tiller.feedback.messages import as_columns
from tiller.feedback.parsing.text import COLUMNS
from tiller.feedback.reading.inputs import SourceRead, pin_sources
from tiller.feedback.reading.mapped import Unpacker
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.records import Judgement, Reply
from tiller.feedback.store.connection import Store
from tiller.runs.databases import is_database
from tiller.runs.folder import Run


def read_prompt_rows(
    run: Run | None, given: Sequence[Any], settings: Mapping[str, Any], option: str = "prompts"
) -> list[Row]:
    """Read rows that `read_prompt` takes, with all their columns, as TRL gives them to a reward function.

    Args:
        run: Records the sources under the setting `option`.
        given: The sources. A store, or its lossless export, gives the prompts of its judgements.
        settings: May hold reading options, such as "columns".
    """
    options = ReadOptions.among(settings)
    every: list[Row] = []
    read = []
    for source in given:
        files = options.for_files(COLUMNS, name_classes=False)
        rows, judgements = rows_or_judgements(run, source, files)
        if judgements is not None:
            places = {each.items[0].prompt: each.where for each in judgements if isinstance(each.items[0], Reply)}
            prompts = rows = [Row(where, as_columns(prompt)) for prompt, where in places.items() if prompt]
            if not rows:
                raise TillerError(f"{source} holds no prompts")
        else:
            unpacker = Unpacker(rows, options, files)
            prompts = [_with_prompt(row, unpacker) for row in rows]
            if settings.get("data") is None:  # otherwise --columns may describe that file alone
                unpacker.named.require_found(source_name(source), list(options.columns))
        every += prompts
        if files.left_out:
            notice(f"Left out of {source_name(source)}: {'; '.join(files.left_out)}.")
        cells = [row.cells for row in rows]
        read.append(SourceRead(source, cells, cells))
    pin_sources(run, option, read)
    return every


def rows_or_judgements(
    run: Run | None, source: Any, files: FileOptions
) -> tuple[list[Row], list[Judgement[Any]] | None]:
    """A file's rows, or the judgements of a store or of its lossless export."""
    if isinstance(source, str | Path) and is_database(Path(source)):
        with Store(Path(source)) as store:
            judgements = list(store.judgements())
    else:
        rows = list(read_rows(source, files))
        if not is_lossless(rows[0]):
            return rows, None
        judgements = list(map(from_lossless, rows))
    if run:
        run.note_licences(each.origin.licence for each in judgements)
    return [], judgements


def _with_prompt(row: Row, unpacker: Unpacker) -> Row:
    if unpacker.format_name and "prompt" not in row.cells and (unpacked := unpacker.unpacked(row)):
        replies = [cell for cell in unpacked[0].cells.values() if isinstance(cell, Reply)]
        row = row.with_cells({**row.cells, **(as_columns(replies[0].prompt) if replies else unpacked[0].cells)})
    return unpacker.named.added_to(row)
