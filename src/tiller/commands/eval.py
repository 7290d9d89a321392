"""`tiller eval`."""

from contextlib import suppress
from pathlib import Path

from tiller.commands import domains
from tiller.errors import TillerError, brief
from tiller.monitoring.report import write_report
from tiller.result import Result
from tiller.runs.folder import Run, is_run
from tiller.runs.models import locate_model
from tiller.settings.runs import Eval


def main(settings: Eval) -> Result:
    if settings.gif and Path(settings.gif).suffix.lower() != ".gif":
        raise TillerError(f"--gif {settings.gif} should end in .gif")
    if not isinstance(settings.run, str):
        return _of_an_object(settings)
    if is_run(Path(settings.run)) and (run := Run.open(settings.run)).seeds():
        is_final = True
    else:
        folder, maker = locate_model(settings.run, "policy")
        run = maker or Run.open(folder)
        is_final = folder == str(run.model)
    if run.command not in (*domains.AGENT_COMMANDS, *domains.TEXT_COMMANDS):
        raise TillerError(f"{settings.run} was made by {run.command}, and holds no policy; try tiller score")
    domain = domains.of_run(run)
    settings.require_applicable("domain", domain.name, f"a run of tiller {run.command}")
    figures = domain.evaluate(settings, run)
    if is_final:
        with suppress(PermissionError):  # a run that can only be read can still be measured
            run.write("eval", figures)
            write_report([run], run.path / "report.html")
    return Result(figures)


def _of_an_object(settings: Eval) -> Result:
    from tiller.agents.evaluation import evaluate_agent

    if not hasattr(settings.run, "predict"):
        raise TillerError(f"eval takes a run folder, or an agent with a predict method, not {brief(settings.run)}")
    if settings.env is None:
        raise TillerError("an agent that is no run needs its environment too, as env=...")
    settings.require_applicable("domain", "agents", "an agent")
    return Result(evaluate_agent(settings, None))
