"""`tiller label`."""

import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tiller.commands.asking.files import questions_in
from tiller.commands.asking.questions import brief_for, compose, kinds_of
from tiller.commands.inputs import sources
from tiller.commands.result import Result
from tiller.console import notice, progress
from tiller.errors import TillerError
from tiller.feedback.agreement import agreement
from tiller.feedback.questions import Board, Question
from tiller.feedback.records import content_key
from tiller.feedback.review import win_rate
from tiller.feedback.store import Store
from tiller.optimise.batching import derive_seed
from tiller.runs.folder import Run, is_python_object, locate_model
from tiller.settings.options import as_list
from tiller.settings.people import Label
from tiller.web.server import serving

REVIEW_LABELS = 50
IN_STOCK, SPARE_A_LABELLER = 6, 3
SECONDS_BETWEEN_LOOKS = 0.5
Supply = Callable[[int, int], list[Question]]
"""From how many questions to make, and how many were made before, to new ones."""


def main(settings: Label) -> Result:
    path, compared = Path(settings.store).expanduser().resolve(), as_list(settings.compare)
    sampled = settings.model is not None or settings.env is not None
    if bool(compared) + (settings.data is not None) + (settings.model is not None) > 1:
        raise TillerError("give one of --compare, --data and --model")
    brief, topic, supply, first = brief_for(settings, settings.licence), "", None, []
    if compared:
        topic, supply = _review(compared, settings)
    elif settings.data is not None:
        first = questions_in(sources(settings.data), settings)
    elif sampled:
        supply = _sampling(settings)
    elif not path.exists():
        raise TillerError(f"there is no store {path}; say what to ask about with --data, --model, --env or --compare")

    with Store(path, create=True) as store:
        board = Board(store, topic)
        if not (supply or first or board.posted()) and store.count():
            notice("The store has no questions, so the page asks about what it holds, for a second opinion.")
            first = questions_in([str(path)], settings)
        board.post(first or (supply(IN_STOCK, board.posted()) if supply and not board.unanswered() else []))
        before = len(board.answers())
        stop_at = (settings.labels or REVIEW_LABELS) if compared else settings.labels and before + settings.labels
        brief.goal = stop_at
        if not stop_at or before < stop_at:
            with suppress(KeyboardInterrupt), serving(path, topic, brief, settings.host, settings.port):
                notice("Each answer is saved as it is given. Ctrl-C stops.")
                with progress("label", stop_at) as show:
                    while len(answers := board.answers()) < (stop_at or float("inf")):
                        waiting = len(board.unanswered())
                        if not (stop_at or supply):
                            brief.goal = len(answers) + waiting
                        if supply and waiting < IN_STOCK + SPARE_A_LABELLER * len({name for _, name in answers[-99:]}):
                            board.post(supply(IN_STOCK, board.posted()))
                        show(len(answers), "answers")
                        time.sleep(SECONDS_BETWEEN_LOOKS)
        judgements = [each for each in store.judgements() if each.value.get("review", {}).get("topic", "") == topic]
        names = {"first": compared[0], "second": [*compared, "its reference"][1]} if compared else {}
        return Result(
            {
                **({**names, **win_rate(judgements, topic)} if compared else {}),
                "answered": len(board.answers()) - before,
                "agreement": agreement(judgements),
                "in_store": store.count(),
                "store": str(path),
            }
        )


def _domain(name: object | None, settings: Label) -> tuple[Any, Run | None]:
    """The module that can sample from the policy `name`, and the run that made it."""
    run = None if name is None else locate_model(str(name), "policy")[1]
    is_agent = run.command in ("train", "clone") if run else name is None or settings.env is not None
    return import_module(f"tiller.commands.asking.{'agent' if is_agent else 'text'}"), run


def _sampling(settings: Label) -> Supply:
    domain, run = _domain(settings.model, settings)
    source = domain.open_source(settings.model, run, settings)
    return lambda count, before: compose(source, settings, count, None, _fresh_seed(settings), before)


def _fresh_seed(settings: Label) -> int:
    """A draw that repeats earlier questions adds none, so the next must not be the same draw."""
    return derive_seed(settings.seed, "label", time.time_ns())


def _review(names: list[Any], settings: Label) -> tuple[str, Supply]:
    if len(names) > 2 or list(kinds_of(settings)) != ["preference"]:
        raise TillerError("a blind review asks for preferences between two runs, or between one and its reference")
    (domain, run), other = _domain(names[0], settings), [*names, None][1]
    if other is not None and _domain(other, settings)[0] is not domain:
        raise TillerError("a blind review compares two agents or two language models, not one of each")
    if run is None and other is None:
        raise TillerError(f"{names[0]} is not a run, so it has no reference; name two to compare")
    sides = [domain.open_source(name, run, settings) for name in (names[0], other)]
    rewarded = run.settings if run and settings.reward is None else {"reward": settings.reward}
    rewards = as_list(rewarded.get("reward"))
    known = rewards and not any(map(is_python_object, rewards))
    claim = domain.open_claim(rewarded, sides[0], settings) if known else None
    # A run that has trained on since is another policy, so its review starts afresh.
    folders = [Path(locate_model(str(name), "policy")[0]) for name in names]
    topic = content_key([(str(each), each.stat().st_mtime if each.exists() else 0) for each in folders])

    def supply(count: int, before: int) -> list[Question]:
        attempts = [side.attempts(count, derive_seed(settings.seed, "review", before)) for side in sides]
        return [
            Question(
                "preference",
                pair,
                {"review": {"topic": topic, "pair": number}, "claimed": claim and claim([each.item for each in pair])},
            )
            for number, pair in enumerate(zip(*attempts, strict=True), before)
        ]

    return topic, supply
