"""Finding runs: those under a folder, and a run as it was at the step that `RUN@STEP` names."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.errors import TillerError
from tiller.runs.folder import Run, is_run
from tiller.runs.models import marked_step, split_mark

DEEPEST = 4
SUMMARISED = "reward", "judge", "true_reward", "kl", "loss", "length", "distinct"


def runs_under(folder: Path) -> dict[str, Path]:
    """Find the runs under a folder, by their paths within it. The stages and seeds of a run are not listed apart."""
    found = {}
    for parent, children, _ in os.walk(folder):
        path = Path(parent)
        if is_whole := is_run(path):
            found[path.relative_to(folder).as_posix() if path != folder else path.name] = path
        is_last = is_whole or len(path.relative_to(folder).parts) >= DEEPEST
        children[:] = [] if is_last else sorted(name for name in children if not name.startswith("."))
    return found


def runs_near(folders: Iterable[Path]) -> list[Run]:
    """Open every run under any of these folders, passing over those that cannot be opened."""
    runs = []
    for path in dict.fromkeys(path for folder in folders for path in runs_under(folder).values()):
        with suppress(TillerError):
            runs.append(Run.open(path))
    return runs


class EarlierRun(Run):
    """A run as it was at `step`. Its logs end there, and its evaluation is that of the model which was kept there."""

    def __init__(self, run: Run, step: int) -> None:
        super().__init__(run.path, {**run.config, "settings": {**run.settings, "up_to_step": step}}, is_new=False)
        self.step = step

    @property
    def name(self) -> str:
        return f"{self.path.name}@{self.step}"

    @property
    def figures(self) -> Path:
        return self.path / f"figures-{self.step}"

    def best(self) -> dict[str, Any] | None:
        return best if (best := super().best()) and best["step"] <= self.step else None

    def read_log(self, name: str) -> list[dict[str, Any]]:
        return [line for line in super().read_log(name) if line["step"] <= self.step]

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        super().write(f"{name}-{self.step}", content)

    def read(self, name: str) -> dict[str, Any] | None:
        return self._result() if name == "result" else super().read(f"{name}-{self.step}")

    def _result(self) -> dict[str, Any]:
        """The means of the last tenth of the log, as in a finished run's."""
        log = self.read_metrics()
        recent = log[-max(1, len(log) // 10) :]
        values = {name: [line[name] for line in recent if name in line] for name in SUMMARISED}
        evaluated = {name: value for line in log[-1:] for name, value in line.items() if name.startswith("eval_")}
        return {**{name: fmean(own) for name, own in values.items() if own}, **evaluated, "steps": self.step}


def open_run(name: str | Path) -> Run:
    """Open a run, or with `@STEP`, `@best` or `@trusted`, the part of it that led to that model."""
    folder, mark = split_mark(name)
    if mark is None:
        return Run.open(folder)
    run = Run.open(Path(folder, "policy") if is_run(Path(folder, "policy")) else folder)
    if seeds := run.seeds():
        raise TillerError(f"{run.path} holds several seeds; name one, such as {seeds[0].path}@{mark}")
    if (step := marked_step(run, mark)) is None:
        return run
    last = max((line["step"] for line in run.read_log("metrics")), default=0)
    if not 0 < step <= last:
        raise TillerError(f"{run.path} has logged {last} updates, so there is no update {step}")
    return EarlierRun(run, step)
