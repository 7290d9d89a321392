"""Advice on a file is given only once Tiller has followed it, and what came of that makes sense."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.mapping.advice import JUDGING_WORDS, Unclear
from tiller.feedback.mapping.names import LABELLER, in_words
from tiller.feedback.parsing.cells import word
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import Judgement, Reply

Read = Callable[[ReadOptions, ReadSummary], Iterable[Judgement[Any]]]
JUDGEMENTS_TRIED, MOST_FOLLOW_UPS = 2000, 3
BY_HAND = (
    "Name its columns, as in --columns prompt=NAME response=NAME rating=NAME, or response_a, response_b and winner. "
    "For several questions in a row, list them, as in prompt=q1,q2. Say what any codes mean with --values."
)


class Advice(TillerError):
    """The refusal of an unclear file, with `options` that Tiller has tried and that make it readable."""

    def __init__(self, unclear: Unclear, options: Sequence[str]) -> None:
        self._unclear, self._options = unclear, options
        super().__init__(self.with_command([]))

    def with_command(self, words: Sequence[str]) -> str:
        """Word the refusal with a whole command: these `words`, followed by the options."""
        typed = shlex.join([*words, *self._options])
        return f"{self._unclear.problem}\nTry{'' if words else ' adding'}: {typed}\n{self._unclear.otherwise}".strip()


def advise(unclear: Unclear, options: ReadOptions, read: Read) -> TillerError:
    """Try the options that may settle an unclear file, and return the error to raise.

    One answer may lead to another question, so the advice holds them all.
    """
    words, step = list[str](), unclear
    for _ in range(MOST_FOLLOW_UPS):
        words += step.options
        try:
            summary = ReadSummary("")
            found = list(islice(read(_following(words, options), summary), JUDGEMENTS_TRIED))
        except Unclear as further:
            step = further
            continue
        except TillerError:
            break
        if (
            not summary.bad
            and _uses_columns_sensibly(words, summary)
            and _makes_sense(found, is_a_guess="--columns" in words)
        ):
            return Advice(unclear, words)
        break
    return TillerError("\n".join(filter(None, [unclear.problem, BY_HAND, unclear.otherwise])))


def _following(words: Sequence[str], options: ReadOptions) -> ReadOptions:
    """Where the user must choose a code's meaning, as in good|bad, each code takes the next."""
    given: dict[str, Any] = {}
    for at, each in enumerate(words):
        if each.startswith("--"):
            pairs = given.setdefault(each[2:], dict(getattr(options, each[2:])))
        else:
            name, _, value = each.partition("=")
            choices = value.split("|") if value in ("good|bad", "A|B|tie") else [value]
            pairs[name] = choices[at % len(choices)]
    return replace(options, **given)


def _uses_columns_sensibly(words: Sequence[str], summary: ReadSummary) -> bool:
    """No name or question is taken for a reply, and no numbered column is read without the rest of its kind."""
    chosen = {role: in_words(column) for role, _, column in (each.partition("=") for each in words) if column}
    texts = {role: column for role, column in chosen.items() if role.startswith(("prompt", "response"))}
    if any(
        column in (*LABELLER, "worker") or (role != "prompt" and _only_asks(column)) for role, column in texts.items()
    ):
        return False
    numbered = {re.sub(r"\d+", "#", column) for column in chosen.values() if re.search(r"\d", column)}
    return numbered.isdisjoint(re.sub(r"\d+", "#", in_words(name)) for name in summary.metadata)


def _only_asks(column: str) -> bool:
    return bool(re.fullmatch(r"(.*_)?(user|q|question|prompt|query)_?\d*", column))


def _makes_sense(found: Sequence[Judgement[Any]], is_a_guess: bool) -> bool:
    if not (found and is_a_guess):
        return bool(found)
    texts = [item.in_words for each in found for item in each.items if isinstance(item, Reply)]
    are_verdicts = bool(texts) and all(JUDGING_WORDS.fullmatch(word(text)) or not text for text in texts)
    is_constant = len(found) > 3 and bool(found[0].value) and len({str(each.value) for each in found}) == 1
    return not (are_verdicts or is_constant)
