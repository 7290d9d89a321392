"""`tiller resume`. Everything is checked before anything is written."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller import ranks
from tiller.commands.jobs import do_job
from tiller.console import notice
from tiller.errors import TillerError
from tiller.monitoring.facts import is_of_a_loop
from tiller.result import Result
from tiller.runs.fingerprints import REWARDS, fingerprints_of
from tiller.runs.folder import PYTHON_OBJECT, Run, is_python_object
from tiller.settings.catalogue import COMMANDS
from tiller.settings.common import Job
from tiller.settings.options import as_list, resolve
from tiller.settings.runs import Resume
from tiller.training import checkpoints
from tiller.training.jobs import LENGTHS, work


def main(settings: Resume) -> Result:
    run = Run.open(settings.run)
    changes = {name: value for name, value in vars(settings).items() if value is not None and name != "run"}
    if unknown := changes.keys() - run.settings.keys() - {"drop_checkpoint", "callback"}:
        raise TillerError(f"{run.path} was made by {run.command}, which has no {_flag(min(unknown))}")
    if len(rewards := as_list(changes.get("reward"))) == 1 and not isinstance(run.settings["reward"], list):
        changes["reward"] = rewards[0]  # an agent has one, and only align has several
    if "env_option" in changes:
        changes["env_option"] = {**(run.settings["env_option"] or {}), **changes["env_option"]}
    if changes.keys() & {"env", "env_option"} and not run.settings.get("model"):
        _require_the_same_environment(run, changes)
    if settings.labels is not None:
        changes = _extending(run, settings.labels) | changes
    if (result := run.read("result")) and not changes.keys() & LENGTHS:
        notice(f"{run.path} is already finished.")
        if settings.drop_checkpoint:
            for each in _trained(run):
                checkpoints.prune(each.checkpoints, keep=0)
            notice("Its checkpoint is deleted. Its models are kept.")
        return Result(result)
    for each in _trained(run) if result else ():
        if (
            "steps" in each.settings
            and (each.path / "metrics.jsonl").exists()
            and not checkpoints.exists(each.checkpoints)
        ):
            raise TillerError(
                f"{each.path} has no checkpoint any more, so it cannot be lengthened; start a new run from its model"
            )
    for name, value in run.settings.items():
        objects = [part for part in as_list(value) if is_python_object(part)]
        if objects and name not in changes:
            raise TillerError(
                f"{run.path} got its {name} as the Python object {objects[0][PYTHON_OBJECT]}; "
                f"give it again: tiller.resume(run, {name}=...)"
            )
    for option in _replaced_rewards(run, changes):
        notice(f"This {option} is not the one that {run.path} began with, so its curve will have a break in it.")
        run.mark_change_of_reward()
    run.settings.update(changes)
    job = resolve(COMMANDS[run.command], run.settings)
    assert isinstance(job, Job)
    with ranks.joined():
        return work(job, run, do_job)


def _trained(run: Run) -> list[Run]:
    """The runs that have, or had, checkpoints: this one, or those within it."""
    inner = [*run.parts(), *run.seeds()]
    return [each for part in inner for each in _trained(part)] if inner else [run]


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _require_the_same_environment(run: Run, changes: Mapping[str, Any]) -> None:
    from tiller.agents.envs.spec import open_env

    old, new = (each.get("env_option") or {} for each in (run.settings, run.settings | dict(changes)))
    if others := [name for name in new if new[name] != old.get(name) and not _is_a_path(old.get(name))]:
        raise TillerError(f"--env-option can give a file's path anew, but not change {others[0]}; start a new run")
    spec = open_env(run.settings | dict(changes))
    if "environment" not in run.config:  # an older run, which recorded only a name
        with suppress(TillerError):
            open_env(run.settings, run)
    spec.pin_to(run)


def _is_a_path(value: object) -> bool:
    return isinstance(value, str) and bool(Path(value).suffix)


def _replaced_rewards(run: Run, changes: Mapping[str, Any]) -> list[str]:
    """A reward that is named again may differ, since mending it is how a failed run goes on. No other model may."""
    before = run.config.get("fingerprints") or fingerprints_of(run.settings)
    run.config["fingerprints"] = now = fingerprints_of(run.settings | dict(changes))
    differing = [option for option in before if option in now and now[option] != before[option]]
    differing = [option for option in differing if None not in before[option]]
    for option in differing:
        if option not in changes or option not in REWARDS:
            named = ", ".join(map(str, as_list(changes.get(option, run.settings[option]))))
            consent = ", or give it again to go on with it as it is" * (option in REWARDS)
            raise TillerError(
                f"{named} has changed or moved since {run.path} began. Put it back, or give its new place as "
                f"{_flag(option)}{consent}"
            )
    return differing


def _extending(run: Run, labels: int) -> dict[str, int]:
    """The other settings that change when a loop is to ask for `labels` in all."""
    policy = next((part for part in run.parts() if part.name == "policy"), None)
    has_asked = policy is not None and is_of_a_loop(policy.read_metrics())
    if not (run.command == "loop" or has_asked or run.settings.get("teacher") == "human"):
        raise TillerError(f"--labels extends a loop, and {run.path} is none")
    if labels < (before := run.settings["labels"]):
        raise TillerError(f"--labels is the new total, and {run.path} asks for {before} already")
    run.config.setdefault("labels_at_first", before)
    steps = run.settings["steps"] or (policy and policy.settings["steps"])
    return {"steps": math.ceil(steps * labels / before)} if steps and has_asked else {}
