"""Copies of a run's metrics for experiment trackers, through accelerate's classes for them."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError, first_line
from tiller.settings.options import as_list

PROJECT = "tiller"
NAMES_SENT = "algo", "loss", "model", "precision", "quantise", "reward_kind", "schedule"
"""Of the settings that are text. The others may hold a user's words, an address or a key."""
WANDB_SENDS_NO_MORE = {"console": "off", "x_disable_meta": True, "disable_git": True, "disable_code": True}
"""It would upload the console, which quotes replies, and the command line."""


def trackers_asked(settings: Mapping[str, Any]) -> list[str]:
    names = list(
        dict.fromkeys(as_list(settings.get("report_to")) + ["tensorboard"] * bool(settings.get("tensorboard")))
    )
    for name in names:
        if find_spec(name) is None:
            raise TillerError(f"--report-to {name} needs: pip install {name}")
    return names


class Trackers:
    """The open trackers of a run. `ids` holds each one's name for it, so that a resumed run continues its curves."""

    def __init__(
        self,
        names: Sequence[str],
        folder: Path,
        title: str,
        settings: Mapping[str, Any],
        ids: dict[str, str],
        step: int,
    ) -> None:
        from accelerate import PartialState

        PartialState()  # its trackers ask it which process this is
        sent: dict[str, Any] = {name: value for name, value in settings.items() if isinstance(value, int | float)}
        sent |= {name: Path(text).name for name in NAMES_SENT if isinstance(text := settings.get(name), str)}
        self._running: dict[str, Any] = {}
        for name in names:
            with self._or_go_on_without(name):
                self._running[name] = _started(name, folder, title, sent, ids, step)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, tracker in list(self._running.items()):
            with self._or_go_on_without(name):
                tracker.log(dict(metrics), step=step)

    def close(self) -> None:
        for name, tracker in list(self._running.items()):
            with self._or_go_on_without(name):
                tracker.finish()

    @contextmanager
    def _or_go_on_without(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a dashboard is not worth a run
            self._running.pop(name, None)
            notice(f"{name} gets no more metrics: {first_line(error)}. They are all in metrics.jsonl.")


def _started(name: str, folder: Path, title: str, settings: dict[str, Any], ids: dict[str, str], step: int) -> Any:
    from accelerate import tracking

    if name == "tensorboard":  # a resumed run repeats the updates since its checkpoint, and the purge hides the old
        tracker = tracking.TensorBoardTracker(name, folder, purge_step=step)
    elif name == "mlflow":
        tracker = tracking.MLflowTracker(PROJECT, run_id=ids.get(name), run_name=title)
    elif name == "trackio":
        own = ids.setdefault(name, f"{title}-{secrets.token_hex(2)}")
        tracker = tracking.TrackioTracker(PROJECT, name=own, resume="allow", config=settings)
    else:
        own, project = ids.setdefault(name, secrets.token_hex(8)), os.environ.get("WANDB_PROJECT", PROJECT)
        tracker = tracking.WandBTracker(
            project, id=own, name=title, resume="allow", dir=folder, config=settings, settings=WANDB_SENDS_NO_MORE
        )
    tracker.start()
    if name == "mlflow" and name not in ids:  # it lets no setting change, as --steps may on resuming
        ids[name] = tracker.tracker.info.run_id
        tracker.store_init_configuration(settings)
    return tracker
