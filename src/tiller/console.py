"""Progress and notices, on standard error."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Protocol, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tiller import ranks

T = TypeVar("T")
SECONDS_BETWEEN_LOG_LINES = 15

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class ShowProgress(Protocol):
    def __call__(self, done: int, detail: str, new_total: int | None = None) -> None: ...


def printable(text: str) -> str:
    """Text whose control characters cannot steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def notice(message: str) -> None:
    if ranks.leads():
        _console.print(printable(message))


@cache
def notice_once(message: str) -> None:
    notice(message)


@contextmanager
def progress(label: str | None, total: int | None) -> Iterator[ShowProgress]:
    """Yields `show(done, detail)`: a bar on a terminal, and a line now and then in a log file. No label, no show."""
    if label is None:
        yield lambda done, detail, new_total=None: None
        return
    columns = (
        label,
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    live = (_console.is_terminal or _console.is_jupyter) and ranks.leads()
    last_line = time.monotonic()
    with Progress(*columns, console=_console, transient=True, disable=not live, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)

        def show(done: int, detail: str, new_total: int | None = None) -> None:
            nonlocal last_line, total
            total = new_total or total
            bar.update(task, completed=done, description=detail, total=total)
            if not live and time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
                notice(f"{label} {done}{f'/{total}' if total else ''} {detail}")
                last_line = time.monotonic()

        yield show


def track(work: Sequence[T], label: str | None) -> Iterator[T]:
    """Iterate with a progress bar, or quietly when there is no label."""
    with progress(label, len(work)) as show:
        for done, piece in enumerate(work, 1):
            yield piece
            show(done, "")
