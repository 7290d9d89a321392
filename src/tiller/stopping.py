"""Ctrl-C and SIGTERM, which is how clusters and torchrun stop a job."""

import _thread
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tiller import ranks
from tiller.console import notice

SECONDS_TO_FINISH, SECONDS_TO_EXIT = 15, 25
"""torchrun and Kubernetes kill a job after 30."""
SIGNALS = signal.SIGINT, signal.SIGTERM
INTERRUPTED = 130
_saving = threading.Lock()


def exit_after_sigterm() -> None:
    """For a process that is Tiller's own: it ends soon after SIGTERM, whatever it is stuck in.

    Python's handlers wait for a call into C to return, and a user's code may swallow what they raise.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    if hasattr(os, "register_at_fork"):  # a child's signals are not this process's
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def watch() -> None:
        while reader.recv(1)[0] != signal.SIGTERM:
            pass
        time.sleep(SECONDS_TO_EXIT)
        with _saving:
            os.write(2, b"Stopped within a call that did not return. A run goes on with: tiller resume\n")
            os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


def live_as_long_as(parent: int) -> None:
    """For a worker process. It outlasts a signal to its whole group, since the parent needs it to finish and save."""
    deadlines = [math.inf]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: deadlines.append(time.monotonic() + SECONDS_TO_EXIT))

    def watch() -> None:
        while os.getppid() == parent and time.monotonic() < min(deadlines):
            time.sleep(0.2)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


class Stop:
    """The first signal lets the update finish, so that a consistent state can be saved. A second, or an update that
    takes too long, raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.is_asked = False
        self._timer = threading.Timer(SECONDS_TO_FINISH, _interrupt_the_main_thread)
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

    @contextmanager
    def saving(self) -> Iterator[None]:
        """It may take as long as it needs."""
        if self.is_asked:
            self._timer.cancel()
        with _saving:
            yield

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


def _interrupt_the_main_thread() -> None:
    if sys.platform == "win32":
        _thread.interrupt_main(signal.SIGTERM)
    else:  # only a real signal wakes a thread that waits on a socket, a lock or a sleep
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
