"""The page's routes. Handlers are `async` so that all run in one thread, which owns the store's connection."""

import sqlite3
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, StringConstraints

from tiller.errors import TillerError
from tiller.feedback.questions import Film
from tiller.labelling.answers import Actions, Answer
from tiller.labelling.service import LabellingService

Labeller = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Asking(BaseModel):
    labeller: Labeller
    held: list[str] = []
    count: Annotated[int, Field(ge=0, le=5)] = 1


class Undoing(BaseModel):
    labeller: Labeller
    ticket: str


class Answering(Undoing):
    answer: Answer


class Steering(BaseModel):
    ticket: str
    actions: Actions


def new_app() -> FastAPI:
    """One whose faults come back as {"error": ...}."""
    app = FastAPI(openapi_url=None)
    for kind in TillerError, RequestValidationError, sqlite3.Error:
        app.add_exception_handler(kind, _explain)
    return app


def make_app(service: LabellingService) -> FastAPI:
    app = new_app()

    @app.get("/api/about")
    async def about() -> Response:
        return JSONResponse(service.about())

    @app.post("/api/questions")
    async def questions(sent: Asking) -> Response:
        found = service.questions(sent.labeller, sent.held, sent.count)
        return JSONResponse({"questions": found, "progress": service.progress(sent.labeller)})

    @app.post("/api/answer")
    async def answer(sent: Answering) -> Response:
        service.answer(sent.labeller, sent.ticket, sent.answer)
        return JSONResponse({"progress": service.progress(sent.labeller)})

    @app.post("/api/undo")
    async def undo(sent: Undoing) -> Response:
        question = service.undo(sent.labeller, sent.ticket)
        return JSONResponse({"questions": [question], "progress": service.progress(sent.labeller)})

    @app.post("/api/steer")
    async def steer(sent: Steering) -> Response:
        return JSONResponse(service.steer(sent.ticket, sent.actions))

    @app.get("/api/film/{ticket}/{position}")
    async def film(ticket: str, position: int) -> Response:
        return _picture(service.film(ticket, position))

    @app.get("/api/live")
    async def live() -> Response:
        return JSONResponse(service.live())

    @app.get("/api/live/film")
    async def live_film() -> Response:
        return _picture(service.page.film)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _picture(film: Film | None) -> Response:
    return Response(film.sheet, media_type="image/jpeg") if film else JSONResponse({"error": "there is no film"}, 404)


async def _explain(request: Request, error: Any) -> Response:
    if isinstance(error, sqlite3.Error):  # the page keeps the answer, and tries again
        return JSONResponse({"error": f"the store cannot be written: {error}"}, 503)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return JSONResponse({"error": f"{fault['loc'][-1]!a}: {fault['msg']}"}, 422)
    return JSONResponse({"error": str(error)}, 422)
