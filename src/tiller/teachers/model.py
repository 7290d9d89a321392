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
from tiller.judging.model import KINDS, JudgingModel, NoWinners
from tiller.labelling.answers import objectives, with_context
from tiller.labelling.queue import QuestionQueue
from tiller.teachers.teacher import ImmediateTeacher

GUIDELINES = "guidelines_digest"
AT_ONCE = 2000
FEWEST_PAIRS = 10
"""With fewer pairs, even a sound judging model may be unsure of them all."""


class ModelTeacher(ImmediateTeacher):
    """A judging model as the online loop's teacher. Its judgements are stored with this `licence` and `source`."""

    reviewer = "the judging model"

    def __init__(self, model: JudgingModel, licence: str, source: str = "tiller loop") -> None:
        super().__init__(Origin(model.name, "model", source=source, licence=licence))
        self.model = model

    def answer(self, questions: Sequence[Question], random: np.random.Generator) -> list[Judgement[Any] | None]:
        return self.model.answer_all(questions)


class ModelLabelling:
    """Has a judging model answer the questions with these `numbers`, for `tiller label --teacher`.

    Its answers are stored as judgements alone, so that their questions stay open to people.
    """

    def __init__(self, model: JudgingModel, queue: QuestionQueue, numbers: Iterable[int], licence: str) -> None:
        self._model, self._store = model, queue.store
        self._origin = Origin(model.name, "model", source=MODEL_LABELLING, licence=licence)
        self._digest = content_key(model.guidelines)[:8]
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
                f"{model.name} has answered {stale:,} of these questions under other guidelines. Use another store, or "
                f"set its answers aside with: tiller undo {self._store.path} --labeller {model.name}"
            )

    def answer(self, wanted: int | None) -> int:
        """Ask until `wanted` of the questions have answers in all, or every one. Returns how many answers are new."""
        total, before = min(wanted or len(self._questions), len(self._questions)), len(self._given)
        waiting = [key for key in self._questions if key not in self._given]
        if before:
            notice(f"{self._model.name} has already answered {before:,} of the {len(self._questions):,} questions.")
        self._model.credit(list(self._given.values()))
        try:
            with progress("label", total) as show:
                while waiting and (room := min(total - len(self._given), AT_ONCE)) > 0:
                    keys, waiting = waiting[:room], waiting[room:]
                    with closing(self._model.answers([self._questions[key][1] for key in keys])) as answers:
                        for at, judgement in answers:
                            self._keep(keys[at], judgement)
                            used = self._model.usage()
                            show(len(self._given), f"{used['prompt_tokens'] + used['completion_tokens']:,} tokens")
            self._model.require_verdicts(FEWEST_PAIRS)
        except NoWinners:
            raise
        except (RewardError, KeyboardInterrupt) as error:
            kept = f". The {len(self._given):,} answers so far are stored, and the same command goes on" * bool(
                self._given
            )
            stop = RewardError(f"{error}{kept}") if isinstance(error, RewardError) else Interrupted(f"Stopped{kept}.")
            raise stop from error
        return len(self._given) - before

    def unsure(self) -> list[str]:
        """List the keys of the questions that the model was unsure of, or whose answer could not be used."""
        return [key for key, each in self._given.items() if each.metadata.get(UNSURE)] + self._failed

    def for_people(self, share: float, seed: int) -> list[int]:
        """Choose the questions that people check: all the unsure ones, and this `share` of the rest.

        Their numbers come in a random order, so that people who stop early have still seen a fair sample of either
        sort.
        """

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
        for each in self._store.judgements_by(self._model.name, after=self._latest):
            key = _key(each.kind, each.items, each.value.get("ratings", ()), each.value.get("review", {}))
            if key in self._questions:
                self._given[key] = each
        self._latest = latest


def _key(kind: str, items: Iterable[Any], rated: Iterable[str], review: Any) -> str:
    """Return a key that a question and an answer to it share."""
    return content_key(
        [kind, sorted(item.key for item in items), sorted(rated), review.get("topic"), review.get("pair")]
    )
