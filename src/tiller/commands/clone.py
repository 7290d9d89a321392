"""`tiller clone`."""

from typing import Any

from tiller.agents.imitation.job import clone_agent
from tiller.runs.folder import Run
from tiller.settings.agents import Clone


def main(settings: Clone, run: Run) -> dict[str, Any]:
    return clone_agent(settings, run)
