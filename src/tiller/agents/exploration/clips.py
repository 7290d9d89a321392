"""Cutting episodes into what is worth a question.

Clips show which steps are better than others. They cannot show what a step is worth against an ending, since an agent
weighs an ending against all the steps to come. Whole episodes can, so where episodes end, some are compared whole.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.exploration.novelty import farthest_points, state_entropy
from tiller.feedback.records import Clip

ENDINGS_SHARE, UNUSUAL_SHARE = 0.3, 0.2
RARE_ENDINGS_SHARE, RARE_SHARE = 0.04, 0.015
CUTS_OF_A_RARE_ENDING = 3
MOST_CANDIDATES = 2000


class Cut(NamedTuple):
    """A range of steps in one of a list of episodes. It `is_rare` if it was chosen for being unlike the rest."""

    episode: int
    steps: range
    is_rare: bool = False


def varied_clips(episodes: Sequence[Clip], count: int, length: int, random: np.random.Generator) -> list[Cut]:
    """Up to `count` clips: endings, unusual clips, and then any.

    A clip is shorter than `length` only because its episode ended, and none stops just short of an ending.
    """
    endings: list[Cut] = []
    recuts: list[Cut] = []
    others: list[Cut] = []
    shortest = (length + 3) // 4
    for number, episode in enumerate(episodes):
        steps = range(episode.length)
        if episode.terminated:
            lengths = random.permutation(np.arange(shortest, length + 1))[:CUTS_OF_A_RARE_ENDING]
            first, *rest = dict.fromkeys(lengths.clip(max=len(steps)).tolist())
            endings.append(Cut(number, steps[-first:]))
            recuts += [Cut(number, steps[-shown:]) for shown in rest]
            steps = steps[:-shortest]
        others += [Cut(number, piece) for piece in _pieces(steps, length, random)]

    endings, others = ([cuts[at] for at in random.permutation(len(cuts))] for cuts in (endings, others))
    rare = _take_rarest(episodes, endings, round(RARE_ENDINGS_SHARE * count))
    rare += _take_rarest(episodes, others, round(RARE_SHARE * count))
    wanted = round(ENDINGS_SHARE * count)
    chosen = (_take_most_varied(episodes, endings, wanted, random) + recuts)[:wanted]
    chosen += _take_most_varied(episodes, others, round(UNUSUAL_SHARE * count), random)
    return (rare + chosen + others + endings)[:count]


def varied_episodes(episodes: Sequence[Clip], count: int, random: np.random.Generator) -> list[Cut]:
    """Up to `count` whole episodes, or none if they are all equally long, when clips teach as much in less time."""
    if len({episode.length for episode in episodes}) < 2:
        return []
    cuts = [Cut(at, range(episodes[at].length)) for at in random.permutation(len(episodes)).tolist()]
    endings, others = ([cut for cut in cuts if episodes[cut.episode].terminated == flag] for flag in (True, False))
    chosen = _take_rarest(episodes, endings, 1) + _take_most_varied(episodes, endings, count // 2, random)
    return (chosen + others + endings)[:count]


def _pieces(steps: range, length: int, random: np.random.Generator) -> list[range]:
    """Cut some steps into pieces of `length` each, from a random first step."""
    first = int(random.integers(len(steps) % length + 1))
    return [steps[start : start + length] for start in range(first, len(steps) - length + 1, length)]


def _take_most_varied(episodes: Sequence[Clip], cuts: list[Cut], count: int, random: np.random.Generator) -> list[Cut]:
    return _take(cuts, farthest_points(_outlines(episodes, cuts), count, random)) if cuts else []


def _take_rarest(episodes: Sequence[Clip], cuts: list[Cut], count: int) -> list[Cut]:
    places = np.argsort(-state_entropy(_outlines(episodes, cuts)))[:count].tolist() if cuts else []
    return [cut._replace(is_rare=True) for cut in _take(cuts, places)]


def _take(cuts: list[Cut], places: list[int]) -> list[Cut]:
    return [cuts.pop(at) for at in sorted(places, reverse=True)]


def _outlines(episodes: Sequence[Clip], cuts: list[Cut]) -> Array:
    """Sum up each clip as a row: its mean observation, its last observation, and the mean size of its actions."""
    clips = (episodes[cut.episode].cut(cut.steps) for cut in cuts[:MOST_CANDIDATES])
    parts = ((each.observations[1:].mean(0), each.observations[-1], np.abs(each.actions).mean(0)) for each in clips)
    return np.array([np.concatenate(each, axis=None, dtype=np.float32) for each in parts])
