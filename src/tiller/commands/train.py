"""`tiller train`."""

from typing import Any

from tiller.agents.offline import train_offline
from tiller.agents.training import train_agent
from tiller.errors import TillerError
from tiller.runs.folder import Run
from tiller.settings.agents import Train


def main(settings: Train, run: Run) -> dict[str, Any]:
    if settings.data is not None:
        return train_offline(settings, run)
    if settings.env is None or settings.algo == "iql":
        raise TillerError("train needs --env, or recorded episodes as --data, which is what iql learns from")
    return train_agent(settings, run)
