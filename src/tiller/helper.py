"""A process for slow work. A thread would not do, since it takes turns with the others, and cannot be ended."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from tiller.errors import TillerError


class Unavailable(Exception):
    """The work could not be done now, and may be asked for again."""


class Helper:
    """Runs a module that calls `serve`, and talks to it in lines of JSON. It ends when its input does."""

    def __init__(self, module: str) -> None:
        self._module, self._turns = module, ThreadPoolExecutor(1)
        self._process: subprocess.Popen[bytes] | None = None

    async def ask(self, request: object) -> Any:
        return await asyncio.wrap_future(self._turns.submit(self._exchange, request, None))

    def ask_within(self, seconds: float | None, request: object) -> Any:
        """Past the time limit, the process is ended."""
        return self._turns.submit(self._exchange, request, seconds).result()

    def close(self) -> None:
        if self._process:
            self._process.kill()
        self._turns.shutdown(cancel_futures=True)
        self._end_process()

    def _exchange(self, request: object, seconds: float | None) -> Any:
        process = self._running()
        assert process.stdin and process.stdout
        limit = threading.Timer(seconds or 0, process.kill)
        if seconds:
            limit.start()
        try:
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
        except (OSError, ValueError):
            self._end_process()
            raise Unavailable("a helping process has ended, and is started again") from None
        finally:
            limit.cancel()
        if "error" in reply:
            raise Unavailable(reply["error"])
        return reply["result"]

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._end_process()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the server
            )
        return self._process

    def _end_process(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()


def serve(work: Callable[[Any], object]) -> None:
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as replies:
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):  # the server was killed as it wrote
                return
            try:
                reply = {"result": work(json.loads(line))}
            except TillerError as error:
                reply = {"error": str(error)}
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()
