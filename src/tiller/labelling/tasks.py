"""A task is the questions that one command asks. A store may hold several, about one environment or about text."""

from collections.abc import Iterable
from dataclasses import dataclass

from tiller.errors import TillerError
from tiller.feedback.records import Item, Reply
from tiller.feedback.store.connection import Store


@dataclass(frozen=True)
class LabellingTask:
    """Which of a store's questions one command asks, and how many answers each needs."""

    topic: str = ""
    """A blind review's name, or "" for the questions that a reward model learns from."""
    key: str = ""
    """With none, the task is every question of the topic."""
    answers_each: int = 1
    """How many people should answer each question."""
    environment: str | None = None

    @property
    def questions(self) -> str:
        """A subquery for the task's questions, with their `place` in the order of asking. It needs `parameters`."""
        if not self.key:
            return "(SELECT *, id AS place FROM questions WHERE topic = :topic)"
        return """(SELECT questions.*, task_questions.rowid AS place
            FROM task_questions JOIN questions ON id = question WHERE task = :key)"""

    @property
    def parameters(self) -> dict[str, str]:
        return {"topic": self.topic, "key": self.key}


def claim_for(store: Store, environment: str | None) -> None:
    """Record the environment that a store is about, unless it has one already."""
    if environment:
        store.db.execute("INSERT INTO environment SELECT ? WHERE NOT EXISTS (SELECT 1 FROM environment)", [environment])


def require_one_subject(store: Store, environment: str | None, items: Iterable[Item]) -> None:
    """Refuse questions that one reward model could not learn from beside those in the store.

    That is so for another environment, or for text beside clips. Call it within a transaction.
    """
    advice = "One reward cannot be fitted to both, so use another store"
    claim_for(store, environment)
    if environment and (held := store.one("SELECT name FROM environment")) != environment:
        raise TillerError(f"{store.path} is about {held}, and these questions about {environment}. {advice}")
    newest = (
        "SELECT json_extract(items, '$[0]') FROM questions WHERE topic = '' ORDER BY id DESC LIMIT 1",
        """SELECT json_extract(items, '$[0]') FROM standing WHERE json_extract(value, '$.review') IS NULL
        ORDER BY id DESC LIMIT 1""",
    )
    forms = [_form(store.item(key)) for query in newest for (key,) in store.db.execute(query).fetchall()]
    if forms and (others := set(map(_form, items)) - set(forms)):
        raise TillerError(f"{store.path} holds {forms[0]}, and these questions are about {min(others)}. {advice}")


def _form(item: Item) -> str:
    if isinstance(item, Reply):
        return "text"
    clip = item.as_vectors()
    return f"clips whose observations have size {clip.observations.shape[1]} and actions {clip.actions.shape[1]}"
