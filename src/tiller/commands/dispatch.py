"""From settings to a result: finds a command's module, and gives a job its run folder."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from tiller.commands.result import Result
from tiller.runs.folder import Run, is_run
from tiller.settings.common import Job
from tiller.settings.options import Settings

LENGTHS = {"steps", "episodes"}
"""The settings that `resume` may raise."""


def execute(settings: Settings) -> Result:
    if isinstance(settings, Job):
        return work(settings, Run.plan(settings))
    result: Result = _module(settings).main(settings)
    return result


def work(settings: Job, run: Run) -> Result:
    """Do a job in a new run folder, or carry it on in an old one."""
    from tiller.runs import checkpoints
    from tiller.runs.report import write_report

    with run.held():
        figures: Mapping[str, Any] = _module(settings).main(settings, run)
        page = run.path / "report.html"
        write_report([run], page, result=figures)
        result = Result({**figures, "run": str(run.path), "report": str(page)})
        run.write("result", result)
        # Only a run that `resume --steps` can lengthen has any more use for a checkpoint.
        checkpoints.prune(run.checkpoints, keep=int("steps" in run.settings))
    return result


def complete(settings: Job) -> Result:
    """A stage of a larger job: start it, go on with it, or recall its result, as its folder requires."""
    if not is_run(Path(str(settings.out))):
        return execute(settings)
    run = Run.open(str(settings.out))
    lengths = {name: value for name, value in vars(settings).items() if name in LENGTHS and value is not None}
    if (result := run.read("result")) and lengths.items() <= run.settings.items():
        return Result(result)
    run.settings.update({name: value for name, value in vars(settings).items() if value is not None})
    return work(settings, run)


def _module(settings: Settings) -> Any:
    return import_module(f"tiller.commands.{type(settings).__name__.lower()}")
