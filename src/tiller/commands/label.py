"""`tiller label`."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tiller.commands import domains
from tiller.commands.demonstrating import demonstrate
from tiller.commands.page import page_for
from tiller.console import notice
from tiller.domain import Domain, QuestionSource
from tiller.errors import TillerError
from tiller.feedback.agreement import agreement, judge_agreement
from tiller.feedback.files.sources import source_name
from tiller.feedback.messages import plain
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.questions import Question
from tiller.feedback.reading.inputs import sources, stream
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import content_key
from tiller.feedback.store.connection import Store
from tiller.judging.cache import FILE
from tiller.judging.judge import Judge, require_kinds
from tiller.labelling.lead.known import known_questions, scores
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.review import review_questions, review_topic, win_rate
from tiller.labelling.service import PageState
from tiller.labelling.session import Supply, collect_answers, forget_goal, goal_after, stock
from tiller.labelling.tasks import Task
from tiller.monitoring.reporting.report import write_report
from tiller.online.from_files import questions_in
from tiller.online.questions import compose, kinds_of, objectives_of
from tiller.result import Result
from tiller.runs.files import is_writable
from tiller.runs.fingerprints import fingerprints_of
from tiller.runs.folder import Run, is_run
from tiller.runs.models import can_reopen, locate_model, split_mark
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
        and not {"rating", "critique"} & set(settings.kind)
        and (compared or settings.data is not None)
    ):
        notice("--describe names objectives to rate, so without --kind rating it changes no question.")
    if isinstance(settings.prompts, Iterator):  # they are read more than once
        settings = replace(settings, prompts=list(settings.prompts))
    page, known = page_for(settings, settings.licence), _known_answers(settings)
    task, supply, questions = Task(key=_task_key(settings), answers_each=settings.answers_each), None, []
    if compared:
        topic, supply = _review(compared, settings)
        task = replace(task, topic=topic, key="")
    elif settings.data is not None:
        questions = questions_in(sources(settings.data), settings, demonstrate)
    elif settings.model is not None or settings.env is not None:
        environment, supply = _sampling(settings)
        task = replace(task, environment=environment, key=content_key([task.key, environment]))
    elif not path.exists():
        raise TillerError(f"there is no store {path}; say what to ask about with --data, --model, --env or --compare")
    elif not settings.kind:
        task = replace(task, key="")

    judge = None
    if is_judging_model(settings.teacher):
        from tiller.language.judges import open_judge

        if supply and not (compared or settings.labels):
            raise TillerError("a model can reply for ever, so say with --labels how many answers you want")
        judge = open_judge(settings.teacher, settings, path.with_name(f"{path.name}.{FILE}"))

    with Store(path, create=True) as store:
        queue = QuestionQueue(store, task)
        numbers = queue.numbers() if supply else queue.post(questions) or _from_the_store(queue, settings)
        queue.keep_only(numbers + queue.post(known))
        if settings.describe:
            queue.reword(objectives_of(settings))
        wanted = settings.labels or (REVIEW_LABELS if compared else None)
        if judge:
            figures = _ask_the_model(judge, queue, supply, wanted, page, settings)
        else:
            figures = _ask_people(queue, supply, wanted, page, settings)

        judgements, review = queue.judgements(), {}
        if compared:
            first, second, *_ = (
                each if isinstance(each, str) else type(each).__name__ for each in (*compared, "its reference")
            )
            review = {"first": first, "second": second, **(won := win_rate(judgements, task.topic))}
            _add_to_its_report(compared, won)
        figures |= {"agreement": agreement(judgements), **judge_agreement(judgements), "in_store": store.count()}
        return Result({**review, **figures, "store": str(path)})


def _add_to_its_report(compared: list[Any], won: Mapping[str, Any]) -> None:
    """A review of a finished run against its reference is the best evidence that its diagnosis can have."""
    name = compared[0]
    if len(compared) == 1 and won["pairs"] and isinstance(name, str) and not split_mark(name)[1]:
        run = locate_model(name, "policy")[1]
        if run and is_writable(run.path):
            run.write("review", won)
            for each in {run.path, Path(name)}:
                if is_run(each):
                    write_report([Run.open(each)], each / "report.html")


def _task_key(settings: Label) -> str:
    """From all that says what is asked. An object from Python goes by its type."""

    def name(value: object) -> object:
        if not isinstance(value, str | Path):
            return value if value is None else type(value).__name__
        return str(Path(value).resolve()) if os.path.exists(value) else value  # noqa: PTH110 (a map's text is no path)

    named = [name(each) for each in (*sources(settings.data), settings.model, settings.prompts)]
    options = [repr(vars(settings)[option]) for option in ("env_option", "frame_stack", "clip_steps", "where")]
    rated = sorted(objectives_of(settings)) if "rating" in settings.kind else []
    return content_key([named, options, sorted(kinds_of(settings)), rated])


def _known_answers(settings: Label) -> list[Question]:
    if settings.known is None:
        return []
    summary = ReadSummary(source_name(settings.known))
    plain = replace(settings, columns=None, values=None)  # those describe --data, which has no verdicts to read
    judgements = list(stream(settings.known, plain, summary))
    summary.require_no_faults()
    return known_questions(judgements, kinds_of(settings))


def _from_the_store(queue: QuestionQueue, settings: Label) -> list[int]:
    """The questions that it holds, or else new ones about what has been judged."""
    store, is_model = queue.store, is_judging_model(settings.teacher)
    numbers = QuestionQueue(store).numbers(kinds=settings.kind)
    if store.count() and (is_model or not numbers):
        if not is_model:
            notice("The store has no such questions, so the page asks about what it holds, for a second opinion.")
        asking = replace(settings, kind=settings.kind or (_kinds_in(store) if is_model else ()))
        numbers += queue.post(questions_in([str(store.path)], asking, demonstrate, keeps_columns=False))
    if not numbers:
        raise TillerError(f"{store.path} has nothing to ask about; add --data, --model, --env or --compare")
    return numbers


def _ask_people(
    queue: QuestionQueue, supply: Supply | None, wanted: int | None, page: PageState, settings: Label
) -> dict[str, Any]:
    before = queue.tally().answered
    page.goal = wanted if settings.compare else wanted and goal_after(queue, wanted)
    if collect_answers(queue, page, supply, settings.host, settings.port, until_done=bool(wanted)):
        forget_goal(queue)
    tally = queue.tally()
    counts, total = tally.counts(), page.total(tally)
    figures: dict[str, Any] = {"answered": max(0, tally.answered - before)}
    figures |= {"left": total and total - tally.answered, "skipped": counts["skipped"] + counts["set_aside"]}
    return figures | ({"known_answers": checked} if (checked := scores(queue)) else {})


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
    supply: Supply | None,
    wanted: int | None,
    page: PageState,
    settings: Label,
) -> dict[str, Any]:
    if supply and wanted:
        stock(queue, supply, wanted)
    labelling = ModelLabelling(judge, queue, queue.numbers(), settings.licence)
    figures = {"answered": labelling.answer(wanted), "unsure": len(labelling.unsure()), **judge.usage()}
    if settings.spot_check is not None:
        checked = QuestionQueue(queue.store, replace(queue.task, key=content_key([queue.task.topic, queue.task.key])))
        checked.keep_only([*labelling.for_people(settings.spot_check, settings.seed), *queue.tally().known])
        before = checked.tally().answered
        notice(f"The model is done. {len(checked.tally().open):,} questions are left for people.")
        collect_answers(checked, page, None, settings.host, settings.port, until_done=True)
        figures["answered_by_people"] = checked.tally().answered - before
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


def _sampling(settings: Label) -> tuple[str | None, Supply]:
    domain, run = _domain(settings.model, settings)
    source = domain.open_source(settings.model, run, settings)

    def supply(count: int, before: int) -> list[Question]:
        # A draw that repeats earlier questions adds none, so the next must not be the same draw.
        return compose(source, settings, count, None, derive_seed(settings.seed, "label", time.time_ns()), before)

    return domain.environment_of(source), supply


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
    topic = review_topic(names, _conditions(settings, sides[0], domain))
    return topic, partial(review_questions, sides, reward, topic, settings.seed)


def _conditions(settings: Label, source: QuestionSource, domain: Domain) -> dict[str, Any]:
    """What was set that changes a review's pairs, or the claims about them. A file counts by what it holds."""
    names = "temperature", "max_new_tokens", "chat", "template_option", "env_option", "max_episode_steps"
    conditions = {name: repr(value) for name in names if (value := getattr(settings, name)) is not None}
    if settings.prompts is not None:
        rows = read_prompt_rows(None, [settings.prompts], vars(settings))
        conditions["prompts"] = content_key([plain(read_prompt(row)) for row in rows])
    if environment := domain.environment_of(source):
        conditions["env"] = environment
    return conditions | fingerprints_of({"reward": settings.reward})
