"""From the settings of a command that makes a run to the code that does its work. `resume` comes here too."""

from collections.abc import Mapping
from typing import Any

from tiller.runs.folder import Run
from tiller.settings.agents import Clone, Train
from tiller.settings.common import Job
from tiller.settings.language import Align, Dpo, Kto, Sft
from tiller.settings.people import Loop
from tiller.settings.rewards import Fit
from tiller.settings.runs import Demo


def do_job(settings: Job, run: Run) -> Mapping[str, Any]:
    """Do the job in its run folder, and return the figures of its result."""
    match settings:
        case Demo():
            from tiller.commands import demo

            return demo.main(settings, run)
        case Fit():
            from tiller.commands import fit

            return fit.main(settings, run)
        case Train():
            from tiller.commands import train

            return train.main(settings, run)
        case Clone():
            from tiller.agents.imitation.job import clone_agent

            return clone_agent(settings, run)
        case Sft():
            from tiller.language.trainers.sft import train_sft

            return train_sft(settings, run)
        case Dpo():
            from tiller.language.trainers.dpo import train_dpo

            return train_dpo(settings, run)
        case Kto():
            from tiller.language.trainers.kto import train_kto

            return train_kto(settings, run)
        case Align():
            from tiller.language.trainers.align import train_align

            return train_align(settings, run)
        case Loop():
            from tiller.commands import loop

            return loop.main(settings, run)
    raise TypeError(f"no job takes {type(settings).__name__}")
