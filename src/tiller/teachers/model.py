"""A judging model as a teacher: in the online loop, and on a store's questions."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from tiller.console import notice, progress
from tiller.errors import Interrupted, RewardError, TillerError
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import MODEL_LABELLING, UNSURE, Judgement, Origin, content_key
from tiller.judging.model import KINDS, JudgingModel, NoVerdicts
from tiller.labelling.answers import objectives, with_context
from tiller.labelling.queue import QuestionQueue
from tiller.teachers.teacher import ImmediateTeacher

GUIDELINES = "guidelines_digest"
AT_ONCE = 2000
FEWEST_PAIRS = 10
"""A sound judge may be unsure of all of fewer."""


class ModelTeacher(ImmediateTeacher):
    reviewer = "the judging model"

    def __init__(self, judge: JudgingModel, licence: str, source: str = "tiller loop") -> None:
        super().__init__(Origin(judge.name, "model", source=source, licence=licence))
        self.judge = judge

    def answer(self, questions: Sequence[Question], random: np.random.Generator) -> list[Judgement[Any] | None]:
        return self.judge.answer_all(questions)


class ModelLabelling:
    """The model's answers are stored as judgements alone, so that their questions stay open to people."""

    def __init__(self, judge: JudgingModel, queue: QuestionQueue, numbers: Iterable[int], licence: str) -> None:
        self._judge, self._store = judge, queue.store
        self._origin = Origin(judge.name, "model", source=MODEL_LABELLING, licence=licence)
        self._digest = content_key(judge.guidelines)[:8]
        self._questions: dict[str, tuple[int, Question]] = {}
        for posted in map(queue.question, numbers):
            if posted and posted.kind in KINDS:
                about = objectives(posted.context) if posted.kind == "rating" else ()
                key = _key(posted.kind, posted.items, about, posted.context.get("review", {}))
                question = Question(
                    posted.kind, tuple(Behaviour(each, queue.film(each)) for each in posted.items), posted.context
                )
                self._questions.setdefault(key, (posted.number, question))
        if not self._questions:
            raise TillerError(f"{self._store.path} has no question that a model can answer; give some with --data")
        self._given: dict[str, Judgement[Any]] = {}
        self._failed: list[str] = []
        self._latest = 0
        self._catch_up()
        if stale := sum(each.metadata.get(GUIDELINES, self._digest) != self._digest for each in self._given.values()):
            raise TillerError(
                f"{judge.name} has answered {stale:,} of these questions under other guidelines. Use another store, or "
                f"set its answers aside with: tiller undo {self._store.path} --labeller {judge.name}"
            )

    def answer(self, wanted: int | None) -> int:
        """Until it has answered `wanted` of the questions in all, or every one. Returns how many answers are new."""
        total, before = min(wanted or len(self._questions), len(self._questions)), len(self._given)
        waiting = [key for key in self._questions if key not in self._given]
        if before:
            notice(f"{self._judge.name} has already answered {before:,} of the {len(self._questions):,} questions.")
        self._judge.credit(list(self._given.values()))
        try:
            with progress("label", total) as show:
                while waiting and (room := min(total - len(self._given), AT_ONCE)) > 0:
                    keys, waiting = waiting[:room], waiting[room:]
                    with closing(self._judge.answers([self._questions[key][1] for key in keys])) as answers:
                        for at, judgement in answers:
                            self._keep(keys[at], judgement)
                            used = self._judge.usage()
                            show(len(self._given), f"{used['prompt_tokens'] + used['completion_tokens']:,} tokens")
            self._judge.require_verdicts(FEWEST_PAIRS)
        except NoVerdicts:
            raise
        except (RewardError, KeyboardInterrupt) as error:
            kept = f". The {len(self._given):,} answers so far are stored, and the same command goes on" * bool(
                self._given
            )
            stop = RewardError(f"{error}{kept}") if isinstance(error, RewardError) else Interrupted(f"Stopped{kept}.")
            raise stop from error
        return len(self._given) - before

    def unsure(self) -> list[str]:
        """With those whose answer could not be used."""
        return [key for key, each in self._given.items() if each.metadata.get(UNSURE)] + self._failed

    def for_people(self, share: float, seed: int) -> list[int]:
        """In a random order, so that people who stop early have still seen a fair sample of either sort."""

        def lot(key: str) -> str:
            return content_key([seed, key])

        unsure = set(self.unsure())
        sure = sorted(self._given.keys() - unsure, key=lot)
        sorts = sorted(unsure, key=lot), sure[: math.ceil(share * len(sure))]
        places = {key: at / len(keys) for keys in sorts for at, key in enumerate(keys)}
        return [self._questions[key][0] for key in sorted(places, key=places.__getitem__)]

    def _keep(self, key: str, judgement: Judgement[Any] | None) -> None:
        if judgement is None:
            self._failed.append(key)
            return
        judgement = with_context(judgement, self._questions[key][1].context, (0, 1))
        metadata = {**judgement.metadata, GUIDELINES: self._digest}
        with self._store.transaction("IMMEDIATE"):
            self._catch_up()  # the same command may be running twice
            if key not in self._given:
                self._store.append(replace(judgement, origin=self._origin, metadata=metadata))
                self._catch_up()

    def _catch_up(self) -> None:
        latest = self._store.latest()
        for each in self._store.judgements_by(self._judge.name, after=self._latest):
            key = _key(each.kind, each.items, each.value.get("ratings", ()), each.value.get("review", {}))
            if key in self._questions:
                self._given[key] = each
        self._latest = latest


def _key(kind: str, items: Iterable[Any], rated: Iterable[str], review: Any) -> str:
    """The same for a question and for an answer to it."""
    return content_key(
        [kind, sorted(item.key for item in items), sorted(rated), review.get("topic"), review.get("pair")]
    )
