"""From a source of behaviour to questions, and from a command's options to the page."""

import io
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import Clip, Origin
from tiller.feedback.selection import ITEMS_SHOWN, Ensemble, Groups, choose
from tiller.feedback.shapes import objective_name
from tiller.optimise.batching import derive_seed, random_numbers
from tiller.settings.people import Asking
from tiller.web.answers import Steered
from tiller.web.desk import Brief

STEERED = "correction", "demonstration"


class Source(Protocol):
    """A policy that can be asked about."""

    @property
    def context(self) -> Mapping[str, Any]:
        """What its questions need besides their items."""

    def draw(self, items: int, spare: bool, seed: int) -> Groups:
        """About this many `items` of fresh behaviour, or with `spare`, more to choose among."""

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        """Whole replies or episodes. Two policies with one seed get the same prompts or starts."""


def kinds_of(settings: Asking) -> Sequence[str]:
    return settings.kind or ["preference"]


def as_question(kind: str, shown: Sequence[Behaviour], settings: Asking, context: Mapping[str, Any]) -> Question:
    if kind == "rating" and settings.describe:
        objectives = {objective_name(name): text for name, text in settings.describe.items()}
        return Question(kind, tuple(shown), {"objectives": objectives})
    if kind in STEERED and isinstance(shown[0].item, Clip):
        if "grid" not in context:
            raise TillerError(f"the page takes a {kind} of an agent only on a grid, given as --env or --model")
        return Question(kind, tuple(shown), context)
    return Question(kind, tuple(shown))


def compose(
    source: Source,
    settings: Asking,
    count: int,
    ensemble: Ensemble | None,
    seed: int,
    asked_before: int,
    alarmed: bool = False,
) -> list[Question]:
    """Up to `count` questions about fresh behaviour. The kinds take turns. When `alarmed`, half are suspects."""
    kinds = kinds_of(settings)
    turns = [kinds[(asked_before + at) % len(kinds)] for at in range(count)]
    items = sum(ITEMS_SHOWN.get(kind, 1) for kind in turns)
    groups = source.draw(items, ensemble is not None, derive_seed(seed, "behaviour", asked_before))
    random = random_numbers(seed, "questions", asked_before)
    chosen = {
        kind: choose(groups, kind, wanted, ensemble, random, alarmed * math.ceil(wanted / 2))
        for kind, wanted in Counter(turns).items()
    }
    return [as_question(kind, chosen[kind].pop(0), settings, source.context) for kind in turns if chosen[kind]]


def brief_for(settings: Asking, licence: str | None) -> Brief:
    guidelines = str(settings.guidelines or "")
    if guidelines.lower().endswith((".txt", ".md")) or Path(guidelines).is_absolute():
        try:
            guidelines = Path(guidelines).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise TillerError(f"cannot read the guidelines {guidelines} as UTF-8 text: {error}") from None
    origin = Origin(given_by=settings.given_by, source="the labelling page", licence=licence or "")
    return Brief(_steer, origin, guidelines, settings.repeat)


def _steer(rules: Mapping[str, Any], start: Clip, actions: Sequence[int]) -> Steered:
    from PIL import Image

    from tiller.control.grid.steering import drive
    from tiller.runs.plots import data_address

    clip, pixels, ended = drive(rules, start, actions)
    Image.fromarray(pixels).save(picture := io.BytesIO(), "PNG")
    return Steered(clip, data_address(picture.getvalue(), "png"), ended)
