"""Cutting experience into clips that are worth a question."""

import numpy as np

from tiller.agents.envs.experience import Experience
from tiller.agents.envs.spaces import Array
from tiller.agents.exploration.novelty import farthest_points

ENDINGS_SHARE, UNUSUAL_SHARE = 1 / 3, 1 / 4
CUTS_OF_A_RARE_ENDING = 3
MOST_CANDIDATES = 2000
Cut = tuple[Array, Array]
"""The rows of a clip, and those of its episode."""


def varied_clips(played: Experience, count: int, length: int, random: np.random.Generator) -> list[Cut]:
    """Up to `count` clips: endings, unusual clips, and then any."""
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
    wanted = round(ENDINGS_SHARE * count)
    chosen = (_take_most_varied(played, endings, wanted, random) + recuts)[:wanted]
    chosen += _take_most_varied(played, others, round(UNUSUAL_SHARE * count), random)
    return (chosen + others + endings)[:count]


def _pieces(rows: Array, length: int, random: np.random.Generator) -> list[Array]:
    """Of `length` steps each, from a random first one. Fewer rows than that are one piece."""
    if len(rows) <= length:
        return [rows] if len(rows) else []
    first = int(random.integers(len(rows) % length + 1))
    return [rows[start : start + length] for start in range(first, len(rows) - length + 1, length)]


def _take_most_varied(played: Experience, cuts: list[Cut], count: int, random: np.random.Generator) -> list[Cut]:
    """By where they lead and how hard they act. They are taken out of `cuts`."""
    steps = played.transitions
    outlines = [
        np.r_[steps.next_observations[rows[-1]], np.abs(steps.actions[rows]).mean(0)]
        for rows, _ in cuts[:MOST_CANDIDATES]
    ]
    places = farthest_points(np.array(outlines), count, random) if cuts else []
    return [cuts.pop(at) for at in sorted(places, reverse=True)]
