"""The labelling page as `label` and `loop` set it up."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiller.feedback.questions import read_guidelines
from tiller.feedback.records import Clip, Origin
from tiller.labelling.answers import Steered
from tiller.labelling.service import PageState
from tiller.settings.people import Asking


def page_for(settings: Asking, licence: str | None) -> PageState:
    origin = Origin(given_by=settings.given_by, source="the labelling page", licence=licence or "")
    return PageState(steer_in_a_grid, origin, read_guidelines(settings.guidelines), settings.repeat, settings.links)


def steer_in_a_grid(context: Mapping[str, Any], start: Clip, actions: Sequence[int]) -> Steered:
    from tiller.gridworld.steering import steer

    return steer(context["grid"], start, actions)
