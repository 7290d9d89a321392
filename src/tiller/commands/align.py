"""`tiller align`."""

from typing import Any

from tiller.language.trainers.align import Alignment
from tiller.runs.folder import Run
from tiller.settings.language import Align


def main(settings: Align, run: Run) -> dict[str, Any]:
    training = Alignment(settings, run)
    return training.train(training.learner)
