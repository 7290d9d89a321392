"""Serving a queue of questions until enough are answered."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from tiller.console import notice, progress
from tiller.feedback.questions import Question
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.server import serving
from tiller.labelling.service import PageState

IN_STOCK, SPARE_A_LABELLER = 6, 3
MOST_AT_ONCE = 32
SECONDS_BETWEEN_LOOKS = 0.5
Supply = Callable[[int, int], list[Question]]
"""From how many questions to make, and how many were made before, to new ones."""


def collect_answers(
    queue: QuestionQueue,
    page: PageState,
    supply: Supply | None,
    stop_at: int | None,
    host: str,
    port: int,
    until_done: bool = False,
) -> None:
    """Until the queue holds `stop_at` answers, is done, or until Ctrl-C. A `supply` keeps it stocked with questions."""
    if supply and not queue.unanswered():
        queue.post(supply(IN_STOCK, queue.posted()))
    if stop_at and len(queue.answers()) >= stop_at:
        return
    page.goal = stop_at
    with suppress(KeyboardInterrupt), serving(queue, page, host, port):
        notice("Each answer is saved as it is given. Ctrl-C stops.")
        with progress("label", stop_at) as show:
            while (answered := len(queue.answers())) < (stop_at or math.inf):
                waiting = len(queue.unanswered())
                if until_done and not waiting:
                    break
                if supply and waiting < IN_STOCK + SPARE_A_LABELLER * queue.active_labellers():
                    queue.post(supply(IN_STOCK, queue.posted()))
                if not (stop_at or supply):
                    page.goal = answered + waiting
                show(answered, "answers")
                time.sleep(SECONDS_BETWEEN_LOOKS)


def stock(queue: QuestionQueue, supply: Supply, count: int) -> None:
    """Until the queue has `count` questions, or the supply has no new ones."""
    with progress("sampling", count) as show:
        while (posted := queue.posted()) < count:
            queue.post(supply(min(count - posted, MOST_AT_ONCE), posted))
            if queue.posted() == posted:
                notice(f"The model writes the same replies again, so there are only {posted} questions.")
                return
            show(queue.posted(), "")
