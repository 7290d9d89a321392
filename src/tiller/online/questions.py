"""From a source of behaviour to questions."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tiller.domain import QuestionSource
from tiller.errors import TillerError
from tiller.feedback.mapping.names import objective_name
from tiller.feedback.questions import ITEMS_SHOWN, STEERED, Behaviour, Question
from tiller.feedback.records import Clip, Judgement
from tiller.online.selection import Ensemble, choose
from tiller.settings.options import as_list
from tiller.settings.people import Asking
from tiller.training.seeds import derive_seed, random_numbers


def kinds_of(settings: Asking) -> Sequence[str]:
    """Return the kinds of feedback to ask for, which by default is preferences."""
    return settings.kind or ["preference"]


def objectives_of(settings: Asking) -> dict[str, str]:
    """Return the description of each objective that `--describe` names."""
    return {objective_name(name): text for name, text in (settings.describe or {}).items()}


def seen_by_the_judging_model(shown: Behaviour, settings: Asking) -> dict[str, Any]:
    """Return the columns of a prompt's row that `--judge-sees` shows to a judging model.

    They go in a question's context, since a store keeps no other columns of a prompt.
    """
    seen = {name: shown.columns[name] for name in as_list(settings.judge_sees) if name in shown.columns}
    return {"metadata": json.loads(json.dumps(seen, default=str))} if seen else {}


def as_question(kind: str, shown: Sequence[Behaviour], settings: Asking, context: Mapping[str, Any]) -> Question:
    """Make one question. `context` is the source's, which only a question that is answered by steering needs."""
    row = seen_by_the_judging_model(shown[0], settings)
    if kind in ("rating", "critique") and settings.describe:
        return Question(kind, tuple(shown), {"objectives": objectives_of(settings), **row})
    if kind in STEERED and isinstance(shown[0].item, Clip):
        if not context:
            raise TillerError(f"the page takes a {kind} of an agent only on a grid, given as --env or --model")
        return Question(kind, tuple(shown), context)
    return Question(kind, tuple(shown), row)


def compose(
    source: QuestionSource,
    settings: Asking,
    count: int,
    ensemble: Ensemble | None,
    seed: int,
    asked_before: int,
    alarmed: bool = False,
    answers: Sequence[Judgement[Any]] = (),
) -> list[Question]:
    """Draw fresh behaviour from `source`, and choose up to `count` questions about it.

    Args:
        source: The policy or the recordings.
        settings: The kinds of question, which take turns, and the objectives.
        count: How many questions are wanted.
        ensemble: The reward model's members, to choose what they disagree on. With None, any behaviour will do.
        seed: With `asked_before`, it decides every random choice.
        asked_before: How many questions have been asked already.
        alarmed: Whether the guard has an alarm. Half of the questions then show what the reward scores highest.
        answers: The answers so far, which show what sorts of question mostly end in ties.
    """
    kinds = kinds_of(settings)
    turns = [kinds[(asked_before + at) % len(kinds)] for at in range(count)]
    items = sum(ITEMS_SHOWN.get(kind, 1) for kind in turns)
    groups = source.draw(items, ensemble is not None, derive_seed(seed, "behaviour", asked_before), alarmed)
    random = random_numbers(seed, "questions", asked_before)
    chosen = {
        kind: choose(groups, kind, wanted, ensemble, random, alarmed * math.ceil(wanted / 2), answers)
        for kind, wanted in Counter(turns).items()
    }
    asked = [(kind, chosen[kind].pop(0)) for kind in turns if chosen[kind]]
    return [as_question(kind, list(map(source.shown, shown)), settings, source.context) for kind, shown in asked]
