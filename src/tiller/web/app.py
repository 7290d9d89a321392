"""An application whose faults come back as {"error": ...}, with who may talk to it and how much they may say."""

import hmac
import mimetypes
import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiller.errors import TillerError
from tiller.helper import Unavailable

MOST_BYTES = 1_000_000
LOOPBACK_NAMES = "localhost", "127.0.0.1", "::1"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def token_in(headers: Mapping[str, str]) -> str:
    """Return a request's bearer token, or ""."""
    return headers.get("authorization", "").removeprefix("Bearer ")


@dataclass(frozen=True)
class AccessControl:
    """Without a token, only loopback names are served, so that another site cannot point its own name at the port."""

    app: ASGIApp
    host: str
    token: str | None
    admits: Callable[[str], bool]
    """Whether another token will do."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = self._refusal(scope["method"], scope["path"], Headers(scope=scope))
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self.app
        await app(scope, receive, send_with_headers)

    def _refusal(self, method: str, path: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
        host = headers.get("host", "")
        try:
            name = urlsplit(f"//{host}").hostname
        except ValueError:
            name = None
        if self.token is None and name not in (*LOOPBACK_NAMES, self.host):
            return 403, "this server answers only to localhost"
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return 403, "another site may not use this server"
        offered = token_in(headers)
        is_shared = self.token is None or hmac.compare_digest(offered.encode(), self.token.encode())
        if path.startswith("/api/") and not (is_shared or self.admits(offered)):
            return 401, "open the whole address that Tiller printed or that you were sent, with its token"
        if method not in ("GET", "HEAD"):
            if "transfer-encoding" in headers or not headers.get("content-length", "").isdecimal():
                return 411, "a request must state its length"
            if int(headers["content-length"]) > MOST_BYTES:
                return 413, f"a request may hold at most {MOST_BYTES:,} bytes"
            if not headers.get("content-type", "").startswith("application/json"):
                return 415, "a request must be JSON"
        return None


class Forbidden(TillerError):
    """A sound request from someone who may not make it. It is answered with status 403."""


class Revoked(Forbidden):
    """A request through a revoked link. It can never succeed, so a page should not keep it for later."""


def new_app() -> FastAPI:
    """Make an application that answers Tiller's errors with a status and {"error": message}."""
    app = FastAPI(openapi_url=None)
    for kind in TillerError, RequestValidationError, sqlite3.Error, Unavailable:
        app.add_exception_handler(kind, _explain)
    return app


def add_page(app: FastAPI, folder: Path) -> None:
    """Serve the files in `folder` at the root, and the shared ones at /common. Call it after adding every route."""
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
