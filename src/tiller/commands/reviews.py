"""The reviews of `tiller label`, and how they join a run's evidence."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiller.commands.page import page_for
from tiller.commands.questions import conditions_of, domain_of
from tiller.errors import TillerError
from tiller.feedback.records import MODEL_LABELLING
from tiller.feedback.store.connection import Store
from tiller.judging import cache
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.review import review_topic
from tiller.labelling.tasks import LabellingTask
from tiller.monitoring import measurements
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.online.review import review
from tiller.result import Result
from tiller.runs.files import is_writable
from tiller.runs.finding import open_run
from tiller.runs.folder import TEXT_COMMANDS, Run
from tiller.runs.models import locate_model, split_mark
from tiller.settings.common import is_judging_model
from tiller.settings.options import as_list
from tiller.settings.people import Label
from tiller.teachers.human import HumanTeacher
from tiller.teachers.model import ModelTeacher

if TYPE_CHECKING:
    from tiller.monitoring.diagnosis import Diagnosis

MOST_ANSWERS = 30
BY_APPROVAL = "Say whether it does what you want: tiller label reviews.db --review {run}"


def review_policy(settings: Label, path: Path) -> Result:
    if as_list(settings.compare) or settings.data is not None or settings.model is not None or settings.kind:
        raise TillerError("--review asks its own questions, so leave out --compare, --data, --model and --kind")
    if settings.spot_check is not None or settings.known is not None or settings.answers_each > 1:
        raise TillerError(
            "--review takes one answer to each question, so leave out --spot-check, --known and --answers-each"
        )
    name = str(settings.review)
    domain, run = domain_of(name, settings)
    source = domain.open_source(name, run, settings)
    topic = review_topic(
        [name], {**conditions_of(settings, source, domain), "reviewer": settings.teacher, "seed": settings.seed}
    )
    teacher = _teacher(settings, path)
    with Store(path, create=True) as store:
        queue, most = QuestionQueue(store, LabellingTask(topic)), settings.labels or MOST_ANSWERS
        before = len(queue.judgements())
        with suppress(KeyboardInterrupt), teacher.attending(queue):
            review(source, teacher, queue, settings, topic, before + most, settings.seed)
        found = review(source, teacher, queue, settings, topic, 0, settings.seed)
        figures = {"answered": len(queue.judgements()) - before, "in_store": store.count(), "store": str(path)}
    go_on = f"Give a few more answers: tiller label {path} --review {{run}}"
    found = [
        replace(each, to_settle=go_on * (each.says == "undecided" and each.count < MOST_ANSWERS)) for each in found
    ]
    return Result({**figures, **_keep(name, EvidenceRecord("review", f"{path} {topic}", found)).as_result()})


def keep_comparison(compared: Sequence[Any], won: Mapping[str, Any], topic: str) -> dict[str, Any]:
    """Returns the verdict on the first policy, if that is a run. An agent's start is too easy to beat."""
    name, *others = compared
    if not (won["pairs"] and isinstance(name, str) and (run := locate_model(name, "policy")[1])):
        return {}
    rival = Path(str(others[0])).name if others else "its start"
    found = measurements.win_rate(won["win_rate"], won["win_rate_interval"], won["pairs"], "a blind review", rival)
    found = replace(found, to_settle=BY_APPROVAL * (found.says == "undecided"))
    if others:
        found = found.unless("that is not the model it began as", BY_APPROVAL).about(measurements.PROXY)
    elif run.command not in TEXT_COMMANDS:
        found = found.unless("an untrained agent is easy to beat", BY_APPROVAL)
    diagnosis = _keep(name, EvidenceRecord("review", topic, [found]), None if others else won)
    return diagnosis.as_result()


def _teacher(settings: Label, store: Path) -> HumanTeacher | ModelTeacher:
    if not is_judging_model(settings.teacher):
        return HumanTeacher(page_for(settings, settings.licence), settings.host, settings.port)
    from tiller.language.judging.opening import open_judging_model

    return ModelTeacher(
        open_judging_model(settings.teacher, settings, cache.beside(store)), settings.licence, MODEL_LABELLING
    )


def _keep(name: str, record: EvidenceRecord, figures: Mapping[str, Any] | None = None) -> "Diagnosis":
    """The `figures` of a review against the policy's start also go on its page."""
    from tiller.monitoring.diagnosis import diagnose, of_a_plain_model  # they are slow to import
    from tiller.monitoring.reporting.report import refresh_reports

    if (maker := locate_model(name, "policy")[1]) is None:
        return of_a_plain_model(record)
    run: Run = open_run(name) if split_mark(name)[1] else maker
    diagnosis = diagnose(run, newest=record)
    if is_writable(run.path):
        keep(run, record)
        if figures:
            run.write("review", {**figures, "verdict": diagnosis.verdict})
        refresh_reports(maker)
    return diagnosis
