"""What the page can do: take questions, answer them, and undo. It knows nothing of HTTP."""

import hmac
import random
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.messages import as_fields, plain, request_of
from tiller.feedback.questions import STEERED, Film
from tiller.feedback.records import Clip, Item, Origin, Reply, content_key, labeller_key
from tiller.labelling.answers import SCALE, Answer, Steer, as_judgement, objectives, with_review
from tiller.labelling.assignments import Assignments
from tiller.labelling.queue import Posted, QuestionQueue

MOST_TRACES = 12


@dataclass
class PageState:
    """What a command tells the page. It may change these from its own thread while the server runs."""

    steer: Steer
    origin: Origin = field(default_factory=Origin)
    guidelines: str = ""
    repeat: float = 0.1
    goal: int | None = None
    finished: bool = False
    state: str = ""
    curves: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    samples: Sequence[Item] = ()
    film: Film | None = None
    """With `samples`, what the policy is doing now."""
    revision: int = 0


class LabellingService:
    """A ticket stands for one showing of a question. The order of the sides follows from it and from a secret in the
    store, so a restarted server can read an answer to it, and the browser cannot tell which side is which."""

    def __init__(self, queue: QuestionQueue, page: PageState) -> None:
        self._queue, self.page, self._assignments = queue, page, Assignments(queue, page.repeat)

    def about(self) -> dict[str, Any]:
        name = content_key([str(self._queue.store.path), self._queue.topic])
        return {"desk": name, "guidelines": self.page.guidelines, "review": bool(self._queue.topic)}

    def progress(self, labeller: str) -> dict[str, Any]:
        given, page = self._assignments.given, self.page
        counts = {"yours": given[labeller_key(labeller)], "answered": given.total(), "goal": page.goal}
        return {**counts, "finished": page.finished, "state": page.state, "revision": page.revision}

    def live(self) -> dict[str, Any]:
        page = self.page
        samples = [{**_view(item, page.film), "prompt": _prompt(item)} for item in page.samples]
        return {"curves": page.curves, "samples": samples}

    def questions(self, labeller: str, held: Sequence[str], count: int) -> list[dict[str, Any]]:
        """`held` are the tickets that the page has and the server has not seen answered."""
        numbers = {int(match[0]) for ticket in held if (match := re.match(r"\d{1,18}", ticket))}
        found: list[dict[str, Any]] = []
        while len(found) < count and (number := self._assignments.take(labeller, numbers)) is not None:
            numbers.add(number)
            found.append(self._show(number))
        return found

    def answer(self, labeller: str, ticket: str, answer: Answer) -> None:
        question, order = self._redeem(ticket)
        items, context = [question.items[at] for at in order], question.context
        if judgement := as_judgement(question.kind, items, context, answer, self.page.steer):
            judgement = replace(
                with_review(judgement, context, order), origin=replace(self.page.origin, labeller=labeller)
            )
        if self._queue.answer(ticket, question.number, labeller, judgement):
            self._assignments.answered(question.number, labeller)

    def undo(self, labeller: str, ticket: str) -> dict[str, Any]:
        """Take an answer back, and show its question again."""
        number = self._redeem(ticket)[0].number
        if self._queue.retract(ticket, labeller):
            self._assignments.retracted(number, labeller)
        self._assignments.reserve(number, labeller)
        return self._show(number)

    def film(self, ticket: str, position: int) -> Film | None:
        question, order = self._redeem(ticket)
        return self._queue.film(question.items[order[position]]) if 0 <= position < len(order) else None

    def steer(self, ticket: str, actions: Sequence[int]) -> dict[str, Any]:
        question = self._redeem(ticket)[0]
        if question.kind not in STEERED or not isinstance(start := question.items[0], Clip):
            raise TillerError("this question has no grid to steer in")
        steered = self.page.steer(question.context, start, actions)
        return {"picture": steered.picture, "steps": steered.clip.length, "ended": steered.ended}

    def _show(self, number: int) -> dict[str, Any]:
        question, showing = self._queue.question(number), f"{number}.{secrets.token_hex(8)}"
        assert question
        items = [question.items[at] for at in _order(question, showing)]
        return {
            "ticket": f"{showing}.{_signed(question, showing)}",
            "kind": question.kind,
            "prompt": _prompt(items[0]),
            **({"tools": tools} if (tools := _tools(items[0])) else {}),
            "sides": [_view(item, self._queue.film(item)) for item in items],
            **({"objectives": objectives(question.context), "scale": SCALE} if question.kind == "rating" else {}),
        }

    def _redeem(self, ticket: str) -> tuple[Posted, list[int]]:
        match = re.fullmatch(r"(([0-9]{1,18})\.[0-9a-f]+)\.([0-9a-f]+)", ticket)
        question = match and self._queue.question(int(match[2]))
        if not (match and question and hmac.compare_digest(match[3], _signed(question, match[1]))):
            raise TillerError("this question is not from this store")
        return question, _order(question, match[1])


def _signed(question: Posted, message: str) -> str:
    return hmac.digest(question.secret.encode(), message.encode(), "sha256").hex()[:24]


def _order(question: Posted, showing: str) -> list[int]:
    count = len(question.items)
    return random.Random(_signed(question, f"order {showing}")).sample(range(count), count)


def _prompt(item: Item) -> Any:
    return plain(item.prompt) if isinstance(item, Reply) else None


def _tools(item: Item) -> Any:
    return request_of(item.prompt).get("tools") if isinstance(item, Reply) else None


def _view(item: Item, film: Film | None) -> dict[str, Any]:
    if isinstance(item, Reply):
        return {"text": item.text, **as_fields(item.details)}
    seen = {"film": film.layout} if film else {"traces": item.as_vectors().observations.T[:MOST_TRACES].tolist()}
    return {**seen, "steps": item.length}
