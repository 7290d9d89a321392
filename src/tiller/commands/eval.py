"""`tiller eval`."""

from contextlib import suppress
from pathlib import Path

from tiller.commands import domains
from tiller.errors import TillerError, brief
from tiller.monitoring.reporting.report import write_report
from tiller.result import Result
from tiller.runs.earlier import EarlierRun, open_run
from tiller.runs.folder import Run, is_run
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
        return Result(domains.text().evaluate(settings, None))
    if run.command not in (*domains.AGENT_COMMANDS, *domains.TEXT_COMMANDS):
        raise TillerError(f"{settings.run} was made by {run.command}, and holds no policy; try tiller score")
    domain = domains.of_run(run)
    settings.require_applicable("domain", domain.name, f"a run of tiller {run.command}")
    figures = domain.evaluate(settings, run)
    with suppress(PermissionError):  # a run that can only be read can still be measured
        measured = open_run(settings.run) if split_mark(settings.run)[1] else run
        measured.write("eval", figures)
        if not isinstance(measured, EarlierRun):
            write_report([run], run.path / "report.html")
    return Result(figures)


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
    return Result(evaluate_agent(settings, None))
