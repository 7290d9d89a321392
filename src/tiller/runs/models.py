"""Finding the model that a name stands for: a folder, a run, `RUN@STEP` or a hub name."""

import re
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.functions import is_function_name
from tiller.runs.folder import Run, is_python_object, is_run
from tiller.settings.common import RUNS, is_judging_model
from tiller.settings.options import as_list

AGENT_CARD, ENV_REWARD_CARD = "tiller_policy.json", "tiller_env_reward.json"
"""The files by which a folder is known to hold an agent, or an environment's reward model."""
CHECK = re.compile(r"(exact|numeric|pattern)(?::(.*))?", re.DOTALL)


def locate_model(name: str | Path, part: str) -> tuple[str, Run | None]:
    """Find the model that a name stands for.

    Args:
        name: A folder, a run, `RUN@MARK` or a hub name.
        part: "policy" or "reward": which model is meant if the run holds both, as that of a loop or a demo does.

    Returns:
        Its folder or hub name, and the run that made it, if one did.
    """
    name, mark = split_mark(name)
    path = Path(name)
    if not is_run(path):
        if mark is not None or (path.parts[:1] == (RUNS,) and not path.exists()):  # neither can be a hub name
            Run.open(path)
        return name, Run.open(path.parent) if path.name == "model" and is_run(path.parent) else None
    run = Run.open(path / part if is_run(path / part) else path)
    step = marked_step(run, mark)
    folder = run.model if step is None else run.kept_model(step)
    if mark == "best" or (not folder.is_dir() and step is not None and step == (run.best() or {}).get("step")):
        folder = run.best_model
    if folder.is_dir():
        return str(folder), run
    if seeds := run.seeds():
        raise TillerError(f"{run.path} holds several seeds; name one, such as {seeds[0].path}")
    kept = sorted(int(other.name.removeprefix("model-")) for other in run.checkpoints.glob("model-*"))
    if step is None:
        way = "it is still training, so wait" if run.is_at_work else f"finish it with: tiller resume {run.path}"
        other = f", or name {run.path}@{kept[-1]}" if kept else ""
        raise TillerError(f"{run.path} has no finished model; {way}{other}")
    raise TillerError(f"{run.path} kept no model at update {step}; --keep-every kept {kept or 'none'}")


def split_mark(name: str | Path) -> tuple[str, str | None]:
    """Split `RUN@MARK` into its two parts. A mark is a step, "trusted", "best" or "last", or None if there is none."""
    match = not Path(name).exists() and re.fullmatch(r"(.+)@(\d+|trusted|best|last)", str(name))
    return (match[1], match[2]) if match else (str(name), None)


def marked_step(run: Run, mark: str | None) -> int | None:
    """Return the step that a mark stands for in a run, or None for the final model."""
    if mark == "best":
        if not (best := run.best()):
            raise TillerError(f"{run.path} has no best model; only a run with --eval-prompts keeps one")
        return int(best["step"])
    if mark == "trusted":  # the log names a step only while the guard is alarmed
        step: int | None = next((line.get("trusted") for line in run.read_log("metrics")[-1:]), None)
        if step == 0:
            raise TillerError(f"the guard trusted no checkpoint of {run.path}; only the model that it began with")
        return step
    return None if mark in (None, "last") else int(str(mark))


def locate_reward(name: str | Path) -> str:
    """Return a reward model's folder or hub name, and refuse a run that `fit` did not make."""
    folder, run = locate_model(name, "reward")
    if run and run.command != "fit":
        raise TillerError(f"{name} was made by {run.command}; a reward model is made by fit")
    return folder


def is_env_reward(folder: str | Path) -> bool:
    """Say whether a folder holds a reward model for an environment, as against one for text."""
    return Path(folder, ENV_REWARD_CARD).exists()


def can_reopen(recorded: Any) -> bool:
    """Say whether a reward that a run recorded may be used without the user naming it again.

    A judging model may cost money, and is sent the user's key. A server may be gone, or serve another reward. An object
    from Python was not saved.
    """
    parts = as_list(recorded)
    return bool(parts) and not any(is_python_object(part) or is_judging_model(part) or is_url(part) for part in parts)


def is_url(name: object) -> bool:
    """Say whether a setting is an HTTP address, such as that of a reward server."""
    return isinstance(name, str) and name.startswith(("http://", "https://"))


def names_a_model(reward: object) -> bool:
    """Whether a reward is a model's folder or hub name, and no function, check, judging model or server."""
    is_other = is_function_name(reward) or is_judging_model(reward) or is_url(reward)
    return isinstance(reward, str) and not is_other and not CHECK.fullmatch(reward)


def name_of_reward(reward: object) -> str:
    """Return a reward's short name, for a title or a metric. A server's token is no part of it."""
    if isinstance(reward, str):
        return Path(reward.partition("#")[0] if is_url(reward) else reward).name
    return getattr(reward, "__name__", type(reward).__name__)
