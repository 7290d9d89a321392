"""Which behaviour to ask about."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from tiller.feedback.questions import ITEMS_SHOWN, Behaviour, Groups
from tiller.feedback.records import Clip, Item, Judgement

CANDIDATES_A_QUESTION = 10
RARE_SHARE, WHOLE_SHARE = 0.4, 0.4
Shown = tuple[Behaviour, ...]
ANSWERS_RECALLED, MOSTLY, FUTILE_SHARE = 100, 0.6, 0.15
Ensemble = Callable[[Sequence[Item]], NDArray[Any]]
"""Each member's reward for each item, `[members, items]`."""


def disagreement(totals: NDArray[Any]) -> float:
    """The std over members of σ(r_a − r_b), averaged over pairs (Christiano et al., 2017); for one item, of r."""
    chances = [expit(first - second) for first, second in combinations(totals.T, 2)] or totals.T
    return float(np.std(chances, axis=1).mean())


def choose(
    groups: Groups,
    kind: str,
    count: int,
    ensemble: Ensemble | None,
    random: np.random.Generator,
    suspects: int = 0,
    answers: Sequence[Judgement[Any]] = (),
) -> list[Shown]:
    """Up to `count` sets to show: those that the ensemble disagrees on most, or with no ensemble, any.

    The first `suspects` of them hold the behaviour that scores highest, which is what a policy exploits, and the next
    hold rare behaviour. Few are of a sort that the `answers` so far have mostly left undecided.
    For variety, no episode or prompt is in a second question while another has not been in a first.
    """
    size = ITEMS_SHOWN.get(kind, 1)
    whole, parts = ([own for own in groups if own and own[0].is_whole == flag] for flag in (True, False))
    share = round(WHOLE_SHARE * count) * (size > 1)
    unequal = [each for each in _candidates(whole, size, share, random) if len({one.item.length for one in each}) > 1]
    first = _best(unequal, share, ensemble, round(WHOLE_SHARE * suspects), answers)
    rest, suspects = count - len(first), suspects - min(round(WHOLE_SHARE * suspects), len(first))
    return _best(_candidates(parts, size, rest, random), rest, ensemble, suspects, answers) + first


def _best(
    ranked: list[Shown], count: int, ensemble: Ensemble | None, suspects: int, answers: Sequence[Judgement[Any]]
) -> list[Shown]:
    by_reward = ranked.copy()
    if ensemble and ranked:
        items = list({each.item.key: each.item for shown in ranked for each in shown}.values())
        totals = dict(zip((item.key for item in items), ensemble(items).T, strict=True))
        ranked.sort(key=lambda shown: -disagreement(np.array([totals[each.item.key] for each in shown]).T))
        # Beside another that games it too, the teacher could not show the fault. So a suspect meets the lowest score.
        by_reward.sort(key=lambda shown: (-max(own := [totals[each.item.key].mean() for each in shown]), min(own)))
    futile = _mostly_undecided(answers)
    promising = [shown for shown in ranked if _sort_of([each.item for each in shown]) not in futile]
    rare = [shown for shown in promising if ensemble and any(each.is_rare for each in shown)]

    chosen: dict[int, Shown] = {}
    uses = Counter[str]()
    stages = by_reward, rare, promising, ranked
    totals_by_stage = suspects, suspects + int(RARE_SHARE * count), math.ceil((1 - FUTILE_SHARE) * count), count
    for candidates, total in zip(stages, totals_by_stage, strict=True):
        while len(chosen) < min(total, count) and (left := [shown for shown in candidates if id(shown) not in chosen]):
            best = min(left, key=lambda shown: max(uses[each.item.family] + uses[each.item.key] for each in shown))
            chosen[id(best)] = best
            uses.update({name for each in best for name in (each.item.family, each.item.key)})
    return list(chosen.values())


def _candidates(groups: Groups, size: int, count: int, random: np.random.Generator) -> list[Shown]:
    distinct = [list({each.item.key: each for each in group}.values()) for group in groups]
    usable = [group for group in distinct if len(group) >= min(size, 2)]
    candidates = {}
    for draw in range(CANDIDATES_A_QUESTION * count if usable else 0):
        group = usable[draw % len(usable)]
        shown = tuple(group[at] for at in random.permutation(len(group))[:size])
        candidates[frozenset(each.item.key for each in shown)] = shown
    return list(candidates.values())


def _sort_of(items: Sequence[Item]) -> tuple[int, bool]:
    """Classify a question by how many of its clips end, and whether their lengths differ.

    Where only finishing counts, the questions in which no clip ends are all ties.
    """
    clips = [item for item in items if isinstance(item, Clip)]
    return sum(clip.terminated for clip in clips), len({clip.length for clip in clips}) > 1


def _mostly_undecided(answers: Sequence[Judgement[Any]]) -> set[tuple[int, bool]]:
    # Each sort begins with one answer of either kind, so that a single answer cannot decide.
    undecided: dict[tuple[int, bool], list[bool]] = defaultdict(lambda: [True, False])
    for each in answers[-ANSWERS_RECALLED:]:
        if each.kind == "preference":
            undecided[_sort_of(each.items)].append(each.value["first_wins"] in (0.5, None))
    return {sort for sort, flags in undecided.items() if fmean(flags) > MOSTLY}
