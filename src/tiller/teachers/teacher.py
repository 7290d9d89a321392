"""What the online loop needs of whoever answers its questions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tiller.domain import QuestionSource
from tiller.feedback.questions import Question
from tiller.feedback.records import Judgement, Origin
from tiller.labelling.answers import with_context
from tiller.labelling.queue import QuestionQueue
from tiller.runs.folder import Run
from tiller.training.seeds import random_numbers


@dataclass(frozen=True)
class LabelRequest:
    """What the loop asks of a teacher before each update of the policy."""

    round: int
    before: int
    """How many answers the finished rounds asked for."""
    wanted: int
    """How many must be in before the policy may go on. It equals `before` unless a round is open."""
    total: int
    """How many the whole run asks for."""
    compose: Callable[[int, int, int], list[Question]]
    """From how many questions to make, how many were asked before, and a seed, to new ones about the policy."""
    seed: int
    source: QuestionSource
    run: Run
    step: int


@runtime_checkable
class Teacher(Protocol):
    """Whoever gives the feedback that the online loop's reward learns from.

    To write one that answers at once, subclass `ImmediateTeacher`.
    """

    @property
    def name(self) -> str:
        """What the run's result calls this teacher."""

    def attending(self, queue: QuestionQueue) -> AbstractContextManager[object]:
        """Return a context that is held for the whole run, such as one that serves the labelling page."""

    def ask(self, queue: QuestionQueue, request: LabelRequest) -> bool:
        """Post any questions that are needed, without waiting. Returns whether the wanted answers are in."""

    def judgements(self, queue: QuestionQueue, wanted: int) -> list[Judgement[Any]]:
        """Return the judgements to learn from, once `wanted` answers are in."""

    def agreement(self, queue: QuestionQueue) -> dict[str, Any]:
        """Measure how far the answers agree where a question was asked again, as figures for the result."""


@runtime_checkable
class Reviewer(Protocol):
    """A teacher that may be asked whether a policy does what was wanted."""

    @property
    def reviewer(self) -> str:
        """A few words that name the teacher in a verdict's evidence. With "", it is not asked."""

    def review(self, queue: QuestionQueue, questions: Sequence[Question]) -> None:
        """Post these questions for a label, and return once each is answered or skipped."""


class ImmediateTeacher(ABC):
    """A teacher that answers while the loop waits, as a simulation or a model does. Write `answer` to make one."""

    reviewer = ""
    """Set it to a few words that name the teacher, if `answer` can give a label of "good" to what was wanted."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    @abstractmethod
    def answer(self, questions: Sequence[Question], random: np.random.Generator) -> Sequence[Judgement[Any] | None]:
        """Return a judgement for each question, or None to skip it. Draw from `random`, so that runs repeat."""

    @property
    def name(self) -> str:
        return self.origin.labeller

    def attending(self, queue: QuestionQueue) -> AbstractContextManager[object]:
        return nullcontext()

    def ask(self, queue: QuestionQueue, request: LabelRequest) -> bool:
        """The questions and receipts follow from the seed and the round, so asking again after a kill adds nothing."""
        if request.wanted > request.before:
            questions = request.compose(request.wanted - request.before, request.before, request.seed)
            answers = self.answer(questions, random_numbers(request.seed, "teacher", request.round))
            for at, (number, answer) in enumerate(zip(queue.post(questions), answers, strict=True), request.before):
                queue.answer(f"simulated {at}", number, self.name, answer and replace(answer, origin=self.origin))
        return True

    def review(self, queue: QuestionQueue, questions: Sequence[Question]) -> None:
        for question, number in zip(questions, queue.post(questions), strict=True):
            if not queue.has_receipt(receipt := f"review {number} by {self.name}"):
                (answer,) = self.answer([question], random_numbers(number, "review"))
                answer = answer and replace(with_context(answer, question.context, [0]), origin=self.origin)
                queue.answer(receipt, number, self.name, answer)

    def judgements(self, queue: QuestionQueue, wanted: int) -> list[Judgement[Any]]:
        """A killed run may have left answers that its checkpoint had not come to."""
        return queue.judgements()[:wanted]

    def agreement(self, queue: QuestionQueue) -> dict[str, Any]:
        return {}
