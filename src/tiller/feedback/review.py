"""The result of a blind review."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from tiller.feedback.records import Judgement
from tiller.maths.statistics import share_interval


def win_rate(judgements: Iterable[Judgement[Any]], topic: str) -> dict[str, Any]:
    """How often the first of the two policies won, a tie being half. Answers to one pair count as one, their mean."""
    verdicts: dict[int, list[float]] = {}
    claims: dict[int, float] = {}
    for each in judgements:
        review = each.value.get("review", {})
        if review.get("topic") != topic or each.value["first_wins"] is None:
            continue
        first = review["sides"].index(0)
        verdicts.setdefault(review["pair"], []).append(abs(first - each.value["first_wins"]))
        if claimed := review.get("claimed"):
            claims[review["pair"]] = 0.5 if claimed[0] == claimed[1] else float(claimed[first] > claimed[1 - first])
    if not verdicts:
        return {"pairs": 0}
    wins = {pair: fmean(given) for pair, given in verdicts.items()}
    share = fmean(wins.values())
    agreed = [1 - abs(claims[pair] - wins[pair]) for pair in claims if wins[pair] != 0.5]
    return {
        "pairs": len(wins),
        "win_rate": share,
        "win_rate_interval": share_interval(share, len(wins)),
        "claimed_win_rate": fmean(claims.values()) if claims else None,
        "reward_model_agrees": fmean(agreed) if agreed else None,
    }
