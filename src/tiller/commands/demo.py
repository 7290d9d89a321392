"""`tiller demo`."""

from typing import Any

from tiller.runs.folder import Run
from tiller.settings.runs import Demo


def main(settings: Demo, run: Run) -> dict[str, Any]:
    if run.is_new:
        settings.require_applicable("task", settings.task, f"the {settings.task} demo")
    match settings.task:
        case "text":
            from tiller.commands.demos import text

            return text.main(settings, run)
        case "tools":
            from tiller.commands.demos import tools

            return tools.main(settings, run)
        case "grid":
            from tiller.commands.demos import grid

            return grid.main(settings, run)
        case "pendulum":
            from tiller.commands.demos import pendulum

            return pendulum.main(settings, run)
        case "backflip":
            from tiller.commands.demos import backflip

            return backflip.main(settings, run)
