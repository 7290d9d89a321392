"""An agent as a source of questions."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tiller.agents.envs.filming import Place, can_film, film_clip, film_episode
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec, open_env
from tiller.agents.envs.transitions import Act, Transitions
from tiller.agents.envs.vector import VecEnv
from tiller.agents.exploration.clips import Cut, varied_clips, varied_episodes
from tiller.agents.exploration.noise import CorrelatedNoise, Noise
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Acting
from tiller.agents.networks.predictors import open_policy
from tiller.agents.networks.q_table import QTable
from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour, Groups
from tiller.feedback.records import Clip
from tiller.runs.folder import Run
from tiller.settings.common import is_judging_model
from tiller.settings.people import Label
from tiller.training.seeds import derive_seed, random_numbers

SPARE = 3
EPISODES, MOST_COPIES, MOST_STEPS = 16, 16, 8000
LONGEST_CORRELATION = 40
TABLE_EXPLORATION = 0.5
"""A table's policy is greedy, and would show the same few steps again and again."""


class AgentSource:
    """The `QuestionSource` of an agent, which plays episodes and cuts them into clips.

    Args:
        spec: The environment.
        policy: The agent. It may go on training, and each draw shows it as it then is.
        clip_steps: The length of a clip, or None for the environment's usual one.
        filmed: Whether the teacher needs films. A simulated teacher does not.
        greedy: Whether `attempts` take the likeliest actions. `draw` always samples, so that its clips differ.
    """

    def __init__(
        self, spec: EnvSpec, policy: Acting, clip_steps: int | None, filmed: bool = True, greedy: bool = True
    ) -> None:
        self.spec, self._policy, self._filmed, self._greedy = spec, policy, filmed and can_film(spec), greedy
        self._length = min(clip_steps or spec.clip_steps, spec.episode_steps)
        self._origins: dict[int, tuple[Place, Transitions]] = {}

    @property
    def context(self) -> Mapping[str, Any]:
        return self.spec.hooks.steering()

    def draw(self, items: int, spare: bool, seed: int, alarmed: bool = False) -> Groups:
        """Every copy plays for as long as an episode can last, so that late behaviour shows too."""
        spec, random = self.spec, random_numbers(seed, "acting")
        count = max(items, 4) * (SPARE if spare else 1)
        wanted = max(count * self._length, min(max(EPISODES, count) * spec.episode_steps, MOST_STEPS))
        copies = min(math.ceil(wanted / spec.episode_steps), MOST_COPIES)
        act = self._exploring(CorrelatedNoise(random, LONGEST_CORRELATION), random)
        played = VecEnv.of(spec, seed, "questions", copies).play_steps(act, max(spec.episode_steps, wanted // copies))
        rewards, self._origins = played.task_rewards, {}

        def behaviour(episode: Clip, rows: Array, cut: Cut, is_whole: bool) -> Behaviour:
            own = rewards[rows[cut.steps]].tolist()
            found = self._as_stored(
                Behaviour(episode.cut(cut.steps), None, own, is_rare=cut.is_rare, is_whole=is_whole)
            )
            if self._filmed:
                copy = int(played.copy[rows[0]])
                number = int((played.ended & (played.copy == copy))[: rows[0]].sum())
                before = played.transitions.at(rows[: cut.steps.stop])
                self._origins[id(found)] = Place(seed, copy, number, cut.steps), before
            return found

        begun = played.clips()
        ended = [(episode, rows) for episode, rows in begun if played.ended[rows[-1]]]
        clips = varied_clips([episode for episode, _ in begun], count, self._length, random)
        whole = varied_episodes([episode for episode, _ in ended], max(items, 4), random)
        return [
            [behaviour(*begun[cut.episode], cut, is_whole=False) for cut in clips],
            [behaviour(*ended[cut.episode], cut, is_whole=True) for cut in whole],
        ]

    def shown(self, behaviour: Behaviour) -> Behaviour:
        if not self._filmed:
            return behaviour
        place, before = self._origins[id(behaviour)]
        random = random_numbers(place.seed, "filming")
        return self._as_stored(film_clip(self.spec, self._exploring(random, random), place, before))

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        act = self._policy.acting(None if self._greedy else random_numbers(seed, "acting"))
        if not self._filmed:
            played = VecEnv.of(self.spec, seed, "attempts", count).play_episodes(act)
            return [
                self._as_stored(Behaviour(clip, None, played.task_rewards[rows].tolist()))
                for clip, rows in played.clips()
            ]
        return [self._as_stored(film_episode(self.spec, act, derive_seed(seed, "episode", at))) for at in range(count)]

    def _as_stored(self, behaviour: Behaviour) -> Behaviour:
        """Give image observations their own shape again, which is how the store keeps them."""
        clip, space = behaviour.item, self.spec.observations
        assert isinstance(clip, Clip)
        if not (space.has_images and space.space.shape):
            return behaviour
        return replace(behaviour, item=replace(clip, observations=space.shaped(clip.observations)))

    def _exploring(self, noise: Noise, random: np.random.Generator) -> Act:
        act = self._policy.acting(noise)
        if not isinstance(table := self._policy, QTable):
            return act
        every = self.spec.actions.every()

        def act_or_stray(seen: Array, masks: Array | None = None) -> Array:
            allowed = 1 if masks is None else table.allowed(masks)
            strays = every[(random.random((len(seen), len(every))) * allowed).argmax(1)]
            return np.where(random.random((len(seen), 1)) < TABLE_EXPLORATION, strays, act(seen, masks))

        return act_or_stray


def require_films_for(teacher: object, spec: EnvSpec) -> None:
    """Refuse a judging model as the teacher if the environment cannot be filmed."""
    if is_judging_model(teacher) and not can_film(spec):
        raise TillerError(f"{teacher} watches films, and {spec.name} has no rgb_array render mode")


def open_agent_source(name: object | None, run: Run | None, settings: Label) -> AgentSource:
    """Open the policy `name`, or with None an untrained one, in the environment of the settings or else of `run`."""
    if run is None and settings.env is None:
        raise TillerError("an agent that is no run needs its environment too, as env=...")
    spec = open_env(run.settings if run and settings.env is None else vars(settings))
    require_films_for(settings.teacher, spec)
    if name is None:
        return AgentSource(spec, ActorCritic(spec.observations, spec.actions), settings.clip_steps, greedy=False)
    return AgentSource(spec, open_policy(name, spec), settings.clip_steps)
