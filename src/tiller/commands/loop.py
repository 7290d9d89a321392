"""`tiller loop`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiller.commands import domains
from tiller.domain import Domain
from tiller.errors import TillerError
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.feedback.records import Origin
from tiller.judging.cache import FILE
from tiller.judging.model import require_kinds
from tiller.language.critiques.judgements import rate_critiques
from tiller.online.loop import learn_online, loop_defaults
from tiller.online.questions import kinds_of
from tiller.runs.folder import Run
from tiller.settings.common import is_judging_model
from tiller.settings.people import Loop
from tiller.teachers.model import ModelTeacher
from tiller.teachers.simulated import TEACHERS, SimulatedTeacher
from tiller.teachers.teacher import Teacher


def main(settings: Loop, run: Run) -> dict[str, Any]:
    domain = _domain(settings)
    if run.is_new:
        settings.require_applicable("domain", domain.name, "--env alone" if settings.model is None else "--model")
    settings = run.decide(settings, **loop_defaults(domain, settings))
    if settings.model is None:
        from tiller.agents.envs.spec import open_env

        open_env(vars(settings), run)
    if settings.prompts is not None:
        if isinstance(settings.prompts, Iterator):  # they are read again
            settings = replace(settings, prompts=list(settings.prompts))
        read_prompt_rows(run, [settings.prompts], vars(settings))
    return conduct(settings, run)


def conduct(settings: Loop, run: Run) -> dict[str, Any]:
    """The loop itself, which a demo runs in its own folder."""
    domain = _domain(settings)
    teacher = _teacher(settings, domain, run)
    earlier = [] if settings.data is None else domain.read_feedback(run, "data", settings)
    figures = learn_online(domain, teacher, settings, run, rate_critiques, earlier)
    if isinstance(teacher, ModelTeacher):
        figures["usage"] = {**figures.get("usage", {}), f"{teacher.name} as teacher": teacher.model.usage()}
    return figures


def _domain(settings: Loop) -> Domain:
    if settings.model is None and settings.env is None:
        raise TillerError("loop needs either --env, for an agent, or --model and --prompts, for text")
    return domains.agents() if settings.model is None else domains.text()


def _teacher(settings: Loop, domain: Domain, run: Run) -> Teacher:
    given = settings.teacher
    if isinstance(given, Teacher):
        return given
    if given == "human":
        return _human(settings)
    if is_judging_model(given):
        return _model(settings, run)
    if list(kinds_of(settings)) != ["preference"]:
        raise TillerError("a simulated teacher gives preferences only; other kinds need --teacher human")
    if isinstance(given, str) and given in TEACHERS:
        noise, truth = TEACHERS[given], settings.truth
    elif settings.truth is None:
        noise, truth = TEACHERS["oracle"], given
    else:
        raise TillerError(f"--truth goes with one of the teachers {', '.join(TEACHERS)}")
    if settings.mistakes is not None:
        noise = replace(noise, mistakes=settings.mistakes)
    name = Path(given).name if isinstance(given, str) else getattr(given, "__name__", "function")
    origin = Origin(f"simulated: {name}", "simulation", source="tiller loop", licence=settings.licence or "")
    return SimulatedTeacher(origin, domain.true_reward(settings, truth), noise)


def _require_objectives(settings: Loop) -> None:
    if "critique" in settings.kind and not settings.describe:
        raise TillerError("critiques teach only about objectives that you name with --describe NAME=TEXT")


def _model(settings: Loop, run: Run) -> Teacher:
    from tiller.language.judging.opening import open_judging_model

    _require_objectives(settings)
    require_kinds(settings.kind)
    if settings.truth is not None or settings.mistakes is not None:
        raise TillerError("--truth and --mistakes are for a simulated teacher, and not for a judging model")
    return ModelTeacher(open_judging_model(str(settings.teacher), settings, run.path / FILE), settings.licence or "")


def _human(settings: Loop) -> Teacher:
    from tiller.commands.page import page_for
    from tiller.teachers.human import HumanTeacher

    _require_objectives(settings)
    page = page_for(settings, settings.licence)
    page.goal = settings.labels
    return HumanTeacher(page, settings.host, settings.port)
