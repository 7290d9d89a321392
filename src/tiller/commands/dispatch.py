"""From settings to the command that takes them. Each is imported only when it runs, since some need PyTorch."""

from collections.abc import Mapping
from typing import Any

from tiller import ranks
from tiller.commands.loaded_models import by_name
from tiller.result import Result
from tiller.runs.folder import Run
from tiller.settings.agents import Clone, Train
from tiller.settings.common import Job, Judging
from tiller.settings.feedback import Erase, Export, Import, Show, Undo
from tiller.settings.language import Align, Doctor, Dpo, Generate, Kto, Merge, Sft
from tiller.settings.options import Settings
from tiller.settings.people import Asking, Label, Loop
from tiller.settings.rewards import Audit, Fit, Score, Serve
from tiller.settings.runs import Demo, Eval, Report, Resume, Watch


def execute(settings: Settings) -> Result:
    if isinstance(settings, Judging):
        settings.require_a_judging_model(guides_people=isinstance(settings, Asking))
    if isinstance(settings, Job):
        from tiller.training.jobs import work

        with ranks.joined(), by_name(settings, run := Run.plan(settings)) as job:
            return work(job, run, do_job)
    with by_name(settings) as named:
        return _do_command(named)


def _do_command(settings: Settings) -> Result:
    match settings:
        case Import():
            from tiller.commands import import_feedback

            return import_feedback.main(settings)
        case Export():
            from tiller.commands import export

            return export.main(settings)
        case Show():
            from tiller.commands import show

            return show.main(settings)
        case Undo():
            from tiller.commands import undo

            return undo.main(settings)
        case Erase():
            from tiller.commands import erase

            return erase.main(settings)
        case Label():
            from tiller.commands import label

            return label.main(settings)
        case Score():
            from tiller.commands import score

            return score.main(settings)
        case Serve():
            from tiller.commands import serve

            return serve.main(settings)
        case Audit():
            from tiller.commands import audit

            return audit.main(settings)
        case Eval():
            from tiller.commands import eval

            return eval.main(settings)
        case Generate():
            from tiller.commands import generate

            return generate.main(settings)
        case Merge():
            from tiller.commands import merge

            return merge.main(settings)
        case Report():
            from tiller.commands import report

            return report.main(settings)
        case Watch():
            from tiller.commands import watch

            return watch.main(settings)
        case Doctor():
            from tiller.commands import doctor

            return doctor.main(settings)
        case Resume():
            from tiller.commands import resume

            return resume.main(settings)
    raise TypeError(f"no command takes {type(settings).__name__}")


def do_job(settings: Job, run: Run) -> Mapping[str, Any]:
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
            from tiller.commands import clone

            return clone.main(settings, run)
        case Sft():
            from tiller.commands import sft

            return sft.main(settings, run)
        case Dpo():
            from tiller.commands import dpo

            return dpo.main(settings, run)
        case Kto():
            from tiller.commands import kto

            return kto.main(settings, run)
        case Align():
            from tiller.commands import align

            return align.main(settings, run)
        case Loop():
            from tiller.commands import loop

            return loop.main(settings, run)
    raise TypeError(f"no job takes {type(settings).__name__}")
