"""Running a user's code with a limit on its time."""

import inspect
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from tiller import background

Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class TimedOut(Exception):
    """Not Python's TimeoutError, which the user's code may raise itself."""


class Worker:
    """One thread for all that one environment does, since a database connection, say, serves only its own thread.

    The thread is a daemon, so that a call which never returns cannot keep the program from ending. With no limit, there
    is no thread.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._jobs: Jobs | None = None
        self.has_hung = False

    def run(self, function: Callable[[], Any], at_least: float = 0) -> Any:
        """Its result, awaited if it is async. It gets `at_least` so many seconds, whatever the limit."""
        seconds = self._seconds and max(self._seconds, at_least)
        result = self._waited_for(self._begin(function), seconds) if seconds else function()
        return self._waited_for(background.submit(result), seconds) if inspect.isawaitable(result) else result

    def _begin(self, function: Callable[[], Any]) -> Future[Any]:
        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=_serve, args=[self._jobs], daemon=True).start()
            weakref.finalize(self, self._jobs.put, None)
        future = Future[Any]()
        self._jobs.put((function, future))
        return future

    def _waited_for(self, future: Future[Any], seconds: float) -> Any:
        if wait([future], seconds or None).done:
            return future.result()
        future.cancel()
        self._jobs, self.has_hung = None, True  # Python cannot stop a thread, so it is left behind
        raise TimedOut(f"no answer in {seconds:g} seconds")


def _serve(jobs: Jobs) -> None:
    for function, future in iter(jobs.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:  # sys.exit in a tool is that tool's failure
                future.set_exception(error)
