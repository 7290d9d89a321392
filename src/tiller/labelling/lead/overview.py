"""How each labeller works, and what they disagree about."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest
from itertools import combinations, pairwise
from statistics import fmean, median
from typing import Any, NamedTuple

from tiller.feedback.records import labeller_key, parted
from tiller.feedback.wording import in_brief
from tiller.labelling.lead.answers import agreement_of, comparable_answer, in_full, in_words, prompt_lines
from tiller.labelling.queue import QuestionQueue
from tiller.maths.statistics import share_interval

SECONDS_OF_A_BREAK = 600
MOST_DISPUTES = 10


class Given(NamedTuple):
    """An answer or a skip."""

    question: int
    labeller: str
    skipped: bool
    time: float | None
    correct: bool | None
    answer: Any
    first_wins: float | None
    first_is_longer_by: int | None


def overview(queue: QuestionQueue) -> dict[str, Any]:
    every = _read(queue)
    by_labeller, by_question = defaultdict(list), defaultdict(list)
    for each in every:
        by_labeller[labeller_key(each.labeller)].append(each)
        if each.answer is not None:
            by_question[each.question].append(each)
    agreed: dict[str, list[float]] = defaultdict(list)
    disputes = {}
    for number, given in by_question.items():
        pairs = [pair for pair in combinations(given, 2) if len({labeller_key(each.labeller) for each in pair}) == 2]
        outcomes = [agreement_of(first.answer, second.answer) for first, second in pairs]
        for pair, outcome in zip(pairs, outcomes, strict=True):
            for each in pair:
                agreed[labeller_key(each.labeller)].append(outcome)
        if min(outcomes, default=1) < 1:
            disputes[number] = 1 - fmean(outcomes), len(given)

    links = {
        key: (name, revoked)
        for key, name, revoked in queue.store.db.execute("SELECT key, labeller, revoked FROM links")
    }
    holding = Counter(name for _, name in queue.holds())
    names = {key: key for key in holding} | {key: name for key, (name, _) in links.items()}
    names |= {key: given[0].labeller for key, given in by_labeller.items()}
    labellers = [
        {
            "name": name,
            "holding": holding[key],
            "link": ("revoked" if links[key][1] else "active") if key in links else None,
        }
        | _habits(by_labeller[key], agreed[key])
        for key, name in sorted(names.items())
    ]
    worst = nlargest(MOST_DISPUTES, disputes, key=disputes.__getitem__)
    return {"labellers": labellers, "disputed": [_dispute(queue, number, by_question[number]) for number in worst]}


def _read(queue: QuestionQueue) -> list[Given]:
    length = "(SELECT length FROM items WHERE key = json_extract(said.items, '$[{}]'))"
    query = f"""SELECT question, given.labeller, skipped, given.time, correct, said.kind, said.items, said.value,
        {length.format(0)} - {length.format(1)}
        FROM {queue.task.questions} AS asked JOIN standing_answers AS given ON question = asked.id
        LEFT JOIN judgements AS said ON said.id = judgement ORDER BY given.time"""
    found = []
    for *facts, kind, keys, text, longer_by in queue.store.db.execute(query, queue.task.parameters).fetchall():
        value = json.loads(text or "{}")
        answer = comparable_answer(kind, json.loads(keys), value) if kind else None
        found.append(Given._make([*facts, answer, value.get("first_wins"), longer_by]))
    return found


def _habits(given: Sequence[Given], agreed: Sequence[float]) -> dict[str, Any]:
    times = [each.time for each in given if each.time]
    gaps = [later - earlier for earlier, later in pairwise(times) if later - earlier < SECONDS_OF_A_BREAK]
    decided = [each for each in given if each.first_wins in (0, 1)]
    unequal = [(each.first_wins, each.first_is_longer_by) for each in decided if each.first_is_longer_by]
    ratings = [value for each in given if isinstance(each.answer, Mapping) for value in each.answer.values()]
    return {
        "answers": sum(not each.skipped for each in given),
        "skips": sum(each.skipped for each in given),
        "seconds": median(gaps) if gaps else None,
        "last_answer": max(times, default=None),
        "agreement": _share(agreed),
        "known": _share([each.correct for each in given if each.correct is not None]),
        "picks_a": _share([each.first_wins == 1 for each in decided]),
        "picks_longer": _share([won == (longer_by > 0) for won, longer_by in unequal]),
        "ties": _share([each.first_wins == 0.5 for each in given if each.first_wins is not None]),
        "says_good": _share([each.answer == "good" for each in given if each.answer in ("good", "neutral", "bad")]),
        "mean_rating": fmean(ratings) if ratings else None,
    }


def _share(outcomes: Sequence[float]) -> dict[str, Any] | None:
    if not outcomes:
        return None
    return {"share": fmean(outcomes), "of": len(outcomes), "interval": share_interval(fmean(outcomes), len(outcomes))}


def _dispute(queue: QuestionQueue, number: int, given: Sequence[Given]) -> dict[str, Any]:
    question = queue.question(number)
    assert question
    letters = {item.key: "ABCD"[at] for at, item in enumerate(question.items)}
    votes = defaultdict(list)
    for each in given:
        votes[in_words(each.answer, letters)].append(each.labeller)
    sides = [in_brief(item, in_full) for item in parted(question.items)]
    shown = zip("ABCD" if len(sides) > 1 else ["shown"], sides, strict=False)
    return {"question": number, "lines": [*prompt_lines(question.items), *shown], "votes": votes}
