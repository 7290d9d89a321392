"""The rules of a grid, as functions of a state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

from tiller.gridworld.layout import Cell, Layout

MOST_DISTANCES_KEPT = 1_000_000


class State(NamedTuple):
    cell: Cell
    goal: Cell | None
    """The episode's goal, where goals move."""
    stage: int
    """How many subgoals are done."""
    collected: tuple[bool, ...]
    """Which checkpoints have given their reward."""


@dataclass(frozen=True)
class Rewards:
    step: float
    obstacle: float
    subgoal: float
    goal: float


class Rules:
    def __init__(self, layout: Layout, moving_goal: bool, rewards: Rewards, ends: bool) -> None:
        self.ends = ends
        self.layout, self.moving_goal, self.rewards = layout, moving_goal, rewards
        self.goal_choices: tuple[Cell | None, ...] = layout.goals if moving_goal else (None,)
        self._distances = lru_cache(max(MOST_DISTANCES_KEPT // (layout.rows * layout.columns), 16))(layout.distances)
        self._regions: dict[Cell, Cell] = {}

    def beginning(self, cell: Cell, goal: Cell | None) -> State:
        return State(cell, goal, 0, (False,) * len(self.layout.checkpoints))

    def move(self, state: State, action: int) -> tuple[State, float, bool]:
        """The next state, the task's own reward, and whether it is done."""
        layout = self.layout
        cell = layout.after(state.cell, action)
        advanced = layout.subgoals[state.stage : state.stage + 1] == (cell,)
        collected = tuple(
            done or cell == place for done, place in zip(state.collected, layout.checkpoints, strict=True)
        )
        reached = State(cell, state.goal, state.stage + advanced, collected)
        if self.at_goal(reached):
            return reached, self.rewards.goal, self.ends
        ordinary = self.rewards.obstacle if cell in layout.obstacles else self.rewards.step
        return reached, self.rewards.subgoal if advanced else ordinary, False

    def is_done(self, state: State) -> bool:
        return self.ends and self.at_goal(state)

    def at_goal(self, state: State) -> bool:
        return state.stage == len(self.layout.subgoals) and state.cell in self.goals(state)

    def goals(self, state: State) -> tuple[Cell, ...]:
        return self.layout.goals if state.goal is None else (state.goal,)

    def steps_left(self, state: State) -> float:
        """The shortest way round the walls, through the remaining subgoals, to a goal. Obstacles are not counted."""
        stops = state.cell, *self.layout.subgoals[state.stage :]
        legs = [self._distances((later,)).get(earlier, math.inf) for earlier, later in pairwise(stops)]
        return sum(legs) + self._distances(self.goals(state)).get(stops[-1], math.inf)

    def can_finish(self, cell: Cell, goal: Cell | None) -> bool:
        """Whether the task can be finished from `cell`, which must not be the end already.

        Moves can be undone, so it is enough that the cell, the subgoals and a goal lie in one region.
        """
        state, region = self.beginning(cell, goal), self._region(cell)
        return (
            not self.at_goal(state)
            and all(self._region(stop) == region for stop in self.layout.subgoals)
            and any(self._region(each) == region for each in self.goals(state))
        )

    def _region(self, cell: Cell) -> Cell:
        """Return one cell that stands for all those that can be reached from `cell`."""
        if cell not in self._regions:
            self._regions |= dict.fromkeys(self.layout.distances([cell]), cell)
        return self._regions[cell]

    def distance_left(self, state: State) -> float:
        """The length of the same journey as in `steps_left`, but in straight lines."""
        stops = state.cell, *self.layout.subgoals[state.stage :]
        return sum(math.dist(*leg) for leg in pairwise(stops)) + min(
            math.dist(stops[-1], goal) for goal in self.goals(state)
        )

    def states(self) -> list[State]:
        """Every state in which there is a move to make."""
        layout = self.layout
        collected = product([False, True], repeat=len(layout.checkpoints))
        parts = product(layout.open_cells(), self.goal_choices, range(len(layout.subgoals) + 1), collected)
        return [state for state in map(State._make, parts) if not self.is_done(state)]

    def observe(self, state: State) -> list[int]:
        return [*state.cell, *(state.goal or ()), *([state.stage] if self.layout.subgoals else []), *state.collected]

    def state_of(self, observation: Sequence[float]) -> State:
        row, column, *rest = map(int, observation)
        goal = (rest.pop(0), rest.pop(0)) if self.moving_goal else None
        stage = rest.pop(0) if self.layout.subgoals else 0
        return State((row, column), goal, stage, tuple(map(bool, rest)))

    def observation_sizes(self) -> list[int]:
        layout = self.layout
        stages = [len(layout.subgoals) + 1] if layout.subgoals else []
        return [*[layout.rows, layout.columns] * (1 + self.moving_goal), *stages, *[2] * len(layout.checkpoints)]
