"""The runs under a folder, as they now stand. Nothing here writes to a run or locks it."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.monitoring.diagnosis import diagnose
from tiller.runs.folder import Run

RUNS_REMEMBERED = 4096
HEADLINES = "reward", "true_reward", "kl", "loss"


def summary(path: Path) -> dict[str, Any]:
    changed = 0.0
    for file in (*path.glob("*.json*"), *path.glob("*/*.json*")):
        with suppress(OSError):  # a run replaces its files as it goes
            changed = max(changed, file.stat().st_mtime)
    return {**_read(path, changed), "changed": changed, "seconds_idle": time.time() - changed}


@lru_cache(RUNS_REMEMBERED)
def _read(path: Path, changed: float) -> dict[str, Any]:
    try:
        run = Run.open(path)
        log = next(filter(None, (each.read_metrics() for each in reversed([run, *run.parts(), *run.seeds()]))), [])
        return {
            "command": run.command,
            "state": "finished" if (path / "result.json").exists() else "unfinished",
            "step": log[-1]["step"] if log else None,
            "latest": {name: line[name] for name in HEADLINES for line in log if name in line},
            "findings": sorted({each["code"] for each in diagnose(run)} - {"unfinished"}),
        }
    except (TillerError, OSError) as error:
        return {"command": "", "state": f"unreadable: {error}", "step": None, "latest": {}, "findings": []}
