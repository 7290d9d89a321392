"""Feedback with no policy and no person: a simulated teacher answers questions about clips that are made for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from tiller.feedback.questions import ITEMS_SHOWN, Behaviour, Question
from tiller.feedback.records import Clip, Judgement, Origin
from tiller.teachers.simulated import SimulatedTeacher
from tiller.training.seeds import random_numbers

ORIGIN = Origin(labeller="simulated teacher", given_by="simulation", source="simulation")


class Simulation(ABC):
    """The source of `fit --simulate`: clips that are made for the purpose, and a simulated teacher to judge them."""

    descriptions: Mapping[str, str] | None = None
    """What each objective means, by name, if the teacher writes critiques about them."""

    def __init__(self, clip_steps: int, seed: int) -> None:
        self.clip_steps, self.seed = clip_steps, seed
        self.random = random_numbers(seed, "teacher")
        self.teacher = SimulatedTeacher(ORIGIN)

    def feedback(self, kinds: Sequence[str], count: int) -> list[Judgement[Clip]]:
        """`count` judgements, shared equally between the kinds. A question that is skipped is replaced."""
        found: list[Judgement[Clip]] = []
        for at, kind in enumerate(kinds):
            questions, wanted = self.questions(kind), len(found) + len(range(at, count, len(kinds)))
            while batch := list(islice(questions, wanted - len(found))):
                answers = self.teacher.answer(batch, random_numbers(self.seed, kind))
                found += [replace(each, origin=ORIGIN) for each in answers if each]
        return found

    def questions(self, kind: str) -> Iterator[Question]:
        """Yield questions of one kind, without end. Comparisons show clips, and the other kinds show single steps."""
        shown = ITEMS_SHOWN.get(kind, 1)
        clips = self.clips(self.clip_steps if shown > 1 else 1)
        while True:
            yield Question(kind, tuple(islice(clips, shown)))

    @abstractmethod
    def clips(self, length: int) -> Iterator[Behaviour]:
        """Clips of `length` steps with their true rewards, without end."""
