"""Cutting experience into clips that are worth a question."""

import numpy as np

from tiller.agents.envs.experience import Experience
from tiller.agents.envs.spaces import Array
from tiller.agents.exploration.novelty import farthest_points

ENDINGS_SHARE, UNUSUAL_SHARE = 1 / 3, 1 / 4
MOST_CANDIDATES = 2000


def varied_clips(played: Experience, count: int, length: int, random: np.random.Generator) -> list[tuple[Array, Array]]:
    """Up to `count` clips, each as its rows and those of its episode: endings, unusual clips, and then any."""
    endings, others = [], []
    for episode in played.episodes():
        end = len(episode)
        if played.transitions.terminated[episode[-1]]:
            # Endings of unequal length show what a step is worth, and so whether to hurry.
            shown = int(random.integers((length + 3) // 4, length + 1))
            endings.append((episode[-shown:], episode))
            end -= 1
        stops = range(end - int(random.integers(min(length, max(end - length, 0) + 1))), length - 1, -length)
        others += [(episode[stop - length : stop], episode) for stop in stops]
        if not stops and end:
            others.append((episode[:end], episode))

    def most_varied(clips: list[tuple[Array, Array]], wanted: int) -> list[tuple[Array, Array]]:
        """Takes them out of `clips`."""
        steps, some = played.transitions, clips[:MOST_CANDIDATES]
        outlines = [np.r_[steps.next_observations[rows[-1]], np.abs(steps.actions[rows]).mean(0)] for rows, _ in some]
        places = farthest_points(np.array(outlines), wanted, random) if some else []
        return [clips.pop(at) for at in sorted(places, reverse=True)]

    endings, others = ([clips[at] for at in random.permutation(len(clips))] for clips in (endings, others))
    chosen = most_varied(endings, round(ENDINGS_SHARE * count)) + most_varied(others, round(UNUSUAL_SHARE * count))
    return (chosen + others + endings)[:count]
