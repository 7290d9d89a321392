"""`tiller loop`."""

from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.commands.asking.questions import brief_for, kinds_of
from tiller.commands.dispatch import complete, conclude, stage
from tiller.commands.inputs import read_input
from tiller.commands.looping.coach import Coach
from tiller.errors import Interrupted, RewardError, TillerError
from tiller.feedback.agreement import agreement
from tiller.feedback.questions import Board
from tiller.feedback.store import Store
from tiller.feedback.teachers import TEACHERS, Temperament
from tiller.feedback.text_rows import COLUMNS
from tiller.runs.folder import Run
from tiller.settings.agents import Train
from tiller.settings.common import Hardware
from tiller.settings.language import Align
from tiller.settings.options import resolve
from tiller.settings.people import Loop
from tiller.settings.rewards import Fit
from tiller.web.desk import Brief

ROUNDS, FEWEST_LABELS_A_ROUND = 8, 5


def main(settings: Loop, run: Run) -> dict[str, Any]:
    settings = run.decide(settings, **defaults(settings))
    if settings.prompts is not None:
        read_input(run, "prompts", [settings.prompts], COLUMNS)
        settings = replace(settings, prompts=run.settings["prompts"])
    return conduct(settings, run)


def defaults(settings: Loop) -> dict[str, Any]:
    rounds = max(1, min(ROUNDS, settings.labels // FEWEST_LABELS_A_ROUND - 1))
    return {**_domain(settings).defaults(settings), "rounds": rounds}


def conduct(settings: Loop, run: Run) -> dict[str, Any]:
    """Fill the folder of `run`, which may be a demo's, with a store and the runs `reward` and `policy`."""
    domain = _domain(settings)
    settings = replace(settings, **{k: v for k, v in defaults(settings).items() if getattr(settings, k) is None})
    teacher, truth, name = _teacher(settings)
    path, lesson = run.path / "feedback.db", domain.Lesson(settings, truth)
    shared = {"ensemble": settings.ensemble, "seed": settings.seed, "describe": settings.describe}
    fitting = resolve(Fit, {**lesson.fitting, **shared, "data": path, "held_out": 0, "out": run.path / "reward"})
    training = resolve(
        domain.POLICY,
        {**_passed_on(settings, domain.POLICY), "reward": run.path / "reward", "out": run.path / "policy"},
    )

    run.begin()
    with Store(path, create=True) as store, stage(fitting).held() as reward_run, ExitStack() as page:
        reward_run.begin()
        lesson.prepare(fitting, reward_run)
        coach = Coach(settings, fitting, Board(store), reward_run, teacher, name)
        if isinstance(teacher, Brief):
            from tiller.web.server import serving

            page.enter_context(serving(path, "", teacher, settings.host, settings.port))
        try:
            trained = complete(
                training,
                coach=lambda learner, total, run, *parts: coach.around(learner, total, lesson.pupil(*parts), run),
            )
        except (Interrupted, RewardError) as stop:
            raise type(stop)(str(stop).replace(str(run.path / "policy"), str(run.path))) from stop
        rounds = [line for line in reward_run.read_log("metrics") if "accuracy" in line]
        foreseen = {key: fmean(line[key] for line in rounds) for key in ("accuracy", "length_baseline") if rounds}
        conclude(reward_run, {**foreseen, "trained_on": store.count()})
        return {
            "teacher": name,
            "labels": len(Board(store).answers()),
            **foreseen,
            "agreement": agreement(store.judgements()) if isinstance(teacher, Brief) else {},
            **{key: value for key, value in trained.items() if key not in ("run", "report", "findings")},
        }


def _domain(settings: Loop) -> Any:
    if (settings.model is None) == (settings.env is None):
        raise TillerError("loop needs either --env, for an agent, or --model and --prompts, for text")
    return import_module(f"tiller.commands.looping.{'text' if settings.env is None else 'agent'}")


def _teacher(settings: Loop) -> tuple[Temperament | Brief, Any, str]:
    """Who answers, what they hold to be good if that is not the task's own reward, and their name in the store."""
    given = settings.teacher
    if given == "human":
        if "critique" in settings.kind and not settings.describe:
            raise TillerError("critiques teach only about objectives that you name with --describe NAME=TEXT")
        brief = brief_for(settings, settings.licence)
        brief.goal, brief.state = settings.labels, "Getting ready"
        return brief, None, "human"
    if list(kinds_of(settings)) != ["preference"]:
        raise TillerError("a simulated teacher gives preferences only; other kinds need --teacher human")
    named = isinstance(given, str) and given in TEACHERS
    if not named and settings.truth is not None:
        raise TillerError(f"--truth goes with one of the teachers {', '.join(TEACHERS)}")
    habits = TEACHERS[str(given) if named else "oracle"]
    habits = habits if settings.mistakes is None else replace(habits, mistakes=settings.mistakes)
    name = Path(given).name if isinstance(given, str) else getattr(given, "__name__", "function")
    return habits, settings.truth if named else given, f"simulated: {name}"


def _passed_on(settings: Loop, kind: type[Train | Align]) -> dict[str, Any]:
    """The options that belong to `train` or `align`."""
    own, other = ({option.name for option in each.options()} for each in (kind, Align if kind is Train else Train))
    given = {name: value for name, value in vars(settings).items() if value is not None}
    hardware = {option.name for option in Hardware.options()}
    for name in sorted(given.keys() & other - own - hardware):
        raise TillerError(f"--{name.replace('_', '-')} does not go with {'--env' if kind is Train else '--model'}")
    return {name: given[name] for name in given.keys() & own}
