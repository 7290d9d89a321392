"""A run records absolute paths. When its project is moved or copied, they must follow."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller.settings.options import AFTER_A_PATH, is_module


def moved(value: Any, old: Path, new: Path) -> Any:
    """A setting of a run that was in the folder `old`, and is now in `new`.

    A path outside the run is looked for at the same place beside it. If nothing is there, the run moved alone.
    """
    if isinstance(value, list):
        return [moved(part, old, new) for part in value]
    if isinstance(value, Mapping):
        return {name: moved(part, old, new) for name, part in value.items()}
    if old == new or not isinstance(value, str) or not Path(value).is_absolute():
        return value
    if Path(value).is_relative_to(old):
        return str(new / Path(value).relative_to(old))
    path = AFTER_A_PATH.sub("", value)
    with suppress(ValueError, OSError):  # another drive
        beside = os.path.normpath(new / os.path.relpath(path, old))
        if Path(beside).exists() or is_module(Path(beside)):
            return beside + value[len(path) :]
    return value
