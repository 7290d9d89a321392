"""`tiller resume`."""

import math

from tiller import ranks
from tiller.commands.dispatch import do_job
from tiller.console import notice
from tiller.errors import TillerError
from tiller.result import Result
from tiller.runs.folder import PYTHON_OBJECT, Run, is_python_object
from tiller.settings.catalogue import COMMANDS
from tiller.settings.common import Job
from tiller.settings.options import as_list, resolve
from tiller.settings.runs import Resume
from tiller.training.jobs import LENGTHS, work


def main(settings: Resume) -> Result:
    run = Run.open(settings.run)
    changes = {name: value for name, value in vars(settings).items() if value is not None and name != "run"}
    if unknown := changes.keys() - run.settings.keys():
        raise TillerError(f"{run.path} was made by {run.command}, which has no --{min(unknown).replace('_', '-')}")
    if settings.labels is not None:
        changes = _extending(run, settings.labels) | changes
    if (result := run.read("result")) and not changes.keys() & LENGTHS:
        notice(f"{run.path} is already finished.")
        return Result(result)
    for name, value in run.settings.items():
        objects = [part for part in as_list(value) if is_python_object(part)]
        if objects and name not in changes:
            raise TillerError(
                f"{run.path} got its {name} as the Python object {objects[0][PYTHON_OBJECT]}; "
                f"give it again: tiller.resume(run, {name}=...)"
            )
    run.settings.update(changes)
    job = resolve(COMMANDS[run.command], run.settings)
    assert isinstance(job, Job)
    with ranks.joined():
        return work(job, run, do_job)


def _extending(run: Run, labels: int) -> dict[str, int]:
    """The other settings that change when a loop is to ask for `labels` in all."""
    policy = next((part for part in run.parts() if part.name == "policy"), None)
    has_asked = policy is not None and any("labels" in line for line in policy.read_metrics())
    if not (run.command == "loop" or has_asked or run.settings.get("teacher") == "human"):
        raise TillerError(f"--labels extends a loop, and {run.path} is none")
    if labels < (before := run.settings["labels"]):
        raise TillerError(f"--labels is the new total, and {run.path} asks for {before} already")
    run.config.setdefault("labels_at_first", before)
    steps = run.settings["steps"] or (policy and policy.settings["steps"])
    return {"steps": math.ceil(steps * labels / before)} if steps and has_asked else {}
