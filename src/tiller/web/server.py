"""Serving from a thread, while the command that started it goes on with its own work."""

import ipaddress
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from tiller.console import notice
from tiller.errors import TillerError
from tiller.web.app import AccessControl


def new_token() -> str:
    """Return a random secret that can stand in an address."""
    return secrets.token_urlsafe(18)


def with_token(address: str, token: str | None, page: str = "") -> str:
    """Return a `page`'s address with a token after the #. A browser never sends that part, so it reaches no log."""
    return address.partition("#")[0] + page + (f"#token={quote(token)}" if token else "")


@contextmanager
def listening(
    app: ASGIApp, host: str, port: int, admits: Callable[[str], bool] = lambda token: False, locked: bool = False
) -> Iterator[str]:
    """Serve an application from a thread during a `with` block.

    Args:
        port: With 0, any free one.
        admits: Says whether a token other than the shared one is valid.
        locked: Whether a token is needed on loopback too. Any other host always needs one.

    Yields:
        The address, with its token if it has one.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TillerError(f"cannot listen on {host}, port {port}: {error.strerror}; try another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound, port = ipaddress.ip_address(listener.getsockname()[0]), listener.getsockname()[1]
    token = os.environ.get("TILLER_TOKEN") or (new_token() if locked or not bound.is_loopback else None)
    name = socket.gethostname() if bound.is_unspecified else f"[{host}]" if ":" in host else host

    with listener:
        config = uvicorn.Config(
            AccessControl(app, host, token, admits),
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
            yield with_token(f"http://{name}:{port}/", token)
        finally:
            server.should_exit = True
            thread.join()


def serve_until_interrupted(app: ASGIApp, host: str, port: int, greeting: str) -> None:
    """Serve an application until Ctrl-C, after printing the `greeting` with the address in place of {}."""
    with suppress(KeyboardInterrupt), listening(app, host, port) as address:
        notice(greeting.format(address))
        while True:
            time.sleep(1)
