"""`tiller train`."""

from typing import Any

from tiller.agents.training import train_agent
from tiller.runs.folder import Run
from tiller.settings.agents import Train


def main(settings: Train, run: Run) -> dict[str, Any]:
    return train_agent(settings, run)
