"""An agent as a source of questions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiller.commands.agents import open_agent, open_pay, open_world
from tiller.control.agent import Agent
from tiller.control.filming import Act, clip_steps, draw_clips, draw_episode
from tiller.control.grid.steering import rules_of
from tiller.control.policy import Chooser
from tiller.control.q_learning import QTable
from tiller.control.reward_network import steps_of
from tiller.control.world import World
from tiller.feedback.questions import Behaviour
from tiller.feedback.selection import Groups
from tiller.optimise.batching import derive_seed, random_numbers
from tiller.runs.folder import Run
from tiller.settings.people import Label

SPARE = 2
TABLE_EXPLORATION = 0.5
"""A table's policy is greedy, and would show the same few steps again and again."""


@dataclass(frozen=True)
class AgentSource:
    world: World
    chooser: Chooser
    clip_steps: int | None
    filmed: bool = True
    greedy: bool = True
    """Whether whole episodes take the likeliest actions. Clips never do, so that they differ."""

    @property
    def context(self) -> Mapping[str, Any]:
        return {"grid": rules_of(self.world.grid)} if self.world.grid else {}

    def draw(self, items: int, spare: bool, seed: int) -> Groups:
        act, length = self._exploring(random_numbers(seed, "acting")), self.clip_steps or clip_steps(self.world)
        return [draw_clips(self.world, act, max(items, 4) * (SPARE if spare else 1), length, seed, self.filmed)]

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        act = self.chooser.acting(None if self.greedy else random_numbers(seed, "acting"))
        return [draw_episode(self.world, act, derive_seed(seed, "episode", at)) for at in range(count)]

    def _exploring(self, random: np.random.Generator) -> Act:
        act = self.chooser.acting(random)
        if not isinstance(self.chooser, QTable):
            return act
        every = self.world.actions.every()
        return lambda seen: np.where(
            random.random((len(seen), 1)) < TABLE_EXPLORATION, random.choice(every, len(seen)), act(seen)
        )


def open_source(name: object | None, run: Run | None, settings: Label) -> AgentSource:
    """The policy `name`, or with None, an untrained one, in the environment of the settings or else of the `run`."""
    world = open_world(run.settings if run and settings.env is None else vars(settings))
    if name is None:
        return AgentSource(world, Agent(world.observations, world.actions), settings.clip_steps, greedy=False)
    chooser, _ = open_agent(name)
    world.require_spaces(chooser.observations, chooser.actions, str(name))
    return AgentSource(world, chooser, settings.clip_steps)


def open_claim(rewarded: Mapping[str, Any], source: AgentSource, settings: Label) -> Callable[[Sequence[Any]], Any]:
    pay = open_pay(rewarded, source.world)
    assert pay
    return lambda clips: [float(pay.model._rewards(steps_of([clip])).sum()) for clip in clips]
