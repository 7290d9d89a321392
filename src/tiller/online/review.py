"""What a loop's own answers say of its result, with no true reward."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from tiller.domain import QuestionSource
from tiller.feedback.questions import Question
from tiller.feedback.records import Clip, Judgement, winners_and_losers
from tiller.labelling.answers import with_review
from tiller.labelling.review import win_rate
from tiller.teachers.teacher import ImmediateTeacher
from tiller.training.seeds import derive_seed, random_numbers

PAIRS, TOPIC = 24, "the loop's own"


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
    given = [with_review(each, {"review": {"topic": TOPIC, "pair": at}}, (0, 1)) for at, each in answers if each]
    return win_rate(given, TOPIC)


def endings(judgements: Iterable[Judgement[Any]]) -> dict[str, int]:
    """How often a clip in which the episode ended beat one in which it did not, and how often it lost."""
    pairs = [pair for each in judgements for pair in winners_and_losers(each) if isinstance(pair[0], Clip)]
    won = [won.terminated for won, lost in pairs if won.terminated != lost.terminated]
    return {"endings_preferred": int(sum(won)), "endings_rejected": len(won) - int(sum(won))} if pairs else {}
