"""Serving the page from a thread, while the command that started it goes on with its own work."""

import ipaddress
import mimetypes
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.store.connection import Store
from tiller.labelling.access import AccessControl
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.routes import make_app
from tiller.labelling.service import LabellingService, PageState

SECONDS_TO_SAY_GOODBYE = 1.5
"""The page asks for news every second."""


@contextmanager
def serving(queue: QuestionQueue, page: PageState, host: str, port: int) -> Iterator[str]:
    """Yields the page's address."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may hold another type, which browsers refuse to run
    with Store(queue.store.path) as store:
        service = LabellingService(QuestionQueue(store, queue.topic, queue.among), page)
        with listening(make_app(service), host, port) as address:
            notice(f"Answer at {address}")
            yield address
            page.finished = True
            time.sleep(SECONDS_TO_SAY_GOODBYE)


@contextmanager
def listening(app: ASGIApp, host: str, port: int) -> Iterator[str]:
    """Yields the address, with its token if it needs one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TillerError(f"cannot listen on {host}, port {port}: {error.strerror}; try another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound, port = ipaddress.ip_address(listener.getsockname()[0]), listener.getsockname()[1]
    token = os.environ.get("TILLER_TOKEN") or (None if bound.is_loopback else secrets.token_urlsafe(18))
    name = socket.gethostname() if bound.is_unspecified else f"[{host}]" if ":" in host else host
    address = f"http://{name}:{port}/" + (f"#token={quote(token)}" if token else "")

    with listener:
        config = uvicorn.Config(
            AccessControl(app, host, token),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
