"""Parsed JSON values and Python objects as rows."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from tiller.errors import brief
from tiller.feedback.files.hub import class_names, with_names
from tiller.feedback.files.options import MAX_DIGITS, MAX_NESTING
from tiller.feedback.files.rows import Row

LARGEST_INTEGER = 10**MAX_DIGITS
TOO_MANY_DIGITS = f"holds a number past the limit of {MAX_DIGITS:,} digits"
TOO_DEEP = f"is nested past the limit of {MAX_NESTING} levels"


def as_row(where: str, content: Any, is_small: bool = False) -> Row:
    """Make a row of an object, a text or a conversation. `is_small` skips the check of the limits."""
    if not is_small and (fault := _past_a_limit(content)):
        return Row(where, {}, fault)
    if isinstance(content, dict | Mapping):
        return Row(where, content)
    if isinstance(content, str):
        return Row(where, {"text": content})
    if is_conversation(content):
        return Row(where, {"messages": content})
    return Row(where, {}, f"should be an object with named columns, not {brief(content)}")


def is_conversation(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and isinstance(content[0], Mapping) and "role" in content[0]


def numbered_rows(records: Iterable[Any], name: str, features: Any = None) -> Iterator[Row]:
    """Make a row of each record, named by its number. `features` are those of a `datasets` data set."""
    classes = class_names(features)
    for number, record in enumerate(records, 1):
        yield as_row(f"{name}, row {number}", with_names(record, classes) if classes else record)


def _past_a_limit(content: Any) -> str | None:
    level = [content]
    for _ in range(MAX_NESTING + 1):
        if any(type(each) is int and abs(each) >= LARGEST_INTEGER for each in level):
            return TOO_MANY_DIGITS
        nests = [each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)]
        if not nests:
            return None
        level = list(chain.from_iterable(nests))
    return TOO_DEEP
