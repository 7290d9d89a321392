"""`tiller kto`."""

from typing import Any

from tiller.language.trainers.kto import train_kto
from tiller.runs.folder import Run
from tiller.settings.language import Kto


def main(settings: Kto, run: Run) -> dict[str, Any]:
    return train_kto(settings, run)
