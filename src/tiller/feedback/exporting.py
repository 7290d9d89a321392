"""Writing a store's judgements to a file."""

import csv
import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiller.console import notice_once
from tiller.feedback.files.options import MAX_LINE
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.formats.sheet import as_sheet_row, sheet_header
from tiller.feedback.formats.trl import as_trl
from tiller.feedback.reading.selection import select
from tiller.feedback.records import Judgement
from tiller.feedback.store.connection import Store
from tiller.feedback.worth import worth_imitating

TRL_SCHEMAS = {"trl": "pairs", "trl-labels": "labels", "trl-examples": "examples"}


def write_export(
    store: Store, path: Path, form: str, compressed: bool, where: Mapping[str, str] | None
) -> tuple[int, int]:
    """Write a store's judgements to a file.

    Args:
        form: "lossless", "csv", or a key of `TRL_SCHEMAS`.
        compressed: Whether to gzip the file.
        where: The conditions of `--where`.

    Returns:
        How many rows were written, and how many judgements do not fit the format.
    """
    written = left_out = 0
    opener: Any = gzip.open if compressed else open
    encoding = "utf-8-sig" if form == "csv" else "utf-8"  # a byte-order mark tells a spreadsheet that this is UTF-8
    with store.snapshot(), opener(path, "wt", encoding=encoding, errors="backslashreplace", newline="") as file:
        sheet = None
        if form == "csv":
            sheet = csv.DictWriter(file, sheet_header(store.objectives(), store.fields()))
            sheet.writeheader()
        judgements = select(store.judgements(), where)
        if form == "trl-examples":
            every = list(judgements)
            judgements = iter(worthy := worth_imitating(every))
            left_out = len(every) - len(worthy)
        for judgement in judgements:
            rows = _rows(judgement, form)
            written, left_out = written + len(rows), left_out + (not rows)
            if sheet:
                sheet.writerows(rows)
                continue
            for line in map(json.dumps, rows):
                if len(line) > MAX_LINE:
                    notice_once(
                        "Some lines of this export are too long to import again. A copy of the store has no such limit."
                    )
                file.write(line + "\n")
    return written, left_out


def _rows(judgement: Judgement[Any], form: str) -> list[dict[str, Any]]:
    if form == "lossless":
        return [as_lossless(judgement)]
    if "review" in judgement.value:  # without its mark it would be trained on
        return []
    if form in TRL_SCHEMAS:
        return list(as_trl(judgement, TRL_SCHEMAS[form]))
    if judgement.kind == "critique" and "ratings" in judgement.value:  # a model's would come back as a person's
        return []
    return [as_sheet_row(judgement)]
