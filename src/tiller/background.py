"""One event loop, in a thread of its own, for all that is async.

A client that was made in one call stays usable in the next, and a notebook's own loop is left alone.
"""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def submit(work: Awaitable[T]) -> Future[T]:
    async def finish() -> T:
        return await work

    return asyncio.run_coroutine_threadsafe(finish(), _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
