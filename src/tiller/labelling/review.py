"""A blind review: questions that set two policies against each other, and the result."""

import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.domain import QuestionSource
from tiller.feedback.questions import Question, RewardOf
from tiller.feedback.records import Judgement, content_key
from tiller.maths.statistics import share_interval
from tiller.runs.models import locate_model
from tiller.training.seeds import derive_seed


def review_topic(names: Sequence[object]) -> str:
    """A run that has trained on since is another policy, so its review starts afresh."""
    if not all(isinstance(name, str) for name in names):  # nothing tells whether an object has trained on
        return secrets.token_hex(16)
    folders = [Path(locate_model(str(name), "policy")[0]) for name in names]
    return content_key([(str(each), each.stat().st_mtime if each.exists() else 0) for each in folders])


def review_questions(
    sides: Sequence[QuestionSource], reward: RewardOf | None, topic: str, seed: int, count: int, before: int
) -> list[Question]:
    """Both policies get the same prompts or starts. Each question records what `reward` claims of its two sides."""
    attempts = [side.attempts(count, derive_seed(seed, "review", before)) for side in sides]
    questions = []
    for number, pair in enumerate(zip(*attempts, strict=True), before):
        claimed = [float(sum(steps)) for steps in reward(pair)] if reward else None
        questions.append(Question("preference", pair, {"review": {"topic": topic, "pair": number}, "claimed": claimed}))
    return questions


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
