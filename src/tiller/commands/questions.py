"""Where `tiller label` gets its questions: files, a policy, a blind review, or the store itself."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tiller.commands import domains
from tiller.commands.demonstrating import demonstrate
from tiller.console import notice, track
from tiller.domain import Domain, QuestionSource
from tiller.errors import TillerError
from tiller.feedback.files.sources import source_name
from tiller.feedback.films import recorded_film, require_videos
from tiller.feedback.messages import plain
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.questions import ITEMS_SHOWN, Behaviour, Question
from tiller.feedback.reading.inputs import first_judgement, read_feedback, sources, stream
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import Clip, content_key
from tiller.feedback.store.connection import Store
from tiller.labelling.lead.known import known_questions
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.review import review_questions, review_topic
from tiller.labelling.session import MakeQuestions
from tiller.labelling.tasks import LabellingTask
from tiller.online.from_files import questions_in
from tiller.online.questions import compose, kinds_of, objectives_of, seen_by_the_judging_model
from tiller.runs.fingerprints import fingerprints_of
from tiller.runs.folder import Run
from tiller.runs.models import can_reopen, locate_model
from tiller.settings.common import is_judging_model
from tiller.settings.options import as_list
from tiller.settings.people import Label
from tiller.training.seeds import derive_seed


@dataclass(frozen=True)
class QuestionPlan:
    """What a command asks. With neither `questions` nor a `make_questions`, it is what the store holds."""

    task: LabellingTask
    questions: Sequence[Question] = ()
    make_questions: MakeQuestions | None = None
    known: Sequence[Question] = ()

    def queue_in(self, store: Store, settings: Label) -> QuestionQueue:
        queue = QuestionQueue(store, self.task)
        numbers = (
            queue.numbers()
            if self.make_questions
            else queue.post(_filmed(self.questions, queue)) or _held_in(queue, settings)
        )
        queue.keep_only(numbers + queue.post(self.known))
        if settings.describe:
            queue.reword(objectives_of(settings))
        return queue


def plan_questions(settings: Label, store: Path) -> QuestionPlan:
    """Nothing is written, so a mistake leaves no store behind."""
    if bool(as_list(settings.compare)) + (settings.data is not None) + (settings.model is not None) > 1:
        raise TillerError("give one of --compare, --data and --model")
    known, task = _known_answers(settings), LabellingTask(key=_task_key(settings), answers_each=settings.answers_each)
    if as_list(settings.compare):
        plan = _of_a_review(task, settings)
    elif settings.data is not None:
        plan = _of_files(task, settings)
    elif settings.model is not None or settings.env is not None:
        plan = _of_a_policy(task, settings)
    elif store.exists():
        plan = QuestionPlan(task if settings.kind else replace(task, key=""))
    else:
        raise TillerError(f"there is no store {store}; say what to ask about with --data, --model, --env or --compare")
    return replace(plan, known=known)


def _of_files(task: LabellingTask, settings: Label) -> QuestionPlan:
    """Comparisons are cut from recorded episodes as they would be from an agent's. All else is shown as it is."""
    given = sources(settings.data)
    firsts = (first_judgement(each, settings) for each in given)
    are_episodes = (each and each.kind == "demonstration" and isinstance(each.items[0], Clip) for each in firsts)
    if set(kinds_of(settings)) <= ITEMS_SHOWN.keys() and all(are_episodes):
        from tiller.agents.recordings import RecordedSource  # it imports PyTorch

        episodes = [each.items[0] for each in read_feedback(None, "data", settings, Clip)]
        return QuestionPlan(
            task, make_questions=_question_maker(RecordedSource(episodes, settings.clip_steps), settings)
        )
    questions = questions_in(given, settings, demonstrate)
    for item in (each.item for question in questions for each in question.shown if isinstance(each.item, Clip)):
        require_videos(item)
    return QuestionPlan(task, questions)


def _of_a_policy(task: LabellingTask, settings: Label) -> QuestionPlan:
    domain, run = domain_of(settings.model, settings)
    source = domain.open_source(settings.model, run, settings)
    environment = domain.environment_of(source)
    task = replace(task, environment=environment, key=content_key([task.key, environment]))
    return QuestionPlan(task, make_questions=_question_maker(source, settings))


def _question_maker(source: QuestionSource, settings: Label) -> MakeQuestions:
    def make_questions(count: int, before: int) -> list[Question]:
        # A draw that repeats earlier questions adds none, so the next must not be the same draw.
        return compose(source, settings, count, None, derive_seed(settings.seed, "label", time.time_ns()), before)

    return make_questions


def _filmed(questions: Sequence[Question], queue: QuestionQueue) -> list[Question]:
    """With films of the clips that have videos or pictures, unless the store has them already."""

    def filmed(shown: Behaviour) -> Behaviour:
        clip = shown.item
        return replace(shown, film=recorded_film(clip)) if isinstance(clip, Clip) and not queue.film(clip) else shown

    return [replace(each, shown=tuple(map(filmed, each.shown))) for each in track(questions, "filming")]


def _of_a_review(task: LabellingTask, settings: Label) -> QuestionPlan:
    names = as_list(settings.compare)
    if len(names) > 2 or list(kinds_of(settings)) != ["preference"]:
        raise TillerError("a blind review asks for preferences between two runs, or between one and its reference")
    (domain, run), other = domain_of(names[0], settings), [*names, None][1]
    if other is not None and domain_of(other, settings)[0].name != domain.name:
        raise TillerError("a blind review compares two agents or two language models, not one of each")
    if run is None and other is None:
        raise TillerError(f"{names[0]} is not a run, so it has no reference; name two to compare")
    sides = [domain.open_source(name, run, settings) for name in (names[0], other)]
    recorded = run.settings if run and settings.reward is None else {"reward": settings.reward}
    rewards = as_list(recorded.get("reward"))
    can_be_opened = can_reopen(rewards) or (settings.reward is not None and rewards)
    reward = domain.trained_reward(recorded, sides[0], settings) if can_be_opened else None
    topic = review_topic(names, conditions_of(settings, sides[0], domain))

    def make_questions(count: int, before: int) -> list[Question]:
        asked = review_questions(sides, reward, topic, settings.seed, count, before)
        return [
            replace(each, context={**each.context, **seen_by_the_judging_model(each.shown[0], settings)})
            for each in asked
        ]

    return QuestionPlan(replace(task, topic=topic, key=""), make_questions=make_questions)


def _held_in(queue: QuestionQueue, settings: Label) -> list[int]:
    """The questions that it holds, or else new ones about what has been judged."""
    store, is_model = queue.store, is_judging_model(settings.teacher)
    numbers = QuestionQueue(store).numbers(kinds=settings.kind)
    if store.count() and (is_model or not numbers):
        if not is_model:
            notice("The store has no such questions, so the page asks about what it holds, for a second opinion.")
        asking = replace(settings, kind=settings.kind or (_kinds_in(store) if is_model else ()))
        numbers += queue.post(_filmed(questions_in([str(store.path)], asking, demonstrate, keeps_columns=False), queue))
    if not numbers:
        raise TillerError(f"{store.path} has nothing to ask about; add --data, --model, --env or --compare")
    return numbers


def _known_answers(settings: Label) -> list[Question]:
    if settings.known is None:
        return []
    summary = ReadSummary(source_name(settings.known))
    plain = replace(settings, columns=None, values=None)  # those describe --data, which has no verdicts to read
    judgements = list(stream(settings.known, plain, summary))
    summary.require_no_faults()
    return known_questions(judgements, kinds_of(settings))


def _task_key(settings: Label) -> str:
    """From all that says what is asked. An object from Python goes by its type."""

    def name(value: object) -> object:
        if not isinstance(value, str | Path):
            return value if value is None else type(value).__name__
        return str(Path(value).resolve()) if os.path.exists(value) else value  # noqa: PTH110 (a map's text is no path)

    named = [name(each) for each in (*sources(settings.data), settings.model, settings.prompts)]
    options = [repr(vars(settings)[option]) for option in ("env_option", "frame_stack", "clip_steps", "where")]
    if isinstance(settings.model, str) and (settings.env or settings.tool):
        named += map(name, [settings.env, *as_list(settings.tool), str(settings.max_turns)])
    rated = sorted(objectives_of(settings)) if "rating" in settings.kind else []
    return content_key([named, options, sorted(kinds_of(settings)), rated])


def _kinds_in(store: Store) -> list[Any]:
    """So that the model's answers can be set beside those that are there."""
    held = {each.kind for each in store.judgements()}
    return [kind for kind in ("preference", "label", "rating") if kind in held]


def domain_of(name: object | None, settings: Label) -> tuple[Domain, Run | None]:
    """The domain of the policy `name`, and the run that made it."""
    run = locate_model(name, "policy")[1] if isinstance(name, str) else None
    domain = domains.of_run(run) if run else domains.text() if isinstance(name, str) else domains.agents()
    settings.require_applicable("domain", domain.name, f"questions about {domain.name}")
    return domain, run


def conditions_of(settings: Label, source: QuestionSource, domain: Domain) -> dict[str, Any]:
    """What was set that changes a review's pairs, or the claims about them. A file counts by what it holds."""
    names = "temperature", "max_new_tokens", "chat", "template_option", "env_option", "max_episode_steps", "max_turns"
    conditions = {name: repr(value) for name in names if (value := getattr(settings, name)) is not None}
    if settings.prompts is not None:
        rows = read_prompt_rows(None, [settings.prompts], vars(settings))
        conditions["prompts"] = content_key([plain(read_prompt(row)) for row in rows])
    if environment := domain.environment_of(source):
        conditions["env"] = environment
    return conditions | fingerprints_of({name: getattr(settings, name) for name in ("reward", "env", "tool")})
