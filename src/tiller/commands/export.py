"""`tiller export`."""

import csv
import gzip
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tiller.commands.result import Result
from tiller.errors import TillerError
from tiller.feedback import exchange
from tiller.feedback.records import Judgement
from tiller.feedback.shapes import RATING_PREFIX
from tiller.feedback.store import Store
from tiller.runs.files import atomic
from tiller.settings.feedback import Export

SCHEMAS = {"trl": "pairs", "trl-labels": "labels", "trl-examples": "examples"}


def main(settings: Export) -> Result:
    out = Path(settings.out).expanduser().resolve()
    suffix = Path(out.name.lower().removesuffix(".gz")).suffix
    form = settings.format if settings.format != "auto" else "csv" if suffix == ".csv" else "lossless"
    if suffix not in ((".csv",) if form == "csv" else (".jsonl", ".ndjson", ".json")):
        raise TillerError(f"--out should end in {'.csv' if form == 'csv' else '.jsonl'} for the format {form}")
    if out.exists():
        raise TillerError(f"{out} exists; choose another --out")

    def rows_of(judgement: Judgement[Any]) -> Iterable[dict[str, Any]]:
        if form != "lossless" and "review" in judgement.value:  # without its mark it would be trained on
            return []
        if form == "csv":  # what a model read in a critique would come back as a person's rating
            return (
                []
                if judgement.kind == "critique" and "ratings" in judgement.value
                else [exchange.as_sheet_row(judgement)]
            )
        return exchange.as_trl(judgement, SCHEMAS[form]) if form in SCHEMAS else [exchange.as_lossless(judgement)]

    written = left_out = 0
    opener: Any = gzip.open if out.suffix.lower() == ".gz" else open
    with Store(Path(settings.store).expanduser()) as store, store.snapshot(), atomic(out) as draft:
        # A byte-order mark tells a spreadsheet that the file is UTF-8.
        with opener(draft, "wt", encoding="utf-8-sig" if form == "csv" else "utf-8", newline="") as file:
            sheet = csv.DictWriter(
                file, [*exchange.SHEET_COLUMNS, *(RATING_PREFIX + name for name in store.objectives())]
            )
            if form == "csv":
                sheet.writeheader()
            for judgement in store.judgements():
                rows = list(rows_of(judgement))
                written, left_out = written + len(rows), left_out + (not rows)
                sheet.writerows(rows) if form == "csv" else file.writelines(json.dumps(row) + "\n" for row in rows)
        if not written:
            others = "; try another --format" if left_out else ""
            raise TillerError(f"{settings.store} has no judgements that fit the format {form}{others}")
    return Result({"rows": written, "left_out": left_out, "format": form, "file": str(out)})
