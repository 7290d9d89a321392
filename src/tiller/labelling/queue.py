"""Questions and their answers, kept in the store beside the judgements that the answers give."""

import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tiller.feedback.questions import Film, Question
from tiller.feedback.records import Item, Judgement, as_meant, as_stored
from tiller.feedback.store.connection import Store
from tiller.feedback.store.encoding import now, question_key
from tiller.labelling.tally import Tally
from tiller.labelling.tasks import LabellingTask, require_one_subject


@dataclass(frozen=True)
class Posted:
    """A question as the store holds it."""

    number: int
    kind: str
    items: tuple[Item, ...]
    context: Mapping[str, Any]
    secret: str


class QuestionQueue:
    """The questions of one task in a store, and their answers. With no `task`, it is all but the blind reviews."""

    def __init__(self, store: Store, task: LabellingTask | None = None) -> None:
        self.store, self.task, self._db = store, task or LabellingTask(), store.db
        self._tally = Tally(store, self.task)

    def post(self, questions: Iterable[Question]) -> list[int]:
        """Store questions with their films, and return their numbers. One that is there already keeps its number."""
        questions, numbers, topic = list(questions), [], self.task.topic
        with self.store.transaction("IMMEDIATE"):
            if questions and not topic:
                require_one_subject(self.store, self.task.environment, (each.shown[0].item for each in questions))
            for question in questions:
                items = [as_stored(each.item) for each in question.shown]
                keys = [item.key for item in items]
                self.store.keep(items)
                films = [(each.item.key, each.film) for each in question.shown if each.film]
                self._db.executemany(
                    "INSERT OR IGNORE INTO films VALUES (?, ?, ?)",
                    [(key, json.dumps(film.layout), film.sheet) for key, film in films],
                )
                key = question_key(topic, question.kind, keys, question.context)
                self._db.execute(
                    "INSERT OR IGNORE INTO questions VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    [key, topic, question.kind, json.dumps(keys), json.dumps(question.context), _secret()],
                )
                numbers.append(self.store.one("SELECT id FROM questions WHERE key = ?", key))
            self._include(numbers)
        return numbers

    def keep_only(self, numbers: Sequence[int]) -> None:
        """Make the task these questions, in this order. Any others stay in the store."""
        if self.task.key and self.numbers(known=True) != list(dict.fromkeys(numbers)):
            with self.store.transaction("IMMEDIATE"):
                self._db.execute("DELETE FROM task_questions WHERE task = ?", [self.task.key])
                self._include(numbers)

    def reword(self, objectives: Mapping[str, str]) -> None:
        """Give these descriptions to the task's critiques, and to the questions that rate just these objectives."""
        self._db.execute(
            f"""UPDATE questions SET context = json_set(context, '$.objectives', json(:objectives))
            WHERE kind = 'critique' AND id IN (SELECT id FROM {self.task.questions})""",
            self.task.parameters | {"objectives": json.dumps(objectives)},
        )
        query = "SELECT DISTINCT context FROM questions WHERE kind = 'rating'"
        for (old,) in self._db.execute(query).fetchall():
            if (context := json.loads(old)).get("objectives", {}).keys() == objectives.keys():
                new = json.dumps(context | {"objectives": objectives})
                self._db.execute("UPDATE questions SET context = ? WHERE kind = 'rating' AND context = ?", [new, old])

    def question(self, number: int) -> Posted | None:
        query = "SELECT kind, items, context, secret FROM questions WHERE id = ?"
        if not (rows := self._db.execute(query, [number]).fetchall()):
            return None
        kind, keys, context, secret = rows[0]
        return Posted(number, kind, tuple(map(self.store.item, json.loads(keys))), json.loads(context), secret)

    def film(self, item: Item) -> Film | None:
        if not (rows := self._db.execute("SELECT layout, sheet FROM films WHERE item = ?", [item.key]).fetchall()):
            return None
        layout, sheet = rows[0]
        return Film(sheet, **json.loads(layout))

    def answer(
        self,
        receipt: str,
        question: int,
        labeller: str,
        judgement: Judgement[Any] | None,
        skipped: bool = False,
        correct: bool | None = None,
    ) -> None:
        """Record an answer and its judgement, unless this `receipt` has been recorded before.

        A question that is `skipped` stays open to others. `correct` is for one whose answer is known.
        """
        with self.store.transaction("IMMEDIATE"):
            if not self.has_receipt(receipt):
                number = judgement and self.store.append(
                    replace(judgement, items=tuple(map(as_stored, judgement.items)))
                )
                row = [receipt, question, labeller, number, skipped, time.time(), correct]
                self._db.execute("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                self._db.execute("DELETE FROM holds WHERE ticket = ?", [receipt])

    def retract(self, receipt: str, labeller: str) -> bool:
        """Take a labeller's answer back, within the caller's transaction. Returns whether it stood until then."""
        query = "SELECT judgement FROM standing_answers WHERE receipt = ? AND labeller = ? COLLATE any_case"
        if not (rows := self._db.execute(query, [receipt, labeller]).fetchall()):
            return False
        (judgement,) = rows[0]
        self._db.execute("INSERT INTO retractions VALUES (?, ?)", [receipt, now()])
        if judgement:
            self._db.execute("INSERT INTO undos VALUES (?, ?)", [judgement, now()])
        return True

    def withdraw(self, receipt: str, labeller: str) -> bool:
        """Set another's answer aside. It is undone with no retraction, which keeps them from its question."""
        query = """INSERT INTO undos SELECT judgement, ? FROM standing_answers
            WHERE receipt = ? AND labeller = ? COLLATE any_case AND judgement IS NOT NULL AND NOT skipped"""
        with self.store.transaction("IMMEDIATE"):
            return bool(self._db.execute(query, [now(), receipt, labeller]).rowcount) or self.retract(receipt, labeller)

    def has_receipt(self, receipt: str) -> bool:
        return bool(self.store.one("SELECT count(*) FROM answers WHERE receipt = ?", receipt))

    def is_in_use(self, ticket: str) -> bool:
        return self.has_receipt(ticket) or bool(self.store.one("SELECT count(*) FROM holds WHERE ticket = ?", ticket))

    def is_answered(self, first_ticket: str) -> bool:
        """Whether an answer stands under this ticket, or under one that an undo made from it."""
        query = "SELECT count(*) FROM standing_answers WHERE receipt BETWEEN ? AND ?"
        return bool(self.store.one(query, first_ticket, f"{first_ticket}/"))

    def is_passed_on(self, receipt: str) -> bool:
        """Whether this is a skip that stands, and others have since taken the place that it left."""
        query = """SELECT question, EXISTS (SELECT 1 FROM standing_answers AS later
            WHERE later.question = skip.question AND NOT later.skipped AND later.time > skip.time)
            FROM standing_answers AS skip WHERE receipt = ? AND skipped"""
        for number, is_answered_since in self._db.execute(query, [receipt]).fetchall():
            tally, holders = self.tally(), sum(held == number for held, _ in self.holds())
            is_full = number not in tally.known and holders >= tally.open.get(number, 0)
            return is_full and bool(holders or is_answered_since)
        return False

    def tally(self) -> Tally:
        """Return the counts of who has answered what, brought up to date."""
        self._tally.catch_up()
        return self._tally

    def posted(self) -> int:
        """Count the task's questions, without those whose answers are known."""
        return self.tally().counts()["questions"]

    def numbers(self, known: bool = False, kinds: Sequence[str] = ()) -> list[int]:
        """List the questions' numbers in the order of asking. `known` includes those whose answers are known."""
        query = f"SELECT id, kind, json_type(context, '$.known') FROM {self.task.questions} ORDER BY place"
        found = self._db.execute(query, self.task.parameters)
        return [number for number, kind, is_known in found if (known or not is_known) and kind in (kinds or [kind])]

    def holds(self) -> list[tuple[int, str]]:
        """The question and the labeller's key, for each of the task's questions that someone has before them."""
        own, query = self.tally().responses, "SELECT question, labeller FROM holds WHERE until >= ?"
        return [hold for hold in self._db.execute(query, [time.time()]) if hold[0] in own]

    def shortfall(self, spare: int, goal: int | None) -> int:
        """How many more questions it takes to have `spare` that nobody has seen, and one for each labeller at work."""
        tally, holds = self.tally(), self.holds()
        held, wanted = {number for number, _ in holds}, spare + len({name for _, name in holds})
        if goal is not None:
            wanted = min(wanted, goal - tally.answered - len(holds))
        responses = (tally.responses[number] for number in tally.open if number not in held)
        return max(0, wanted - sum(not (each.answered or each.skipped or each.withdrawn) for each in responses))

    def judgements(self, topic: str | None = None) -> list[Judgement[Any]]:
        """List the standing judgements of a `topic`, by default the task's, whether or not they answer a question."""
        every, topic = map(as_meant, self.store.judgements()), self.task.topic if topic is None else topic
        return [each for each in every if each.value.get("review", {}).get("topic", "") == topic]

    def _include(self, numbers: Iterable[int]) -> None:
        if key := self.task.key:
            self._db.executemany("INSERT OR IGNORE INTO task_questions VALUES (?, ?)", ((key, at) for at in numbers))


def _secret() -> str:
    return secrets.token_hex(16)
