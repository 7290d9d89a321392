"""The page's routes. Handlers are `async` so that all run in one thread, which owns the store's connection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field, StringConstraints

from tiller.feedback.questions import Film
from tiller.feedback.records import labeller_key
from tiller.helper import Helper
from tiller.labelling.answers import Actions, Answer
from tiller.labelling.assignments import SECONDS_HELD, Holder
from tiller.labelling.lead.links import LONGEST_NAME
from tiller.labelling.lead.routes import lead_routes
from tiller.labelling.service import LabellingService
from tiller.web.app import add_page, new_app, token_in

MOST_TICKETS = 1000
Tickets = Annotated[list[str], Field(max_length=MOST_TICKETS)]


class Sender(BaseModel):
    labeller: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_NAME)]
    tab: Annotated[str, StringConstraints(max_length=64)] = ""
    seconds: Annotated[float, Field(gt=0, le=3600)] = SECONDS_HELD
    markdown: bool = False


class QuestionsWanted(Sender):
    held: list[str] = []
    count: Annotated[int, Field(ge=0, le=5)] = 1


class TicketsShown(Sender):
    tickets: Tickets


class Closing(Sender):
    tab: Annotated[str, StringConstraints(min_length=20, max_length=64)]


class Undoing(Sender):
    ticket: str


class Answering(Undoing):
    answer: Answer


class Steering(BaseModel):
    ticket: str
    actions: Actions


def make_app(service: LabellingService, renderer: Helper, reader: Helper) -> FastAPI:
    """The `renderer` parses Markdown, and the `reader` serves the overview."""
    app = new_app()

    async def shown(tickets: Sequence[str], sent: Sender) -> list[dict[str, Any]]:
        found = service.show(tickets)
        return list(await renderer.ask(found)) if found and sent.markdown else found

    def holder(request: Request, sent: Sender) -> Holder:
        service.links.require_own_name(token_in(request.headers), sent.labeller)
        return Holder(labeller_key(sent.labeller), sent.tab, sent.seconds)

    def owner(request: Request) -> str | None:
        """It refuses a link that is revoked."""
        return service.links.owner(token_in(request.headers))

    @app.get("/api/about")
    async def about(request: Request) -> Response:
        return JSONResponse(service.about() | {"labeller": owner(request)})

    @app.post("/api/questions")
    async def questions(request: Request, sent: QuestionsWanted) -> Response:
        tickets, lost = service.assign(holder(request, sent), sent.held[-MOST_TICKETS:], sent.count)
        found = await shown(tickets, sent)
        gone = {"lost": lost, "in_another_tab": list(filter(service.queue.is_in_use, lost))}
        return JSONResponse({"questions": found, **gone, "progress": service.progress(sent.labeller)})

    @app.post("/api/show")
    async def show(request: Request, sent: TicketsShown) -> Response:
        holder(request, sent)
        return JSONResponse({"questions": await shown(sent.tickets, sent)})

    @app.post("/closed")
    async def closed(sent: Closing) -> Response:
        """A closing tab can only send a beacon, which carries no token. Its random name stands in for one."""
        service.release(Holder(labeller_key(sent.labeller), sent.tab))
        return JSONResponse({})

    @app.post("/api/answer")
    async def answer(request: Request, sent: Answering) -> Response:
        holder(request, sent)
        service.answer(sent.labeller, sent.ticket, sent.answer)
        return JSONResponse({"progress": service.progress(sent.labeller)})

    @app.post("/api/undo")
    async def undo(request: Request, sent: Undoing) -> Response:
        again = await shown([service.undo(holder(request, sent), sent.ticket)], sent)
        return JSONResponse({"questions": again, "progress": service.progress(sent.labeller)})

    @app.post("/api/steer")
    async def steer(request: Request, sent: Steering) -> Response:
        owner(request)
        return JSONResponse(service.steer(sent.ticket, sent.actions))

    @app.get("/api/film/{ticket}/{position}")
    async def film(request: Request, ticket: str, position: int) -> Response:
        owner(request)
        return _picture(service.film(ticket, position))

    @app.get("/api/live")
    async def live(request: Request) -> Response:
        owner(request)
        return JSONResponse(service.live())

    @app.get("/api/live/film")
    async def live_film(request: Request) -> Response:
        owner(request)
        return _picture(service.page.film)

    app.include_router(lead_routes(service, reader))
    add_page(app, Path(__file__).with_name("static"))
    return app


def _picture(film: Film | None) -> Response:
    return Response(film.sheet, media_type="image/jpeg") if film else JSONResponse({"error": "there is no film"}, 404)
