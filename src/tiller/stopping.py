"""Ctrl-C and SIGTERM, which is how clusters and torchrun stop a job."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tiller import ranks
from tiller.console import notice

SECONDS_TO_FINISH = 15
"""torchrun and Kubernetes kill a job after 30."""
SIGNALS = signal.SIGINT, signal.SIGTERM


class Stop:
    """The first signal lets the update finish, so that a consistent state can be saved. A second, or an update that
    takes too long, raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.is_asked = False
        self._timer = threading.Timer(SECONDS_TO_FINISH, _thread.interrupt_main, [signal.SIGTERM])
        self._timer.daemon = True

    @contextmanager
    def listening(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._handle) for number in SIGNALS if is_main}
        try:
            yield
        finally:
            self._timer.cancel()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def update_is_over(self) -> None:
        """Saving may take as long as it needs."""
        if self.is_asked:
            self._timer.cancel()

    def _handle(self, number: int, _: object) -> None:
        # Under torchrun, Ctrl-C reaches a process twice: from the terminal, and passed on.
        if self.is_asked and not (number == signal.SIGINT and ranks.count > 1):
            raise KeyboardInterrupt
        if not self.is_asked:
            self.is_asked = True
            self._timer.start()
            notice(
                f"Saving after this update, if it ends within {SECONDS_TO_FINISH} s. Press Ctrl-C again to stop now."
            )
