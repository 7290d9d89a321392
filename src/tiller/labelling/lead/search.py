"""Finding answers, newest first."""

from typing import Any

from tiller.feedback.messages import as_messages
from tiller.feedback.records import Item, Reply, from_where_they_part, parted
from tiller.feedback.wording import in_brief, verdict_in_words
from tiller.labelling.queue import QuestionQueue

Lines = list[tuple[str, str]]
"""Texts in full, each after a word for what it is."""


def find_answers(queue: QuestionQueue, words: str, labeller: str, count: int) -> dict[str, Any]:
    """The newest `count` with `words` in the labeller's name, the question or what was written, in any letter case."""
    db = queue.store.db
    db.create_function("mentions", 1, lambda text: words.casefold() in (text or "").casefold())
    query = f"""SELECT receipt, question, given.labeller, given.time, skipped, correct, judgement
        FROM {queue.task.questions} AS asked JOIN standing_answers AS given ON question = asked.id
        LEFT JOIN judgements AS said ON said.id = judgement
        WHERE (:labeller = '' OR given.labeller = :labeller COLLATE any_case)
        AND (:words = '' OR mentions(given.labeller) OR mentions(json_extract(said.value, '$.text'))
            OR EXISTS (SELECT 1 FROM json_each(coalesce(said.items, asked.items)) AS shown
                JOIN items ON items.key = shown.value, json_tree(items.content) AS part
                WHERE part.type = 'text' AND part.key != 'role' AND mentions(part.atom)))
        ORDER BY given.time DESC, judgement DESC LIMIT :count + 1"""
    rows = db.execute(query, {**queue.task.parameters, "words": words, "labeller": labeller, "count": count}).fetchall()
    return {"answers": [_in_words(queue, *row) for row in rows[:count]], "more": len(rows) > count}


def prompt_lines(items: tuple[Item, ...]) -> Lines:
    first = parted(items)[0]
    if not (isinstance(first, Reply) and first.prompt):
        return []
    turns = as_messages(first.prompt)
    return [(turn.role if len(turns) > 1 else "prompt", turn.in_words) for turn in turns]


def whole(text: str, limit: int) -> str:
    return text


def _in_words(
    queue: QuestionQueue,
    receipt: str,
    number: int,
    labeller: str,
    time: float | None,
    skipped: bool,
    correct: bool | None,
    judgement: int | None,
) -> dict[str, Any]:
    question = queue.question(number)
    assert question
    if judgement is None:
        verb = "skipped it" if skipped or correct is None else f"got a known answer {'right' if correct else 'wrong'}"
        known = question.context.get("known")
        places = {key: str(at) for at, key in enumerate(known, 1)} if isinstance(known, list) else {known: "best"}
        both = zip(question.items, parted(question.items), strict=True)
        lines = sorted((places.get(item.key, "shown"), in_brief(shown, whole)) for item, shown in both)
    else:
        verb, lines = verdict_in_words(from_where_they_part(next(queue.store.judgements([judgement]))), whole)
    lines = [*prompt_lines(question.items), *lines]
    return {"receipt": receipt, "labeller": labeller, "time": time, "said": verb, "lines": lines}
