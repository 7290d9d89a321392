"""Finding answers, and what each said whatever the order in which its sides were shown."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

from tiller.feedback.messages import as_messages
from tiller.feedback.records import Item, Reply, from_where_they_part, parted
from tiller.feedback.wording import in_brief, verdict_in_words
from tiller.labelling.queue import QuestionQueue

TIE = "tie"
Lines = list[tuple[str, str]]
"""Texts in full, each after a word for what it is."""


def comparable_answer(kind: str, keys: Sequence[str], value: Mapping[str, Any]) -> Any:
    """Reduce a judgement to what can be set beside another labeller's, whatever order its sides were shown in.

    Returns:
        The key of the better item, `TIE`, all the keys in order, a label or ratings. Other answers give None.
    """
    match kind:
        case "preference":
            return {1: keys[0], 0: keys[1], 0.5: TIE}.get(value["first_wins"])
        case "ranking":
            return list(keys)
    return value.get("label") or value.get("ratings")


def agreement_of(first: Any, second: Any) -> float:
    """Score two answers from 0 to 1. Ratings agree if within a point, and rankings by the pairs ordered alike."""
    if isinstance(first, Mapping):
        return all(abs(first[name] - second[name]) <= 1 for name in first.keys() & second.keys())
    if isinstance(first, list):
        return fmean(second.index(better) < second.index(worse) for better, worse in combinations(first, 2))
    return float(first == second)


def in_words(answer: Any, letters: Mapping[str, str]) -> str:
    """Word a `comparable_answer`. `letters` name the items by their keys."""
    if isinstance(answer, Mapping):
        return ", ".join(f"{name} {value}" for name, value in answer.items())
    if isinstance(answer, list):
        return " > ".join(map(letters.__getitem__, answer))
    return f"{letters[answer]} is best" if answer in letters else "a tie" if answer == TIE else str(answer)


def find_answers(queue: QuestionQueue, words: str, labeller: str, count: int) -> dict[str, Any]:
    """Find the newest `count` answers with `words` in the labeller's name, the question or what was written."""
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


def in_full(text: str, limit: int) -> str:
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
        lines = sorted((places.get(item.key, "shown"), in_brief(shown, in_full)) for item, shown in both)
    else:
        verb, lines = verdict_in_words(from_where_they_part(next(queue.store.judgements([judgement]))), in_full)
    lines = [*prompt_lines(question.items), *lines]
    return {"receipt": receipt, "labeller": labeller, "time": time, "said": verb, "lines": lines}
