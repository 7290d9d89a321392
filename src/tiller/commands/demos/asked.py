"""A demo whose teacher answers while the policy trains."""

from collections.abc import Mapping
from typing import Any

from tiller.commands.loop import conduct
from tiller.runs.folder import Run
from tiller.settings.options import resolve
from tiller.settings.people import Loop
from tiller.settings.runs import Demo


def in_a_loop(settings: Demo, run: Run, labels: int, guidelines: str, task: Mapping[str, Any]) -> dict[str, Any]:
    settings = run.decide(settings, labels=labels)
    shared = {name: vars(settings)[name] for name in ("labels", "steps", "seed", "host", "port", "given_by", "expert")}
    teacher = "human" if settings.teacher == "human" else "oracle"
    return conduct(resolve(Loop, {**shared, **task, "teacher": teacher, "guidelines": guidelines}), run)
