"""Questions and their answers, kept in the store beside the judgements that the answers give."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiller.feedback.questions import Film, Question
from tiller.feedback.records import Item, Judgement, content_key
from tiller.feedback.store.connection import Store
from tiller.feedback.store.encoding import now

RECENT_ANSWERS = 99


@dataclass(frozen=True)
class Posted:
    """A question as the store holds it."""

    number: int
    kind: str
    items: tuple[Item, ...]
    context: Mapping[str, Any]
    secret: str


class QuestionQueue:
    """The questions of one `topic`: a blind review's name, or "" for those that a reward model learns from.

    With `among`, only those questions are open to answers, and in that order.
    """

    def __init__(self, store: Store, topic: str = "", among: Sequence[int] | None = None) -> None:
        self.store, self.topic, self._db, self.among = store, topic, store.db, among

    def post(self, questions: Iterable[Question]) -> list[int]:
        """A question appears together with its films. One that is there already keeps its number."""
        numbers = []
        with self.store.transaction("IMMEDIATE"):
            for question in questions:
                keys = [each.item.key for each in question.shown]
                self.store.keep(each.item for each in question.shown)
                films = [(each.item.key, each.film) for each in question.shown if each.film]
                self._db.executemany(
                    "INSERT OR IGNORE INTO films VALUES (?, ?, ?)",
                    [(key, json.dumps(film.layout), film.sheet) for key, film in films],
                )
                key = content_key([self.topic, question.kind, keys, question.context])
                self._db.execute(
                    "INSERT OR IGNORE INTO questions VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    [key, self.topic, question.kind, json.dumps(keys), json.dumps(question.context), _secret()],
                )
                numbers.append(self.store.one("SELECT id FROM questions WHERE key = ?", key))
        return numbers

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

    def answer(self, receipt: str, question: int, labeller: str, judgement: Judgement[Any] | None) -> bool:
        """Whether it was new: a receipt counts once. With no judgement, the question was skipped."""
        with self.store.transaction("IMMEDIATE"):
            if self.store.one("SELECT count(*) FROM answers WHERE receipt = ?", receipt):
                return False
            number = judgement and self.store.append(judgement)
            self._db.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", [receipt, question, labeller, number])
        return True

    def retract(self, receipt: str, labeller: str) -> bool:
        """Whether this labeller's answer stood until now."""
        query = "SELECT judgement FROM standing_answers WHERE receipt = ? AND labeller = ? COLLATE any_case"
        with self.store.transaction("IMMEDIATE"):
            if not (rows := self._db.execute(query, [receipt, labeller]).fetchall()):
                return False
            (judgement,) = rows[0]
            self._db.execute("INSERT INTO retractions VALUES (?, ?)", [receipt, now()])
            if judgement:
                self._db.execute("INSERT INTO undos VALUES (?, ?)", [judgement, now()])
        return True

    def posted(self) -> int:
        return int(self.store.one("SELECT count(*) FROM questions WHERE topic = ?", self.topic))

    def numbers(self) -> list[int]:
        return [
            number
            for (number,) in self._db.execute("SELECT id FROM questions WHERE topic = ? ORDER BY id", [self.topic])
        ]

    def unanswered(self, after: int = 0) -> list[int]:
        query = """SELECT id FROM questions WHERE id > ? AND topic = ?
            AND NOT EXISTS (SELECT 1 FROM standing_answers WHERE question = questions.id) ORDER BY id"""
        numbers = dict.fromkeys(number for (number,) in self._db.execute(query, [after, self.topic]))
        return list(numbers) if self.among is None else [number for number in self.among if number in numbers]

    def answers(self) -> list[tuple[int, str]]:
        """The question and the labeller of each answer that stands."""
        query = "SELECT question, labeller FROM standing_answers JOIN questions ON id = question WHERE topic = ?"
        rows, among = self._db.execute(query, [self.topic]).fetchall(), set(self.among or ())
        return rows if self.among is None else [row for row in rows if row[0] in among]

    def judgements(self) -> list[Judgement[Any]]:
        """Those of this topic that stand, whether or not they answer a question."""
        every = self.store.judgements()
        return [each for each in every if each.value.get("review", {}).get("topic", "") == self.topic]

    def active_labellers(self) -> int:
        """How many people gave the latest answers."""
        return len({labeller for _, labeller in self.answers()[-RECENT_ANSWERS:]})

    def answerers(self, question: int) -> list[str]:
        query = "SELECT labeller FROM standing_answers WHERE question = ?"
        return [name for (name,) in self._db.execute(query, [question])]


def _secret() -> str:
    return secrets.token_hex(16)
