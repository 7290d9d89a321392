"""An application whose faults come back as {"error": ...}."""

import mimetypes
import sqlite3
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles

from tiller.errors import TillerError
from tiller.helper import Unavailable


class Forbidden(TillerError):
    """The request is sound, but not from someone who may make it."""


class Revoked(Forbidden):
    """It never will be, so a page should not keep the request for later."""


def new_app() -> FastAPI:
    app = FastAPI(openapi_url=None)
    for kind in TillerError, RequestValidationError, sqlite3.Error, Unavailable:
        app.add_exception_handler(kind, _explain)
    return app


def add_page(app: FastAPI, folder: Path) -> None:
    """Serves the files in `folder` at the root, so it comes after every route."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may hold another type, which browsers refuse to run
    app.mount("/common", StaticFiles(directory=Path(__file__).with_name("static")))
    app.mount("/", StaticFiles(directory=folder, html=True))


async def _explain(request: Request, error: Any) -> Response:
    if isinstance(error, sqlite3.Error):  # the page keeps the answer, and tries again
        return JSONResponse({"error": f"the store cannot be written: {error}"}, 503)
    if isinstance(error, Unavailable):
        return JSONResponse({"error": str(error)}, 503)
    if isinstance(error, Revoked):
        return JSONResponse({"error": str(error), "revoked": True}, 403)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return JSONResponse({"error": f"{fault['loc'][-1]!a}: {fault['msg']}"}, 422)
    return JSONResponse({"error": str(error)}, 403 if isinstance(error, Forbidden) else 422)
