"""Work that is begun one update early, in another thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from tiller import ranks

T = TypeVar("T")


class Ahead(Generic[T]):
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, initializer=ranks.line_for_a_thread())
        self._begun: Future[T] | None = None

    def begin(self, work: Callable[[], T]) -> None:
        self._begun = self._thread.submit(work)

    def take(self) -> T | None:
        """Waits for it. None if nothing was begun, as in the first update after a start."""
        begun, self._begun = self._begun, None
        return begun.result() if begun else None

    def close(self) -> None:
        self._thread.shutdown()
