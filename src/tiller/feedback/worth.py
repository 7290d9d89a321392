"""Which replies are worth imitating, by all that was said of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from tiller.feedback.records import OVERALL, Judgement
from tiller.feedback.scales import USUAL_TOPS

GOOD_FROM = 0.6
"""Of the way up a scale, so that 4 of 5 is good and 3 is not."""


def worth_imitating(judgements: Sequence[Judgement[Any]]) -> list[Judgement[Any]]:
    """Choose the replies with more votes for them than against them.

    Whoever wrote a reply is for it, and whoever corrected one is against it.

    Returns:
        For each such reply, its demonstrations, or else the first judgement in its favour.
    """
    scales = _scales(judgements)
    votes: dict[str, list[int]] = defaultdict(list)
    for each in judgements:
        votes[each.items[0].key].append(_vote(each, scales))
        if each.kind == "correction":
            votes[each.items[1].key].append(-1)
    kept, seen = [], set()
    for each in judgements:
        key = each.items[0].key
        if _vote(each, scales) > 0 and sum(votes[key]) > 0 and (each.kind == "demonstration" or key not in seen):
            kept.append(each)
            seen.add(key)
    return kept


def _vote(judgement: Judgement[Any], scales: dict[tuple[str, str], Sequence[float]]) -> int:
    value = judgement.value
    if judgement.kind != "rating":
        return (
            1
            if judgement.kind in ("demonstration", "correction")
            else {"good": 1, "bad": -1}.get(value.get("label", ""), 0)
        )
    heights = []
    for name in [OVERALL] if OVERALL in value["ratings"] else value["ratings"]:
        low, high = value.get("scale") or scales[judgement.origin.source, name]
        heights.append((value["ratings"][name] - low) / (high - low))
    return 1 if fmean(heights) >= GOOD_FROM else -1


def _scales(judgements: Iterable[Judgement[Any]]) -> dict[tuple[str, str], Sequence[float]]:
    """For each file's ratings of each objective, the smallest usual scale that holds them."""
    given = defaultdict(list)
    for each in judgements:
        for name, number in each.value["ratings"].items() if each.kind == "rating" else ():
            given[each.origin.source, name].append(number)
    return {key: _usual_scale(min(numbers), max(numbers)) for key, numbers in given.items()}


def _usual_scale(lowest: float, highest: float) -> tuple[float, float]:
    if highest <= 0 and lowest < 0:  # one that was turned round, such as a rank, of which only the top is good
        return (lowest, highest) if lowest < highest else (min(lowest, -5), -1)
    if lowest < 0:
        return -max(-lowest, highest), max(-lowest, highest)
    if lowest >= 1:  # a file of ones alone holds the worst of five, and not the best of one
        return 1, next((top for top in USUAL_TOPS[1:] if top >= highest), highest)
    return 0, next((top for top in USUAL_TOPS if top >= highest), highest)
