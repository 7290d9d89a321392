"""Recorded episodes as a source of questions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tiller.agents.envs.spec import usual_clip_steps
from tiller.agents.exploration.clips import varied_clips, varied_episodes
from tiller.errors import TillerError
from tiller.feedback.films import recorded_film, require_videos
from tiller.feedback.questions import Behaviour, Groups
from tiller.feedback.records import Clip
from tiller.training.seeds import random_numbers

EPISODES_AN_ITEM, FEWEST_ITEMS = 3, 8


class RecordedSource:
    """The `QuestionSource` of recorded episodes, which cuts them into clips and shows their own videos."""

    context: Mapping[str, Any] = {}

    def __init__(self, episodes: Sequence[Clip], clip_steps: int | None) -> None:
        self._episodes, longest = episodes, max(each.length for each in episodes)
        self._length = min(clip_steps or usual_clip_steps(longest), longest)
        if sum(each.length // self._length for each in episodes) < 2:
            raise TillerError(f"these episodes hold no two clips of {self._length} steps to compare")
        for each in episodes:
            require_videos(each)

    def draw(self, items: int, spare: bool, seed: int, alarmed: bool = False) -> Groups:
        random, count = random_numbers(seed, "recorded"), max(items, FEWEST_ITEMS)
        episodes = [self._episodes[at] for at in random.permutation(len(self._episodes))[: EPISODES_AN_ITEM * count]]
        groups = varied_clips(episodes, count, self._length, random), varied_episodes(episodes, count, random)
        return [
            [Behaviour(episodes[cut.episode].cut(cut.steps), is_whole=cuts is groups[1]) for cut in cuts]
            for cuts in groups
        ]

    def shown(self, behaviour: Behaviour) -> Behaviour:
        assert isinstance(behaviour.item, Clip)
        return replace(behaviour, film=recorded_film(behaviour.item))

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        places = random_numbers(seed, "recorded").permutation(len(self._episodes))[:count]
        return [self.shown(Behaviour(self._episodes[at])) for at in places]
