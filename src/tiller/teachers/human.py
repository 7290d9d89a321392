"""People at the labelling page. They answer the next round's questions while the policy trains on this one."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from tiller.feedback.agreement import agreement
from tiller.feedback.questions import Question
from tiller.feedback.records import Judgement
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.server import serving
from tiller.labelling.service import PageState
from tiller.teachers.teacher import LabelRequest
from tiller.training.seeds import derive_seed

FEWEST_SPARE, MOST_AT_ONCE = 2, 8
SECONDS_BETWEEN_VIEWS, SECONDS_BETWEEN_LOOKS = 8, 0.1
CURVES = {
    "reward": "Learned reward",
    "true_reward": "The task's own reward",
    "kl": "KL",
    "accuracy": "Answers foreseen",
}
MOST_POINTS = 120


class HumanTeacher:
    """The `Teacher` and `Reviewer` that puts its questions to people, on a labelling page at `host` and `port`."""

    def __init__(self, page: PageState, host: str, port: int) -> None:
        self._page, self._host, self._port = page, host, port
        self.name = "human" if page.origin.given_by == "person" else f"a {page.origin.given_by}, through the page"
        self.reviewer = "people" if page.origin.given_by == "person" else f"a {page.origin.given_by}"
        self._draws = 0
        self._step_shown, self._shown_at = -1, -math.inf

    def attending(self, queue: QuestionQueue) -> AbstractContextManager[object]:
        self._page.state, self._page.growing = "Getting ready", True
        return serving(queue, self._page, self._host, self._port)

    def ask(self, queue: QuestionQueue, request: LabelRequest) -> bool:
        answered = queue.tally().answered
        missing = request.wanted - answered
        if missing > 0:
            self._page.state = f"Training waits for {missing} more answer{'s' * (missing > 1)}"
        else:
            self._page.state = "Training"
        self._restock(queue, request, room=request.total - answered)
        is_overdue = time.monotonic() - self._shown_at > SECONDS_BETWEEN_VIEWS
        if request.step != self._step_shown and (missing > 0 or is_overdue):
            self._show_progress(request)
        return missing <= 0

    def review(self, queue: QuestionQueue, questions: Sequence[Question]) -> None:
        self._page.state = "A few last questions, until the answer is sure"
        numbers = queue.post(questions)
        while not all((own := queue.tally().responses[number]).answered or own.skipped for number in numbers):
            time.sleep(SECONDS_BETWEEN_LOOKS)

    def judgements(self, queue: QuestionQueue, wanted: int) -> list[Judgement[Any]]:
        """Answers to the next round are used as soon as they are in. "Can't tell" is no answer."""
        return [each for each in queue.judgements() if each.value.get("first_wins", 0) is not None]

    def agreement(self, queue: QuestionQueue) -> dict[str, Any]:
        return agreement(queue.store.judgements())

    def _restock(self, queue: QuestionQueue, request: LabelRequest, room: int) -> None:
        if queue.shortfall(FEWEST_SPARE, request.total):
            self._draws += 1
            seed = derive_seed(request.seed, "draw", self._draws)
            queue.post(request.compose(min(room, MOST_AT_ONCE), queue.posted(), seed))

    def _show_progress(self, request: LabelRequest) -> None:
        page, log = self._page, request.run.read_log("metrics")
        points = {title: [(line["step"], line[name]) for line in log if name in line] for name, title in CURVES.items()}
        page.curves = {title: line[:: 1 + len(line) // MOST_POINTS] for title, line in points.items() if line}
        (attempt,) = request.source.attempts(1, derive_seed(request.seed, "view", request.step))
        page.samples, page.film, page.revision = [attempt.item], attempt.film, page.revision + 1
        self._step_shown, self._shown_at = request.step, time.monotonic()
