"""Making feedback fit to learn from, and saying what is left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tiller.console import notice
from tiller.errors import NothingToLearn, TillerError
from tiller.feedback.records import Judgement, T
from tiller.feedback.scales import on_one_scale
from tiller.settings.rewards import Fit

RateCritiques = Callable[[Iterable[Judgement[Any]], Fit], Iterable[Judgement[Any]]]
"""Gives each judgement back, and after a critique the ratings that are read in its words."""


def clean_feedback(
    judgements: Sequence[Judgement[T]], settings: Fit, rate_critiques: RateCritiques
) -> tuple[list[Judgement[T]], dict[str, int]]:
    """Prepare judgements for fitting: read ratings in critiques, drop what cannot teach, and unify the scales.

    Returns:
        The judgements to learn from, and how many were left out for each cause.

    Raises:
        NothingToLearn: If there were judgements, and none is left.
    """

    def words(judgement: Judgement[T]) -> tuple[str, str, str]:
        return judgement.items[0].key, judgement.origin.labeller, judgement.value["text"]

    def is_rated(judgement: Judgement[T]) -> bool:
        return judgement.kind == "critique" and "ratings" in judgement.value

    # New descriptions replace what was read in a critique before.
    given = list(rate_critiques((each for each in judgements if not (settings.describe and is_rated(each))), settings))
    rated = {words(each) for each in given if is_rated(each)}
    kept, left_out = [], Counter[str]()
    for each in given:
        if each.kind == "critique" and not is_rated(each):
            left_out["critiques_not_placed"] += words(each) not in rated
        elif each.kind == "preference" and each.value["first_wins"] is None:
            left_out["could_not_tell"] += 1
        else:
            kept.append(each)
    if left_out["critiques_not_placed"] and not (settings.describe or rated):
        advice = "critiques teach only about objectives that you name, as in --describe 'politeness=polite, not rude'"
        if not kept:
            raise NothingToLearn(advice)
        notice(f"Left out {left_out['critiques_not_placed']} critiques: {advice}.")
    if judgements and not kept:
        raise NothingToLearn("nothing is left to learn from: no critique could be placed, and no labeller could tell")
    return on_one_scale(kept), dict(+left_out)


def without_collapsed(
    judgements: Sequence[Judgement[T]], tokens: Callable[[Judgement[T]], Sequence[object]], limit: int
) -> list[Judgement[T]]:
    """Leave out the comparisons whose sides look the same to the model once they are truncated.

    Args:
        tokens: Gives what the model sees of each side of a judgement, as hashable values.
        limit: The number of tokens that the model sees, for the message.
    """
    kept: list[Judgement[T]] = []
    dropped: list[Judgement[T]] = []
    for judgement in judgements:
        sides = tokens(judgement)
        (dropped if len(sides) > 1 and len(set(sides)) == 1 else kept).append(judgement)
    if dropped:
        problem = f"replies that are the same within {limit} tokens; the first is {dropped[0].where}"
        if not kept:
            raise TillerError(f"every pair has {problem}. If they differ further on, raise --max-seq-len")
        notice(f"Dropped {len(dropped)} pairs with {problem}.")
    return kept
