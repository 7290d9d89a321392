"""Verifiable rewards: 1 for a reply that passes a check, and 0 for one that does not."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tiller.console import notice_once
from tiller.errors import RewardError, TillerError, brief
from tiller.feedback.files.rows import spelling
from tiller.language.reward.terms import Batch, Columns, RewardTerm, Scored
from tiller.runs.models import CHECK

REFERENCES = "answer", "solution", "ground_truth", "target", "reference", "expected"
MARKED_ANSWERS = (
    re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL),
    re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}"),
    re.compile(r"^####(.*)\s*\Z", re.MULTILINE),  # GSM8K's; anywhere but at the end, it is a heading
)
NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-−][$€£]?)?"  # in 5-3, the dash is no sign
    r"(?P<value>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?|(?<![\w.])\.\d+)"
    r"(?:/(?P<divisor>\d+))?"
)
TOLERANCE = 1e-9


def check_term(name: str, weight: float) -> RewardTerm | None:
    """The check that `exact`, `exact:COLUMN`, `numeric`, `numeric:COLUMN` or `pattern:REGEX` names."""
    if not (match := CHECK.fullmatch(name)):
        return None
    kind, argument = match.groups()
    if kind == "pattern":
        return RewardTerm(kind, partial(_matches, _compiled(argument)), weight)
    read = last_number if kind == "numeric" else _words
    references = partial(_references, kind, argument, read)

    def score(batch: Batch) -> Scored:
        scores: list[float | None] = []
        for reply, right in zip(batch.replies, references(batch.columns), strict=True):
            given = read(final_answer(reply.in_words))
            scores.append(float(given is not None and any(_same(given, each) for each in right)) if right else None)
        return Scored(scores)

    def check_columns(columns: Columns) -> None:
        rows = references(columns)
        if not any(rows):
            raise TillerError(f"no row has an answer that the {kind} check can use; name its column, as {kind}:COLUMN")
        if lacking := rows.count([]):
            notice_once(f"{lacking} of {len(rows)} rows have no answer that the {kind} check can use, and are skipped.")

    return RewardTerm(kind, score, weight, check_columns=check_columns)


def final_answer(text: str) -> str:
    """What is marked as the answer, or else all that follows any reasoning."""
    text = text.rpartition("</think>")[2]
    for mark in MARKED_ANSWERS:
        if found := mark.findall(text):
            text = found[-1]
    return text


def last_number(text: str) -> float | None:
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text).replace("{,}", ",")
    if not (found := list(NUMBER.finditer(text))):
        return None
    last = found[-1]
    divisor = float(last["divisor"] or 1) * (-1 if last["minus"] else 1)
    return float(last["value"].replace(",", "")) / divisor if divisor else None


def _same(given: Any, right: Any) -> bool:
    is_fraction = isinstance(right, float) and not right.is_integer()
    return math.isclose(given, right, rel_tol=TOLERANCE) if is_fraction else bool(given == right)


def _words(text: str) -> str | None:
    return " ".join(text.split()).removesuffix(".").casefold() or None


def _references(kind: str, column: str | None, read: Callable[[str], Any], columns: Columns) -> list[list[Any]]:
    """Each row's right answers. A cell may list several."""
    names = {spelling(name): name for name in columns if name != "completion_ids"}
    found = next((names[each] for each in ([spelling(column)] if column else REFERENCES) if each in names), None)
    if found is None:
        raise RewardError(
            f"the {kind} check needs the right answers in a column called {column or 'answer'!r}, and the rows have "
            f"{brief(list(names.values()), 200) if names else 'no other columns'}; {kind}:COLUMN names another"
        )
    cells = (cell if isinstance(cell, list) else [] if cell is None else [cell] for cell in columns[found])
    return [[value for each in cell if (value := read(final_answer(str(each)))) is not None] for cell in cells]


def _compiled(pattern: str | None) -> re.Pattern[str]:
    if not pattern:
        raise TillerError("give the pattern too, as in 'pattern:^Answer: \\d+$'")
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        raise TillerError(f"{brief(pattern)} is not a regular expression: {error}") from None


def _matches(pattern: re.Pattern[str], batch: Batch) -> Scored:
    return Scored([float(bool(pattern.search(reply.in_words.strip()))) for reply in batch.replies])
