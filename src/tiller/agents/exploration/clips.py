"""Cutting experience into clips that are worth a question."""

import numpy as np

from tiller.agents.envs.experience import Experience
from tiller.agents.envs.spaces import Array
from tiller.agents.exploration.novelty import farthest_points, state_entropy

ENDINGS_SHARE, UNUSUAL_SHARE = 0.3, 0.2
RARE_ENDINGS_SHARE, RARE_SHARE = 0.04, 0.015
CUTS_OF_A_RARE_ENDING = 3
MOST_CANDIDATES = 2000
Cut = tuple[Array, Array]
"""The rows of a clip, and those of its episode."""


def varied_clips(played: Experience, count: int, length: int, random: np.random.Generator) -> list[tuple[Cut, bool]]:
    """Up to `count` clips: endings, unusual clips, and then any. Each comes with whether it is among the rarest."""
    endings: list[Cut] = []
    recuts: list[Cut] = []
    others: list[Cut] = []
    for episode in played.episodes():
        if ends := bool(played.transitions.terminated[episode[-1]]):
            # Endings of unequal length show what a step is worth, and so whether to hurry.
            lengths = random.permutation(np.arange((length + 3) // 4, length + 1))[:CUTS_OF_A_RARE_ENDING]
            first, *rest = dict.fromkeys(lengths.clip(max=len(episode)).tolist())
            endings.append((episode[-first:], episode))
            recuts += [(episode[-shown:], episode) for shown in rest]
        others += [(rows, episode) for rows in _pieces(episode[:-1] if ends else episode, length, random)]

    endings, others = ([cuts[at] for at in random.permutation(len(cuts))] for cuts in (endings, others))
    rare = _take_rarest(played, endings, round(RARE_ENDINGS_SHARE * count)) + _take_rarest(
        played, others, round(RARE_SHARE * count)
    )
    wanted = round(ENDINGS_SHARE * count)
    chosen = (_take_most_varied(played, endings, wanted, random) + recuts)[:wanted]
    chosen += _take_most_varied(played, others, round(UNUSUAL_SHARE * count), random)
    return [(cut, at < len(rare)) for at, cut in enumerate((rare + chosen + others + endings)[:count])]


def _pieces(rows: Array, length: int, random: np.random.Generator) -> list[Array]:
    """Of `length` steps each, from a random first one. Fewer rows than that are one piece."""
    if len(rows) <= length:
        return [rows] if len(rows) else []
    first = int(random.integers(len(rows) % length + 1))
    return [rows[start : start + length] for start in range(first, len(rows) - length + 1, length)]


def _take_most_varied(played: Experience, cuts: list[Cut], count: int, random: np.random.Generator) -> list[Cut]:
    return _take(cuts, farthest_points(_outlines(played, cuts), count, random)) if cuts else []


def _take_rarest(played: Experience, cuts: list[Cut], count: int) -> list[Cut]:
    return _take(cuts, np.argsort(-state_entropy(_outlines(played, cuts)))[:count].tolist()) if cuts else []


def _take(cuts: list[Cut], places: list[int]) -> list[Cut]:
    return [cuts.pop(at) for at in sorted(places, reverse=True)]


def _outlines(played: Experience, cuts: list[Cut]) -> Array:
    """Where each clip was on average, where it led, and how hard it acted."""
    reached, actions = played.transitions.next_observations, played.transitions.actions
    parts = (
        (reached[rows].mean(0), reached[rows[-1]], np.abs(actions[rows]).mean(0)) for rows, _ in cuts[:MOST_CANDIDATES]
    )
    return np.array([np.concatenate(each, dtype=np.float32) for each in parts])
