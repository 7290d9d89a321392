"""Which behaviour to ask about."""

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
) -> list[tuple[Behaviour, ...]]:
    """Up to `count` sets to show: those that the ensemble disagrees on most, or with no ensemble, any.

    The first `suspects` of them hold the behaviour that scores highest, which is what a policy exploits.
    For variety, no episode or prompt is in a second question while another has not been in a first.
    Few are of a sort that the `answers` so far have mostly left undecided.
    """
    size = ITEMS_SHOWN.get(kind, 1)
    distinct = [list({each.item.key: each for each in group}.values()) for group in groups]
    usable = [group for group in distinct if len(group) >= min(size, 2)]
    candidates = {}
    for draw in range(CANDIDATES_A_QUESTION * count if usable else 0):
        group = usable[draw % len(usable)]
        shown = tuple(group[at] for at in random.permutation(len(group))[:size])
        candidates[frozenset(each.item.key for each in shown)] = shown
    ranked = list(candidates.values())
    by_reward = ranked.copy()
    if ensemble and ranked:
        items = [each.item for group in usable for each in group]
        totals = dict(zip((item.key for item in items), ensemble(items).T, strict=True))
        ranked.sort(key=lambda shown: -disagreement(np.array([totals[each.item.key] for each in shown]).T))
        by_reward.sort(key=lambda shown: -max(totals[each.item.key].mean() for each in shown))

    futile = _mostly_undecided(answers)
    is_futile = {id(shown): _sort_of([each.item for each in shown]) in futile for shown in ranked}

    def cost(shown: tuple[Behaviour, ...]) -> tuple[bool, int]:
        is_avoided = is_futile[id(shown)] and len(chosen) < (1 - FUTILE_SHARE) * count
        return is_avoided, max(uses[each.item.family] + uses[each.item.key] for each in shown)

    chosen: list[tuple[Behaviour, ...]] = []
    uses, taken = Counter[str](), set[int]()
    while len(chosen) < min(count, len(ranked)):
        left = (shown for shown in (by_reward if len(chosen) < suspects else ranked) if id(shown) not in taken)
        chosen.append(min(left, key=cost))
        taken.add(id(chosen[-1]))
        uses.update({name for each in chosen[-1] for name in (each.item.family, each.item.key)})
    return chosen


def _sort_of(items: Sequence[Item]) -> tuple[int, bool]:
    """How many are clips that end, and whether their lengths differ. Where only finishing counts, the rest all tie."""
    clips = [item for item in items if isinstance(item, Clip)]
    return sum(clip.terminated for clip in clips), len({clip.length for clip in clips}) > 1


def _mostly_undecided(answers: Sequence[Judgement[Any]]) -> set[tuple[int, bool]]:
    undecided: dict[tuple[int, bool], list[bool]] = defaultdict(
        lambda: [True, False]
    )  # these two keep a single answer from deciding
    for each in answers[-ANSWERS_RECALLED:]:
        if each.kind == "preference":
            undecided[_sort_of(each.items)].append(each.value["first_wins"] in (0.5, None))
    return {sort for sort, flags in undecided.items() if fmean(flags) > MOSTLY}
