"""The columns that have no role. They stay with a judgement, and come back beside it."""

import json
from collections.abc import Mapping
from typing import Any

from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import spelling
from tiller.feedback.mapping import names
from tiller.feedback.parsing import cells


def as_metadata(others: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a row's spare cells into JSON values. The entries of a column called `metadata` are fields of their own."""
    kept: dict[str, Any] = {}
    for name, value in others.items():
        if type(value) is str and value and not name.startswith("metadata"):
            kept[name] = value
        elif name == "metadata" and isinstance(inner := parse_structure(value), dict):
            kept = as_metadata({str(key): each for key, each in inner.items()}) | kept
        elif isinstance(value, list | dict):
            kept |= {name.removeprefix(names.METADATA_PREFIX): _as_json(value)} if value else {}
        elif value is not None and str(value) not in ("", "nan"):
            kept[name.removeprefix(names.METADATA_PREFIX)] = (
                value if type(value) in (str, int, bool) else _as_json(value)
            )
    return kept


def as_other_columns(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """A field that would be read as something else, were the row imported again, is `metadata.NAME`."""
    return {names.METADATA_PREFIX + name if _misleads(name, value) else name: value for name, value in metadata.items()}


def _misleads(name: str, value: Any) -> bool:
    title = names.in_words(name)
    patterns = names.LIKE_A_PROMPT, names.LIKE_A_LABELLER, names.GOOD_IF_YES, names.MAY_HOLD_LABELS
    if (
        spelling(name) in names.KNOWN
        or name.startswith(names.RATING_PREFIX)
        or any(each.fullmatch(title) for each in patterns)
    ):
        return True
    may_judge = isinstance(value, bool | list | dict) or cells.is_number(value) or cells.word(value) in cells.LABELS
    return not names.NOT_A_RATING.fullmatch(title) and bool(may_judge or names.LIKE_A_VERDICT.search(title))


def _as_json(value: Any) -> Any:
    """Dates and the like become text, and so does a number that JSON has no word for."""
    return json.loads(json.dumps(value, default=str, skipkeys=True), parse_constant=str)
