"""The options to try on a file that was not understood. They are guesses, until they have been tried."""

import re
from collections.abc import Sequence

from tiller.feedback.mapping import names
from tiller.feedback.mapping.roles import ColumnMapping
from tiller.feedback.mapping.survey import Column
from tiller.feedback.mapping.verdicts import LABEL_WORDS
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.text import CONTEXT, PROMPT

ASKS = re.compile(r"question|prompt|ask|query|input|user|customer")
NAMES_SOMEONE = re.compile(r"mail|name$|^model|^lang")
NAMES_A_CHOICE = re.compile(r"pick|choice|prefer|winner|better|best")
MOST_CODES = 7


def suggest_columns(mapping: ColumnMapping, signs: Sequence[str]) -> list[str]:
    texts = [
        name
        for name, column in mapping.spare.items()
        if column.filled and name not in (*signs, *names.VERDICTS) and not column.is_numeric and not column.inner_paths
        if not names.NOT_A_RATING.fullmatch(title := names.in_words(name)) and not NAMES_SOMEONE.search(title)
    ]
    texts.sort(key=lambda name: not ASKS.search(names.in_words(name)))
    wanted = [] if set(mapping.used.values()) & {*PROMPT, *CONTEXT} or len(texts) < 2 else ["prompt"]
    sides = {"a", "b", "left", "right", *map(cells.word, texts)}
    compares = len(texts) - len(wanted) > 1 and any(
        mapping.spare[name].words & sides or NAMES_A_CHOICE.search(names.in_words(name)) for name in signs
    )
    wanted += ["response_a", "response_b"] if compares else ["response"]
    pairs = [f"{role}={name}" for role, name in zip(wanted, [*texts, "NAME"], strict=False)]
    return ["--columns", *pairs, *(suggest_verdicts(mapping, "winner" if compares else "", signs)[1:] if signs else [])]


def suggest_each_side(mapping: ColumnMapping) -> list[str]:
    """Suggest options for a file in which each of two replies has its own score, as in score_a and score_b."""
    sides = [
        mapping.named.get(name, name)
        for role in ("response_a", "response_b")
        for name, own in mapping.used.items()
        if own == role
    ]
    numeric = [name for name, column in mapping.spare.items() if column.is_numeric]
    scores = [
        name for name in numeric if re.search("(?i)score|rating|stars", name) or mapping.survey.columns[name].is_answer
    ]
    by_side = [next((name for name in scores if name[-1].lower() == side[-1].lower()), None) for side in sides]
    if len(sides) != 2 or None in by_side or by_side[0] == by_side[1]:
        return []
    return ["--columns", f"response={','.join(sides)}", f"rating={by_side[0]},{by_side[1]}"]


def suggest_verdicts(mapping: ColumnMapping, role: str, signs: Sequence[str]) -> list[str]:
    """Suggest options that give a column in `signs` this `role`, or with none, that of a label or a rating."""
    columns = mapping.survey.columns
    if role == "winner":  # a verdict on one side cannot be the winner
        coded = [
            name for name, column in mapping.spare.items() if column.is_numeric and len(column.words) <= MOST_CODES
        ]
        coded = [name for name in coded if not names.NOT_A_RATING.fullmatch(names.in_words(name))]
        signs = [
            name for name in dict.fromkeys([*signs, *coded]) if not re.search("^[ab]_|_[ab]$", names.in_words(name))
        ]
    if not signs:
        return ["--columns", f"{role}=NAME"]
    if path := inner_verdict(columns[signs[0]]) or (
        signs[0] in mapping.used and next(iter(columns[signs[0]].inner_paths))
    ):
        return [
            "--columns",
            f"{role or ('rating' if re.search('rating|score|stars|csat', path) else 'label')}={signs[0]}{path}",
        ]
    chosen = [name for name in signs if _is_one_labellers(name, columns[name])] or list(signs[:1])
    is_scale = all(_is_a_scale(columns[name]) for name in chosen) and not all(
        columns[name].holds_only(LABEL_WORDS) for name in chosen
    )
    role = role or ("rating" if is_scale else "label")
    return ["--columns", f"{role}={','.join(chosen)}", *_codes(mapping, role, chosen)]


def _is_one_labellers(name: str, column: Column) -> bool:
    title = names.in_words(name)
    is_a_persons_name = column.holds_only(cells.WINNERS) and title.isalpha() and not names.LIKE_A_VERDICT.search(title)
    return bool(names.LIKE_A_LABELLER.fullmatch(title)) or (is_a_persons_name and not column.is_answer)


def _is_a_scale(column: Column) -> bool:
    return column.is_numeric or all(cells.NUMBER_WITH_WORDS.match(str(value)) for value in column.values)


def _codes(mapping: ColumnMapping, role: str, chosen: Sequence[str]) -> list[str]:
    columns = mapping.survey.columns
    given = sorted({str(value) for name in chosen for value in columns[name].values})[:MOST_CODES]
    if role == "rating":
        return []
    known = {*cells.WINNERS, *map(cells.word, columns)} if role == "winner" else LABEL_WORDS - cells.YES_OR_NO
    codes = [
        f"{code}={'A|B|tie' if role == 'winner' else 'good|bad'}" for code in given if cells.word(code) not in known
    ]
    return ["--values", *codes] if codes else []


def inner_verdict(column: Column) -> str | None:
    """The path to a verdict within the column's objects."""
    found = (
        path for path in column.inner_paths if names.LIKE_A_VERDICT.search(names.in_words(path.rpartition(".")[2]))
    )
    return next(found, None)
