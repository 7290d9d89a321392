"""Who has answered what, as the store has it.

Triggers log each question whose answers change, whichever process changes them. Only those are read again, so a
request costs the same however many questions there are.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from tiller.feedback.records import labeller_key
from tiller.feedback.store.connection import Store
from tiller.labelling.tasks import LabellingTask

MOST_SKIPS = 3
"""A question that so many people skipped is set aside."""


class Responses(NamedTuple):
    """Who has answered or skipped one question, by the labellers' keys."""

    answered: list[str]
    skipped: list[str]
    withdrawn: list[str]
    """Someone else set their answers aside, so they are not asked again."""
    is_known: bool
    """Its answer is known, so it checks labellers and is no part of the work."""

    def has(self, labeller: str) -> bool:
        return labeller in self.answered or labeller in self.skipped or labeller in self.withdrawn


class Tally:
    def __init__(self, store: Store, task: LabellingTask) -> None:
        self._store, self._task = store, task
        self.revision: int | None = None
        self.responses: dict[int, Responses] = {}
        self.open: dict[int, int] = {}
        """How many more answers each question wants, in the order of asking."""
        self.known: dict[int, None] = {}
        self.recent: dict[int, None] = {}
        """The questions that have answers, with the most recently changed last."""
        self.answers_by, self.skips_by = Counter[str](), Counter[str]()
        self._totals = Counter[str]()

    @property
    def answered(self) -> int:
        return self._totals["answered"]

    @property
    def left(self) -> int:
        return self._totals["left"]

    def counts(self) -> dict[str, int]:
        """Return the totals. "answered" and "left" count answers, and the rest count questions.

        A "skipped" question waits for someone else, after a skip or a withdrawal.
        """
        return {name: self._totals[name] for name in ("questions", "done", "skipped", "set_aside", "answered", "left")}

    def wanted(self, responses: Responses) -> int:
        return max(0, self._task.answers_each - len(set(responses.answered)))

    def catch_up(self) -> None:
        db, task = self._store.db, self._task
        latest = self._store.one("SELECT coalesce(max(id), 0) FROM changes")
        if latest == self.revision:
            return
        changed, among = [], "true"
        if self.revision is not None:
            query = "SELECT DISTINCT question FROM changes WHERE id > ?"
            changed = [number for (number,) in db.execute(query, [self.revision])]
            among = "id IN (SELECT value FROM json_each(:changed))"
        given = task.parameters | {"changed": json.dumps(changed)}
        names: dict[tuple[int, str], list[str]] = defaultdict(list)
        query = f"""SELECT id, labeller, CASE
                WHEN EXISTS (SELECT 1 FROM undos WHERE undos.judgement = answers.judgement) THEN 'withdrawn'
                WHEN skipped THEN 'skipped' ELSE 'answered' END
            FROM {task.questions} JOIN answers ON question = id
            WHERE {among} AND receipt NOT IN (SELECT receipt FROM retractions)"""
        for number, labeller, state in db.execute(query, given):
            names[number, state].append(labeller_key(labeller))
        query = f"SELECT id, json_type(context, '$.known') FROM {task.questions} WHERE {among} ORDER BY +place"
        now = {
            number: Responses(
                names[number, "answered"], names[number, "skipped"], names[number, "withdrawn"], bool(known)
            )
            for number, known in db.execute(query, given)
        }
        closed = [number for number in now if number in self.responses and number not in self.open]
        for number in [*now, *set(changed) - now.keys()]:
            self._replace(number, now.get(number))
        if reopened := {number: 0 for number in closed if number in self.open}:  # they are older than the rest
            self.open = reopened | self.open
        self.revision = latest

    def _replace(self, number: int, new: Responses | None) -> None:
        if old := self.responses.pop(number, None):
            self._totals.subtract(self._share(old))
            self.answers_by.subtract(old.answered)
            self.skips_by.subtract(old.skipped)
        share = self._share(new) if new else {}
        self.recent.pop(number, None)
        self.known.pop(number, None)
        if share.get("left"):
            self.open[number] = share["left"]
        else:
            self.open.pop(number, None)
        if new:
            self.responses[number] = new
            self._totals.update(share)
            self.answers_by.update(new.answered)
            self.skips_by.update(new.skipped)
            if new.is_known or new.answered:
                (self.known if new.is_known else self.recent)[number] = None

    def _share(self, responses: Responses) -> dict[str, int]:
        """What one question adds to the totals."""
        if responses.is_known:
            return {}
        wanted, skippers = self.wanted(responses), len(set(responses.skipped))
        share = {"questions": 1, "answered": len(responses.answered)}
        if not wanted:
            return share | {"done": 1}
        if skippers >= MOST_SKIPS:
            return share | {"set_aside": 1}
        return share | {"left": wanted, "skipped": int(bool(skippers or responses.withdrawn))}
