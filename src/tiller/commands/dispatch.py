"""From settings to the command that takes them. Each is imported only when it runs, since some need PyTorch."""

from tiller import ranks
from tiller.commands.jobs import do_job
from tiller.commands.loaded_models import by_name
from tiller.result import Result
from tiller.runs.folder import Run
from tiller.settings.common import Job, JudgingModelOptions
from tiller.settings.feedback import Erase, Export, Import, Show, Undo
from tiller.settings.language import Doctor, Generate, Merge
from tiller.settings.options import Settings
from tiller.settings.people import Asking, Label
from tiller.settings.rewards import Audit, Score, Serve
from tiller.settings.runs import Eval, Report, Resume, Watch


def execute(settings: Settings) -> Result:
    """Run the command that these settings belong to. A `Job` gets a run folder; other commands make none."""
    if isinstance(settings, JudgingModelOptions):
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
