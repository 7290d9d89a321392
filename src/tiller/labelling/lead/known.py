"""Questions whose answers are known, with which labellers are checked."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.questions import ITEMS_SHOWN, Behaviour, Question
from tiller.feedback.records import Judgement, Reply
from tiller.labelling.lead.answers import comparable_answer
from tiller.labelling.queue import QuestionQueue

KINDS = "preference", "ranking", "label"


def known_questions(judgements: Iterable[Judgement[Any]], asked: Collection[str]) -> list[Question]:
    """Turn the judgements of `--known` into questions that carry their right answers.

    Only the kinds that are `asked` are used, since any other would stand out.
    """
    found: dict[tuple[str, ...], Question] = {}
    unused = 0
    for each in judgements:
        items, answer = sorted(each.items, key=lambda item: item.key), _answer(each)
        prompts = {item.prompt for item in items if isinstance(item, Reply)}
        can_be_shown = len(items) <= ITEMS_SHOWN.get(each.kind, 1) and len(prompts) <= 1
        if each.kind not in KINDS or each.kind not in asked or answer is None or not can_be_shown:
            unused += 1
            continue
        question = Question(each.kind, tuple(map(Behaviour, items)), {"known": answer})
        if found.setdefault((each.kind, *(item.key for item in items)), question).context != question.context:
            raise TillerError(f"{each.where} contradicts an earlier row, so its answer is not known")
    if not found:
        raise TillerError(
            f"--known needs answers of a kind that is asked ({', '.join(asked)}); it takes a {', '.join(KINDS)}"
        )
    if unused:
        notice(f"{unused:,} of the --known answers fit no question that is asked, and are left out.")
    return list(found.values())


def is_right(judgement: Judgement[Any], context: Mapping[str, Any]) -> bool:
    said, known = _answer(judgement), context["known"]
    is_the_best_alone = isinstance(said, list) and isinstance(known, str)  # as earlier releases stored a ranking
    return bool((said[0] if is_the_best_alone else said) == known)


def scores(queue: QuestionQueue) -> dict[str, dict[str, int]]:
    """Count, for each labeller, the known questions that they were "asked" and got "right"."""
    query = f"""SELECT labeller, sum(correct), count(correct) FROM {queue.task.questions}
        JOIN standing_answers ON question = id WHERE correct IS NOT NULL GROUP BY labeller COLLATE any_case"""
    found = queue.store.db.execute(query, queue.task.parameters)
    return {name: {"right": right, "asked": asked} for name, right, asked in found}


def _answer(judgement: Judgement[Any]) -> Any:
    return comparable_answer(judgement.kind, [item.key for item in judgement.items], judgement.value)
