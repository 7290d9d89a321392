"""`tiller eval`."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tiller.commands.result import Result
from tiller.errors import TillerError
from tiller.runs.folder import Run, is_run, locate_model
from tiller.runs.report import write_report
from tiller.settings.runs import Eval

HALVES = {"sft": "text", "dpo": "text", "align": "text", "train": "agent", "clone": "agent"}


def main(settings: Eval) -> Result:
    if settings.gif and Path(settings.gif).suffix.lower() != ".gif":
        raise TillerError(f"--gif {settings.gif} should end in .gif")
    if is_run(Path(settings.run)) and (run := Run.open(settings.run)).seeds():
        is_final = True
    else:
        folder, maker = locate_model(settings.run, "policy")
        run = maker or Run.open(folder)
        is_final = folder == str(run.model)
    if run.command not in HALVES:
        raise TillerError(f"{settings.run} was made by {run.command}, and holds no policy; try tiller score")
    figures = import_module(f"tiller.commands.evaluating.{HALVES[run.command]}").evaluate(settings, run)
    if is_final:
        with suppress(PermissionError):  # a run that can only be read can still be measured
            run.write("eval", figures)
            write_report([run], run.path / "report.html")
    return Result(figures)
