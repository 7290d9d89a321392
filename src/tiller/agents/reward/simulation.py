"""Feedback with no policy and no person: a simulated teacher answers questions about random play."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.feedback.questions import ITEMS_SHOWN, Behaviour, Question
from tiller.feedback.records import Clip, Judgement, Origin
from tiller.teachers.simulated import SimulatedTeacher
from tiller.training.seeds import derive_seed, random_numbers

ORIGIN = Origin(labeller="simulated teacher", given_by="simulation", source="simulation")
COPIES, CLIPS_A_COPY = 10, 50


class Simulation:
    """The teacher judges by the environment's own reward."""

    descriptions: Mapping[str, str] | None = None
    """Of the objectives that the teacher's critiques speak of."""

    def __init__(self, spec: EnvSpec, seed: int) -> None:
        self.spec, self._seed = spec, seed
        self.random = random_numbers(seed, "teacher")
        self.teacher = SimulatedTeacher(ORIGIN)

    def feedback(self, kinds: Sequence[str], count: int) -> list[Judgement[Clip]]:
        """`count` judgements, shared equally between the kinds. A question that is skipped is replaced."""
        found: list[Judgement[Clip]] = []
        for at, kind in enumerate(kinds):
            questions, wanted = self.questions(kind), len(found) + len(range(at, count, len(kinds)))
            while batch := list(islice(questions, wanted - len(found))):
                answers = self.teacher.answer(batch, random_numbers(self._seed, kind))
                found += [replace(each, origin=ORIGIN) for each in answers if each]
        return found

    def questions(self, kind: str) -> Iterator[Question]:
        """Comparisons are of clips, and the other kinds are about single steps."""
        shown = ITEMS_SHOWN.get(kind, 1)
        clips = self.clips(self.spec.clip_steps if shown > 1 else 1)
        while True:
            yield Question(kind, tuple(islice(clips, shown)))

    def clips(self, length: int) -> Iterator[Behaviour]:
        actions, envs = self.spec.actions, VecEnv.of(self.spec, self._seed, f"teacher {length}", COPIES)
        actions.space.seed(derive_seed(self._seed, "random play"))

        def at_random(seen: Array, masks: Array | None = None) -> Array:
            return np.array([actions.flatten(actions.space.sample()) for _ in seen])

        while True:
            played = envs.play_episodes(at_random)
            clips = played.clips(length)
            for at in self.random.permutation(len(clips))[: CLIPS_A_COPY * COPIES]:
                clip, rows = clips[at]
                yield Behaviour(clip, true_rewards=played.env_rewards[rows].tolist())


def open_simulation(spec: EnvSpec, gamma: float, seed: int) -> Simulation:
    return spec.hooks.simulation(spec, gamma, seed) or Simulation(spec, seed)
