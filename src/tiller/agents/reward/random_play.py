"""Simulated feedback about random play, by the environment's own reward."""

from collections.abc import Iterator

import numpy as np

from tiller.agents.envs.simulation import Simulation
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.feedback.questions import Behaviour
from tiller.training.seeds import derive_seed

COPIES, CLIPS_A_COPY = 10, 50


class RandomPlay(Simulation):
    def __init__(self, spec: EnvSpec, seed: int) -> None:
        super().__init__(spec.clip_steps, seed)
        self.spec = spec

    def clips(self, length: int) -> Iterator[Behaviour]:
        actions, envs = self.spec.actions, VecEnv.of(self.spec, self.seed, f"teacher {length}", COPIES)
        actions.space.seed(derive_seed(self.seed, "random play"))

        def at_random(seen: Array, masks: Array | None = None) -> Array:
            return np.array([actions.flatten(actions.space.sample()) for _ in seen])

        while True:
            played = envs.play_episodes(at_random)
            clips = played.clips(length)
            for at in self.random.permutation(len(clips))[: CLIPS_A_COPY * COPIES]:
                clip, rows = clips[at]
                yield Behaviour(clip, true_rewards=played.env_rewards[rows].tolist())


def open_simulation(spec: EnvSpec, gamma: float, seed: int) -> Simulation:
    """Return the source of `fit --simulate`: the environment's own if its hooks have one, and else random play."""
    return spec.hooks.simulation(spec.step_limit, gamma, seed) or RandomPlay(spec, seed)
