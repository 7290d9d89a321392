"""What a loop's own answers say of its result, with no true reward."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, Protocol, runtime_checkable

from tiller.domain import QuestionSource
from tiller.feedback.questions import Question
from tiller.feedback.records import Clip, Judgement, winners_and_losers
from tiller.labelling.answers import with_context
from tiller.labelling.review import win_rate
from tiller.teachers.teacher import ImmediateTeacher
from tiller.training.seeds import derive_seed, random_numbers

PAIRS, TOPIC = 24, "the loop's own"
CLEAR_SHARE = 0.8


@runtime_checkable
class HasReference(Protocol):
    def reference(self) -> QuestionSource:
        """The same source, with the policy as it was before any training."""


@runtime_checkable
class Moves(Protocol):
    def movement(self, judgements: Sequence[Judgement[Any]]) -> dict[str, float]:
        """Figures that say how lively the policy is, beside the behaviour that was judged."""


def review(source: QuestionSource, teacher: ImmediateTeacher, seed: int) -> dict[str, Any]:
    """The blind review that `label --compare` would ask of a person. Its answers are not stored or learned from."""
    if not isinstance(source, HasReference):
        return {}
    sides = [each.attempts(PAIRS, derive_seed(seed, "review")) for each in (source, source.reference())]
    questions = [Question("preference", pair) for pair in zip(*sides, strict=True)]
    answers = enumerate(teacher.answer(questions, random_numbers(seed, "review")))
    given = [with_context(each, {"review": {"topic": TOPIC, "pair": at}}, (0, 1)) for at, each in answers if each]
    return win_rate(given, TOPIC)


def endings(judgements: Sequence[Judgement[Any]]) -> dict[str, int]:
    """How often a clip in which the episode ended beat one in which it did not, and how often it lost."""
    if not any(isinstance(each.items[0], Clip) and winners_and_losers(each) for each in judgements):
        return {}
    won = endings_won(judgements)
    return {"endings_preferred": sum(won), "endings_rejected": len(won) - sum(won)}


def endings_won(judgements: Iterable[Judgement[Clip]]) -> list[bool]:
    """Of each comparison in which just one clip ended. Where the longer clip wins anyway, its ending gets no credit."""
    pairs = [pair for each in judgements for pair in winners_and_losers(each)]
    by_length = longer_won((won, lost) for won, lost in pairs if won.terminated == lost.terminated)
    length_decides = len(by_length) > 1 and fmean(by_length) >= CLEAR_SHARE
    return [
        bool(won.terminated)
        for won, lost in pairs
        if won.terminated != lost.terminated and not (length_decides and won.terminated and won.length > lost.length)
    ]


def longer_won(pairs: Iterable[tuple[Clip, Clip]]) -> list[bool]:
    """Of each winner and loser that differ in length."""
    return [won.length > lost.length for won, lost in pairs if won.length != lost.length]
