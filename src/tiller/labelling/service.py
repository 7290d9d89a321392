"""What the page can do: take questions, answer them, and undo. It knows nothing of HTTP."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.questions import STEERED, Film
from tiller.feedback.records import Clip, Item, Origin, Reply, as_episode, content_key, labeller_key, parted
from tiller.labelling.answers import (
    SCALE,
    Answer,
    Steer,
    as_judgement,
    changes_nothing,
    objectives,
    with_context,
    with_wrong_turns,
)
from tiller.labelling.assignments import Assignments, Holder
from tiller.labelling.lead.known import is_right
from tiller.labelling.lead.links import Links
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.tally import Tally
from tiller.labelling.tickets import redeem
from tiller.labelling.views.items import TraceScale, prompt_of, view_of

JUDGED_WHOLE = "rating", "label", "critique"
"""These are about an episode's calls too. A correction is of its last turn."""


@dataclass
class PageState:
    """What a command tells the page. It may change these from its own thread while the server runs."""

    steer: Steer
    origin: Origin = field(default_factory=Origin)
    guidelines: str = ""
    repeat: float = 0.1
    links: Sequence[str] = ()
    """The labellers who should have a link of their own."""
    goal: int | None = None
    growing: bool = False
    """Whether questions are made as they are needed."""
    finished: bool = False
    state: str = ""
    curves: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    samples: Sequence[Item] = ()
    film: Film | None = None
    """With `samples`, what the policy is doing now."""
    revision: int = 0
    watched_until: float = 0.0
    """By `time.monotonic`. An overview that is open keeps putting it off."""

    @property
    def is_watched(self) -> bool:
        return time.monotonic() < self.watched_until

    def total(self, tally: Tally) -> int | None:
        """How many answers there will be in the end. An answer that was kept offline may come after the last."""
        possible = None if self.growing else tally.answered + tally.left
        limits = [each for each in (self.goal, possible) if each is not None]
        return max(min(limits), tally.answered) if limits else None


class LabellingService:
    def __init__(self, queue: QuestionQueue, page: PageState, links: Links) -> None:
        self.queue, self.page, self.links = queue, page, links
        self._assignments, self._scale = Assignments(queue, page.repeat), TraceScale(queue)
        queue.tally()  # so that the first request need not wait for it

    def about(self) -> dict[str, Any]:
        topic = self.queue.task.topic
        name = content_key([str(self.queue.store.path), topic])
        return {"desk": name, "guidelines": self.page.guidelines, "review": bool(topic)}

    def progress(self, labeller: str = "") -> dict[str, Any]:
        tally, page = self.queue.tally(), self.page
        counts = {**tally.counts(), "yours": tally.answers_by[labeller_key(labeller)], "goal": page.total(tally)}
        return counts | {name: vars(page)[name] for name in ("growing", "finished", "state", "revision")}

    def live(self) -> dict[str, Any]:
        page = self.page
        samples = [{**view_of(item, page.film), **prompt_of(item)} for item in page.samples]
        for item, sample in zip(page.samples, samples, strict=True):
            sample |= {"ranges": self._scale.ranges([item])} if "traces" in sample else {}
        return {"curves": page.curves, "samples": samples}

    def assign(self, holder: Holder, held: Sequence[str], count: int) -> tuple[list[str], list[str]]:
        return self._assignments.assign(holder, held, count, self.page.goal)

    def release(self, holder: Holder) -> None:
        self._assignments.release(holder)

    def answer(self, labeller: str, ticket: str, answer: Answer) -> None:
        showing = redeem(self.queue, ticket)
        question, order = showing.question, showing.order
        if not self.queue.has_receipt(ticket):
            self._require_not_withdrawn(labeller, question.number)
            if self.queue.is_answered(showing.first_ticket):
                raise TillerError("the earlier answer to this question has not been undone")
        items, context = [question.items[at] for at in order], question.context
        if judgement := as_judgement(question.kind, items, context, answer, self.page.steer):
            origin = replace(self.page.origin, labeller=labeller)
            judgement = replace(with_context(with_wrong_turns(judgement, items, answer), context, order), origin=origin)
        skipped = judgement is None or judgement.value.get("first_wins", 0) is None
        correct = None
        if "known" in context:  # everyone answers it, so it would swamp the rest if it were learned from
            correct, judgement = is_right(judgement, context) if judgement and not skipped else None, None
        self.queue.answer(ticket, question.number, labeller, judgement, skipped, correct)

    def undo(self, holder: Holder, ticket: str) -> str:
        """Take an answer back. Returns the ticket with which the same showing can be answered again."""
        showing = redeem(self.queue, ticket)
        if self.page.finished or showing.question.number not in self.queue.tally().responses:
            raise TillerError("that question is no longer being asked, so its answer stays")
        self._require_not_withdrawn(holder.labeller, showing.question.number)
        if self.queue.is_passed_on(ticket):
            raise TillerError("the question that you skipped has gone to another labeller")
        with self.queue.store.transaction("IMMEDIATE"):
            if self.queue.retract(ticket, holder.labeller):
                self._assignments.hold(holder, showing.next_ticket, showing.question.number)
        return showing.next_ticket if self.queue.has_receipt(ticket) else ticket

    def film(self, ticket: str, position: int) -> Film | None:
        question, order, *_ = redeem(self.queue, ticket)
        return self.queue.film(question.items[order[position]]) if 0 <= position < len(order) else None

    def steer(self, ticket: str, actions: Sequence[int]) -> dict[str, Any]:
        question = redeem(self.queue, ticket).question
        if question.kind not in STEERED or not isinstance(start := question.items[0], Clip):
            raise TillerError("this question has no grid to steer in")
        steered = self.page.steer(question.context, start, actions)
        seen = {"picture": steered.picture, "legend": steered.legend, "ended": steered.ended}
        return seen | {"steps": steered.clip.length, "unchanged": changes_nothing(steered.clip, start)}

    def show(self, tickets: Sequence[str]) -> list[dict[str, Any]]:
        """Without those whose question has been erased."""
        shown = []
        for ticket in tickets:
            with suppress(TillerError):
                shown.append(self._show(ticket))
        return shown

    def _require_not_withdrawn(self, labeller: str, number: int) -> None:
        if (responses := self.queue.tally().responses.get(number)) and labeller_key(labeller) in responses.withdrawn:
            raise TillerError("your answer to this question was withdrawn, and it goes to someone else")

    def _show(self, ticket: str) -> dict[str, Any]:
        question, order, *_ = redeem(self.queue, ticket)
        items = parted(tuple(question.items[at] for at in order))
        if len(items) == 1 and isinstance(items[0], Reply) and question.kind in JUDGED_WHOLE:
            items = (as_episode(items[0]),)
        sides = [view_of(item, self.queue.film(item)) for item in items]
        shown = {"ticket": ticket, "kind": question.kind, **prompt_of(items[0]), "sides": sides}
        if traced := [item for item, side in zip(items, sides, strict=True) if "traces" in side]:
            shown["ranges"] = self._scale.ranges(traced)
        if question.kind == "label" and "review" in question.context:
            shown["review"] = True
        if question.kind == "rating":
            shown |= {"objectives": objectives(question.context), "scale": SCALE}
        return shown
