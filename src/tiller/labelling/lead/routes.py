"""The routes of the overview. None of them reserves a question."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from tiller.helper import Helper
from tiller.labelling.service import LabellingService
from tiller.web.app import token_in


class Searching(BaseModel):
    words: str = ""
    labeller: str = ""
    count: Annotated[int, Field(ge=1, le=10_000)] = 25


class Withdrawing(BaseModel):
    receipt: str
    labeller: str


class Naming(BaseModel):
    labeller: str


def lead_routes(service: LabellingService, reader: Helper) -> APIRouter:
    async def require_lead(request: Request) -> None:
        service.links.require_lead(token_in(request.headers))

    async def read(search: Searching | None) -> Any:
        queue = service.queue
        return await reader.ask({"store": str(store), "task": vars(queue.task), "search": search and vars(search)})

    store = service.queue.store.path.resolve()
    router = APIRouter(prefix="/api/lead", dependencies=[Depends(require_lead)])

    @router.get("/overview")
    async def see(stay: Annotated[float, Query(ge=0, le=600)] = 0) -> Response:
        """A page asks the server to `stay` so many seconds more, even if the job is finished."""
        if stay:
            service.page.watched_until = time.monotonic() + stay
        changes = {"changes": service.queue.tally().revision}
        return JSONResponse(await read(None) | changes | {"progress": service.progress(), "store": store.name})

    @router.post("/answers")
    async def search(sent: Searching) -> Response:
        return JSONResponse(await read(sent))

    @router.post("/withdraw")
    async def withdraw(sent: Withdrawing) -> Response:
        return JSONResponse({"withdrawn": service.queue.withdraw(sent.receipt, sent.labeller)})

    @router.post("/link")
    async def link(sent: Naming) -> Response:
        return JSONResponse({"token": service.links.issue(sent.labeller)})

    @router.post("/revoke")
    async def revoke(sent: Naming) -> Response:
        service.links.revoke(sent.labeller)
        return JSONResponse({})

    return router
