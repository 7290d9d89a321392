"""`tiller train`."""

from typing import Any

from tiller.agents.training import train_agent
from tiller.errors import TillerError
from tiller.runs.folder import Run
from tiller.settings.agents import Train


def main(settings: Train, run: Run) -> dict[str, Any]:
    if run.is_new:
        if settings.alpha == 0:
            raise TillerError("--alpha is q-learning's step size, so it must be above 0")
        if settings.alpha and settings.lr not in (None, settings.alpha):
            raise TillerError("--alpha and --lr are the same step size; give one of them")
    return train_agent(settings, run)
