"""From settings to a result: finds a command's module, and gives a job its run folder."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from tiller import ranks
from tiller.commands.result import Result
from tiller.errors import TillerError, first_line
from tiller.runs.folder import Run, is_run
from tiller.settings.common import Job, Scaling
from tiller.settings.options import Settings

LENGTHS = {"steps", "episodes", "guard"}
"""The settings with which `resume` can lengthen a finished run."""
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.IGNORECASE)


def execute(settings: Settings) -> Result:
    if isinstance(settings, Job):
        with ranks.joined():
            return work(settings, Run.plan(settings))
    result: Result = _module(settings).main(settings)
    return result


def work(settings: Job, run: Run, **hooks: Any) -> Result:
    """Do a job in a new run folder, or carry it on in an old one."""
    if ranks.count > 1 and (not isinstance(settings, Scaling) or vars(settings).get("env")):
        raise TillerError("torchrun serves sft, dpo, align and fit --model; run this as one process")
    with run.held(), _with_advice(settings, run):
        result = conclude(run, _module(settings).main(settings, run, **hooks))
    return Result(ranks.gather(result)[0])


@contextmanager
def _with_advice(settings: Job, run: Run) -> Iterator[None]:
    """For when the machine fails the job."""

    def again() -> str:
        return f"go on with: tiller resume {run.path}" if is_run(run.path) else "try again"

    try:
        yield
    except OSError as error:
        raise TillerError(f"{error}. Once that is mended, {again()}") from error
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error))):
            raise
        advice = f"Free some, and {again()}"
        if isinstance(settings, Scaling):
            smaller = f"--token-budget {(run.settings['token_budget'] or 512) // 2 or 1} --gradient-checkpointing"
            advice = f"--lora-rank, or --shard under torchrun, would need less; or {again()} {smaller}"
        raise TillerError(f"out of memory ({first_line(error)[:120]}). {advice}") from None


def conclude(run: Run, figures: Mapping[str, Any]) -> Result:
    from tiller.runs import checkpoints
    from tiller.runs.report import write_report

    if not ranks.leads():
        return Result(figures)
    page = run.path / "report.html"
    found = write_report([run], page, result=figures)
    result = Result({**figures, **found, "run": str(run.path), "report": str(page)})
    run.write("result", result)
    # Only a run that `resume --steps` can lengthen has any more use for a checkpoint.
    checkpoints.prune(run.checkpoints, keep=int("steps" in run.settings))
    return result


def stage(settings: Job) -> Run:
    """The folder of one stage of a larger job, whether or not it has begun."""
    return Run.open(str(settings.out)) if is_run(Path(str(settings.out))) else Run.plan(settings)


def complete(settings: Job, **hooks: Any) -> Result:
    """Start a stage, go on with it, or recall its result, as its folder requires."""
    run = stage(settings)
    lengths = {name: value for name, value in vars(settings).items() if name in LENGTHS and value is not None}
    if (result := run.read("result")) and lengths.items() <= run.settings.items():
        return Result(result)
    run.settings.update({name: value for name, value in vars(settings).items() if value is not None and name != "out"})
    return work(settings, run, **hooks)


def _module(settings: Settings) -> Any:
    return import_module(f"tiller.commands.{type(settings).__name__.lower()}")
