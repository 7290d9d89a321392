"""Looking for run folders."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tiller.errors import TillerError
from tiller.runs.folder import Run, is_run

DEEPEST = 4


def runs_under(folder: Path) -> dict[str, Path]:
    """By name. The stages and seeds of a run are part of it."""
    found = {}
    for parent, children, _ in os.walk(folder):
        path = Path(parent)
        if is_whole := is_run(path):
            found[path.relative_to(folder).as_posix() if path != folder else path.name] = path
        is_last = is_whole or len(path.relative_to(folder).parts) >= DEEPEST
        children[:] = [] if is_last else sorted(name for name in children if not name.startswith("."))
    return found


def runs_near(folders: Iterable[Path]) -> list[Run]:
    """Each one that is under any of them, and can be opened."""
    runs = []
    for path in dict.fromkeys(path for folder in folders for path in runs_under(folder).values()):
        with suppress(TillerError):
            runs.append(Run.open(path))
    return runs
