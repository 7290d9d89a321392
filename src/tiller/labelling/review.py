"""A blind review: questions that set two policies against each other, and the result."""

import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.domain import QuestionSource
from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour, Question, RewardOf
from tiller.feedback.records import Clip, Judgement, Reply, content_key
from tiller.maths.prediction_powered import Stratum, prediction_powered_share
from tiller.maths.statistics import share_interval
from tiller.runs.models import locate_model
from tiller.training.seeds import derive_seed


def review_topic(names: Sequence[object], conditions: Mapping[str, Any]) -> str:
    """Return the name under which a review of these policies is stored.

    It changes if a run has trained on since, or under other `conditions`, such as other prompts, so the review starts
    afresh.
    """
    if not all(isinstance(name, str) for name in names):  # nothing tells whether an object has trained on
        return secrets.token_hex(16)
    folders = [Path(locate_model(str(name), "policy")[0]) for name in names]
    policies = [(str(each), each.stat().st_mtime if each.exists() else 0) for each in folders]
    return content_key([policies, conditions] if conditions else policies)


def review_questions(
    sides: Sequence[QuestionSource], reward: RewardOf | None, topic: str, seed: int, count: int, before: int
) -> list[Question]:
    """Make `count` comparisons of two policies, which both get the same prompts or starts.

    A pair that comes again, as from a fixed start, is the same question, and so is asked and counted once.

    Args:
        sides: The two policies.
        reward: Each question records what this claims of its two sides.
        before: How many questions were made earlier, so that these are new.
    """
    attempts = [side.attempts(count, derive_seed(seed, "review", before)) for side in sides]
    questions = []
    for drawn in zip(*attempts, strict=True):
        pair = tuple(map(_without_its_episodes_name, drawn))
        if (
            len({each.item.prompt for each in pair if isinstance(each.item, Reply) and "environments" in each.columns})
            > 1
        ):
            raise TillerError("the environment began one task in two ways; let reset take a seed, and draw from that")
        number = int(content_key([each.item.key for each in pair])[:12], 16)
        claimed = [float(sum(steps)) for steps in reward(pair)] if reward else None
        questions.append(Question("preference", pair, {"review": {"topic": topic, "pair": number}, "claimed": claimed}))
    return questions


def _without_its_episodes_name(shown: Behaviour) -> Behaviour:
    return replace(shown, item=replace(shown.item, episode="")) if isinstance(shown.item, Clip) else shown


def win_rate(judgements: Iterable[Judgement[Any]], topic: str) -> dict[str, Any]:
    """Measure how often the first of a review's two policies won, as figures for a result.

    A tie is half a win, and the answers to one pair count as one, their mean. Where a judging model and people both
    answered, it estimates the rate that people would give on all the pairs.
    """
    answers: dict[bool, dict[int, list[float]]] = {True: {}, False: {}}
    claims: dict[int, float] = {}
    undecided: set[int] = set()
    for each in judgements:
        review = each.value.get("review", {})
        if review.get("topic") != topic:
            continue
        first, pair = review["sides"].index(0), review["pair"]
        if each.value["first_wins"] is None:
            undecided |= {pair} if each.origin.given_by == "model" else set()
            continue
        answers[each.origin.given_by == "model"].setdefault(pair, []).append(abs(first - each.value["first_wins"]))
        if claimed := review.get("claimed"):
            claims[pair] = 0.5 if claimed[0] == claimed[1] else float(claimed[first] > claimed[1 - first])
    people, model = ({pair: fmean(given) for pair, given in answers[is_model].items()} for is_model in (False, True))
    wins = model | people
    left_out = {"pairs_without_a_verdict": count} if (count := len(undecided - wins.keys())) else {}
    if not wins:
        return {"pairs": 0, **left_out}
    share = fmean(wins.values())
    figures: dict[str, Any] = {"win_rate": share, "win_rate_interval": share_interval(share, len(wins))}
    if model or undecided:
        figures |= _corrected(model, people, undecided) if people else {"win_rate_by": "the model alone"}
    agreed = [1 - abs(claims[pair] - won) for pair, won in (people or model).items() if pair in claims and won != 0.5]
    return {
        "pairs": len(wins),
        **left_out,
        **figures,
        "claimed_win_rate": fmean(claims.values()) if claims else None,
        "reward_model_agrees": fmean(agreed) if agreed else None,
    }


def _corrected(model: Mapping[int, float], people: Mapping[int, float], undecided: Collection[int]) -> dict[str, Any]:
    """People see more of the pairs on which the model gave no verdict, so those are a stratum."""
    doubtful = [pair for pair in dict.fromkeys([*undecided, *people]) if pair not in model]
    strata = [
        Stratum(
            [model.get(pair, 0.5) for pair in pairs],
            [(model.get(pair, 0.5), people[pair]) for pair in pairs if pair in people],
        )
        for pairs in (doubtful, list(model))
        if pairs
    ]
    share, interval = prediction_powered_share(strata)
    return {
        "win_rate": share,
        "win_rate_interval": interval,
        "win_rate_by": "the model, corrected by people",
        "win_rate_by_the_model_alone": fmean(model.values()) if model else None,
        "pairs_seen_by_people": len(people),
    }
