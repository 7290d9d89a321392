"""`tiller label`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiller.commands.page import page_for
from tiller.commands.questions import QuestionPlan, plan_questions
from tiller.commands.reviews import keep_comparison, review_policy
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.agreement import agreement, judge_agreement
from tiller.feedback.records import content_key
from tiller.feedback.store.connection import Store
from tiller.judging import cache
from tiller.judging.model import JudgingModel, require_kinds
from tiller.labelling.lead.known import scores
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.review import win_rate
from tiller.labelling.service import PageState
from tiller.labelling.session import MakeQuestions, collect_answers, forget_goal, goal_after, stock
from tiller.result import Result
from tiller.settings.common import is_judging_model
from tiller.settings.options import as_list
from tiller.settings.people import Label
from tiller.teachers.model import ModelLabelling

REVIEW_LABELS = 50


def main(settings: Label) -> Result:
    path, compared = Path(settings.store).expanduser().resolve(), as_list(settings.compare)
    _require_a_known_teacher(settings)
    is_rated = {"rating", "critique"} & set(settings.kind)
    if settings.describe and not is_rated and (compared or settings.data is not None):
        notice("--describe names objectives to rate, so without --kind rating it changes no question.")
    if isinstance(settings.prompts, Iterator):  # they are read more than once
        settings = replace(settings, prompts=list(settings.prompts))
    if isinstance(settings.data, Iterator):
        settings = replace(settings, data=list(settings.data))
    if settings.review is not None:
        return review_policy(settings, path)
    page, plan = page_for(settings, settings.licence), plan_questions(settings, path)
    wanted = settings.labels or (REVIEW_LABELS if compared else None)
    judging_model = _judging_model(settings, plan, wanted, path)

    with Store(path, create=True) as store:
        queue = plan.queue_in(store, settings)
        if judging_model:
            figures = _ask_the_model(judging_model, queue, plan.make_questions, wanted, page, settings)
        else:
            figures = _ask_people(queue, plan.make_questions, wanted, page, settings)
        judgements, review = queue.judgements(), {}
        if compared:
            first, second, *_ = (
                each if isinstance(each, str) else type(each).__name__ for each in (*compared, "its reference")
            )
            review = {"first": first, "second": second, **(won := win_rate(judgements, plan.task.topic))}
            review |= keep_comparison(compared, won, f"{path} {plan.task.topic}")
        figures |= {"agreement": agreement(judgements), **judge_agreement(judgements), "in_store": store.count()}
        return Result({**review, **figures, "store": str(path)})


def _judging_model(settings: Label, plan: QuestionPlan, wanted: int | None, store: Path) -> JudgingModel | None:
    if not is_judging_model(settings.teacher):
        return None
    from tiller.language.judging.opening import open_judging_model

    if plan.make_questions and not wanted:
        raise TillerError("such questions never run out, so say with --labels how many answers you want")
    return open_judging_model(settings.teacher, settings, cache.beside(store))


def _require_a_known_teacher(settings: Label) -> None:
    if is_judging_model(settings.teacher):
        require_kinds(settings.kind)
    elif settings.teacher != "human":
        raise TillerError(
            "label's --teacher is human, or a judging model as llm:NAME. A function can be the teacher of loop, "
            "or can write a file of judgements to import"
        )
    elif settings.spot_check is not None:
        raise TillerError("--spot-check checks a judging model; name one with --teacher llm:NAME")


def _ask_people(
    queue: QuestionQueue, make_questions: MakeQuestions | None, wanted: int | None, page: PageState, settings: Label
) -> dict[str, Any]:
    before = queue.tally().answered
    page.goal = wanted if settings.compare else wanted and goal_after(queue, wanted)
    if collect_answers(queue, page, make_questions, settings.host, settings.port, until_done=bool(wanted)):
        forget_goal(queue)
    tally = queue.tally()
    counts, total = tally.counts(), page.total(tally)
    figures: dict[str, Any] = {"answered": max(0, tally.answered - before)}
    figures |= {"left": total and total - tally.answered, "skipped": counts["skipped"] + counts["set_aside"]}
    return figures | ({"known_answers": checked} if (checked := scores(queue)) else {})


def _ask_the_model(
    judging_model: JudgingModel,
    queue: QuestionQueue,
    make_questions: MakeQuestions | None,
    wanted: int | None,
    page: PageState,
    settings: Label,
) -> dict[str, Any]:
    if make_questions and wanted:
        stock(queue, make_questions, wanted)
    labelling = ModelLabelling(judging_model, queue, queue.numbers(), settings.licence)
    figures = {"answered": labelling.answer(wanted), "unsure": len(labelling.unsure()), **judging_model.usage()}
    if settings.spot_check is not None:
        checked = QuestionQueue(queue.store, replace(queue.task, key=content_key([queue.task.topic, queue.task.key])))
        checked.keep_only([*labelling.for_people(settings.spot_check, settings.seed), *queue.tally().known])
        before = checked.tally().answered
        notice(f"The model is done. {len(checked.tally().open):,} questions are left for people.")
        collect_answers(checked, page, None, settings.host, settings.port, until_done=True)
        figures["answered_by_people"] = checked.tally().answered - before
    return figures
