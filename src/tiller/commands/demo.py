"""`tiller demo`."""

from importlib import import_module
from typing import Any

from tiller.runs.folder import Run
from tiller.settings.runs import Demo


def main(settings: Demo, run: Run) -> dict[str, Any]:
    figures: dict[str, Any] = import_module(f"tiller.commands.demos.{settings.task}").main(settings, run)
    return figures
