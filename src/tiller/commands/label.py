"""`tiller label`."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tiller.commands import domains
from tiller.commands.demonstrating import demonstrate
from tiller.commands.page import page_for
from tiller.console import notice
from tiller.domain import Domain
from tiller.errors import TillerError
from tiller.feedback.agreement import agreement, judge_agreement
from tiller.feedback.questions import Question
from tiller.feedback.reading.inputs import sources
from tiller.feedback.store.connection import Store
from tiller.judging.cache import FILE
from tiller.judging.judge import Judge, require_kinds
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.review import review_questions, review_topic, win_rate
from tiller.labelling.service import PageState
from tiller.labelling.session import Supply, collect_answers, stock
from tiller.online.from_files import questions_in
from tiller.online.questions import compose, kinds_of
from tiller.result import Result
from tiller.runs.folder import Run
from tiller.runs.models import can_reopen, locate_model
from tiller.settings.common import is_judging_model
from tiller.settings.options import as_list
from tiller.settings.people import Label
from tiller.teachers.model import ModelLabelling
from tiller.training.seeds import derive_seed

REVIEW_LABELS = 50


def main(settings: Label) -> Result:
    path, compared = Path(settings.store).expanduser().resolve(), as_list(settings.compare)
    if bool(compared) + (settings.data is not None) + (settings.model is not None) > 1:
        raise TillerError("give one of --compare, --data and --model")
    _require_a_known_teacher(settings)
    if (
        settings.describe
        and (compared or settings.data is not None)
        and not {"rating", "critique"} & set(settings.kind)
    ):
        notice("--describe names objectives to rate, so without --kind rating it changes no question.")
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

    judge = None
    if is_judging_model(settings.teacher):
        from tiller.language.judges import open_judge

        if supply and not (compared or settings.labels):
            raise TillerError("a model can reply for ever, so say with --labels how many answers you want")
        judge = open_judge(settings.teacher, settings, path.with_name(f"{path.name}.{FILE}"))

    with Store(path, create=True) as store:
        queue = QuestionQueue(store, topic)
        if judge and not (supply or questions) and store.count():
            queue.post(
                questions_in([str(path)], replace(settings, kind=settings.kind or _kinds_in(store)), demonstrate)
            )
        elif not (supply or questions or queue.posted()) and store.count():
            notice("The store has no questions, so the page asks about what it holds, for a second opinion.")
            questions = questions_in([str(path)], settings, demonstrate)
        numbers = queue.post(questions)
        wanted = settings.labels or (REVIEW_LABELS if compared else None)
        if judge:
            figures = _ask_the_model(judge, queue, numbers, supply, wanted, page, settings)
        else:
            before = len(queue.answers())
            stop_at = wanted if compared else wanted and before + wanted
            collect_answers(queue, page, supply, stop_at, settings.host, settings.port)
            figures = {"answered": len(queue.answers()) - before}

        judgements, review = queue.judgements(), {}
        if compared:
            first, second, *_ = (
                each if isinstance(each, str) else type(each).__name__ for each in (*compared, "its reference")
            )
            review = {"first": first, "second": second, **win_rate(judgements, topic)}
        figures |= {"agreement": agreement(judgements), **judge_agreement(judgements), "in_store": store.count()}
        return Result({**review, **figures, "store": str(path)})


def _require_a_known_teacher(settings: Label) -> None:
    if is_judging_model(settings.teacher):
        require_kinds(settings.kind)
    elif settings.teacher != "human":
        raise TillerError(f"--teacher is human, or a judging model as in llm:{settings.teacher}")
    elif settings.spot_check is not None:
        raise TillerError("--spot-check checks a judging model; name one with --teacher llm:NAME")


def _kinds_in(store: Store) -> list[Any]:
    """So that the model's answers can be set beside those that are there."""
    held = {each.kind for each in store.judgements()}
    return [kind for kind in ("preference", "label", "rating") if kind in held]


def _ask_the_model(
    judge: Judge,
    queue: QuestionQueue,
    numbers: list[int],
    supply: Supply | None,
    wanted: int | None,
    page: PageState,
    settings: Label,
) -> dict[str, Any]:
    if supply and wanted:
        stock(queue, supply, wanted)
    labelling = ModelLabelling(judge, queue, numbers or queue.numbers(), settings.licence)
    figures = {"answered": labelling.answer(wanted), "unsure": len(labelling.unsure()), **judge.usage()}
    if settings.spot_check is not None:
        checked = QuestionQueue(queue.store, queue.topic, labelling.for_people(settings.spot_check, settings.seed))
        before, left = len(checked.answers()), len(checked.unanswered())
        notice(f"The model is done. {left:,} questions are left for people.")
        if left:
            collect_answers(checked, page, None, None, settings.host, settings.port, until_done=True)
        figures["answered_by_people"] = len(checked.answers()) - before
    return figures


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
    can_be_opened = can_reopen(rewards) or (settings.reward is not None and rewards)
    reward = domain.trained_reward(recorded, sides[0], settings) if can_be_opened else None
    topic = review_topic(names)
    return topic, partial(review_questions, sides, reward, topic, settings.seed)
