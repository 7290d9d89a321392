"""`tiller label`."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from tiller.commands import domains
from tiller.commands.demonstrating import demonstrate
from tiller.commands.page import page_for
from tiller.console import notice
from tiller.domain import Domain
from tiller.errors import TillerError
from tiller.feedback.agreement import agreement
from tiller.feedback.questions import Question
from tiller.feedback.reading.inputs import sources
from tiller.feedback.store.connection import Store
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.review import review_questions, review_topic, win_rate
from tiller.labelling.session import Supply, collect_answers
from tiller.online.from_files import questions_in
from tiller.online.questions import compose, kinds_of
from tiller.result import Result
from tiller.runs.folder import Run, is_python_object
from tiller.runs.models import locate_model
from tiller.settings.options import as_list
from tiller.settings.people import Label
from tiller.training.seeds import derive_seed

REVIEW_LABELS = 50


def main(settings: Label) -> Result:
    path, compared = Path(settings.store).expanduser().resolve(), as_list(settings.compare)
    if bool(compared) + (settings.data is not None) + (settings.model is not None) > 1:
        raise TillerError("give one of --compare, --data and --model")
    page = page_for(settings, settings.licence)
    topic, supply, questions = "", None, []
    if compared:
        topic, supply = _review(compared, settings)
    elif settings.data is not None:
        questions = questions_in(sources(settings.data), settings, demonstrate)
    elif settings.model is not None or settings.env is not None:
        supply = _sampling(settings)
    elif not path.exists():
        raise TillerError(f"there is no store {path}; say what to ask about with --data, --model, --env or --compare")

    with Store(path, create=True) as store:
        queue = QuestionQueue(store, topic)
        if not (supply or questions or queue.posted()) and store.count():
            notice("The store has no questions, so the page asks about what it holds, for a second opinion.")
            questions = questions_in([str(path)], settings, demonstrate)
        queue.post(questions)
        before = len(queue.answers())
        stop_at = (settings.labels or REVIEW_LABELS) if compared else settings.labels and before + settings.labels
        collect_answers(queue, page, supply, stop_at, settings.host, settings.port)

        judgements, review = queue.judgements(), {}
        if compared:
            first, second, *_ = (
                each if isinstance(each, str) else type(each).__name__ for each in (*compared, "its reference")
            )
            review = {"first": first, "second": second, **win_rate(judgements, topic)}
        answered = len(queue.answers()) - before
        figures = {"answered": answered, "agreement": agreement(judgements), "in_store": store.count()}
        return Result({**review, **figures, "store": str(path)})


def _domain(name: object | None, settings: Label) -> tuple[Domain, Run | None]:
    """The domain of the policy `name`, and the run that made it."""
    run = locate_model(name, "policy")[1] if isinstance(name, str) else None
    if run:
        domain = domains.of_run(run)
    else:
        domain = domains.agents() if not isinstance(name, str) or settings.env is not None else domains.text()
    settings.require_applicable("domain", domain.name, f"questions about {domain.name}")
    return domain, run


def _sampling(settings: Label) -> Supply:
    domain, run = _domain(settings.model, settings)
    source = domain.open_source(settings.model, run, settings)

    def supply(count: int, before: int) -> list[Question]:
        # A draw that repeats earlier questions adds none, so the next must not be the same draw.
        return compose(source, settings, count, None, derive_seed(settings.seed, "label", time.time_ns()), before)

    return supply


def _review(names: list[Any], settings: Label) -> tuple[str, Supply]:
    if len(names) > 2 or list(kinds_of(settings)) != ["preference"]:
        raise TillerError("a blind review asks for preferences between two runs, or between one and its reference")
    (domain, run), other = _domain(names[0], settings), [*names, None][1]
    if other is not None and _domain(other, settings)[0].name != domain.name:
        raise TillerError("a blind review compares two agents or two language models, not one of each")
    if run is None and other is None:
        raise TillerError(f"{names[0]} is not a run, so it has no reference; name two to compare")
    sides = [domain.open_source(name, run, settings) for name in (names[0], other)]
    recorded = run.settings if run and settings.reward is None else {"reward": settings.reward}
    rewards = as_list(recorded.get("reward"))
    can_be_opened = rewards and not any(map(is_python_object, rewards))
    reward = domain.trained_reward(recorded, sides[0], settings) if can_be_opened else None
    topic = review_topic(names)
    return topic, partial(review_questions, sides, reward, topic, settings.seed)
