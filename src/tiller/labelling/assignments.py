"""Which labeller gets which question."""

import random
import time
from collections import Counter
from collections.abc import Collection

from tiller.feedback.records import labeller_key
from tiller.labelling.queue import QuestionQueue

SECONDS_RESERVED = 180
REPEATS_TRIED = 20
ANSWERS_BEFORE_OWN_REPEATS = 15
"""Someone who works alone is asked again too, once they have had time to forget."""


class Assignments:
    """A cache of the queue, so that a request costs the same however many questions there are."""

    def __init__(self, queue: QuestionQueue, repeat: float) -> None:
        self._queue, self._repeat = queue, repeat
        self._open: dict[int, None] = {}
        self._latest = 0
        self._reserved: dict[int, tuple[str, float]] = {}
        self._served = Counter[str]()
        answers = queue.answers()
        self._answered = [question for question, _ in answers]
        self.given = Counter(labeller_key(labeller) for _, labeller in answers)

    def take(self, labeller: str, held: Collection[int]) -> int | None:
        """The oldest question that nobody else has before them, or now and then, one that has one answer already."""
        name, count = labeller_key(labeller), self._served[labeller_key(labeller)]
        number = self._again(name, held) if int((count + 1) * self._repeat) > int(count * self._repeat) else None
        if number is None and (number := self._fresh(name, held)) is None:
            return None
        self.reserve(number, name)
        self._served[name] += 1
        return number

    def reserve(self, number: int, labeller: str) -> None:
        self._reserved[number] = labeller_key(labeller), time.monotonic() + SECONDS_RESERVED

    def answered(self, number: int, labeller: str) -> None:
        self._open.pop(number, None)
        self._reserved.pop(number, None)
        self._answered.append(number)
        self.given[labeller_key(labeller)] += 1

    def retracted(self, number: int, labeller: str) -> None:
        self._open = {number: None, **self._open}
        self.given[labeller_key(labeller)] -= 1

    def _fresh(self, name: str, held: Collection[int]) -> int | None:
        posted = self._queue.unanswered(after=self._latest)
        self._open.update(dict.fromkeys(posted))
        self._latest = max([self._latest, *posted])
        while (number := next((each for each in self._open if self._is_free(each, name, held)), None)) is not None:
            if not self._queue.answerers(number):
                return number
            del self._open[number]  # answered through another server
        return None

    def _again(self, name: str, held: Collection[int]) -> int | None:
        forgotten = len(self._answered) - ANSWERS_BEFORE_OWN_REPEATS
        own = None
        for at in random.sample(range(len(self._answered)), min(REPEATS_TRIED, len(self._answered))):
            number = self._answered[at]
            if self._is_free(number, name, held) and len(answerers := self._queue.answerers(number)) == 1:
                if labeller_key(answerers[0]) != name:
                    return number
                own = number if at < forgotten else own
        return own

    def _is_free(self, number: int, name: str, held: Collection[int]) -> bool:
        owner, until = self._reserved.get(number, (name, 0.0))
        return number not in held and (owner == name or until < time.monotonic())
