"""What every long job shares: logging, progress, checkpoints, Ctrl-C and going on where it stopped."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tiller import ranks
from tiller.console import notice, progress
from tiller.errors import Diverged, Interrupted, RewardError, TillerError, brief
from tiller.functions import import_function, is_function_name
from tiller.monitoring.guard import Guard
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.stopping import Stop
from tiller.training import checkpoints
from tiller.training.learner import Learner

SECONDS_BETWEEN_CHECKPOINTS = 120
SHOWN_METRICS = "reward", "judge", "true_reward", "kl", "loss"


@dataclass
class Position:
    """How far a run has got."""

    step: int = 0
    """The number of updates made."""
    done: int = 0
    """Progress towards the total, in its own unit: updates, unless the learner counts something else."""
    seconds: float = 0.0
    stopped: bool = False
    """Whether the learner ended the training before it reached the total."""
    verdict: Mapping[str, Any] = field(default_factory=dict)
    """The guard's part of the result, once the training is over."""


def train(run: Run, learner: Learner, total: int, save_model: Callable[[Path], None]) -> Position:
    """Update `learner` until it has done `total` or says stop, from the run's latest checkpoint if it has one.

    Args:
        run: The folder for logs and checkpoints. Its settings say how often to save, and name any guard or callback.
        learner: What to train.
        total: The budget, in updates or in the unit of `Update.done`.
        save_model: Writes the present model into a folder, for `--keep-every` and the guard. The caller saves the final
            one.

    Returns:
        Where the training ended.
    """
    callback, is_called_off = _callback_of(run), False
    run.begin()
    save_every, keep_every = run.settings.get("save_every"), run.settings.get("keep_every")
    at = _restore(run, learner)
    guard = Guard(run, save_model) if run.settings.get("guard", "off") != "off" else None
    if guard:
        guard.catch_up()
    ranks.wait()
    saved_at = time.monotonic()

    def is_over() -> bool:
        return at.done >= total or at.stopped or is_called_off or bool(guard and guard.stops)

    def save() -> None:
        state = {"position": vars(at), "learner": learner.state_dict()}  # this may wait on an environment
        with stop.saving():
            checkpoints.save(run.checkpoints, at.step, state)
        ranks.wait()  # torchrun ends every rank as soon as one exits

    stop = Stop()
    with progress(run.command, total) as show, stop.listening():
        while not is_over():
            began = time.perf_counter()
            try:
                update = learner.update(at.step)
            except KeyboardInterrupt:  # the weights may be half updated
                raise Interrupted(
                    f"Stopped within an update. Go on from the last checkpoint with: tiller resume {run.path}"
                ) from None
            except RewardError as error:
                save()
                raise _failed(run, at, str(error)) from error
            except Diverged:
                run.log(at.step + 1, {"seconds": at.seconds, "diverged": 1})
                raise
            if update is None:
                show(at.done, "waiting for answers")
                if stop.is_asked:
                    save()
                    raise _stopped(run, at)
                continue
            seconds = at.seconds + time.perf_counter() - began - update.untimed
            at = Position(at.step + 1, at.step + 1 if update.done is None else update.done, seconds, update.last)
            watched = guard.watch(at.step, update.metrics, update.samples) if guard else {}
            run.log(at.step, logged := {"seconds": at.seconds, **update.metrics, **watched}, update.samples)
            if callback:
                is_called_off = ranks.anyone(ranks.leads() and _says_stop(callback({"step": at.step, **logged})))
            show(
                at.done,
                " ".join(f"{name} {update.metrics[name]:.3g}" for name in SHOWN_METRICS if name in update.metrics),
            )

            if keep_every and at.step % keep_every == 0:
                with atomic(run.kept_model(at.step)) as draft:
                    save_model(draft)
            overdue = time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            due = at.step % save_every == 0 if save_every else ranks.anyone(overdue)
            stop_asked = ranks.anyone(stop.is_asked)
            if due or stop_asked or update.failure or is_over():
                save()
                saved_at = time.monotonic()
            if update.failure:
                raise _failed(run, at, update.failure)
            if stop_asked:
                raise _stopped(run, at)
    if is_called_off:
        notice(f"The callback ended the training after update {at.step}.")
    ranks.wait()
    return replace(at, verdict=guard.conclude()) if guard else at


def _callback_of(run: Run) -> Callable[[dict[str, float]], object] | None:
    given = run.settings.get("callback")
    if is_function_name(given):
        return import_function(str(given))
    if given is not None and not callable(given):
        raise TillerError(f"--callback takes a function, or file.py:function, not {brief(given)}")
    return given


def _says_stop(answer: object) -> bool:
    """Only True stops the training, and not whatever a logger happens to return."""
    return answer is True or answer is np.True_


def _failed(run: Run, at: Position, cause: str) -> RewardError:
    return RewardError(f"{cause}. Update {at.step} is saved; go on with: tiller resume {run.path}")


def _stopped(run: Run, at: Position) -> Interrupted:
    return Interrupted(f"Stopped and saved after update {at.step}. Go on with: tiller resume {run.path}")


def _restore(run: Run, learner: Learner) -> Position:
    at = Position()
    if state := checkpoints.load_latest(run.checkpoints):
        learner.load_state_dict(state["learner"])
        at = Position(**state["position"])
        notice(f"Going on from update {at.step}.")
    run.drop_logs_after(at.step)
    ranks.wait()
    return at
