"""`tiller eval`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller.commands import domains
from tiller.errors import TillerError, brief
from tiller.monitoring.diagnosis import diagnose, of_a_plain_model
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.reporting.report import refresh_reports
from tiller.result import Result
from tiller.runs.finding import EarlierRun, open_run
from tiller.runs.folder import AGENT_COMMANDS, TEXT_COMMANDS, Run, is_run
from tiller.runs.models import locate_model, split_mark
from tiller.settings.runs import Eval


def main(settings: Eval) -> Result:
    if settings.gif and Path(settings.gif).suffix.lower() != ".gif":
        raise TillerError(f"--gif {settings.gif} should end in .gif")
    if not isinstance(settings.run, str):
        return _of_an_object(settings)
    run = _run_of(settings.run)
    if run is None:
        settings.require_applicable("domain", "text", "a language model")
        return _with_its_verdict(*domains.text().evaluate(settings, None))
    if run.command not in (*AGENT_COMMANDS, *TEXT_COMMANDS):
        raise TillerError(f"{settings.run} was made by {run.command}, and holds no policy; try tiller score")
    domain = domains.of_run(run)
    settings.require_applicable("domain", domain.name, f"a run of tiller {run.command}")
    figures, record = domain.evaluate(settings, run)
    measured = open_run(settings.run) if split_mark(settings.run)[1] else run
    figures |= diagnose(measured, newest=record).as_result()
    with suppress(PermissionError):  # a run that can only be read can still be measured
        keep(measured, record)
        measured.write("eval", figures)
        if not isinstance(measured, EarlierRun):
            refresh_reports(run)
    return Result(figures)


def _with_its_verdict(figures: Mapping[str, Any], record: EvidenceRecord) -> Result:
    """Of a model that is no run, and so has no other evidence."""
    return Result({**figures, **of_a_plain_model(record).as_result()})


def _run_of(name: str) -> Run | None:
    """None for a plain language model."""
    if is_run(Path(name)) and (run := Run.open(name)).seeds():
        return run
    folder, maker = locate_model(name, "policy")
    if maker is None and Path(folder).is_dir() and not any(Path(folder).glob("*config.json")):
        Run.open(folder)
    return maker


def _of_an_object(settings: Eval) -> Result:
    from tiller.agents.evaluation import evaluate_agent

    if not hasattr(settings.run, "predict"):
        raise TillerError(f"eval takes a run folder, or an agent with a predict method, not {brief(settings.run)}")
    if settings.env is None:
        raise TillerError("an agent that is no run needs its environment too, as env=...")
    settings.require_applicable("domain", "agents", "an agent")
    return _with_its_verdict(*evaluate_agent(settings, None))
