"""A job is a command that fills a run folder. A demo or a loop is a job whose stages are jobs."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from tiller import ranks
from tiller.errors import Interrupted, RewardError, TillerError, first_line
from tiller.monitoring.reporting.report import write_report
from tiller.result import Result
from tiller.runs.cards import write_card
from tiller.runs.fingerprints import fingerprints_of
from tiller.runs.folder import Run, is_run
from tiller.settings.common import Job, Scaling
from tiller.training import checkpoints

J = TypeVar("J", bound=Job)
Main = Callable[[J, Run], Mapping[str, Any]]
"""Does a job's work, and returns its figures."""
LENGTHS = {"steps", "episodes", "guard", "labels"}
"""The settings with which `resume` can lengthen a finished run."""
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.IGNORECASE)


def work(settings: J, run: Run, main: Main[J]) -> Result:
    """Do a job in a new run folder, or carry it on in an old one, and write its result and report."""
    if ranks.count > 1 and (not isinstance(settings, Scaling) or (settings.command == "fit" and vars(settings)["env"])):
        raise TillerError("torchrun serves sft, dpo, align and fit --model; run this as one process")
    if run.is_new:
        run.config["fingerprints"] = fingerprints_of(vars(settings))
    with run.held(), _with_advice(settings, run), _reported_if_stopped(run):
        result = conclude(run, main(settings, run))
    return Result(ranks.gather(result)[0])


def stage(settings: Job) -> Run:
    """Return the run of one stage of a larger job, whether or not it has begun."""
    return Run.open(str(settings.out)) if is_run(Path(str(settings.out))) else Run.plan(settings)


def complete(settings: J, main: Main[J]) -> Result:
    """Start a stage, go on with it, or recall its result, as its folder requires."""
    run = stage(settings)
    lengths = {name: value for name, value in vars(settings).items() if name in LENGTHS and value is not None}
    if (result := run.read("result")) and lengths.items() <= run.settings.items():
        return Result(result)
    run.settings.update({name: value for name, value in vars(settings).items() if value is not None and name != "out"})
    try:
        return work(settings, run, main)
    except (Interrupted, RewardError) as stop:  # it is the whole job that should be resumed
        raise type(stop)(str(stop).replace(str(run.path), str(run.path.parent))) from stop


def conclude(run: Run, figures: Mapping[str, Any]) -> Result:
    """Write a finished run's report, model card and result, and delete the checkpoints that it has no use for."""
    if not ranks.leads():
        return Result(figures)
    page = run.path / "report.html"
    found = write_report([run], page, result=figures)
    result = Result({**figures, **found, "run": str(run.path), "report": str(page)})
    if any((run.model / name).exists() for name in ("config.json", "adapter_config.json")):
        write_card(run.model, str(run.path), run, result)
    run.write("result", result)
    # Only a run that `resume --steps` can lengthen has any more use for a checkpoint.
    checkpoints.prune(run.checkpoints, keep=int("steps" in run.settings and not run.settings.get("drop_checkpoint")))
    return result


@contextmanager
def _reported_if_stopped(run: Run) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, TillerError):
        if run.has_begun:
            with suppress(OSError):
                write_report([run], run.path / "report.html")
        raise


@contextmanager
def _with_advice(settings: Job, run: Run) -> Iterator[None]:
    """Turn a failure of the machine, such as a full disk or too little memory, into an error that says what to do."""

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
            budget = run.settings["token_budget"] or run.config.get("hardware", {}).get("token_budget")
            smaller = f"--token-budget {(budget or 512) // 2 or 1} --gradient-checkpointing"
            advice = f"--lora-rank, or --shard under torchrun, would need less; or {again()} {smaller}"
        raise TillerError(f"out of memory ({first_line(error)[:120]}). {advice}") from None
