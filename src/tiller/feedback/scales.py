"""Bringing ratings of one objective onto one scale."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Judgement, Reply

FEWEST_THAT_SHOW_A_SCALE = 10
OTHER_SCALE = 1.6
"""Two files whose ratings of text span ranges this many times apart are taken to use different scales."""
USUAL_TOPS = 1, 5, 10, 100


def on_one_scale(judgements: Sequence[Judgement[Any]]) -> list[Judgement[Any]]:
    """Map each objective's ratings linearly onto one scale, where their sources use different ones.

    That is the declared scale that most of its ratings have, or with none, the range of the file with the most ratings.
    """

    def group(judgement: Judgement[Any]) -> Any:
        return tuple(judgement.value.get("scale", ())) or judgement.origin.source

    given: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each in judgements:
        if each.kind == "rating" and ("scale" in each.value or isinstance(each.items[0], Reply)):
            for name, value in each.value["ratings"].items():
                given[name][group(each)].append(value)
    conversions = {}
    for name, groups in given.items():
        bounds = {key: key if isinstance(key, tuple) else (min(values), max(values)) for key, values in groups.items()}
        low, high = bounds[max(groups, key=lambda key: (isinstance(key, tuple), len(groups[key])))]
        for key, (own_low, own_high) in bounds.items():
            if (own_low, own_high) == (low, high) or own_low == own_high or low == high:
                continue
            ratio = (high - low) / (own_high - own_low)
            evident = len(groups[key]) >= FEWEST_THAT_SHOW_A_SCALE and max(ratio, 1 / ratio) > OTHER_SCALE
            if not isinstance(key, tuple) and bisect_left(USUAL_TOPS, own_high) == bisect_left(USUAL_TOPS, high):
                if evident:  # as with a file of the best replies alone
                    notice(f"If {key} rates {name} on a scale of {own_low:g} to {own_high:g}, import it with --scale.")
            elif isinstance(key, tuple) or evident:
                conversions[name, key] = ratio, low - ratio * own_low
                notice(f"Ratings of {name} from {own_low:g} to {own_high:g} were mapped onto {low:g} to {high:g}.")
            elif own_high > high and any(isinstance(other, tuple) for other in groups):
                raise TillerError(
                    f"{key} rates {name} above the declared {low:g} to {high:g}; import it with its own --scale"
                )

    def converted(judgement: Judgement[Any]) -> Judgement[Any]:
        lines = {name: conversions.get((name, group(judgement)), (1, 0)) for name in judgement.value["ratings"]}
        ratings = {name: ratio * judgement.value["ratings"][name] + shift for name, (ratio, shift) in lines.items()}
        return replace(judgement, value={"ratings": ratings})

    return [converted(each) if conversions and each.kind == "rating" else each for each in judgements]
