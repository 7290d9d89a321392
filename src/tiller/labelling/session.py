"""Serving a queue of questions until enough are answered."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tiller.console import notice, progress
from tiller.feedback.questions import Question
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.server import WHILE_WATCHED, serving
from tiller.labelling.service import PageState
from tiller.labelling.tally import MOST_SKIPS, Tally

IN_STOCK, MOST_AT_ONCE = 6, 32
MOST_EMPTY_DRAWS = 3
SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_TO_WAIT_FOR_OTHERS = 5
"""When only skipped questions are left. Anyone whose page is open takes one within a second."""
MakeQuestions = Callable[[int, int], list[Question]]
"""From how many questions to make, and how many were made before, to new ones."""


def collect_answers(
    queue: QuestionQueue, page: PageState, make_questions: MakeQuestions | None, host: str, port: int, until_done: bool
) -> bool:
    """Serve a queue's questions until Ctrl-C, or with `until_done`, until the job is done.

    Args:
        make_questions: Keeps the queue stocked, if questions are made as they are needed.

    Returns:
        Whether the job is done.
    """

    def is_finished() -> bool:
        tally = queue.tally()
        return tally.answered == page.total(tally)

    def restock() -> None:
        if make_questions and page.growing and not is_finished() and (lacking := queue.shortfall(IN_STOCK, page.goal)):
            page.growing = _draw(queue, make_questions, min(max(lacking, IN_STOCK), MOST_AT_ONCE))

    page.growing = make_questions is not None
    restock()
    notice(_standing(queue.tally(), page))
    if until_done and is_finished():
        return True
    said, busy_at = "", time.monotonic()
    with suppress(KeyboardInterrupt), serving(queue, page, host, port):
        notice("Each answer is saved as it is given. Ctrl-C stops.")
        with progress("label", page.total(queue.tally())) as show:
            while not (until_done and is_finished()) or page.is_watched:
                time.sleep(SECONDS_BETWEEN_LOOKS)
                restock()
                tally = queue.tally()
                show(tally.answered, "answers", page.total(tally))
                if (ending := _ending(tally, page)) != said:
                    staying = WHILE_WATCHED * page.is_watched if until_done else "The page stays open until Ctrl-C."
                    notice(
                        f"{ending} {staying}".strip() if ending else f"The job is open again. {_standing(tally, page)}"
                    )
                said = ending
                if not ending or queue.holds():
                    busy_at = time.monotonic()
                elif until_done and not page.is_watched and time.monotonic() - busy_at > SECONDS_TO_WAIT_FOR_OTHERS:
                    break
    return is_finished()


def goal_after(queue: QuestionQueue, labels: int) -> int:
    """Record a goal of `labels` more answers, and return the total to reach.

    If an earlier goal was not reached, they count from where that one began.
    """
    store, task = queue.store, queue.task
    query = "SELECT task, start FROM goals WHERE topic = :topic AND :key IN (task, '') ORDER BY rowid DESC LIMIT 1"
    start = queue.tally().answered
    with store.transaction("IMMEDIATE"):
        for key, earlier in store.db.execute(query, task.parameters).fetchall():
            if (given := QuestionQueue(store, replace(task, key=key)).tally().answered - earlier) > 0:
                notice(f"{given:,} answers were given since --labels was set and not reached, and they count.")
                start -= given
            store.db.execute("DELETE FROM goals WHERE topic = ? AND task = ?", [task.topic, key])
        store.db.execute("INSERT INTO goals VALUES (?, ?, ?)", [task.topic, task.key, start])
    return start + labels


def forget_goal(queue: QuestionQueue) -> None:
    """Drop the task's goal, so that the next `--labels` counts afresh."""
    queue.store.db.execute("DELETE FROM goals WHERE topic = :topic AND task = :key", queue.task.parameters)


def stock(queue: QuestionQueue, make_questions: MakeQuestions, count: int) -> None:
    """Post questions until the queue has `count`, or `make_questions` has no new ones."""
    with progress("sampling", count) as show:
        while (posted := queue.posted()) < count and _draw(queue, make_questions, min(count - posted, MOST_AT_ONCE)):
            show(queue.posted(), "")


def _draw(queue: QuestionQueue, make_questions: MakeQuestions, count: int) -> bool:
    """Post up to `count` more questions, and return whether any was new."""
    before = queue.posted()
    for attempt in range(MOST_EMPTY_DRAWS):
        queue.post(make_questions(count, before + attempt * count))
        if queue.posted() > before:
            return True
    notice(f"The policy does the same things again, so there are only {before:,} questions.")
    return False


def _standing(tally: Tally, page: PageState) -> str:
    total, questions = page.total(tally), tally.counts()["questions"]
    if page.growing:
        goal = f" of {total:,}" if total else ""
        return f"Questions are made as they are needed. Answers so far: {tally.answered:,}{goal}."
    short = " That is all there is to ask, though --labels wants more." if (page.goal or 0) > (total or 0) else ""
    return f"Questions: {questions:,}. Answers so far: {tally.answered:,} of {total:,}.{short}"


def _ending(tally: Tally, page: PageState) -> str:
    """Say why there is nothing to ask, or return "" while there is work for anyone who comes."""
    counts = tally.counts()
    if tally.answered == page.total(tally):
        aside = f" Set aside, since {MOST_SKIPS} people skipped each: {counts['set_aside']:,}."
        return f"The job is finished. Answers: {tally.answered:,}.{aside if counts['set_aside'] else ''}"
    if not page.growing and counts["skipped"] == len(tally.open):
        return "Only skipped or withdrawn questions are left, and the store keeps them for another labeller."
    return ""
