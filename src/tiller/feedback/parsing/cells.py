"""Verdicts, labels and ratings as people write them in a cell."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tiller.errors import brief
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.files.sheets.number_formats import underlying


def _meanings(words: Mapping[Any, str]) -> dict[str, Any]:
    return {word: meaning for meaning, listed in words.items() for word in listed.split()}


GAPS = {"", "_", "?", "na", "n/a", "n.a.", "#n/a", "nan", "none", "null", "–", "—"}
WINNERS = _meanings(
    {
        1.0: "a left first model_a response_a option_a answer_a reply_a clip_a a_is_better",
        0.0: "b right second model_b response_b option_b answer_b reply_b clip_b b_is_better",
        0.5: "tie draw equal same both neither = both_good both_bad tie_(bothbad) tie_(inconsistent)",
        None: "can't_tell can’t_tell cant_tell cannot_tell unsure unclear not_sure skip don't_know",
    }
)
LABELS = _meanings(
    {
        "good": "good true yes y positive pos desirable up thumbs_up thumbsup thumb_up like liked "
        "upvote helpful 👍 +1 1",
        "neutral": "neutral ok okay",
        "bad": "bad false no n negative neg undesirable down thumbs_down thumbsdown thumb_down dislike disliked "
        "downvote unhelpful not_helpful 👎 _1",
    }
)
THUMBS = {word for word in LABELS if "thumb" in word or word in ("👍", "👎")}
NO = {"false", "no", "n", "0"}
YES_OR_NO = {"true", "yes", "y", "1", *NO}
STRENGTHS = _meanings(
    {0.0: "slight slightly weak negligibly", 0.5: "clear clearly moderate", 1.0: "strong strongly much"}
)
LONGEST_WORD = 60
LARGEST_RATING = 1e12
NUMBER = re.compile(r"[+_−]?(\d+[.,]?\d*|[.,]\d+|\d{1,3}(,\d{3})+(\.\d+)?|\d{1,3}(\.\d{3})+(,\d+)?)(e[+_]?\d+)?")
THOUSANDS_OR_DECIMALS = re.compile(r"[+\-−]?[1-9]\d{0,2},\d{3}")
OUT_OF = re.compile(r"\s*([\d.,]+) ?(?:/|out of|of) ?(\d+)\s*")
NUMBER_WITH_WORDS = re.compile(r"([+\-−]?\d+)\s*(?:[-–—:=.(]\s*[^\W\d_]|(?:stars?|★|⭐)$)")
"""A point of a scale in a form, as "1 - Not at all"."""


class Written(str):
    """What a person typed in a labelling tool's text box, as against a choice that they picked."""


class Verbatim(str):
    """Text that is known to be a verdict, even if it is "N/A"."""


def word(value: Any) -> str:
    """A cell in one spelling, in which -1 is "_1" and a spreadsheet's 1.0 is "1"."""
    if value is None:
        return ""
    text = str(underlying(value))
    return _word(text) if len(text) <= LONGEST_WORD else text.strip()


@lru_cache(4096)
def _word(text: str) -> str:
    return re.sub(r"(?<=\d)[.,]00?$|(?<=\d)\.0+$|[\ufe0f\U0001f3fb-\U0001f3ff]", "", spelling(text.replace("−", "-")))


def is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, (str, float)) and word(value) in GAPS and type(value) is not Verbatim)


def is_number(value: Any) -> bool:
    value = underlying(value)
    if isinstance(value, int | float):
        return not isinstance(value, bool) and value == value
    return len(text := str(value)) <= LONGEST_WORD and bool(NUMBER.fullmatch(spelling(text)))


def first_wins(row: Row, name: str, verdict: str) -> float | None:
    """Return 1, 0, ½ or None for a winner's cell. `verdict` is the cell's word, or what its code stands for."""
    if verdict in WINNERS:
        return WINNERS[verdict]  # type: ignore[no-any-return]
    doubt = "a bare number could mean either side, so " if is_number(row.cells[name]) else ""
    raise row.bad_cell(
        name,
        f"should be A, B, tie or can't tell, not {brief(row.cells[name])}",
        f"{doubt}say what each code means, as in --values 1=A 2=B 0=tie",
    )


def label(row: Row, name: str, given: str, signed: bool) -> str:
    """Return "good", "neutral" or "bad" for the word `given`. 0 is bad, unless the file is `signed` and has −1 too."""
    if given == "0":
        return "neutral" if signed else "bad"
    if given in LABELS:
        return str(LABELS[given])
    ratings = "if these are ratings, say --columns rating={}, or else " if is_number(row.cells[name]) else ""
    raise row.bad_cell(
        name,
        f"should be good, neutral or bad, not {brief(row.cells[name])}",
        f"{ratings}say what it means with --values CELL=good",
    )


def rating_in(row: Row, name: str, decimal: str | None, has_one_top: bool = False) -> float:
    """Read a rating, such as 4, "4,5", "80%", "★★★" or "1 - Poor".

    Args:
        decimal: The file's decimal mark, "point" or "comma", if that is known.
        has_one_top: Whether all the file's ratings such as 4/5 are out of the same number, so that they can be read.
    """
    value = underlying(row.cells[name])
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value).strip()
        value = re.sub(r"(?<=\d) (?=\d{3}\b)", "", value)
        if match := NUMBER_WITH_WORDS.match(value) or (has_one_top and OUT_OF.fullmatch(value)):
            value = match[1]
        elif value.endswith("%") and is_number(value[:-1]):  # as a workbook holds it
            value = Row(row.where, {name: value[:-1]}).number(name) / 100
        elif value and not value.strip("★☆⭐\ufe0f"):
            value = value.count("★") + value.count("⭐")
        elif not is_number(value):
            raise row.bad_cell(name, f"should be a number, not {brief(value)}", "--values WORD=3 gives a word one")
        elif decimal is None and THOUSANDS_OR_DECIMALS.fullmatch(value):
            raise row.bad_cell(
                name,
                f"holds {value!r}, whose comma could mark thousands or decimals",
                "say --decimal point or --decimal comma",
            )
        else:
            value = _without_thousands(value, decimal)
    number = Row(row.where, {name: value}).number(name)
    if abs(number) > LARGEST_RATING:
        raise row.bad_cell(name, f"holds {number:g}, which is past the limit of {LARGEST_RATING:g} for a rating")
    return number


def decimal_mark(text: str) -> str | None:
    """Return "point" or "comma" if a number shows its decimal mark beyond doubt."""
    if re.search(r",\d{3}[,.]|\.(\d{1,2}|\d{4,})$|\b0\.", text):
        return "point"
    return "comma" if re.search(r"\.\d{3}[,.]|,(\d{1,2}|\d{4,})$|\b0,", text) else None


def _without_thousands(text: str, decimal: str | None) -> str:
    return text.replace({"point": ",", "comma": ".", None: " "}[decimal_mark(text) or decimal], "")
