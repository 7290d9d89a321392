"""The routes of the overview. None of them reserves a question."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from tiller.feedback.store.connection import Store
from tiller.labelling.lead.overview import overview
from tiller.labelling.lead.search import find_answers
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.service import LabellingService
from tiller.web.access import token_in


class Searching(BaseModel):
    words: str = ""
    labeller: str = ""
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0


class Withdrawing(BaseModel):
    receipt: str
    labeller: str


class Naming(BaseModel):
    labeller: str


def lead_routes(service: LabellingService) -> APIRouter:
    async def require_lead(request: Request) -> None:
        service.links.require_lead(token_in(request.headers))

    def read(what: Callable[[QuestionQueue], dict[str, Any]]) -> dict[str, Any]:
        """It reads every answer, so it runs in a thread and on a connection of its own."""
        with Store(service.queue.store.path) as store, store.snapshot():
            return what(QuestionQueue(store, service.queue.task))

    router = APIRouter(prefix="/api/lead", dependencies=[Depends(require_lead)])

    @router.get("/overview")
    async def see() -> Response:
        found = await asyncio.to_thread(read, overview)
        return JSONResponse(found | {"progress": service.progress(), "store": service.queue.store.path.name})

    @router.post("/answers")
    async def search(sent: Searching) -> Response:
        return JSONResponse(await asyncio.to_thread(read, lambda queue: find_answers(queue, **vars(sent))))

    @router.post("/withdraw")
    async def withdraw(sent: Withdrawing) -> Response:
        with service.queue.store.transaction("IMMEDIATE"):
            return JSONResponse({"withdrawn": service.queue.retract(sent.receipt, sent.labeller)})

    @router.post("/link")
    async def link(sent: Naming) -> Response:
        return JSONResponse({"token": service.links.issue(sent.labeller)})

    @router.post("/revoke")
    async def revoke(sent: Naming) -> Response:
        service.links.revoke(sent.labeller)
        return JSONResponse({})

    return router
