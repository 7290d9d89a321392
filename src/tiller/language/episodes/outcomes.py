"""An environment's own reward beside the others, and the figures that say how episodes went."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from tiller.errors import TillerError
from tiller.language.episodes.environments import World
from tiller.language.episodes.playing import ENDINGS
from tiller.language.episodes.tools import FAULTS
from tiller.language.generation.attempts import OUTCOMES
from tiller.language.reward.terms import ReplyBatch, RewardTerm, Scored

OUTCOME = RewardTerm("outcome", lambda batch: Scored(list(batch.columns[OUTCOMES])))
MOST_FOR_MANNER = 0.25
"""Either way. So a success, which is worth 1, beats a failure however well that is put."""
MIDDLE_RATING = 3
MOST_KINDS = 20


def with_outcome(world: World | None, rewards: Sequence[RewardTerm], settings: Mapping[str, Any]) -> list[RewardTerm]:
    """Put the environment's own reward, if it has one, in front of the other reward terms.

    Unless weights are given, a learned reward beside the outcome decides only between episodes that end alike.
    """
    weight = settings.get("env_weight")
    if weight and not (world and world.has_outcome):
        raise TillerError("--env-weight needs an --env with a reward of its own, from get_reward or step")
    if weight == 0 or not (world and world.has_outcome):
        return list(rewards)
    if not settings.get("reward_weight"):
        learned = [term for term in rewards if term.model or term.judging_model]
        rewards = [_bounded(term, MOST_FOR_MANNER / len(learned)) if term in learned else term for term in rewards]
    return [replace(OUTCOME, weight=1.0 if weight is None else weight), *rewards]


def as_a_measure(world: World | None) -> dict[str, Sequence[RewardTerm]]:
    """Return the environment's own reward under the name "outcome" for an evaluation, or nothing if it has none."""
    return {OUTCOME.name: [OUTCOME]} if world and world.has_outcome else {}


def _bounded(term: RewardTerm, bound: float) -> RewardTerm:
    middle = MIDDLE_RATING if term.judging_model else 0

    def score(batch: ReplyBatch) -> Scored:
        scored = term.score(batch)
        squashed = [None if each is None else bound * math.tanh((each - middle) / 2) for each in scored.scores]
        return replace(scored, scores=squashed)

    return replace(term, score=score)


def metrics_of(world: World | None, counts: Sequence[Counter[str]]) -> dict[str, float]:
    """Average the episodes' `counts`, such as their turns, calls and errors, for the log."""
    if world is None:
        return {}
    of_tools = [f"{what}/{name}" for name in world.tool_names for what in ("calls", "errors")]
    return {name: fmean(each[name] for each in counts) for name in ("turns", *ENDINGS, *FAULTS, *of_tools)}


def tables_of(
    world: World | None, sides: Mapping[str, tuple[Mapping[str, float], Mapping[str, list[Any]]]], by: str | None
) -> dict[str, Any]:
    """From the metrics and the columns of each side, such as "before" and "after": figures by tool and by kind."""
    if world is None:
        return {}
    tools: dict[str, dict[str, float]] = defaultdict(dict)
    faults: dict[str, dict[str, float]] = defaultdict(dict)
    kinds: dict[str, dict[str, float]] = defaultdict(dict)
    for when, (found, columns) in sides.items():
        suffix = f"_{when}" * (len(sides) > 1)
        for name in world.tool_names:
            tools[name] |= {f"{what}{suffix}": found[f"{what}/{name}"] for what in ("calls", "errors")}
        for name in (*ENDINGS, *FAULTS):
            faults[name][when if suffix else "an_episode"] = found[name]
        for kind, outcomes in _outcomes_by_kind(columns, by).items():
            kinds[kind] |= {"episodes": len(outcomes), f"outcome{suffix}": fmean(outcomes)}
    tables = {
        "by_kind": kinds,
        "by_tool": tools,
        "faults": {name: own for name, own in faults.items() if any(own.values())},
    }
    return {name: dict(table) for name, table in tables.items() if table}


def _outcomes_by_kind(columns: Mapping[str, list[Any]], by: str | None) -> dict[str, list[float]]:
    found: dict[str, list[float]] = defaultdict(list)
    for kind, outcome in zip(columns.get(by or "kind", ()), columns.get(OUTCOMES, ()), strict=False):
        if outcome is not None:
            found[str(kind)].append(outcome)
    return {kind: found[kind] for kind in sorted(sorted(found, key=lambda kind: -len(found[kind]))[:MOST_KINDS])}
