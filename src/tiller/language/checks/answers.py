"""Verifiable rewards: 1 for a reply that passes a check, and 0 for one that does not."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from tiller.console import notice_once
from tiller.errors import RewardError, TillerError, brief
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import spelling
from tiller.feedback.messages import as_fields
from tiller.feedback.records import Reply
from tiller.helper import Helper, Unavailable
from tiller.language.reward.terms import Columns, ReplyBatch, RewardTerm, Scored
from tiller.runs.models import CHECK

REFERENCES = "answer", "solution", "ground_truth", "target", "reference", "expected"
TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
AFTER_HASHES = re.compile(r"^####(.*)\s*\Z", re.MULTILINE)  # GSM8K's; anywhere but at the end, it is a heading
SYMBOLIC = re.compile(r"\\(?![$%()\[\]])|[\^_√π∞²³°]|sqrt|\d\s*!=?\s*\d")
ONE_QUANTITY = re.compile(r"(?i)(?:(?:[a-z' ]{4,}|[a-z]\s*=)[:=]?)?\s*[$€£]?\s*¶\s*(?:%|(?!pi\b)[a-z]{2,}[a-z /]*)?\.?")
"""With ¶ for its number, as in "x = ¶" or "about ¶ apples"."""
UNIT = re.compile(r"\d\s*(?:\\\w+\{\s*)?([mck]?m|[mk]?g|m?[lL]|ft|in|mi|lbs?|oz)\b\W*\d?\W*$")
BASE, TIME_OF_DAY = re.compile(r"\d_\{?(\d+)\}?\W*$"), re.compile(r"\b\d?\d:[0-5]\d\b")
MAGNITUDES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SECONDS_TO_COMPARE = 5
_mathematics = Helper("tiller.language.checks.symbolic")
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
    references, is_right = partial(_references, kind, argument), _same_value if kind == "numeric" else _same_words

    def score(batch: ReplyBatch) -> Scored:
        both = zip(batch.replies, references(batch.columns), strict=True)
        return Scored(
            [float(any(is_right(reply.in_words, each) for each in right)) if right else None for reply, right in both]
        )

    def check_columns(columns: Columns) -> None:
        rows = references(columns)
        if not any(rows):
            raise TillerError(f"no row has an answer that the {kind} check can use; name its column, as {kind}:COLUMN")
        if lacking := rows.count([]):
            notice_once(f"{lacking} of {len(rows)} rows have no answer that the {kind} check can use, and are skipped.")

    return RewardTerm(kind, score, weight, check_columns=check_columns)


def final_answer(text: str) -> tuple[str, bool]:
    """What is marked as the answer, or else all that follows any reasoning, and whether it was marked."""
    whole = text = text.rpartition("</think>")[2].partition("<think>")[0]
    for find in TAGGED.findall, _boxes, AFTER_HASHES.findall:
        text = [text, *find(text)][-1]
    return text, text != whole


def _boxes(text: str) -> list[str]:
    """What the last box holds. One that is never closed holds nothing."""
    _, box, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", rest if box else ""):
        if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
            return [rest[: brace.start()]]
    return [""] if box else []


def last_number(text: str) -> float | None:
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text).replace("{,}", ",")
    if not (found := list(NUMBER.finditer(text))):
        return None
    last = found[-1]
    divisor = float(last["divisor"] or 1) * (-1 if last["minus"] else 1)
    return float(last["value"].replace(",", "")) / divisor if divisor else None


def _written_out(text: str) -> str:
    """Mixed numbers, signs such as ¾ and √, and words such as million, in forms that are read rightly."""
    text = re.sub(r"[¼-¾⅐-⅞]", lambda sign: " " + unicodedata.normalize("NFKC", sign[0]).replace("⁄", "/"), text)
    text = re.sub(
        r"(?<![\w.,/^])(\d{1,9}) +(\d{1,9})/(\d{1,9})\b",
        lambda parts: f"{int(parts[1]) * int(parts[3]) + int(parts[2])}/{parts[3]}",
        text,
    )
    text = re.sub(
        rf"(?<![\d,.])(\d{{1,9}}(?:\.\d{{1,9}})?) ?(\\text\{{ ?)?({'|'.join(MAGNITUDES)})\b(?(2)\}})",
        lambda parts: f"{Decimal(parts[1]) * MAGNITUDES[parts[3]]:f}",
        text,
    )
    return re.sub(r"√(\d+)", r"\\sqrt{\1}", text)


def _differ_in(mark: re.Pattern[str], first: str, second: str) -> bool:
    """Whether both end in such a mark, and not in the same one. An answer may leave it out."""
    ours, theirs = (mark.search(each.strip()[-40:]) for each in (first, second))
    return bool(ours and theirs and ours[1] != theirs[1])


def _quantity(text: str) -> float | None:
    """Its number, if it is no more than one number with any unit."""
    text = re.sub(r"\\[$%,!]|\*\*|\{,\}", lambda match: {"{,}": ","}.get(match[0], ""), text).strip().strip("$")
    is_plain = ONE_QUANTITY.fullmatch(NUMBER.sub("¶", text)) and not re.search("sqrt|root|negative|minus", text)
    return last_number(text) if is_plain else None


def _same_value(reply: str, reference: str) -> bool:
    """Plain numbers are compared here, and all else by math-verify."""
    (given, is_marked), right = final_answer(_written_out(reply)), final_answer(_written_out(reference))[0]
    if not given.strip() or any(_differ_in(mark, given, right) for mark in (UNIT, BASE)):
        return False
    if TIME_OF_DAY.fullmatch(right.strip()):
        return TIME_OF_DAY.findall(given)[-1:] == [right.strip()]
    is_prose = len(re.findall(r"[a-zA-Z]{3,}", right)) > 1 and not SYMBOLIC.search(right)
    wanted = last_number(right) if is_prose else _quantity(right)
    said = _quantity(given) if is_marked or SYMBOLIC.search(given) else last_number(given)
    if wanted is not None and said is not None:
        scale = 100.0 ** (given.rstrip(" .$").endswith("%") - ("%" in right))  # 50% may stand for 50 or for 0.5
        return any(
            each == wanted if wanted.is_integer() else math.isclose(each, wanted, rel_tol=TOLERANCE)
            for each in (said, said / scale)
        )
    _mathematics.ask_within(None, None)  # its start must not count towards the limit
    try:
        return bool(
            _mathematics.ask_within(SECONDS_TO_COMPARE, {"given": given, "is_marked": is_marked, "right": right})
        )
    except Unavailable:
        notice_once(f"An answer could not be checked within {SECONDS_TO_COMPARE} s. Such answers count as wrong.")
        return False


def _same_words(reply: str, reference: str) -> bool:
    given, right = (
        " ".join(re.sub(r"\\text\{([^{}]*)\}", r"\1", final_answer(each)[0]).split()).removesuffix(".").casefold()
        for each in (reply, reference)
    )
    return given == right


def _references(kind: str, column: str | None, columns: Columns) -> list[list[str]]:
    """Each row's right answers. A cell may list several, and `column` may be a path within one."""
    names = {spelling(name): name for name in columns if name != "completion_ids"}
    root, *path = [column or ""] if spelling(column) in names or not column else column.split(".")
    found = next((names[each] for each in ([spelling(root)] if column else REFERENCES) if each in names), None)
    if found is None:
        inner = [f"{name}.{key}" for name in names.values() for key in _fields(columns[name]) if key in REFERENCES]
        raise RewardError(
            f"the {kind} check needs the right answers in a column called {column or 'answer'!r}, and the rows have "
            f"{brief(list(names.values()), 200) if names else 'no other columns'}; "
            f"name another, as in {kind}:{[*inner, 'COLUMN'][0]}"
        )
    cells = columns[found]
    for key in path:
        cells = [each.get(key) if isinstance(each, Mapping) else None for each in map(parse_structure, cells)]
    if fields := _fields(cells):
        likeliest = min(fields, key=lambda key: key not in REFERENCES)
        raise RewardError(
            f"{column or found} holds objects, with the fields {', '.join(fields)}; "
            f"name the answer's, as in {kind}:{column or found}.{likeliest}"
        )
    listed = (cell if isinstance(cell, list) else [] if cell is None else [cell] for cell in cells)
    return [[str(each) for each in own if _is_an_answer(kind, final_answer(str(each))[0])] for own in listed]


def _fields(cells: Sequence[Any]) -> list[str]:
    objects = (each for each in map(parse_structure, cells[:100]) if isinstance(each, Mapping))
    return list(dict.fromkeys(str(key) for each in objects for key in each))


def _is_an_answer(kind: str, text: str) -> bool:
    return bool(text.strip() and (kind != "numeric" or re.search(r"[\d\\^+=π√]|^\s*-?[a-zA-Z]\s*$", text)))


def _compiled(pattern: str | None) -> re.Pattern[str]:
    if not pattern:
        raise TillerError("give the pattern too, as in 'pattern:^Answer: \\d+$'")
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error as error:
        raise TillerError(f"{brief(pattern)} is not a regular expression: {error}") from None


def _matches(pattern: re.Pattern[str], batch: ReplyBatch) -> Scored:
    """It sees a reply's reasoning only if it asks for the tags around that."""

    def text_of(reply: Reply) -> str:
        reasoning = "think>" in pattern.pattern and as_fields(reply.details).get("reasoning_content")
        return f"<think>\n{reasoning}\n</think>\n\n{reply.in_words}" if reasoning else reply.in_words

    return Scored([float(bool(pattern.search(text_of(reply).strip()))) for reply in batch.replies])
