"""Finding answers, newest first."""

from typing import Any

from tiller.feedback.records import Reply, parted
from tiller.feedback.wording import in_brief, last_words_of, verdict_in_words
from tiller.labelling.queue import QuestionQueue

AT_ONCE = 25


def find_answers(queue: QuestionQueue, words: str, labeller: str, offset: int) -> dict[str, Any]:
    """Those with `words` in the labeller's name, the question or what was written, in any letter case."""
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
        ORDER BY given.time DESC, judgement DESC LIMIT {AT_ONCE + 1} OFFSET :offset"""
    given = {**queue.task.parameters, "words": words, "labeller": labeller, "offset": offset}
    rows = db.execute(query, given).fetchall()
    return {"answers": [_in_words(queue, *row) for row in rows[:AT_ONCE]], "more": len(rows) > AT_ONCE}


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
        lines = [("best" if item.key == known else "shown", in_brief(item, _on_one_line)) for item in question.items]
    else:
        verb, lines = verdict_in_words(next(queue.store.judgements([judgement])), _on_one_line)
    if isinstance(first := parted(question.items)[0], Reply) and first.prompt:
        lines = [("prompt", last_words_of(first.prompt, _on_one_line)), *lines]
    return {"receipt": receipt, "labeller": labeller, "time": time, "said": verb, "lines": lines}


def _on_one_line(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[:limit]}…"
