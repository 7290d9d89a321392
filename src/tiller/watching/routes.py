"""The routes of `tiller watch`: the runs under a folder as they now stand. Nothing here changes a run."""

import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from tiller.errors import TillerError
from tiller.monitoring.diagnosis import diagnose
from tiller.monitoring.reporting.page import as_html, style
from tiller.monitoring.reporting.report import contents_of
from tiller.runs.finding import runs_under
from tiller.runs.folder import Run
from tiller.web.app import add_page, new_app

RUNS_REMEMBERED, STOPPED = 4096, "stopped"
HEADLINES = "reward", "true_reward", "kl", "loss"


def summary(path: Path) -> dict[str, Any]:
    changed = 0.0
    for file in (*path.glob("*.json*"), *path.glob("*/*.json*")):
        with suppress(OSError):  # a run replaces its files as it goes
            changed = max(changed, file.stat().st_mtime)
    found = _read(path, changed)
    is_at_work = found["state"] == STOPPED and Run.open(path).is_at_work
    return (
        found
        | {"changed": changed, "seconds_idle": time.time() - changed}
        | ({"state": "training"} if is_at_work else {})
    )


@lru_cache(RUNS_REMEMBERED)
def _read(path: Path, changed: float) -> dict[str, Any]:
    """Summarise a run, which is read again only once it has `changed`.

    With several seeds, the updates are their sum, and a figure is the mean of those that have begun.
    """
    try:
        run = Run.open(path)
        own = next(filter(None, (each.read_metrics() for each in reversed([run, *run.parts()]))), [])
        logs = list(filter(None, [own, *(seed.read_metrics() for seed in run.seeds())]))
        latest = [{name: line[name] for name in HEADLINES for line in log if name in line} for log in logs]
        diagnosis, is_finished = diagnose(run), (path / "result.json").exists()
        return {
            "command": run.command
            + (f", {len(logs)} of {seeds} seeds" if (seeds := run.settings.get("seeds", 1)) > 1 else ""),
            "state": "finished" if is_finished else STOPPED,
            "step": sum(log[-1]["step"] for log in logs) or None,
            "latest": {
                name: fmean(found) for name in HEADLINES if (found := [each[name] for each in latest if name in each])
            },
            "verdict": diagnosis.verdict if is_finished else None,
            "findings": list(
                dict.fromkeys(each["code"] for each in diagnosis.findings if each["code"] != "unfinished")
            ),
        }
    except (TillerError, OSError) as error:
        return {
            "command": "",
            "state": f"unreadable: {error}",
            "step": None,
            "latest": {},
            "verdict": None,
            "findings": [],
        }


class Choice(BaseModel):
    runs: Annotated[list[str], Field(min_length=1)]


def make_app(folder: Path) -> FastAPI:
    """Make the application of `tiller watch`, which lists the runs under `folder` and draws their reports."""
    app, drawing = new_app(), threading.Lock()

    @app.get("/api/runs")
    def runs() -> Response:
        found = [{"name": name, **summary(path)} for name, path in runs_under(folder).items()]
        return JSONResponse({"folder": str(folder), "runs": found})

    @app.post("/api/report")
    def report(sent: Choice) -> Response:
        paths = runs_under(folder)
        if missing := set(sent.runs) - paths.keys():
            raise TillerError(f"there is no run {min(missing)} under {folder}")
        with drawing:  # Matplotlib is not thread-safe
            contents, _ = contents_of([Run.open(paths[name]) for name in dict.fromkeys(sent.runs)])
        return JSONResponse({"html": as_html(contents, "sections")})

    @app.get("/report.css")
    def report_style() -> Response:
        return Response(style(), media_type="text/css")

    add_page(app, Path(__file__).with_name("static"))
    return app
