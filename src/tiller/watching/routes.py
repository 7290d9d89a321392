"""The routes of `tiller watch`."""

import threading
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from tiller.errors import TillerError
from tiller.monitoring.reporting.page import as_html, style
from tiller.monitoring.reporting.report import contents_of
from tiller.runs.finding import runs_under
from tiller.runs.folder import Run
from tiller.watching.runs import summary
from tiller.web.app import add_page, new_app


class Choice(BaseModel):
    runs: Annotated[list[str], Field(min_length=1)]


def make_app(folder: Path) -> FastAPI:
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
